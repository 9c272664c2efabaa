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

/// Stops all the threads, and then the sharers. By then the child of any `vfork` has left.
pub fn stop_with(threads: &mut Threads) -> Result<()> {
    if threads.is_held {
        return Ok(());
    }
    // The search is made before the pause, which then only looks at the ids that were given out since.
    let (process, mut ids) = (threads.process, NewIds::from_now());
    let found = search(&process);
    threads.stop_all()?;
    let mut others = match ids.advance() {
        Some((before, now)) if (before..before + MOST_NEW_IDS).contains(&now) => (before + 1..=now).collect(),
        Some(_) => threads_of(&search(&process)),
        None => Vec::new(),
    };
    others.extend(threads_of(&found));
    others.sort_unstable();
    others.dedup();
    let is_ours = |id: Pid| threads.spared == Some(id) || threads.stopped.iter().any(|it| it.tracee.0 == id);
    others.retain(|&other| !is_ours(other) && share_memory(process.thread, other));
    if others.is_empty() {
        return Ok(());
    }
    log::debug!("{others:?} run in the memory of {}, so they are stopped too", process.id.pid);
    let late = threads.stop_some(&others, LONGEST_STOP)?;
    late.first()
        .map_or(Ok(()), |it| Err(failure!(Busy, "it shares its memory with {it}, which cannot stop; try again")))
}

fn search(process: &Process) -> Vec<Pid> {
    let mut all = process::numbers_in("/proc").unwrap_or_default();
    all.retain(|&other| other != process.id.pid && share_memory(process.thread, other));
    all
}

fn threads_of(processes: &[Pid]) -> Vec<Pid> {
    processes.iter().flat_map(|&pid| Process::open(pid).and_then(|it| it.threads()).unwrap_or_default()).collect()
}

/// Follows the ids that the kernel gives to processes and threads.
#[derive(Default)]
pub struct NewIds {
    load: Option<File>,
    latest: Option<Pid>,
}

impl NewIds {
    pub fn from_now() -> Self {
        let mut this = Self { load: File::open("/proc/loadavg").ok(), latest: None };
        this.advance();
        this
    }

    /// Gives the latest id as of the previous call, and as of now.
    pub fn advance(&mut self) -> Option<(Pid, Pid)> {
        let mut bytes = [0; 128];
        let size = self.load.as_ref()?.read_at(&mut bytes, 0).ok()?;
        let now = str::from_utf8(&bytes[..size]).ok()?.split_whitespace().nth(4)?.parse().ok()?;
        Some((self.latest.replace(now)?, now))
    }
}
