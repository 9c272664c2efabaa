//! Timers that send signals, which a clone lacks.

use super::copy_thread::CopyThread;
use super::fork::{ANSWER, query};
use crate::error::{Result, failure};
use crate::linux::process::{self, Process, inner_id};
use crate::linux::trace::{Borrowed, RemoteCalls};
use crate::requests::reflect::state::{Timer, TimerKind};

/// The kernel numbers timers in turn, so a high id is reached only by making all before it.
const HIGHEST_ID: u64 = 1 << 16;

/// The timers that a process may have, not yet read.
pub fn list(process: &Process) -> Vec<Timer> {
    let text = process::text(process.thread, "timers").unwrap_or_default();
    let posix = text.split("ID: ").collect::<Vec<_>>();
    // Each has two fields whose names end in "ID".
    let posix = posix.get(1..).unwrap_or_default().chunks_exact(2).filter_map(|parts| parse(parts[0], parts[1]));
    (0..3).map(TimerKind::Interval).chain(posix).map(|kind| Timer { kind, setting: [0; 4] }).collect()
}

fn parse(fields: &str, clock: &str) -> Option<TimerKind> {
    let [id, _, signal, _, notice, ..] = fields.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let ((signal, value), (manner, target)) = (signal.split_once('/')?, notice.split_once('/')?);
    let (notice, thread) = match (manner, target.strip_prefix("tid.")) {
        (_, Some(thread)) => (libc::SIGEV_THREAD_ID, inner_id(thread.parse().ok()?)?),
        ("none", _) => (libc::SIGEV_NONE, 0),
        _ => (libc::SIGEV_SIGNAL, 0),
    };
    let (id, clock, signal) = (id.parse().ok()?, clock.trim().parse().ok()?, signal.parse().ok()?);
    Some(TimerKind::Posix { id, clock, signal, value: u64::from_str_radix(value, 16).ok()?, notice, thread })
}

/// Reads their settings, and drops those that do not exist.
pub fn read(timers: &mut Vec<Timer>, thread: &Borrowed) {
    timers.retain_mut(|timer| {
        let setting = match timer.kind {
            TimerKind::Interval(which) => {
                query(thread, libc::SYS_getitimer, &[which, ANSWER]).filter(|it| *it != [0; 4])
            }
            TimerKind::Posix { id, .. } => query(thread, libc::SYS_timer_gettime, &[id, ANSWER]),
        };
        setting.map(|setting| timer.setting = setting).is_some()
    });
    timers.sort_by_key(|timer| if let TimerKind::Posix { id, .. } = timer.kind { Some(id) } else { None });
}

/// The threads that they signal must exist.
pub fn restore(copy: &CopyThread, timers: &[Timer]) -> Result<()> {
    timers.iter().try_for_each(|timer| {
        match timer.kind {
            TimerKind::Interval(which) => copy.call(libc::SYS_setitimer, &[which, copy.put_words(&timer.setting)?]),
            TimerKind::Posix { id, clock, signal, value, notice, thread } => {
                let event = [value, u64::from(signal) | (notice as u64) << 32, thread as u64, 0, 0, 0, 0, 0];
                create(copy, id, clock, event)?;
                copy.call(libc::SYS_timer_settime, &[id, 0, copy.put_words(&timer.setting)?])
            }
        }
        .map(drop)
    })
}

fn create(copy: &CopyThread, id: u64, clock: i32, event: [u64; 8]) -> Result<()> {
    let (event, place) = (copy.put_words(&event)?, copy.put_words(&[0])?);
    loop {
        copy.call(libc::SYS_timer_create, &[clock as u64, event, place])?;
        match copy.words(place)? {
            [new] if new == id => return Ok(()),
            [new] if new < id && id <= HIGHEST_ID => copy.call(libc::SYS_timer_delete, &[new])?,
            _ => return Err(failure!(Other, "its timer {id} cannot be given the same id")),
        };
    }
}
