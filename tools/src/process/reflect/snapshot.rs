//! A process at one moment, as a held copy or as a core file.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use regraft_injector::ErrorKind::Link;
use regraft_injector::reflect::{Backing, Region, State};
use regraft_injector::requests::{DescribeHeld, EndCopy, HoldCopy, KeepCopy, ReadCopy, ReadInheritance};
use regraft_injector::{Mapping, ProcessAddress, ProcessId};

use super::core_file::Core;
use crate::api::Architecture;
use crate::error::{Error, Result, bail, ensure};
use crate::process::live::{Process, System};

/// The memory and the threads of a process at one moment.
///
/// It is either a *held copy*, which is a clone of the process that never runs and ends when this is dropped, or a
/// core file.
///
/// ```
/// let text = format!("the answer is {}", 6 * 7);
/// let snapshot = regraft::live::Process::current()?.snapshot()?;
/// let address = regraft::ProcessAddress(text.as_ptr().addr() as u64);
/// drop(text);
/// assert_eq!(snapshot.read(address, 16)?, b"the answer is 42");
/// # Ok::<(), regraft::Error>(())
/// ```
pub struct Snapshot {
    state: State,
    source: Source,
    /// The process or the file, for errors.
    name: String,
    pause: Duration,
    warnings: Vec<String>,
}

pub(super) type Taker<'a> = &'a mut dyn FnMut(ProcessAddress, &[u8]) -> Result<()>;

pub(super) enum Source {
    Process { system: System, id: ProcessId, is_ours: bool },
    Core(Box<Core>),
}

impl Process {
    /// Makes a held copy. The process stops only while the kernel copies its page tables.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let held = self.ask("copy", HoldCopy { process: self.id() })?;
        let source = Source::Process { system: self.system().clone(), id: held.copy, is_ours: true };
        let mut snapshot = Snapshot::new(held.state, source, self.to_string(), held.warnings)?;
        snapshot.pause = held.pause;
        Ok(snapshot)
    }
}

impl Snapshot {
    /// The process itself, which must stay suspended.
    pub(crate) fn in_place(process: &Process) -> Result<Self> {
        let state = process.ask("read", DescribeHeld { process: process.id() })?;
        let source = Source::Process { system: process.system().clone(), id: process.id(), is_ours: false };
        Self::new(state, source, process.to_string(), Vec::new())
    }

    pub(super) fn new(state: State, source: Source, name: String, warnings: Vec<String>) -> Result<Self> {
        let this = Self { state, source, name, pause: Duration::ZERO, warnings };
        ensure!(this.state.is_consistent(), Read, "cannot read {this}: its list of mappings is damaged");
        Ok(this)
    }

    /// Records that a thread took a fatal signal, whose `siginfo_t` this is.
    pub(crate) fn record_crash(&mut self, thread: i32, signal: Vec<u8>) {
        self.change_registers(thread, |_| {});
        self.state.signal = Some(signal);
    }

