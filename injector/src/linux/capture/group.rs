//! Capturing processes, and following their waits to others.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use super::devices::{self, Devices};
use super::links::Directory;
use super::sockets::Sockets;
use super::{clock, descriptors, threads};
use crate::error::Result;
use crate::linux::kernel;
use crate::linux::process::{self, Process, Stat, Status};
use crate::linux::signals::signal_set;
use crate::linux::trace::time_out;
use crate::requests::capture::{Awaited, Capture, Child, Object, ProcessFacts, Reach, ThreadFacts, awaited_processes};
use crate::{Mapping, Pid};

const MOST_PROCESSES: usize = 256;
/// How long the lock on an address space is waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Collector {
    devices: Devices,
    sockets: Sockets,
    clocks: HashMap<usize, clock::Scheduler>,
    directory: Option<Directory>,
    is_thorough: bool,
}

/// Without `wants_neighbours`, a group has only the processes that are waited for.
pub fn collect(wanted: &[Process], reach: Reach, wants_neighbours: bool) -> Capture {
    let pids: Vec<Pid> = wanted.iter().map(|process| process.id.pid).collect();
    let directory = (reach != Reach::Threads).then(|| Directory::read(&pids));
    let mut collector = Collector { directory, is_thorough: reach >= Reach::Own, ..Collector::default() };
    let mut capture = Capture { taken: kernel::since_boot(), ..Capture::default() };
    capture.processes = wanted.iter().map(|process| collector.process(process)).collect();
    if matches!(reach, Reach::Outline | Reach::Group) {
        collector.add_group(&mut capture, wants_neighbours);
    }
    for process in capture.processes.iter_mut().filter(|_| collector.is_thorough) {
        let memory = Process::find(process.id).and_then(|it| it.memory()).ok().filter(|_| !process.is_memory_locked);
        for thread in process.threads.iter_mut().filter(|thread| thread.place.is_some()) {
            thread.is_still = threads::has_stayed_still(process.id.pid, thread, memory.as_ref());
        }
    }
    if let Some(Directory { hidden, .. }) = collector.directory {
        capture.modules = devices::modules();
        let gap = format!("{hidden} processes could not be looked at without root, and may hold ends or locks too");
        capture.gaps.extend((hidden != 0).then_some(gap));
    }
    capture
}

impl Collector {
    fn add_group(&mut self, capture: &mut Capture, wants_neighbours: bool) {
        let mut seen: HashSet<Pid> = capture.processes.iter().map(|process| process.id.pid).collect();
        seen.insert(std::process::id() as Pid);
        let mut queue: VecDeque<Pid> = capture.processes.iter().flat_map(awaited_processes).collect();
        let mut has_queued_neighbours = false;
        loop {
            if queue.is_empty() && wants_neighbours && !std::mem::replace(&mut has_queued_neighbours, true) {
                queue.extend(capture.processes.iter().flat_map(|process| &process.links).map(|link| link.pid));
            }
            let Some(pid) = queue.pop_front() else { return };
            let Some(Ok(process)) = seen.insert(pid).then(|| Process::open(pid)) else { continue };
            if capture.processes.len() == MOST_PROCESSES {
                capture.gaps.push(format!("only the nearest {MOST_PROCESSES} coupled processes were looked at"));
                return;
            }
            let process = self.process(&process);
            if !has_queued_neighbours {
                queue.extend(awaited_processes(&process));
            }
            capture.processes.push(process);
        }
    }

