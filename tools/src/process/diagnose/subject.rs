//! What stacks are taken from: a process, a dump or a held copy.

use std::ops::Range;
use std::path::{Path, PathBuf};

use regraft_injector::capture::StackCopy;
use regraft_injector::reflect::Thread;
use regraft_injector::requests::CopyStacks;
use regraft_injector::{Mapping, Pid, ProcessAddress};
use regraft_ir::Architecture;
use regraft_ir::stored::patch::Patch;
use regraft_reader::FileBytes;
use regraft_reader::stack::CodeFile;
use rustc_hash::FxHashMap;

use crate::error::{Error, Result};
use crate::process::live::{Examination, LoadedComponent, Process};
use crate::process::reflect::Snapshot;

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

pub struct Subject<'a> {
    pub architecture: Architecture,
    /// Both are in the order of addresses.
    pub parts: Vec<Part>,
    pub code: Vec<Range<u64>>,
    patches: Vec<Patch>,
    source: Source<'a>,
}

enum Source<'a> {
    /// With the component of each part.
    Live(Process, Vec<LoadedComponent>),
    /// With the process itself if that is at hand, whose files may be nowhere else.
    Dump(&'a Snapshot, Option<Box<Subject<'a>>>),
}

impl<'a> Subject<'a> {
    pub fn live(process: Process) -> Result<Self> {
        let (mut components, mappings) = (process.components()?, process.mappings()?);
        components.sort_by_cached_key(|component| component.base().0);
        let part = |LoadedComponent(loaded): &LoadedComponent| Part {
            path: loaded.first.path().to_owned(),
            range: loaded.first.start.0..loaded.end.0,
            bias: loaded.bias,
            build_id: loaded.build_id.clone(),
        };
        let is_patched = mappings.iter().any(|mapping| mapping.path().to_string_lossy().contains("regraft-patch"));
        let patches = if is_patched { Examination::of(&process)?.patches } else { Vec::new() };
        let patches = patches.into_iter().filter_map(|(_, patch)| patch).collect();
        let (architecture, parts) = (process.opened().isa, components.iter().map(part).collect());
        Ok(Self {
            architecture,
            parts,
            code: code(mappings.iter()),
            patches,
            source: Source::Live(process, components),
        })
    }

    pub fn dump(snapshot: &'a Snapshot, original: Option<&Process>) -> Self {
        let mappings: Vec<_> = snapshot.state().regions.iter().map(|region| &region.mapping).collect();
        let mut parts: Vec<Part> = Vec::new();
        for (index, first) in mappings.iter().enumerate() {
            let may_start = (first.inode != 0 && first.offset == 0) || first.name == b"[vdso]";
            let is_code = |it: &&Mapping| it.has_file_of(first) && it.protection.execute;
            let is_new = parts.last().is_none_or(|last| last.range.end <= first.start.0);
            let is_start = may_start && is_new && mappings[index..].iter().take(16).any(is_code);
            let headers = is_start.then(|| snapshot.read(first.start, 4096).ok()).flatten();
            parts.extend(headers.as_deref().and_then(CodeFile::outline).map(|outline| Part {
                path: first.path().to_owned(),
                range: first.start.0..first.start.0.saturating_add(outline.span.size()),
                bias: first.start.0.wrapping_sub(outline.span.start.0),
                build_id: outline.build_id,
            }));
        }
        let mut original = original.and_then(|process| Self::live(process.clone()).ok().map(Box::new));
        let patches = original.as_mut().map(|live| std::mem::take(&mut live.patches)).unwrap_or_default();
        let (architecture, code) = (snapshot.state().architecture(), code(mappings.into_iter()));
        Self { architecture, parts, code, patches, source: Source::Dump(snapshot, original) }
    }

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

    pub fn bytes(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        match &self.source {
            Source::Live(process, _) => process.read(ProcessAddress(address), size).ok(),
            Source::Dump(snapshot, _) => snapshot.read(ProcessAddress(address), size).ok(),
        }
    }

    pub fn file(&self, part: &Part) -> Result<FileBytes> {
        const LARGEST_VDSO: u64 = 1 << 20;
        let (path, start) = (part.path.display(), ProcessAddress(part.range.start));
        let found = match &self.source {
            Source::Live(process, components) => {
                let found = components.iter().find(|component| component.base() == start);
                return process
                    .file_of(found.ok_or_else(|| Error::not_found(format!("{process} has unloaded {path}")))?);
            }
            Source::Dump(snapshot, _) if part.path == Path::new("[vdso]") => {
                let size = snapshot.state().region_at(start).map_or(0, |it| it.mapping.size());
                self.bytes(start.0, size.min(LARGEST_VDSO) as usize).map(FileBytes::from)
            }
            Source::Dump(_, live) => {
                live.as_ref().and_then(|it| it.file(part).ok()).or_else(|| part.read_from(&part.path))
            }
        };
        found.ok_or_else(|| Error::not_found(format!("{path} is gone or is another build; name a copy with --binary")))
    }

    pub fn stacks(&self, tids: &[Pid], stops_sleepers: bool) -> Vec<StackCopy> {
        let failed = |tid, why: &str| StackCopy { tid, obstacle: Some(why.to_owned()), ..StackCopy::default() };
        match &self.source {
            Source::Live(process, _) => {
                let request = CopyStacks { process: process.id(), threads: tids.to_vec(), stops_sleepers };
                let copies = process.ask("read the threads of", request);
                copies.unwrap_or_else(|error| tids.iter().map(|&tid| failed(tid, &error.to_string())).collect())
            }
            Source::Dump(snapshot, _) => {
                let mut copies = Vec::from_iter(tids.iter().map(|&tid| failed(tid, "it ended before the dump")));
                let places = FxHashMap::from_iter(tids.iter().copied().zip(0usize..));
                for thread in snapshot.state().threads.iter().rev() {
                    let Some(&index) = places.get(&thread.id) else { continue };
                    let registers = thread.words(Thread::GENERAL_REGISTERS);
                    let thread_pointer = thread.thread_pointer(self.architecture);
                    copies[index] = StackCopy { tid: thread.id, registers, thread_pointer, ..StackCopy::default() };
                }
                copies
            }
        }
    }
}

fn code<'a>(mappings: impl Iterator<Item = &'a Mapping>) -> Vec<Range<u64>> {
    mappings.filter(|it| it.protection.execute).map(|it| it.start.0..it.end.0).collect()
}
