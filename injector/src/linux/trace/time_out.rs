//! Keeping a relative time-out from starting again at every stop.
//!
//! A stop ends some calls, and they can only be issued afresh, with the whole of their time. Giving them less would
//! change a register or memory of the program's, with nobody there to put it back. So the first stop *marks* the call
//! with the time at which it began, in bits that the kernel ignores and the program never reads. The mark lasts just as
//! long as the call, whichever regraft comes next, and a stop after the deadline ends the call as its time-out would.
//! So the last fresh start is before the deadline, and no time-out is early.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::Duration;

use nix::time::ClockId;

use super::channel::{ACCEPTS, Channel, READS, WRITES};
use super::{CallView, seccomp};
use crate::linux::capture::{clock, threads};
use crate::linux::ending::{descriptor_limit, make_room_for};
use crate::linux::isa::{self, SystemCall};
use crate::linux::kernel;
use crate::linux::memory::Memory;
use crate::linux::process::Stat;
use crate::{Pid, ProcessAddress};

/// The system's monotonic clock, which is the same in every time namespace.
pub fn now() -> Duration {
    static OFFSET: LazyLock<i128> = LazyLock::new(|| {
        let text = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let mut numbers = text.split_whitespace().skip(1).map(|word| word.parse::<i128>().unwrap_or(0));
        numbers.next().unwrap_or(0) * 1_000_000_000 + numbers.next().unwrap_or(0)
    });
    let own = kernel::time(ClockId::CLOCK_MONOTONIC);
    Duration::from_nanos((own.as_nanos() as i128 - *OFFSET) as u64)
}

/// A clock whose readings are marks. It wraps, but only after a marked call has ended.
pub struct MarkClock {
    tick: Duration,
    marks: u32,
}

impl MarkClock {
    /// A call starts afresh for at most a time-out and a tick, and then lasts for another time-out.
    pub fn new(time_out: Duration, marks: u32) -> Self {
        let tick = time_out / (marks / 2 - 1) + Duration::from_nanos(1);
        Self { tick: tick.max(Duration::from_millis(4)), marks }
    }

    pub fn mark(&self, time: Duration) -> u32 {
        (time.as_nanos() / self.tick.as_nanos() % u128::from(self.marks)) as u32
    }

    /// How long a marked call has waited at least.
    pub fn waited(&self, mark: u32, now: Duration) -> Duration {
        self.tick.saturating_mul((self.mark(now).wrapping_sub(mark) % self.marks).saturating_sub(1))
    }
}

/// The relative time-out of a call that may have to start afresh.
pub struct TimeOut {
    pub length: Duration,
    /// What the call gives when it has passed.
    pub result: i32,
    /// The call is a read of a terminal, which the kernel itself issues afresh.
    pub is_on_terminal: bool,
}

impl TimeOut {
    /// `peek` gives a word of the thread's memory.
    #[expect(non_upper_case_globals, reason = "they are the kernel's names")]
    pub fn of(thread: Pid, call: &SystemCall, peek: &dyn Fn(ProcessAddress) -> Option<u64>) -> Option<Self> {
        use libc::*;
        const RING_EXTENDED: u64 = 1 << 3;
        const RING_ABSOLUTE_OR_REGISTERED: u64 = 3 << 5;
        let [first, second, third, fourth, fifth, _] = call.arguments;
        let word = |address, offset| (address != 0).then(|| peek(ProcessAddress(address) + offset))?;
        let new =
            |length: Duration, result| (!length.is_zero()).then_some(Self { length, result, is_on_terminal: false });
        let milliseconds = |count: u64| new(Duration::from_millis((count as i32).try_into().ok()?), 0);
        let at = |time, result| {
            new(Duration::from_secs(word(time, 0)?).checked_add(Duration::from_nanos(word(time, 8)?))?, result)
        };
        let of_channel = |descriptor: u64, is_read| {
            let channel = Channel::of(thread, descriptor as i32)?;
            let result = match call.number {
                _ if channel.is_terminal => 0,
                SYS_connect if !channel.is_unix_socket() => -EINPROGRESS,
                _ => -EAGAIN,
            };
            Some(Self { length: channel.time_out(is_read)?, result, is_on_terminal: channel.is_terminal })
        };
        let is_real_time = [CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_TAI].contains(&(first as i32));
        match call.number {
            SYS_epoll_pwait => milliseconds(fourth),
            _ if call.name() == "epoll_wait" => milliseconds(fourth),
            number if Some(number) == isa::POLL => milliseconds(third),
            SYS_epoll_pwait2 => at(fourth, 0),
            SYS_rt_sigtimedwait => at(third, -EAGAIN),
            SYS_semtimedop => at(fourth, -EAGAIN),
            SYS_io_getevents | isa::IO_PGETEVENTS => at(fifth, 0),
            SYS_io_uring_enter if fourth & (RING_EXTENDED | RING_ABSOLUTE_OR_REGISTERED) == RING_EXTENDED => {
                at(word(fifth, 16)?, -ETIME)
            }
            // A sleep whose remainder replaces its request goes on exactly.
            SYS_nanosleep if first != second => at(first, 0),
            SYS_clock_nanosleep if is_real_time && second as i32 & TIMER_ABSTIME == 0 && third != fourth => {
                at(third, 0)
            }
            SYS_futex if second as i32 & FUTEX_CMD_MASK == FUTEX_WAIT => at(fourth, -ETIMEDOUT),
            SYS_splice => of_channel(first, true).or_else(|| of_channel(third, false)),
            number if READS.contains(&number) || ACCEPTS.contains(&number) => of_channel(first, true),
            number if WRITES.contains(&number) || number == SYS_connect => of_channel(first, false),
            _ => None,
        }
    }
}

