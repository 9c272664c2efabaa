//! What stacks are taken from.

use std::ops::Range;
use std::path::{Path, PathBuf};

use regraft_injector::capture::StackCopy;
use regraft_injector::requests::CopyStacks;
use regraft_injector::{Pid, ProcessAddress};
use regraft_ir::Architecture;
use regraft_ir::stored::patch::Patch;

use regraft_reader::FileBytes;
use regraft_reader::stack::CodeFile;

use crate::error::{Error, Result};
use crate::process::live::{Examination, LoadedComponent, Process};

/// Where a subject has its code. Its parts and its code are in the order of addresses.
#[derive(Default)]
pub struct Layout {
    pub parts: Vec<Part>,
    pub code: Vec<Range<u64>>,
    pub patches: Vec<Patch>,
}

impl Layout {
    /// The place in the original code that an address in a live patch stands for, or else the address itself.
    pub fn original(&self, address: u64) -> u64 {
        let back = |patch: &Patch| {
            let address = ProcessAddress(address).in_file(patch.bias);
            let moved = patch.moves.iter().find(|moved| moved.new.contains(address))?;
            let point = moved.points().take_while(|point| u64::from(point.new) <= address - moved.new.start).last()?;
            Some(ProcessAddress::of(moved.old.start + point.old.into(), patch.bias).0)
        };
        self.patches.iter().find_map(back).unwrap_or(address)
    }
}

/// A program or a library.
pub struct Part {
    pub path: PathBuf,
    pub range: Range<u64>,
    pub bias: u64,
    pub build_id: Vec<u8>,
}

impl Part {
    /// A local file, if it is a program of this build.
    pub fn read_from(&self, path: &Path) -> Option<FileBytes> {
        let bytes = FileBytes::open(path).ok()?;
        (CodeFile::outline(&bytes)?.build_id == self.build_id).then_some(bytes)
    }
}

pub trait Subject {
    fn architecture(&self) -> Architecture;

    fn layout(&self) -> Result<Layout>;

    fn bytes(&self, address: u64, size: usize) -> Option<Vec<u8>>;

    fn file(&self, part: &Part) -> Result<FileBytes>;

    fn stacks(&self, threads: Vec<Pid>, stops_sleepers: bool) -> Result<Vec<StackCopy>>;
}

pub struct Live {
    process: Process,
    components: Vec<LoadedComponent>,
}

impl Live {
    pub fn new(process: Process) -> Result<Self> {
        let mut components = process.components()?;
        components.sort_by_cached_key(|component| component.base().0);
        Ok(Self { process, components })
    }
}

impl Subject for Live {
    fn architecture(&self) -> Architecture {
        self.process.opened().architecture()
    }

    fn layout(&self) -> Result<Layout> {
        let part = |LoadedComponent(loaded): &LoadedComponent| Part {
            path: loaded.first.path().to_owned(),
            range: loaded.first.start.0..loaded.end.0,
            bias: loaded.bias,
            build_id: loaded.build_id.clone(),
        };
        let mappings = self.process.mappings()?;
        let code = mappings.iter().filter(|it| it.protection.execute).map(|it| it.start.0..it.end.0);
        let is_patched = mappings.iter().any(|mapping| mapping.path().to_string_lossy().contains("regraft-patch"));
        let patches = if is_patched { Examination::of(&self.process)?.patches } else { Vec::new() };
        let patches = patches.into_iter().filter_map(|(_, patch)| patch).collect();
        Ok(Layout { parts: self.components.iter().map(part).collect(), code: code.collect(), patches })
    }

    fn bytes(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        self.process.read(ProcessAddress(address), size).ok()
    }

    fn file(&self, part: &Part) -> Result<FileBytes> {
        let found = self.components.iter().find(|component| component.base().0 == part.range.start);
        let gone = || Error::not_found(format_args!("{} has unloaded {}", self.process, part.path.display()));
        self.process.file_of(found.ok_or_else(gone)?)
    }

    fn stacks(&self, threads: Vec<Pid>, stops_sleepers: bool) -> Result<Vec<StackCopy>> {
        self.process.ask("read the threads of", CopyStacks { process: self.process.id(), threads, stops_sleepers })
    }
}
