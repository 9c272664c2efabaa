//! Processes that run in the same memory as another: the child of a `vfork`, or of a `clone` with `CLONE_VM`. A change
//! to the code reaches them all, so they are stopped and moved like threads.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::members;
use crate::Pid;
use crate::error::{Result, failure};
use crate::linux::kernel;
use crate::linux::process::{self, Process, Stat};
use crate::linux::trace::Threads;

const LONGEST_STOP: Duration = Duration::from_millis(200);
/// More new ids than this are not tried one by one.
pub const MOST_NEW_IDS: Pid = 1000;

/// `false` too if the kernel will not say.
pub fn share_memory(one: Pid, other: Pid) -> bool {
    kernel::have_same_memory(one, other) == Some(true)
        && Stat::of(other).is_ok_and(|stat| stat.number(23) != 0 && !members::is_idle_copy(&stat))
}

/// The search is made before the pause, which then only looks at the ids that were given out since.
pub struct Sharers {
    found: Vec<Pid>,
    load: Option<File>,
    latest: Option<Pid>,
}

impl Sharers {
    pub fn of(threads: &Threads) -> Self {
        if threads.is_held {
            return Self { found: Vec::new(), load: None, latest: None };
        }
        let load = File::open("/proc/loadavg").ok();
        let latest = load.as_ref().and_then(latest_id);
        Self { found: search(&threads.process), load, latest }
    }

    /// Stops all the threads, and then the sharers. By then the child of any `vfork` has left.
    pub fn stop_with(&self, threads: &mut Threads) -> Result<()> {
        threads.stop_all()?;
        let process = threads.process;
        let mut others = match self.latest.zip(self.load.as_ref().and_then(latest_id)) {
            Some((before, now)) if (before..before + MOST_NEW_IDS).contains(&now) => (before + 1..=now).collect(),
            Some(_) => threads_of(&search(&process)),
            None => Vec::new(),
        };
        others.extend(threads_of(&self.found));
        others.sort_unstable();
        others.dedup();
        let is_ours = |id: Pid| threads.spared == Some(id) || threads.stopped.iter().any(|it| it.tracee.0 == id);
        others.retain(|&other| !is_ours(other) && share_memory(process.thread, other));
        if others.is_empty() {
            return Ok(());
        }
        log::debug!("{others:?} run in the memory of {}, so they are stopped too", process.id.pid);
        threads.stop_some(&others, LONGEST_STOP)?.first().map_or(Ok(()), |late| {
            Err(failure!(Busy, "it shares its memory with {late}, which cannot stop; try again"))
        })
    }
}

fn search(process: &Process) -> Vec<Pid> {
    let mut all = process::numbers_in("/proc").unwrap_or_default();
    all.retain(|&other| other != process.id.pid && share_memory(process.thread, other));
    all
}

fn threads_of(processes: &[Pid]) -> Vec<Pid> {
    processes.iter().flat_map(|&pid| Process::open(pid).and_then(|it| it.threads()).unwrap_or_default()).collect()
}

/// The id that the kernel last gave to a process or a thread.
pub fn latest_id(load: &File) -> Option<Pid> {
    let mut bytes = [0; 128];
    let size = load.read_at(&mut bytes, 0).ok()?;
    str::from_utf8(&bytes[..size]).ok()?.split_whitespace().nth(4)?.parse().ok()
}
