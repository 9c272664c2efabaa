//! Since when threads have been in calls with time-outs. It is found before the pause, as a stop erases it.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::time_out::{self, TimeOut};
use super::{CallView, seccomp};
use crate::Pid;
use crate::linux::capture::{clock, threads};
use crate::linux::ending::{descriptor_limit, make_room_for};
use crate::linux::isa::SystemCall;
use crate::linux::memory::Memory;
use crate::linux::process::Stat;

pub struct Sleep {
    pub call: SystemCall,
    pub is_on_terminal: bool,
    /// By [`time_out::now`], and no earlier than the truth.
    began: Option<Duration>,
    /// How often the thread had gone to sleep.
    count: Option<u64>,
    /// Its `sched` file, which would take too long to open in the pause.
    statistics: Option<File>,
}

impl Sleep {
    /// One for each thread. Each costs two descriptors, so they are `None` once half of ours are used.
    pub fn all(threads: &[Pid], memory: &Memory) -> Vec<Option<(CallView, Self)>> {
        make_room_for(2 * threads.len());
        let (mut clocks, mut room) = (HashMap::new(), 0..descriptor_limit() / 4);
        threads.iter().map(|&it| Self::of(it, memory, &mut clocks).filter(|_| room.next().is_some())).collect()
    }

    fn of(thread: Pid, memory: &Memory, clocks: &mut HashMap<usize, clock::Scheduler>) -> Option<(CallView, Self)> {
        let view = CallView::of(thread)?;
        let call = view.call().filter(|call| !call.goes_on_by_restart() || seccomp::has_filter(thread))?;
        let TimeOut { is_on_terminal, .. } = TimeOut::of(thread, &call, &|at| memory.word(at).ok())?;
        // One read gives both the count of sleeps and the time, so the count shows if the time is outdated.
        let statistics = File::open(format!("/proc/{thread}/sched")).ok();
        let text = statistics.as_ref().and_then(read).unwrap_or_default();
        let mut since = || {
            let processor = Stat::of(thread).ok()?.number(39) as usize;
            let clock = clocks.entry(processor).or_insert_with(|| clock::Scheduler::of(processor));
            let asleep = clock.at_least_since_last_run(&text)?;
            time_out::now().checked_sub(asleep)
        };
        let began = view.call().filter(|again| *again == call).and_then(|_| since());
        Some((view, Self { call, is_on_terminal, began, count: count_in(&text), statistics }))
    }

    /// For a thread that was still asleep when it was asked to stop, and has now stopped, which counts as one sleep.
    /// If it has slept more often, this may be a later call.
    pub fn began(&self) -> Option<Duration> {
        let count = || count_in(&read(self.statistics.as_ref()?)?);
        self.began.filter(|_| self.count.is_some_and(|before| count() == Some(before + 1)))
    }
}

fn read(file: &File) -> Option<String> {
    let mut bytes = [0; 4096];
    let size = file.read_at(&mut bytes, 0).ok()?;
    Some(String::from_utf8_lossy(&bytes[..size]).into_owned())
}

fn count_in(sched_file: &str) -> Option<u64> {
    threads::scheduler_field(sched_file, "nr_voluntary_switches")?.parse().ok()
}
