//! Finding processes, and seeing them end.

use std::collections::HashMap;
use std::time::Duration;

use super::perform;
use crate::error::{Context, failure};
use crate::linux::ending::ExitWatch;
use crate::linux::patch::child_monitor::ChildMonitor;
use crate::linux::process::{self, Process, Stat, Status};
use crate::linux::{component, isa};
use crate::requests::{
    AwaitEnd, LONGEST_WAIT, ListComponents, ListMappings, ListProcesses, OpenProcess, Opened, OverrideSeccomp, Summary,
    Terminate,
};
use crate::{Ending, Pid, ProcessId};

perform!(ListProcesses, |_, _| {
    let parent = |&pid: &Pid| Stat::of(pid).ok().map(|stat| stat.parent());
    let ours: Vec<_> = std::iter::successors(Some(std::process::id() as Pid), parent).take(64).collect();
    let mut pids = process::numbers_in("/proc").context("cannot read /proc")?;
    pids.sort_unstable();
    Ok(pids.into_iter().filter_map(|pid| summarise(pid, &ours)).collect())
});

fn summarise(pid: Pid, ours: &[Pid]) -> Option<Summary> {
    let (stat, process) = (Stat::of(pid).ok().filter(|stat| !stat.is_kernel_thread())?, Process::open(pid).ok()?);
    let (status, line) = (Status::of(process.thread).ok()?, process.read("cmdline").ok()?);
    let line = String::from_utf8_lossy(&line[..line.len().min(4096)]);
    Some(Summary {
        id: process.id,
        parent: stat.parent(),
        user: status.number("Uid")? as u32,
        arguments: line.trim_end_matches('\0').split_terminator('\0').map(str::to_owned).collect(),
        age: stat.age(),
        resident_bytes: status.bytes("VmRSS"),
        is_ours: ours.contains(&pid),
        name: stat.name,
    })
}

impl Opened {
    pub(crate) fn new(id: ProcessId) -> Self {
        // SAFETY: the call only reads our auxiliary vector.
        let capabilities = unsafe { libc::getauxval(libc::AT_HWCAP) };
        Self { id, isa: isa::ARCHITECTURE, page_size: process::page_size(), capabilities }
    }
}

perform!(OpenProcess, |request, agent| {
    let process = Process::open(request.pid)?;
    if let Some(owner) = process::owner_of(request.pid).filter(|&owner| owner != request.pid) {
        return Err(failure!(Other, "that is a thread of the process {owner}"));
    } else if Stat::of(process.thread)?.is_kernel_thread() {
        return Err(failure!(Other, "it is a thread of the kernel"));
    }
    // This needs the right to trace it, but does not touch it.
    process.memory()?;
    agent.state::<Endings>().watch(process.id, false);
    Ok(Opened::new(process.id))
});

/// The processes that were opened. One that has ended costs no descriptor.
#[derive(Default)]
pub(crate) struct Endings(HashMap<ProcessId, ExitWatch>);

impl Endings {
    /// `is_child` says that we started it, and so reap it.
    pub fn watch(&mut self, id: ProcessId, is_child: bool) -> &mut ExitWatch {
        if !self.0.contains_key(&id) {
            self.0.values_mut().for_each(|watched| _ = watched.ending(Duration::ZERO));
        }
        self.0.entry(id).or_insert_with(|| ExitWatch::new(id, is_child))
    }
}

perform!(ListMappings, |request, _| Process::find(request.process)?.mappings());

perform!(ListComponents, |request, _| {
    let process = Process::find(request.process)?;
    component::all(&process, &process.memory()?, &process.mappings()?)
});

perform!(AwaitEnd, |request, agent| {
    let id = request.process;
    // The threads of a held process that was killed wait for us to let them go.
    if agent.held.contains_key(&id) && Process::find(id).is_err() {
        agent.held.remove(&id);
    }
    Ok(match agent.state::<Endings>().watch(id, false).ending(request.limit.min(LONGEST_WAIT)) {
        Some(Ending::Unknown) => agent.state::<ChildMonitor>().ending(id.pid).or(Some(Ending::Unknown)),
        other => other,
    })
});

perform!(Terminate, |request, agent| {
    agent.with_threads(request.process, move |threads| threads.exit(request.status))?;
    agent.held.remove(&request.process);
    agent.state::<Endings>().watch(request.process, false).expected = Ending::Exited(request.status.into());
    Ok(())
});

perform!(OverrideSeccomp, |_, agent| {
    agent.overrides_seccomp = true;
    Ok(())
});