    /// Puts a thread first, and changes the words of its general registers.
    pub(crate) fn change_registers(&mut self, thread: i32, change: impl FnOnce(&mut [[u8; 8]])) {
        let threads = &mut self.state.threads;
        threads.iter().position(|other| other.id == thread).inspect(|&index| threads[..=index].rotate_right(1));
        if let Some((_, general)) = threads.first_mut().and_then(|first| first.register_sets.first_mut()) {
            change(general.as_chunks_mut().0);
        }
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    /// The note that a resumed process needs beside the state. An older regraft made none.
    pub(super) fn inheritance(&self) -> Result<Option<Vec<u8>>> {
        match &self.source {
            Source::Core(core) => Ok(core.inheritance().map(<[u8]>::to_vec)),
            Source::Process { is_ours: false, .. } => Ok(None),
            Source::Process { system, id, .. } => match system.injector().ask(ReadInheritance { copy: *id }) {
                // The far regraft lacks the request. If the link is lost instead, the next request says so.
                Err(error) if error.kind == Link => Ok(None),
                other => other.map_err(|error| Error::of_injector(error).during(format_args!("cannot dump {self}"))),
            },
        }
    }

    pub(crate) fn is_core_file(&self) -> bool {
        matches!(self.source, Source::Core(_))
    }

    /// The id of a held copy, on the original's system. A core file has none.
    pub fn copy_pid(&self) -> Option<u32> {
        if let Source::Process { id, is_ours: true, .. } = &self.source { Some(id.pid as u32) } else { None }
    }

    /// The id of the original.
    pub fn pid(&self) -> u32 {
        self.state.pid as u32
    }

    /// The ids of the original's threads.
    pub fn thread_ids(&self) -> Vec<u32> {
        self.state.threads.iter().map(|thread| thread.id as u32).collect()
    }

    /// Its instruction set.
    pub fn architecture(&self) -> Architecture {
        Architecture::from_ir(self.state.architecture())
    }

    /// The paths of the programs and libraries that it had loaded, the main program first.
    pub fn component_paths(&self) -> Vec<&Path> {
        let main = self.state.auxiliary(libc::AT_PHDR).and_then(|at| self.state.region_at(ProcessAddress(at)));
        let code = self.state.regions.iter().rev().filter(|region| region.mapping.protection.execute);
        let is_file = |it: &&Mapping| {
            it.name.starts_with(b"/") && !it.path().starts_with("/dev") && !it.name.starts_with(b"/memfd:")
        };
        let (mappings, mut seen) = (main.into_iter().chain(code).map(|region| &region.mapping), HashSet::new());
        mappings.filter(is_file).map(Mapping::path).filter(|&path| seen.insert(path)).collect()
    }

    /// How long the original was stopped. For a core file it is zero.
    pub fn pause(&self) -> Duration {
        self.pause
    }

    /// What the user should know, such as that memory is too short for the copy to last.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Lets a held copy outlive this process, and gives its id. It can then be [opened](System::open) and read like
    /// any process, and lasts until it is killed.
    pub fn keep(mut self) -> Result<u32> {
        let Source::Process { system, id, is_ours: is_ours @ true } = &mut self.source else {
            bail!(Invalid, "cannot keep {}: it is no held copy", self.name);
        };
        *is_ours = false;
        system.ask(format_args!("cannot keep the copy of {}", self.name), KeepCopy { copy: *id })?;
        Ok(id.pid as u32)
    }

    /// Reads its memory.
    pub fn read(&self, address: ProcessAddress, size: usize) -> Result<Vec<u8>> {
        let (end, mut next) = (ProcessAddress(address.0.saturating_add(size as u64)), address);
        while next < end {
            let region =
                self.state.region_at(next).filter(|it| ![Backing::Device, Backing::Omitted].contains(&it.backing));
            let missing = || Error::not_found(format_args!("cannot read {self}: it has no memory at {next}"));
            next = region.ok_or_else(missing)?.mapping.end;
        }
        let mut bytes = Vec::new();
        self.each_piece(std::slice::from_ref(&(address..end)), &mut |_, piece| {
            bytes.extend_from_slice(piece);
            Ok(())
        })?;
        Ok(bytes)
    }

    pub(crate) fn word(&self, address: ProcessAddress) -> Option<u64> {
        self.read(address, 8).ok()?.try_into().ok().map(u64::from_le_bytes)
    }

    /// How much of a region its file fills. `None` if the file cannot be read.
    pub(crate) fn size_in_file(&self, region: &Region) -> Option<u64> {
        let size = match &self.source {
            Source::Process { .. } => region.file_size.unwrap_or(u64::MAX),
            Source::Core(core) => core.file_of(region)?.metadata().ok()?.len(),
        };
        Some(size.saturating_sub(region.mapping.offset).min(region.mapping.size()))
    }

    /// Gives `take` some mapped memory in pieces, none of which spans two parts. It must not use this snapshot.
    pub(crate) fn each_piece(&self, parts: &[Range<ProcessAddress>], take: Taker<'_>) -> Result<()> {
        let (system, copy) = match &self.source {
            Source::Core(core) => {
                return parts.iter().try_for_each(|it| core.each_piece(&self.state, it.clone(), take));
            }
            Source::Process { system, id, .. } => (system, *id),
        };
        let mut left = parts.iter().filter(|part| !part.is_empty()).cloned();
        let (mut part, mut failure) = (left.next(), None);
        let wrong_size = || regraft_injector::Error::new(Link, "the answer has the wrong size");
        let outcome = system.injector().stream(ReadCopy { copy, parts: parts.to_vec() }, &mut |piece| {
            let rest =
                part.as_mut().filter(|rest| piece.len() as u64 <= rest.end - rest.start).ok_or_else(wrong_size)?;
            failure = take(rest.start, piece).err();
            rest.start = rest.start + piece.len() as u64;
            if rest.is_empty() {
                part = left.next();
            }
            if failure.is_some() { Err(wrong_size()) } else { Ok(()) }
        });
        let outcome = outcome.and_then(|()| if part.is_some() { Err(wrong_size()) } else { Ok(()) });
        failure.map_or(Ok(()), Err)?;
        outcome.map_err(|error| Error::of_injector(error).during(format_args!("cannot read the copy of {self}")))
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        if let Source::Process { system, id, is_ours: true } = &self.source {
            _ = system.injector().ask(EndCopy { copy: *id });
        }
    }
}

/// The original, or the file.
impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshot").field(&self.name).finish()
    }
}
