//! Taking a [capture](crate::capture) from `/proc`, `/sys` and netlink, without stopping anything.

pub(crate) mod clock;
pub(crate) mod descriptors;
mod links;
mod sockets;
mod stacks;
pub(crate) mod threads;

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use nix::time::{clock_getcpuclockid, clock_gettime};

use crate::error::Result;
use crate::linux::kernel;
use crate::linux::perform::perform;
use crate::linux::process::{self, Process, Stat, Status};
use crate::linux::signals::signal_set;
use crate::linux::trace::channel::Channel;
use crate::requests::capture::{
    Awaited, Capture, Child, KernelModule, Object, ProcessFacts, Reach, Usage, awaited_processes,
};
use crate::requests::{CaptureProcesses, MeasureUsage};
use crate::{Mapping, Pid};
use descriptors::Devices;
use links::Directory;

pub(crate) use sockets::{Sockets, owner_of_client};

perform!(CaptureProcesses, |request, _| {
    let processes = request.processes.into_iter().map(Process::find).collect::<Result<Vec<_>>>()?;
    Ok(collect(&processes, request.reach, true))
});

perform!(MeasureUsage, |request, _| {
    let measure = |pid| {
        let used = clock_getcpuclockid(nix::unistd::Pid::from_raw(pid)).and_then(clock_gettime).ok()?;
        let (processor_time, taken) = (used.into(), kernel::since_boot());
        let resident = Status::of(Process::open(pid).ok()?.thread).ok()?.number("VmRSS")?;
        Some(Usage { taken, processor_time, resident_bytes: resident as u64 * 1024 })
    };
    Ok(request.0.into_iter().map(measure).collect())
});

/// The capture of a process and its wait chain, as a dump stores it.
pub(crate) fn note(process: &Process) -> Vec<u8> {
    let mut capture = collect(&[*process], Reach::Group, false);
    capture.keep_wait_chain();
    capture.to_note()
}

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
fn collect(wanted: &[Process], reach: Reach, wants_neighbours: bool) -> Capture {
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
        capture.modules = modules();
        let gap = format!("{hidden} processes could not be looked at without root, and may hold ends or locks too");
        capture.gaps.extend((hidden != 0).then_some(gap));
    }
    capture
}

impl Collector {
    fn add_group(&mut self, capture: &mut Capture, wants_neighbours: bool) {
        let mut seen: HashSet<Pid> = capture.processes.iter().map(|process| process.id.pid).collect();
        seen.insert(std::process::id() as Pid);
        let mut queue = VecDeque::new();
        let add_awaited = |process: &ProcessFacts, queue: &mut VecDeque<Pid>| {
            process.threads.iter().for_each(|thread| queue.extend(awaited_processes(process, thread)));
        };
        capture.processes.iter().for_each(|process| add_awaited(process, &mut queue));
        let mut has_queued_neighbours = false;
        loop {
            if queue.is_empty() && wants_neighbours && !std::mem::replace(&mut has_queued_neighbours, true) {
                capture.processes.iter().for_each(|it| queue.extend(Vec::from_iter(it.links.iter().map(|it| it.pid))));
            }
            let Some(pid) = queue.pop_front() else { return };
            let Some(Ok(process)) = seen.insert(pid).then(|| Process::open(pid)) else { continue };
            if capture.processes.len() == MOST_PROCESSES {
                let gap = format!("only the nearest {MOST_PROCESSES} coupled processes were looked at");
                return capture.gaps.push(gap);
            }
            let process = self.process(&process);
            if !has_queued_neighbours {
                add_awaited(&process, &mut queue);
            }
            capture.processes.push(process);
        }
    }

    fn process(&mut self, process: &Process) -> ProcessFacts {
        let pid = process.id.pid;
        let name = Stat::of(pid).map(|stat| stat.name).unwrap_or_default();
        let status = Status::of(process.thread).unwrap_or(Status(String::new()));
        let (resident_bytes, depth) = (status.bytes("VmRSS"), status.ids("NSpid").skip(1).count());
        let handles_signals = status.bits("SigCgt") & !INTERNAL_SIGNALS != 0;
        let mut facts = ProcessFacts { id: process.id, name, resident_bytes, handles_signals, ..Default::default() };
        let mappings = self.address_space(process, &mut facts);
        let memory = process.memory().ok().filter(|_| !facts.is_memory_locked);
        for tid in process.threads().unwrap_or_default() {
            let mut thread = threads::describe(pid, tid, memory.as_ref(), &mut self.clocks);
            thread.inner_tid = (depth != 0).then(|| process::inner_id(tid)).flatten().unwrap_or(tid);
            if self.is_thorough && thread.state != 'R' && !thread.has_ended() {
                threads::note_kernel_stack(pid, &mut thread);
            }
            facts.threads.push(thread);
        }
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

/// A socket may have a time-out of its own, which does not apply to a poll.
fn note_time_limits(process: &mut ProcessFacts) {
    for index in 0..process.threads.len() {
        if let [(number, interest)] = process.awaited_descriptors(&process.threads[index])[..]
            && let Object::Socket(_) = process.object(number)
            && let Some(call) = process.threads[index].call.as_mut().filter(|call| !call.is_poll())
        {
            call.is_timed |= Channel::of(process.id.pid, number).and_then(|it| it.time_out(interest.read)).is_some();
        }
    }
}

/// A process's children, or none unless one of its threads waits for a child. `depth` counts its pid namespaces.
fn children(process: &ProcessFacts, depth: usize) -> Vec<Child> {
    if !process.threads.iter().any(|thread| matches!(thread.awaited(), Awaited::Child(_) | Awaited::Vfork)) {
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

/// The loaded kernel modules. A kernel without `/proc/modules` has none.
fn modules() -> Vec<KernelModule> {
    let parse = |line: &str| {
        let mut words = line.split_whitespace();
        Some(KernelModule { name: words.next()?.to_owned(), size: words.next()?.parse().ok()? })
    };
    std::fs::read_to_string("/proc/modules").unwrap_or_default().lines().filter_map(parse).collect()
}
