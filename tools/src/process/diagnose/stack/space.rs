//! The address space of a subject, with the files that it maps.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use regraft_injector::capture::StackCopy;
use regraft_ir::Address;
use regraft_reader::stack::{CodeFile, Registers, StackMemory};
use regraft_reader::{FileBytes, Lines, ReadOptions};

use crate::error::Error;
use crate::process::diagnose::ComponentIdentity;
use crate::process::diagnose::subject::{Part, Subject};
use crate::text::names::demangle;

const PAGE: u64 = 4096;

type PathAndBuild = (PathBuf, Vec<u8>);

pub struct File {
    pub path: String,
    /// `None` if it could not be read.
    pub code: Option<CodeFile>,
    lines: OnceLock<Option<Lines>>,
}

impl File {
    pub fn lines(&self) -> Option<&Lines> {
        if let Some(lines) = self.lines.get() {
            return lines.as_ref();
        }
        // Unpacking runs other jobs while it waits, so no lock may be held over it.
        let lines = self.code.as_ref()?.lines();
        self.lines.get_or_init(|| lines).as_ref()
    }
}

/// The files of all subjects, each read once.
#[derive(Default)]
pub struct FileCache {
    pub options: ReadOptions,
    /// Local copies, which are preferred to a subject's own files.
    pub binaries: Vec<PathBuf>,
    pub by_build: RefCell<HashMap<PathAndBuild, Arc<File>>>,
}

impl FileCache {
    /// One with the same build id, or with the same name if there is none.
    fn local_copy(&self, part: &Part) -> Option<(PathBuf, FileBytes)> {
        let name = part.path.file_name()?;
        let beside_debug_files = self.options.debug_dirs.iter().map(|folder| folder.join(name));
        let paths = self.binaries.iter().cloned().chain(beside_debug_files);
        let mut plausible = paths.filter(|path| !part.build_id.is_empty() || path.file_name() == Some(name));
        plausible.find_map(|path| part.read_from(&path).map(|bytes| (path, bytes)))
    }
}

pub struct Space<'a> {
    pub subject: Subject<'a>,
    cache: &'a FileCache,
    /// One for each part.
    files: Vec<OnceCell<Arc<File>>>,
    pub(super) pages: RefCell<HashMap<u64, Option<Vec<u8>>>>,
    errno_offset: OnceCell<Option<i64>>,
    /// The files that were needed and could not be read.
    pub gaps: RefCell<Vec<String>>,
    pub(super) frames_walked: Cell<usize>,
}

impl<'a> Space<'a> {
    pub fn new(subject: Subject<'a>, cache: &'a FileCache) -> Self {
        let files = subject.parts.iter().map(|_| OnceCell::new()).collect();
        let (pages, errno_offset, gaps, frames_walked) = Default::default();
        Self { subject, cache, files, pages, errno_offset, gaps, frames_walked }
    }

    /// The file that is mapped at an address, and the address in it.
    pub fn locate(&self, address: u64) -> Option<(&Arc<File>, Address)> {
        let index = self.subject.parts.partition_point(|part| part.range.end <= address);
        let part = self.subject.parts.get(index).filter(|part| part.range.contains(&address))?;
        Some((self.files[index].get_or_init(|| self.load(part)), Address(address.wrapping_sub(part.bias))))
    }

    fn load(&self, part: &Part) -> Arc<File> {
        let key = (part.path.clone(), part.build_id.clone());
        if let Some(file) = self.cache.by_build.borrow().get(&key) {
            return file.clone();
        }
        let found = self.cache.local_copy(part).map_or_else(|| Ok((part.path.clone(), self.subject.file(part)?)), Ok);
        let found = found.inspect_err(|error: &Error| self.gaps.borrow_mut().push(error.to_string()));
        let code = found.ok().and_then(|(path, bytes)| CodeFile::read(&path, bytes, &self.cache.options));
        let file = Arc::new(File { path: part.path.to_string_lossy().into_owned(), code, lines: OnceLock::new() });
        if file.code.is_some() && !part.build_id.is_empty() {
            self.cache.by_build.borrow_mut().insert(key, file.clone());
        }
        file
    }

