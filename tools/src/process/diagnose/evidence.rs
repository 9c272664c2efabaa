//! Gathering stacks beside a capture, and making a survey of both.

use std::collections::HashMap;

use regraft_injector::capture::{Capture, ProcessFacts, StackCopy, ThreadFacts};
use regraft_injector::{Pid, ProcessAddress};
use regraft_reader::stack::Registers;

use super::graph::Graph;
use super::stack::{Names, Space, Walk};
use super::{
    CaptureStatus, Frame, HeldLock, KernelModule, ProcessState, Survey, Thread, ThreadState, WaitKind, files, purpose,
    waits,
};
use crate::error::{Error, Result};

/// So many threads are asked for at once, which bounds the size of a reply.
const BATCH: usize = 64;

#[derive(Default)]
struct ThreadStack {
    walk: Walk,
    registers: Vec<(String, u64)>,
    errno: Option<i32>,
    obstacle: Option<String>,
}

pub struct Evidence<'a> {
    pub capture: Capture,
    /// The thread that a dump shows taking a fatal signal, and the signal.
    pub crashes: HashMap<Pid, i32>,
    /// More stacks of some threads, from other moments.
    pub samples: HashMap<Pid, Vec<Walk>>,
    spaces: HashMap<Pid, Result<Space<'a>>>,
    stacks: HashMap<Pid, ThreadStack>,
}

impl<'a> Evidence<'a> {
    pub fn new(capture: Capture, mut open: impl FnMut(&ProcessFacts) -> Result<Space<'a>>) -> Self {
        let readable = capture.processes.iter().filter(|process| !process.is_memory_locked);
        let spaces = readable.map(|process| (process.id.pid, open(process))).collect();
        Self { capture, spaces, crashes: HashMap::new(), samples: HashMap::new(), stacks: HashMap::new() }
    }

    /// Gives the capture back, having begun to read the files that its threads sleep in.
    pub fn prepare_files(self) -> Capture {
        for process in &self.capture.processes {
            if let Some(Ok(space)) = self.spaces.get(&process.id.pid) {
                space.prepare(process.threads.iter().filter_map(|thread| Some(thread.place?.program_counter.0)));
            }
        }
        self.capture
    }

    /// Unless `stops_sleepers`, a sleeping thread is stopped only if its stack cannot be walked otherwise.
    pub fn take_stacks(&mut self, stops_sleepers: bool, is_wanted: impl Fn(&ThreadFacts) -> bool) {
        for process in &self.capture.processes {
            let Some(Ok(space)) = self.spaces.get(&process.id.pid) else { continue };
            let wanted = process.threads.iter().filter(|thread| !thread.has_ended() && is_wanted(thread));
            let mut tids: Vec<Pid> = wanted.map(|thread| thread.tid).collect();
            for stops_sleepers in [stops_sleepers, true] {
                self.stacks.extend(tids.chunks(BATCH).flat_map(|tids| copy_and_walk(space, tids, stops_sleepers)));
                let may_do_better = |taken: &ThreadStack| taken.walk.wants_registers && taken.obstacle.is_none();
                tids.retain(|tid| self.stacks.get(tid).is_some_and(may_do_better));
            }
        }
    }

    pub fn take_samples(&mut self, tids: &[Pid]) {
        for process in &self.capture.processes {
            let own: Vec<Pid> = process.threads.iter().map(|it| it.tid).filter(|tid| tids.contains(tid)).collect();
            let Some(Ok(space)) = self.spaces.get(&process.id.pid) else { continue };
            for (tid, taken) in own.chunks(BATCH).flat_map(|tids| copy_and_walk(space, tids, false)) {
                self.samples.entry(tid).or_default().extend(Some(taken.walk).filter(|walk| !walk.frames.is_empty()));
            }
        }
    }

    pub fn walk(&self, tid: Pid) -> Option<&Walk> {
        Some(&self.stacks.get(&tid)?.walk)
    }

    pub fn names(&self) -> Names {
        let walks = self.stacks.values().map(|taken| &taken.walk).chain(self.samples.values().flatten());
        Names::of(walks.flat_map(|walk| &walk.frames))
    }