    fn process(&mut self, process: &Process) -> ProcessFacts {
        let pid = process.id.pid;
        let mut facts = ProcessFacts::new(process.id, Stat::of(pid).map(|stat| stat.name).unwrap_or_default());
        let mut depth = 0;
        if let Ok(status) = Status::of(process.thread) {
            facts.resident_bytes = status.bytes("VmRSS");
            facts.handles_signals = status.bits("SigCgt") & !INTERNAL_SIGNALS != 0;
            depth = status.ids("NSpid").skip(1).count();
        }
        let mappings = self.address_space(process, &mut facts);
        let memory = process.memory().ok().filter(|_| !facts.is_memory_locked);
        let mut reader = threads::Reader {
            pid,
            memory: memory.as_ref(),
            has_inner_ids: depth != 0,
            reads_kernel_stacks: self.is_thorough,
            clocks: &mut self.clocks,
        };
        facts.threads = process.threads().unwrap_or_default().into_iter().map(|tid| reader.thread(tid)).collect();
        let Some(directory) = &mut self.directory else { return facts };

        match descriptors::all(process.thread, &mut self.devices, &mut self.sockets) {
            Ok(descriptors) => facts.descriptors = descriptors,
            Err(error) => facts.gaps.push(format!("its open files could not be read: {}", threads::cause(&error))),
        }
        note_time_limits(&mut facts);
        facts.children = children(&facts, depth);
        facts.links = directory.links(&facts, &mappings);
        facts
    }

    /// Notes the command, and gives the mappings. Both need a lock that a stuck thread may hold.
    fn address_space(&self, process: &Process, facts: &mut ProcessFacts) -> Vec<Mapping> {
        let (process, wants_mappings) = (*process, self.directory.is_some());
        let read = move || -> Result<_> {
            Ok((process.read("cmdline")?, if wants_mappings { process.mappings()? } else { Vec::new() }))
        };
        match clock::within(LONGEST_WAIT, read) {
            Some(Ok((command, mappings))) => {
                facts.command = String::from_utf8_lossy(&command).trim_end_matches('\0').replace('\0', " ");
                return mappings;
            }
            Some(Err(error)) => facts.gaps.push(format!("its memory could not be read: {error}")),
            None => {
                facts.is_memory_locked = true;
                facts.gaps.push("its memory could not be read: a thread that is stuck has it locked".to_owned());
            }
        }
        Vec::new()
    }
}

/// Faults, and the signals that the C library keeps for itself.
const INTERNAL_SIGNALS: u64 =
    signal_set(&[libc::SIGILL, libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV, 32, 33, 34]);

fn note_time_limits(process: &mut ProcessFacts) {
    let is_socket = |number| process.descriptor(number).is_some_and(|it| matches!(it.object, Object::Socket(_)));
    let is_limited = |thread: &ThreadFacts| match &thread.call {
        Some(call) if !call.name.contains("poll") && !call.name.contains("select") => {
            matches!(process.awaited_descriptors(call)[..], [(number, interest)]
                if is_socket(number) && time_out::of_socket(process.id.pid, number, interest.read).is_some())
        }
        _ => false,
    };
    let limited: Vec<bool> = process.threads.iter().map(is_limited).collect();
    for (thread, is_limited) in process.threads.iter_mut().zip(limited) {
        thread.call.iter_mut().for_each(|call| call.is_timed |= is_limited);
    }
}

/// A process's children, or none unless one of its threads waits for a child. `depth` counts its pid namespaces.
fn children(process: &ProcessFacts, depth: usize) -> Vec<Child> {
    let mut calls = process.threads.iter().filter_map(|thread| thread.call.as_ref());
    if !calls.any(|call| matches!(call.awaited, Awaited::Child(_) | Awaited::Vfork)) {
        return Vec::new();
    }
    let mut children = Vec::new();
    for parent_thread in process.threads.iter().map(|thread| thread.tid) {
        for pid in process::children(process.id.pid, parent_thread) {
            // If the kernel will not say, any child may be the one.
            let shares_memory = kernel::have_same_memory(parent_thread, pid).unwrap_or(true);
            let inner_pid = Status::of(pid).ok().and_then(|status| status.ids("NSpid").nth(depth)).unwrap_or(pid);
            children.push(Child { pid, inner_pid, parent_thread, shares_memory });
        }
    }
    children
}
