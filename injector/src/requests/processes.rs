//! Finding processes, and seeing them end.

use std::collections::HashMap;
use std::time::Duration;

use regraft_ir::Architecture;
use serde::{Deserialize, Serialize};

use super::Request;
use crate::agent::Agent;
use crate::component::{self, Loaded};
use crate::ending::Watched;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::patch::nursery::Nursery;
use crate::process::{self, Ending, Pid, Process, ProcessId, Stat, Status};
use crate::trace::permission;
use crate::{Mapping, host};

/// The longest that a request waits for something to happen.
pub const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// All but the kernel's threads and the zombies, by id.
#[derive(Serialize, Deserialize)]
pub struct ListProcesses;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub id: ProcessId,
    pub parent: Pid,
    pub user: u32,
    /// The kernel's name for it, of at most 15 bytes.
    pub name: String,
    pub arguments: Vec<String>,
    pub age: Duration,
    pub resident_bytes: u64,
    /// It is the agent's process, or started it.
    pub is_ours: bool,
}

impl Request for ListProcesses {
    type Reply = Vec<Summary>;

    fn perform(self, _: &mut Agent) -> Result<Vec<Summary>> {
        let parent = |&pid: &Pid| Stat::of(pid).ok().map(|stat| stat.parent());
        let ours: Vec<_> = std::iter::successors(Some(std::process::id() as Pid), parent).take(64).collect();
        let mut pids = process::numbers_in("/proc").context("cannot read /proc")?;
        pids.sort_unstable();
        Ok(pids.into_iter().filter_map(|pid| summarise(pid, &ours)).collect())
    }
}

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
        resident_bytes: status.number("VmRSS").unwrap_or(0) as u64 * 1024,
        is_ours: ours.contains(&pid),
        name: stat.name,
    })
}

/// Checks that a process is there and that we may look at it.
#[derive(Serialize, Deserialize)]
pub struct OpenProcess {
    pub pid: Pid,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    pub id: ProcessId,
    pub is_aarch64: bool,
    pub page_size: u64,
    /// `AT_HWCAP`, which an ifunc's resolver is given.
    pub capabilities: u64,
}

impl Opened {
    pub(crate) fn new(id: ProcessId) -> Self {
        // SAFETY: the call only reads our auxiliary vector.
        let capabilities = unsafe { libc::getauxval(libc::AT_HWCAP) };
        Self {
            id,
            is_aarch64: host::ARCHITECTURE == Architecture::Aarch64,
            page_size: process::page_size(),
            capabilities,
        }
    }

    pub fn architecture(&self) -> Architecture {
        if self.is_aarch64 { Architecture::Aarch64 } else { Architecture::X86_64 }
    }
}

impl Request for OpenProcess {
    type Reply = Opened;

    fn perform(self, agent: &mut Agent) -> Result<Opened> {
        let process = Process::open(self.pid)?;
        if let Some(owner) = Status::of(self.pid)?.number("Tgid").filter(|&owner| owner != self.pid.into()) {
            return Err(Error::new(ErrorKind::Other, format!("that is a thread of the process {owner}")));
        }
        permission::check(&process)?;
        agent.state::<Endings>().watch(process.id, false);
        Ok(Opened::new(process.id))
    }
}

/// The processes that were opened. One that has ended costs no descriptor.
#[derive(Default)]
pub(crate) struct Endings(HashMap<ProcessId, Watched>);

impl Endings {
    /// `is_child` says that we started it, and so reap it.
    pub fn watch(&mut self, id: ProcessId, is_child: bool) -> &mut Watched {
        if !self.0.contains_key(&id) {
            self.0.values_mut().for_each(|watched| _ = watched.ending(Duration::ZERO));
        }
        self.0.entry(id).or_insert_with(|| Watched::new(id, is_child))
    }
}

#[derive(Serialize, Deserialize)]
pub struct ListMappings {
    pub process: ProcessId,
}

impl Request for ListMappings {
    type Reply = Vec<Mapping>;

    fn perform(self, _: &mut Agent) -> Result<Vec<Mapping>> {
        Process::find(self.process)?.mappings()
    }
}

#[derive(Serialize, Deserialize)]
pub struct ListComponents {
    pub process: ProcessId,
}

impl Request for ListComponents {
    type Reply = Vec<Loaded>;

    fn perform(self, _: &mut Agent) -> Result<Vec<Loaded>> {
        let process = Process::find(self.process)?;
        component::all(&process, &process.memory()?, &process.mappings()?)
    }
}

/// Gives `None` if it still runs after the time.
#[derive(Serialize, Deserialize)]
pub struct AwaitEnd {
    pub process: ProcessId,
    pub limit: Duration,
}

impl Request for AwaitEnd {
    type Reply = Option<Ending>;

    fn perform(self, agent: &mut Agent) -> Result<Option<Ending>> {
        let id = self.process;
        // The threads of a held process that was killed wait for us to let them go.
        if agent.held.contains_key(&id) && Process::find(id).is_err() {
            agent.held.remove(&id);
        }
        Ok(match agent.state::<Endings>().watch(id, false).ending(self.limit.min(LONGEST_WAIT)) {
            Some(Ending::Unknown) => agent.state::<Nursery>().ending(id.pid).or(Some(Ending::Unknown)),
            other => other,
        })
    }
}

/// Makes it exit with a status, at once and without its exit handlers.
#[derive(Serialize, Deserialize)]
pub struct Terminate {
    pub process: ProcessId,
    pub status: u8,
}

impl Request for Terminate {
    type Reply = ();

    fn perform(self, agent: &mut Agent) -> Result<()> {
        agent.with_threads(self.process, move |threads| threads.exit(self.status))?;
        agent.held.remove(&self.process);
        agent.state::<Endings>().watch(self.process, false).expect(Ending::Exited(self.status.into()));
        Ok(())
    }
}

/// From now on, a target's seccomp filters are suspended while it makes system calls for us.
#[derive(Serialize, Deserialize)]
pub struct OverrideSeccomp;

impl Request for OverrideSeccomp {
    type Reply = ();

    fn perform(self, agent: &mut Agent) -> Result<()> {
        agent.overrides_seccomp = true;
        Ok(())
    }
}