/// Since when a thread has been in a call with a time-out. It is found before the pause, as a stop erases it.
pub struct Sleep {
    pub view: CallView,
    pub call: SystemCall,
    pub is_on_terminal: bool,
    /// By [`now`], and no earlier than the truth.
    began: Option<Duration>,
    /// How often the thread had gone to sleep.
    count: Option<u64>,
    /// Its `sched` file, which would take too long to open in the pause.
    statistics: Option<File>,
}

impl Sleep {
    /// One for each thread. Each costs two descriptors, so they are `None` once half of ours are used.
    pub fn all(threads: &[Pid], memory: &Memory) -> Vec<Option<Self>> {
        make_room_for(2 * threads.len());
        let (mut clocks, mut room) = (HashMap::new(), 0..descriptor_limit() / 4);
        threads.iter().map(|&it| Self::of(it, memory, &mut clocks).filter(|_| room.next().is_some())).collect()
    }

    fn of(thread: Pid, memory: &Memory, clocks: &mut HashMap<usize, clock::Scheduler>) -> Option<Self> {
        let view = CallView::of(thread)?;
        let call = view.call().filter(|call| !call.goes_on_by_restart() || seccomp::has_filter(thread))?;
        let TimeOut { is_on_terminal, .. } = TimeOut::of(thread, &call, &|at| memory.word(at).ok())?;
        // One read gives both the count of sleeps and the time, so the count shows if the time is outdated.
        let statistics = File::open(format!("/proc/{thread}/sched")).ok();
        let text = statistics.as_ref().and_then(read).unwrap_or_default();
        let mut since = || {
            let processor = Stat::of(thread).ok()?.number(39) as usize;
            let clock = clocks.entry(processor).or_insert_with(|| clock::Scheduler::of(processor));
            now().checked_sub(clock.at_least_since_last_run(&text)?)
        };
        let began = view.call().filter(|again| *again == call).and_then(|_| since());
        Some(Self { view, call, is_on_terminal, began, count: count_in(&text), statistics })
    }

    /// For a thread that has now stopped, which the kernel counts as one more sleep. `None` if it has slept more often,
    /// since it may then be in a later call.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marked_call_is_never_over_early_and_stays_over_until_it_must_have_ended() {
        for (milliseconds, marks) in [(1, 16), (30, 16), (2000, 16), (2000, 1 << 26), (400_000_000, 1 << 26)] {
            let length = Duration::from_millis(milliseconds);
            let clock = MarkClock::new(length, marks);
            for began in (0..50).map(|step| clock.tick * (marks - 1) + clock.tick * step / 17) {
                for passed in (0..200).map(|step| (2 * length + clock.tick) * step / 200) {
                    let is_over = clock.waited(clock.mark(began), began + passed) >= length;
                    assert!(if is_over { passed >= length } else { passed < length + 2 * clock.tick });
                }
            }
        }
    }
}