    /// Starts to read the names and lines of the files at some addresses, so that they are ready when they are wanted.
    pub fn prepare(&self, addresses: impl Iterator<Item = u64>) {
        let mut files: Vec<Arc<File>> = addresses.filter_map(|address| Some(self.locate(address)?.0.clone())).collect();
        files.sort_by_cached_key(|file| Arc::as_ptr(file).addr() as u64);
        files.dedup_by_key(|file| Arc::as_ptr(file));
        for file in files {
            rayon::spawn(move || _ = (file.lines(), file.code.as_ref().map(|code| code.symbol_at(Address(0)))));
        }
    }

    /// The variable at an address, with an offset if that is inside it.
    pub fn symbol(&self, address: u64) -> Option<String> {
        let (file, address) = self.locate(address)?;
        let named = file.code.as_ref()?.symbol_at(address)?;
        let name = demangle(&named.symbol);
        Some(if named.start == address { name.into_owned() } else { format!("{name}+{:#x}", address - named.start) })
    }

    pub fn errno(&self, copy: &StackCopy) -> Option<i32> {
        let pointer = Registers::thread_pointer(self.subject.architecture, &copy.registers).or(copy.thread_pointer)?;
        let address = pointer.wrapping_add_signed((*self.errno_offset.get_or_init(|| self.find_errno()))?);
        let mut bytes = [0; 4];
        self.with(copy).read(address, &mut bytes).then(|| i32::from_le_bytes(bytes))
    }

    /// It is in the C library, or else in a static program.
    fn find_errno(&self) -> Option<i64> {
        let name = |part: &Part| part.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_libc = |part: &&Part| ["libc.", "libc-", "ld-musl"].iter().any(|start| name(part).starts_with(start));
        let parts = &self.subject.parts;
        parts.iter().filter(is_libc).chain(parts.iter().take(2)).find_map(|part| {
            self.locate(part.range.start)?.0.code.as_ref()?.errno_offset(part.bias, &self.with(&StackCopy::default()))
        })
    }

    pub fn components(&self) -> Vec<ComponentIdentity> {
        let identify = |part: &Part| ComponentIdentity {
            path: part.path.to_string_lossy().into_owned(),
            address: regraft_injector::ProcessAddress(part.range.start),
            build_id: (!part.build_id.is_empty())
                .then(|| part.build_id.iter().map(|byte| format!("{byte:02x}")).collect()),
        };
        self.subject.parts.iter().map(identify).collect()
    }

    pub(super) fn with<'s>(&'s self, copy: &'s StackCopy) -> impl StackMemory + 's {
        Memory { space: self, copy }
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        let mut pages = self.pages.borrow_mut();
        for (byte, address) in bytes.iter_mut().zip(address..u64::MAX) {
            let page =
                pages.entry(address / PAGE).or_insert_with(|| self.subject.bytes(address / PAGE * PAGE, PAGE as usize));
            *byte = *page.as_ref()?.get((address % PAGE) as usize)?;
        }
        Some(())
    }
}

/// A stack comes from its copy and code from its file, so the subject is seldom asked.
struct Memory<'s, 'a> {
    space: &'s Space<'a>,
    copy: &'s StackCopy,
}

impl StackMemory for Memory<'_, '_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> bool {
        let in_copy = self.copy.bytes.get(address.wrapping_sub(self.copy.start.0) as usize..);
        let in_file = || {
            let (file, address) = self.is_code(address).then(|| self.space.locate(address))??;
            file.code.as_ref()?.bytes_at(address).get(..bytes.len())
        };
        let found = in_copy.and_then(|rest| rest.get(..bytes.len())).or_else(in_file);
        found.map(|found| bytes.copy_from_slice(found)).or_else(|| self.space.read(address, bytes)).is_some()
    }

    fn is_code(&self, address: u64) -> bool {
        let code = &self.space.subject.code;
        code.get(code.partition_point(|range| range.end <= address)).is_some_and(|range| range.contains(&address))
    }
}
