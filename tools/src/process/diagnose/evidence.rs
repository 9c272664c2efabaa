//! Gathering stacks beside a capture, and making a survey of both.

use std::collections::HashMap;

use regraft_injector::capture::{Capture, Descriptor, ProcessFacts, ThreadFacts};
use regraft_injector::{Pid, ProcessAddress};

use super::graph::Graph;
use super::stack::{FileCache, Names, Space, Walk};
use super::subject::Subject;
use super::{
    CaptureStatus, Frame, HeldLock, ProcessState, Survey, Thread, ThreadState, WaitKind, files, purpose, waits,
};
use crate::error::Result;

type Spaces<'a> = HashMap<Pid, Result<Space<'a>>>;

pub struct Evidence<'a> {
    pub capture: Capture,
    /// The thread that a dump shows taking a fatal signal, and the signal.
    pub crashes: HashMap<Pid, i32>,
    /// More stacks of some threads, from other moments.
    pub samples: HashMap<Pid, Vec<Walk>>,
    spaces: Spaces<'a>,
    stacks: HashMap<Pid, Walk>,
}

impl<'a> Evidence<'a> {
    pub fn new(capture: Capture, cache: &'a FileCache, open: &dyn Fn(&ProcessFacts) -> Result<Subject<'a>>) -> Self {
        let readable = capture.processes.iter().filter(|process| !process.is_memory_locked);
        let spaces = readable.map(|process| (process.id.pid, open(process).map(|it| Space::new(it, cache)))).collect();
        Self { capture, spaces, crashes: HashMap::new(), samples: HashMap::new(), stacks: HashMap::new() }
    }

    /// Gives the capture back, having begun to read the files that its threads sleep in.
    pub fn prepare_files(self) -> Capture {
        for (process, space) in opened(&self.capture, &self.spaces) {
            space.prepare(process.threads.iter().filter_map(|thread| Some(thread.place?.program_counter.0)));
        }
        self.capture
    }

    pub fn with_stacks(mut self) -> Self {
        self.take_stacks(false, &|_| true);
        self
    }

    /// Unless `stops_sleepers`, a sleeping thread is stopped only if its stack cannot be walked otherwise.
    pub fn take_stacks(&mut self, stops_sleepers: bool, is_wanted: &dyn Fn(&ThreadFacts) -> bool) {
        for (process, space) in opened(&self.capture, &self.spaces) {
            let wanted = process.living().filter(|thread| is_wanted(thread));
            let mut tids: Vec<Pid> = wanted.map(|thread| thread.tid).collect();
            for stops_sleepers in [stops_sleepers, true] {
                self.stacks.extend(space.walks(&tids, stops_sleepers));
                tids.retain(|tid| self.stacks.get(tid).is_some_and(|it| it.wants_registers && it.obstacle.is_none()));
            }
        }
    }

    pub fn take_samples(&mut self, tids: &[Pid]) {
        for (process, space) in opened(&self.capture, &self.spaces) {
            let own: Vec<Pid> = process.threads.iter().map(|it| it.tid).filter(|tid| tids.contains(tid)).collect();
            space
                .walks(&own, false)
                .into_iter()
                .for_each(|(tid, walk)| self.samples.entry(tid).or_default().push(walk));
        }
    }

    pub fn walk(&self, tid: Pid) -> Option<&Walk> {
        self.stacks.get(&tid)
    }

    pub fn names(&self) -> Names {
        Names::of(self.stacks.values().chain(self.samples.values().flatten()))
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
            if let Some(holder) = processes.iter_mut().find(|it| it.pid == pid as u32 && !it.locks.contains(&lock)) {
                holder.locks.push(lock);
            }
        }
        Survey { threads, processes, kernel_modules: self.capture.modules.clone(), gaps: self.capture.gaps.clone() }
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
        gaps.extend(taken.filter(|it| it.is_cut_short).map(|it| format!("all but {} of its frames", it.frames.len())));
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
            arguments: facts.call.as_ref().map_or(Vec::new(), |call| call.arguments[..call.argument_count()].to_vec()),
            wait: None,
            stack,
            kernel_stack: facts.kernel_stack.clone(),
        }
    }

    fn process(&self, facts: &ProcessFacts) -> ProcessState {
        let space = self.spaces.get(&facts.id.pid).map(Result::as_ref);
        let mut locks = Vec::new();
        for Descriptor { number, name, locks: held, .. } in &facts.descriptors {
            let lock =
                |description| HeldLock { kind: WaitKind::FileLock, description, tid: None, descriptor: Some(*number) };
            locks.extend(held.iter().map(|held| lock(files::lock_in_words(&held.lock, name))));
        }
        let gaps = space.map(|space| space.map_or_else(|error| vec![error.to_string()], |it| it.gaps.borrow().clone()));
        let mut gaps = gaps.unwrap_or_default();
        gaps.sort_unstable();
        gaps.dedup();
        ProcessState {
            pid: facts.id.pid as u32,
            name: facts.name.clone(),
            command: facts.command.clone(),
            resident_bytes: facts.resident_bytes,
            files: facts.descriptors.iter().map(|it| files::open_file(&self.capture, facts, it)).collect(),
            locks,
            components: space.and_then(Result::ok).map(Space::components).unwrap_or_default(),
            gaps: [facts.gaps.clone(), gaps].concat(),
        }
    }
}

fn opened<'s, 'a>(capture: &'s Capture, spaces: &'s Spaces<'a>) -> Vec<(&'s ProcessFacts, &'s Space<'a>)> {
    capture.processes.iter().filter_map(|it| Some((it, spaces.get(&it.id.pid)?.as_ref().ok()?))).collect()
}
