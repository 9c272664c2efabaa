//! A dump or a held copy as a subject.

use std::collections::BTreeMap;
use std::path::Path;

use regraft_injector::capture::{Awaited, Call, Capture, Place, ProcessFacts, StackCopy, ThreadFacts};
use regraft_injector::reflect::Thread;
use regraft_injector::{Pid, ProcessAddress, ProcessId};
use regraft_ir::Architecture;
use regraft_reader::FileBytes;
use regraft_reader::stack::{CodeFile, Registers};
use rustc_hash::FxHashMap;

use super::subject::{Layout, Live, Part, Subject};
use crate::error::{Error, Result};
use crate::process::reflect::Snapshot;

const THREAD_POINTER_SET: u32 = 0x401;
const HEADERS: usize = 4096;

pub struct Dumped<'a> {
    pub snapshot: &'a Snapshot,
    /// The process itself, whose files may be nowhere else.
    pub original: Option<Live>,
}

fn words(thread: &Thread, set: u32) -> Vec<u64> {
    thread.register_set(set).unwrap_or_default().as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}

impl Subject for Dumped<'_> {
    fn architecture(&self) -> Architecture {
        self.snapshot.architecture().to_ir()
    }

    fn layout(&self) -> Result<Layout> {
        let mappings: Vec<_> = self.snapshot.state().regions.iter().map(|region| &region.mapping).collect();
        let mut parts: Vec<Part> = Vec::new();
        for (index, first) in mappings.iter().enumerate() {
            let may_start = (first.inode != 0 && first.offset == 0) || first.name == b"[vdso]";
            let has_code =
                || mappings[index..].iter().take(16).any(|it| it.has_file_of(first) && it.protection.execute);
            let is_new = parts.last().is_none_or(|last| last.range.end <= first.start.0);
            let headers = (may_start && is_new && has_code()).then(|| self.bytes(first.start.0, HEADERS)).flatten();
            parts.extend(headers.as_deref().and_then(CodeFile::outline).map(|outline| Part {
                path: first.path().to_owned(),
                range: first.start.0..first.start.0.saturating_add(outline.span.size()),
                bias: first.start.0.wrapping_sub(outline.span.start.0),
                build_id: outline.build_id,
            }));
        }
        let code = mappings.iter().filter(|it| it.protection.execute).map(|it| it.start.0..it.end.0);
        let patches = self.original.as_ref().and_then(|process| process.layout().ok()).unwrap_or_default().patches;
        Ok(Layout { parts, code: code.collect(), patches })
    }

    fn bytes(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        self.snapshot.read(ProcessAddress(address), size).ok()
    }

    fn file(&self, part: &Part) -> Result<FileBytes> {
        const LARGEST_VDSO: u64 = 1 << 20;
        let found = if part.path == Path::new("[vdso]") {
            let size =
                self.snapshot.state().region_at(ProcessAddress(part.range.start)).map_or(0, |it| it.mapping.size());
            self.bytes(part.range.start, size.min(LARGEST_VDSO) as usize).map(FileBytes::from)
        } else {
            self.original.as_ref().and_then(|process| process.file(part).ok()).or_else(|| part.read_from(&part.path))
        };
        let path = part.path.display();
        found.ok_or_else(|| {
            Error::not_found(format_args!("{path} is gone or is another build; name a copy with --binary"))
        })
    }

    fn stacks(&self, threads: Vec<Pid>, _: bool) -> Result<Vec<StackCopy>> {
        let mut found: FxHashMap<Pid, _> = threads.iter().map(|&tid| (tid, None)).collect();
        for thread in &self.snapshot.state().threads {
            found.entry(thread.id).and_modify(|first| _ = first.get_or_insert(thread));
        }
        let copy = |tid| match found[&tid] {
            Some(thread) => StackCopy {
                tid,
                registers: words(thread, Thread::GENERAL_REGISTERS),
                thread_pointer: words(thread, THREAD_POINTER_SET).first().copied(),
                ..StackCopy::default()
            },
            None => StackCopy { tid, obstacle: Some("it ended before the dump".to_owned()), ..StackCopy::default() },
        };
        Ok(threads.into_iter().map(copy).collect())
    }
}

