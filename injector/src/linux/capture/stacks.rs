//! Copying registers and the tops of stacks, for unwinding elsewhere.

use std::time::Duration;

use super::threads;
use crate::linux::isa::{self, ARCHITECTURE};
use crate::linux::memory::Memory;
use crate::linux::perform::perform;
use crate::linux::process::{Process, Stat};
use crate::linux::trace::{Threads, Tracee, stoppable};
use crate::requests::CopyStacks;
use crate::requests::capture::{Call, Place, StackCopy};
use crate::{Mapping, Pid};

/// How much is copied of a stack that will stay as it is, so that the rest can be read later, and of any other.
const OF_SLEEPING_STACK: u64 = 32 << 10;
const OF_RUNNING_STACK: u64 = 1 << 20;
/// A running thread needs a processor to stop.
const LONGEST_STOP: Duration = Duration::from_millis(500);

perform!(CopyStacks, |request, agent| {
    agent.with_threads(request.process, move |held| {
        let process = held.process;
        let copier = Copier { process, memory: process.memory()?, mappings: process.mappings()? };
        Ok(request.threads.iter().map(|&tid| copier.thread(tid, request.stops_sleepers, held)).collect())
    })
});

struct Copier {
    process: Process,
    memory: Memory,
    mappings: Vec<Mapping>,
}

impl Copier {
    fn thread(&self, tid: Pid, stops_sleepers: bool, held: &mut Threads) -> StackCopy {
        if let Some(thread) = held.stopped.iter().find(|thread| thread.tracee.0 == tid) {
            return self.stopped(thread.tracee, OF_SLEEPING_STACK);
        }
        let shown =
            || threads::parse_call(&threads::read(self.process.id.pid, tid, "syscall").ok()?, Some(&self.memory));
        let before = shown();
        let asleep = |obstacle| {
            let (place, arguments) = (before.map(|(place, _)| place), before.and_then(|(_, call)| Some(call?.1)));
            let copy = StackCopy { tid, place, arguments, obstacle, ..StackCopy::default() };
            self.with_stack(copy, OF_SLEEPING_STACK)
        };
        if before.is_some() && !stops_sleepers {
            let copy = asleep(None);
            if shown() == before {
                return copy;
            }
        }
        if let Some(obstacle) = self.obstacle(tid, before.and_then(|(_, call)| call), held) {
            return asleep(Some(obstacle.to_owned()));
        }
        let outcome = held.stop_some(&[tid], LONGEST_STOP);
        let size = if before.is_some() && stops_sleepers { OF_SLEEPING_STACK } else { OF_RUNNING_STACK };
        let copy = held.stopped.first().map(|thread| self.stopped(thread.tracee, size));
        held.release();
        copy.unwrap_or_else(|| {
            asleep(Some(match outcome {
                Ok(late) if late.is_empty() => "it has ended".to_owned(),
                Ok(_) => "it did not stop in time".to_owned(),
                Err(error) => error.message,
            }))
        })
    }

    fn obstacle(&self, tid: Pid, call: Option<(i64, [u64; 6])>, held: &Threads) -> Option<&'static str> {
        let stat = threads::read(self.process.id.pid, tid, "stat").ok().and_then(|text| Stat::parse(&text));
        let call = call.map(|(number, arguments)| Call::decode(ARCHITECTURE, number, arguments, &|_, _| false));
        match stat.map_or('X', |stat| stat.state()) {
            'Z' | 'X' => Some("it has ended"),
            'D' | 'I' => Some("its wait cannot be interrupted"),
            _ if held.spared == Some(tid) || held.is_held => Some("it is the thread that asked"),
            _ => (call.is_some_and(|call| call.could_end_short()) || stoppable::forbids_stop(tid, &self.memory))
                .then_some("a stop could cut its system call short"),
        }
    }

    fn stopped(&self, tracee: Tracee, size: u64) -> StackCopy {
        let thread_pointer = isa::separate_thread_pointer(tracee);
        let mut copy = StackCopy { tid: tracee.0, thread_pointer, ..StackCopy::default() };
        match tracee.registers() {
            Ok(all) => {
                copy.place = Some(Place { stack_pointer: all.stack_pointer(), program_counter: all.program_counter() });
                let bytes = tracee.register_set(libc::NT_PRSTATUS).unwrap_or_default();
                copy.registers = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
            }
            Err(error) => copy.obstacle = Some(error.to_string()),
        }
        self.with_stack(copy, size)
    }

    fn with_stack(&self, mut copy: StackCopy, size: u64) -> StackCopy {
        let Some(Place { stack_pointer, .. }) = copy.place else { return copy };
        // A stack may have grown since the mappings were read, or have overflowed.
        let mapping = self.mappings.iter().find(|it| it.end > stack_pointer && it.protection.read);
        let Some(mapping) = mapping else { return copy };
        copy.start =
            stack_pointer.offset(-i64::from(ARCHITECTURE.convention().red_zone)).max(mapping.start.min(stack_pointer));
        copy.bytes = vec![0; (mapping.end - copy.start).min(size) as usize];
        let size = self.memory.read_some(copy.start, &mut copy.bytes);
        copy.bytes.truncate(size);
        copy
    }
}
