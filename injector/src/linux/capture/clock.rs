//! The kernel's clocks, and a limit on how long a look may take.

use std::time::{Duration, Instant};

use super::threads::scheduler_field;
use crate::linux::threading;

/// Runs `work` on a thread that is abandoned if it takes too long, since some reads of `/proc` wait for a lock that a
/// stuck thread may hold.
pub fn within<T: Send + 'static>(limit: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, result) = threading::channel();
    threading::spawn(move || _ = sender.send(work())).ok()?;
    result.recv_timeout(limit).ok()
}

/// The time by which the scheduler of one processor stamps a thread's last run. It leaves out interrupts and stolen
/// time, so each processor's drifts apart, and only a thread that runs there can read it.
pub struct Scheduler(Option<Reading>);

#[derive(Clone, Copy)]
struct Reading {
    time: Duration,
    taken: Instant,
    /// It was read on the processor that was asked for, which we may not be allowed to use.
    is_exact: bool,
}

impl Scheduler {
    pub fn of(processor: usize) -> Self {
        let visit = move || {
            if processor < libc::CPU_SETSIZE as usize {
                // SAFETY: the set is plain bits, and has room for this one. Only this short-lived thread is moved.
                unsafe {
                    let mut set: libc::cpu_set_t = std::mem::zeroed();
                    libc::CPU_SET(processor, &mut set);
                    libc::sched_setaffinity(0, size_of_val(&set), &raw const set);
                }
            }
            let text = std::fs::read_to_string("/proc/thread-self/sched").ok()?;
            // SAFETY: the call takes nothing.
            let is_exact = unsafe { libc::sched_getcpu() } as usize == processor;
            Some(Reading { time: last_run(&text)?, taken: Instant::now(), is_exact })
        };
        Self(within(Duration::from_millis(200), visit).flatten())
    }

    /// `text` is a thread's `sched` file.
    pub fn since_last_run(&self, text: &str) -> Option<Duration> {
        let reading = self.0?;
        Some((reading.time + reading.taken.elapsed()).saturating_sub(last_run(text)?))
    }

    /// Never more than the monotonic clock would say, which may be slewed against the scheduler's.
    pub fn at_least_since_last_run(&self, text: &str) -> Option<Duration> {
        let time = self.0.filter(|reading| reading.is_exact)?.time.saturating_sub(last_run(text)?);
        Some(time.saturating_sub(time / 512 + Duration::from_millis(2)))
    }
}

fn last_run(text: &str) -> Option<Duration> {
    let milliseconds: f64 = scheduler_field(text, "se.exec_start")?.parse().ok()?;
    Duration::try_from_secs_f64(milliseconds / 1000.0).ok().filter(|time| !time.is_zero())
}