    pub fn graph(&self) -> Graph<'_> {
        Graph::new(&self.capture, &|tid| self.walk(tid).and_then(purpose::locker))
    }

    pub fn survey(&self, graph: &Graph<'_>, names: &Names) -> Survey {
        let symbols = |pid, address: ProcessAddress| self.spaces.get(&pid)?.as_ref().ok()?.symbol(address.0);
        let mut threads = Vec::new();
        for process in &self.capture.processes {
            for facts in &process.threads {
                let stack = self.walk(facts.tid).map(|walk| names.frames(&walk.frames)).unwrap_or_default();
                let wait = graph.nodes.get(&facts.tid).and_then(|node| waits::describe(graph, node, &symbols));
                threads.push(Thread { wait, ..self.thread(process, facts, stack) });
            }
        }
        let mut processes: Vec<ProcessState> = self.capture.processes.iter().map(|it| self.process(it)).collect();
        for (pid, lock) in threads.iter().filter_map(|thread| waits::held_lock(graph, thread.wait.as_ref()?)) {
            let holder =
                processes.iter_mut().find(|process| process.pid == pid as u32 && !process.locks.contains(&lock));
            holder.into_iter().for_each(|process| process.locks.push(lock.clone()));
        }
        let modules =
            self.capture.modules.iter().map(|module| KernelModule { name: module.name.clone(), size: module.size });
        Survey { threads, processes, kernel_modules: modules.collect(), gaps: self.capture.gaps.clone() }
    }

    fn thread(&self, process: &ProcessFacts, facts: &ThreadFacts, stack: Vec<Frame>) -> Thread {
        let taken = self.stacks.get(&facts.tid);
        let mut gaps = facts.gaps.clone();
        let lacking = if stack.is_empty() { "stack" } else { "registers" };
        match taken.map(|taken| &taken.obstacle) {
            Some(Some(obstacle)) => gaps.push(format!("its {lacking}, since {obstacle}")),
            None if !facts.has_ended() => gaps.push("its stack, since its process could not be read".to_owned()),
            _ => {}
        }
        gaps.extend(
            taken.filter(|it| it.walk.is_cut_short).map(|it| format!("all but {} of its frames", it.walk.frames.len())),
        );
        let state = match facts.state {
            'R' => ThreadState::Running,
            'D' => ThreadState::Uninterruptible,
            'T' | 't' => ThreadState::Stopped,
            _ if facts.has_ended() => ThreadState::Ended,
            _ => ThreadState::Sleeping,
        };
        Thread {
            pid: process.id.pid as u32,
            tid: facts.tid as u32,
            name: facts.name.clone(),
            state,
            status: match state {
                ThreadState::Ended => CaptureStatus::Ended,
                _ if gaps.is_empty() => CaptureStatus::Complete,
                _ => CaptureStatus::Partial,
            },
            gaps,
            cpu_time: facts.schedule.running,
            user_time: facts.user_time,
            kernel_time: facts.kernel_time,
            waiting_time: facts.idle_time,
            registers: taken.map(|taken| taken.registers.clone()).unwrap_or_default(),
            errno: taken.and_then(|taken| taken.errno),
            signal: self.crashes.get(&facts.tid).copied(),
            syscall: facts.call.as_ref().map(|call| call.name.clone()),
            arguments: facts.call.iter().flat_map(|call| &call.arguments[..call.argument_count()]).copied().collect(),
            wait: None,
            stack,
            kernel_stack: facts.kernel_stack.clone(),
        }
    }

    fn process(&self, facts: &ProcessFacts) -> ProcessState {
        let space = self.spaces.get(&facts.id.pid).map(Result::as_ref);
        let locks = facts.descriptors.iter().flat_map(|descriptor| {
            descriptor.locks.iter().map(|held| HeldLock {
                kind: WaitKind::FileLock,
                description: files::lock_in_words(&held.lock, &descriptor.name),
                tid: None,
                descriptor: Some(descriptor.number),
            })
        });
        let gaps = space.map(|space| space.map_or_else(|error: &Error| vec![error.to_string()], Space::gaps));
        ProcessState {
            pid: facts.id.pid as u32,
            name: facts.name.clone(),
            command: facts.command.clone(),
            resident_bytes: facts.resident_bytes,
            files: facts.descriptors.iter().map(|it| files::open_file(&self.capture, facts, it)).collect(),
            locks: locks.collect(),
            components: space.and_then(Result::ok).map(Space::components).unwrap_or_default(),
            gaps: [facts.gaps.clone(), gaps.unwrap_or_default()].concat(),
        }
    }
}

fn copy_and_walk(space: &Space<'_>, tids: &[Pid], stops_sleepers: bool) -> Vec<(Pid, ThreadStack)> {
    space.forget_memory();
    let failed = |error: Error| {
        tids.iter().map(|&tid| StackCopy { tid, obstacle: Some(error.to_string()), ..StackCopy::default() }).collect()
    };
    let names = Registers::names(space.subject.architecture());
    let taken = |copy: StackCopy| {
        let registers = names.iter().cloned().zip(copy.registers.iter().copied()).collect();
        let (walk, errno) = (space.walk(&copy), space.errno(&copy));
        (copy.tid, ThreadStack { walk, registers, errno, obstacle: copy.obstacle })
    };
    space.subject.stacks(tids.to_vec(), stops_sleepers).unwrap_or_else(failed).into_iter().map(taken).collect()
}