/// What the kernel showed just before a snapshot, brought into line with the snapshot's own threads. Its process comes
/// first. A core file that regraft did not write has only what registers and memory tell.
pub fn capture_of(snapshot: &Snapshot) -> Capture {
    let state = snapshot.state();
    let noted = match state.capture.as_deref().map(Capture::from_note) {
        Some(Ok(capture)) if capture.processes[0].id.pid == state.pid => Ok(capture),
        Some(Err(cause)) => Err(format!("regraft's note on them cannot be read, since {cause}")),
        _ => Err("the core file has no note of regraft's".to_owned()),
    };
    let mut capture = noted.unwrap_or_else(|cause| {
        let name = state.threads.first().map(|thread| String::from_utf8_lossy(&thread.name).into_owned());
        let mut process = ProcessFacts::new(ProcessId { pid: state.pid, started: 0 }, name.unwrap_or_default());
        process.command = String::from_utf8_lossy(&state.command_line).replace('\0', " ").trim_end().to_owned();
        process.gaps.push(format!("open files, times and kernel stacks: {cause}"));
        Capture { processes: vec![process], ..Capture::default() }
    });
    let process = &mut capture.processes[0];
    let mut noted: BTreeMap<_, _> = process.threads.drain(..).map(|facts| (facts.tid, facts)).collect();
    process.is_memory_locked = false;
    for thread in &state.threads {
        process.threads.push(reconcile(snapshot, thread, noted.remove(&thread.id)));
    }
    process.threads.extend(noted.into_values().filter(ThreadFacts::has_ended));
    capture
}

fn reconcile(snapshot: &Snapshot, thread: &Thread, noted: Option<ThreadFacts>) -> ThreadFacts {
    let general = words(thread, Thread::GENERAL_REGISTERS);
    let place = Registers::all(snapshot.architecture().to_ir(), &general).map(|registers| Place {
        stack_pointer: ProcessAddress(registers.stack_pointer()),
        program_counter: ProcessAddress(registers.program_counter),
    });
    let mut facts = noted.unwrap_or_else(|| ThreadFacts {
        tid: thread.id,
        inner_tid: thread.inner_id,
        name: String::from_utf8_lossy(&thread.name).into_owned(),
        ..ThreadFacts::default()
    });
    // The note has nothing useful on a thread that we were holding, which is in the state `t`.
    let has_stayed = facts.place.zip(place).is_some_and(|(noted, dumped)| noted.stack_pointer == dumped.stack_pointer);
    if facts.state == 'R' || (has_stayed && facts.state != 't') {
        return facts;
    }
    facts.call = interrupted_call(snapshot, &general);
    // Memory shows at the same instant whether a lock is still held, but nothing shows whether a pipe is still empty.
    facts.is_still = facts.call.as_ref().is_some_and(|call| matches!(call.awaited, Awaited::Futex(_)));
    (facts.state, facts.place) = if facts.call.is_some() { ('S', place) } else { ('R', None) };
    (facts.idle_time, facts.kernel_stack) = (None, Vec::new());
    facts
}

/// The call that a stopped thread would issue again.
fn interrupted_call(snapshot: &Snapshot, general: &[u64]) -> Option<Call> {
    const SVC: [u8; 4] = 0xd400_0001u32.to_le_bytes();
    const RESTARTS: [i64; 5] = [-4, -512, -513, -514, -516];
    let memory = |address, bytes: &mut [u8]| {
        snapshot.read(address, bytes.len()).map(|read| bytes.copy_from_slice(&read)).is_ok()
    };
    let (number, arguments) = match snapshot.architecture().to_ir() {
        Architecture::X86_64 => {
            let words: &[u64; 16] = general.first_chunk()?;
            let (number, result) = (words[15] as i64, words[10] as i64);
            (number >= 0 && RESTARTS.contains(&result))
                .then(|| (number, [14, 13, 12, 7, 9, 8].map(|index| words[index])))?
        }
        Architecture::Aarch64 => {
            let is_at_call = snapshot.read(ProcessAddress(*general.get(32)?), 4).is_ok_and(|code| code == SVC);
            is_at_call.then_some((general[8] as i64, *general.first_chunk()?))?
        }
    };
    Some(Call::decode(snapshot.architecture().to_ir(), number, arguments, &memory))
}
