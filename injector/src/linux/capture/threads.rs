//! What the kernel shows of threads without stopping them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use super::clock::Scheduler;
use crate::linux::isa::ARCHITECTURE;
use crate::linux::memory::Memory;
use crate::linux::process::Stat;
use crate::linux::trace::parking;
use crate::requests::capture::{Awaited, Call, Place, Schedule, ThreadFacts};
use crate::{Pid, ProcessAddress};

/// One of a thread's short files. Each is made anew for a read, so one read is both quick and consistent.
pub fn read(pid: Pid, tid: Pid, name: &str) -> io::Result<String> {
    let mut bytes = [0; 8 << 10];
    let size = File::open(format!("/proc/{pid}/task/{tid}/{name}"))?.read(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes[..size]).into_owned())
}

/// A line of the `sched` file.
pub fn scheduler_field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    Some(text.lines().skip(1).find_map(|line| line.strip_prefix(key))?.rsplit_once(':')?.1.trim())
}

/// `clocks` has the scheduler's time on each processor that has been asked about.
pub fn describe(pid: Pid, tid: Pid, memory: Option<&Memory>, clocks: &mut HashMap<usize, Scheduler>) -> ThreadFacts {
    let mut thread = ThreadFacts { tid, inner_tid: tid, state: 'X', ..ThreadFacts::default() };
    // Read first, so that the count of turns differs later if the thread has run meanwhile.
    let schedule = schedule(pid, tid);
    let Some(stat) = read(pid, tid, "stat").ok().and_then(|text| Stat::parse(&text)) else { return thread };
    (thread.name, thread.state, thread.age) = (stat.name.clone(), stat.state(), stat.age());
    [thread.user_time, thread.kernel_time] = [14, 15].map(|ticks| Duration::from_millis(10 * stat.number(ticks)));
    let coarse = Schedule { running: thread.user_time + thread.kernel_time, ..Schedule::default() };
    thread.schedule = schedule.unwrap_or(coarse);
    if thread.has_ended() {
        return thread;
    }
    if let Ok(text) = read(pid, tid, "sched") {
        thread.schedule.sleeps = scheduler_field(&text, "nr_voluntary_switches").and_then(|it| it.parse().ok());
        if thread.state != 'R' {
            let clock = clocks.entry(stat.number(39) as usize).or_insert_with_key(|&it| Scheduler::of(it));
            thread.idle_time = clock.since_last_run(&text).map(|time| time.min(thread.age));
        }
    }
    match read(pid, tid, "syscall") {
        Ok(text) => {
            let (place, call) = parse_call(&text, memory).unzip();
            (thread.place, thread.call) = (place, call.flatten().map(|call| decode(tid, call, memory)));
        }
        Err(error) => thread.gaps.push(format!("its system call could not be read: {}", cause(&error))),
    }
    thread
}

pub fn cause(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => "permission denied".to_owned(),
        Some(libc::ENOENT | libc::ESRCH) => "it has ended".to_owned(),
        _ => error.to_string(),
    }
}

pub fn schedule(pid: Pid, tid: Pid) -> Option<Schedule> {
    let text = read(pid, tid, "schedstat").ok()?;
    let mut numbers = text.split_whitespace().map(|number| number.parse().ok());
    let (running, queued, turns) = (numbers.next()??, numbers.next()??, numbers.next()??);
    let [running, queued] = [running, queued].map(Duration::from_nanos);
    (turns != 0).then_some(Schedule { running, queued, turns, sleeps: None })
}

type NumberedCall = (i64, [u64; 6]);

/// The `syscall` file, unless it says that the thread is running. A parked thread shows as the program knows it.
pub fn parse_call(text: &str, memory: Option<&Memory>) -> Option<(Place, Option<NumberedCall>)> {
    let mut fields = text.split_whitespace();
    let number: i64 = fields.next()?.parse().ok()?;
    let words: Vec<u64> = fields.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
    let [stack_pointer, program_counter] = words.last_chunk()?.map(ProcessAddress);
    let call = words.first_chunk().filter(|_| number >= 0).map(|&arguments| (number, arguments));
    let place = Place { stack_pointer, program_counter };
    let hidden = memory.and_then(|memory| parking::hidden_by(place, memory));
    Some(hidden.map_or((place, call), |(place, call)| (place, Some(call))))
}

pub fn note_kernel_stack(pid: Pid, thread: &mut ThreadFacts) {
    match read(pid, thread.tid, "stack") {
        Ok(text) => {
            // A line is `[<0>] name+0x1c/0x80`, and then the module if there is one.
            let name = |line: &str| {
                let mut words = line.split_whitespace().skip(1);
                let name = words.next()?.split('+').next()?;
                Some(words.next().map_or_else(|| name.to_owned(), |module| format!("{name} {module}")))
            };
            thread.kernel_stack = text.lines().filter_map(name).collect();
        }
        Err(error) => {
            thread.kernel_stack.extend(read(pid, thread.tid, "wchan").ok().filter(|name| name.len() > 1));
            thread.gaps.push(match error.kind() {
                io::ErrorKind::PermissionDenied => "its whole kernel stack is shown only to root".to_owned(),
                _ => format!("its kernel stack could not be read: {}", cause(&error)),
            });
        }
    }
}

fn decode(tid: Pid, (number, arguments): NumberedCall, memory: Option<&Memory>) -> Call {
    let read = |address, bytes: &mut [u8]| memory.is_some_and(|it| it.read_some(address, bytes) == bytes.len());
    match (number == libc::SYS_restart_syscall).then(|| restarted_call(tid)).flatten() {
        Some(name) => Call::named(name, ARCHITECTURE, arguments, &read),
        None => Call::decode(ARCHITECTURE, number, arguments, &read),
    }
}

/// After a stop, some calls go on under one number. Their arguments are still there, and the place where the thread
/// sleeps tells which they are.
fn restarted_call(tid: Pid) -> Option<&'static str> {
    let place = read(tid, tid, "wchan").ok()?;
    ["futex", "poll"].into_iter().find(|name| place.contains(name))
}

/// Looks at a waiting thread again. Once it is woken it shows as running, and once it has run its turns differ.
/// Its lock may also have changed hands while it slept.
pub fn has_stayed_still(pid: Pid, thread: &ThreadFacts, memory: Option<&Memory>) -> bool {
    let text = read(pid, thread.tid, "syscall").unwrap_or_default();
    let Some((place, call)) = parse_call(&text, memory) else { return false };
    let is_changed = |call| decode(thread.tid, call, memory).awaited != *thread.awaited();
    let has_same_lock = !(matches!(thread.awaited(), Awaited::Futex(_)) && call.is_some_and(is_changed));
    let has_not_run = || schedule(pid, thread.tid).is_none_or(|it| it.turns == thread.schedule.turns);
    Some(place) == thread.place && has_same_lock && has_not_run()
}
