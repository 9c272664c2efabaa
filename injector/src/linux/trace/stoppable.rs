//! Threads that must not be stopped now, since nothing could make up for it.

use std::time::Duration;

use super::channel::{Channel, READS};
use super::time_out::TimeOut;
use super::transfer_call::Transfer;
use super::{CallView, SavedPlace, Threads, seccomp, wait_until};
use crate::error::{Result, failure};
use crate::linux::isa::{self, SystemCall};
use crate::linux::memory::Memory;
use crate::linux::process::Stat;
use crate::requests::capture::Place;
use crate::{Mapping, Pid, ProcessAddress};

/// How long a stop is put off for a call that it would harm.
pub const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// How long such a call is given to end before its thread is passed over.
const LONGEST_GRACE: Duration = Duration::from_millis(200);

/// Whether a thread sleeps in a call that a stop would end early, and that no later call can finish; or in one whose
/// time-out would start again at every stop.
pub fn forbids_stop(thread: Pid, memory: &Memory) -> bool {
    let Some((place, Some(call))) = CallView::of(thread).and_then(|view| view.read()) else { return false };
    let would_lose_deadline = !isa::has_room_for_mark(thread, call.number, place.program_counter, memory)
        && (!call.goes_on_by_restart() || seccomp::has_foreign_filter(thread))
        && TimeOut::of(thread, &call, &|at| memory.word(at).ok()).is_some();
    match Transfer::may_be(&call).then(|| Transfer::of(thread, &call, memory)).flatten() {
        _ if would_lose_deadline => true,
        Some(transfer) => !transfer.can_go_on && !transfer.is_atomic(),
        None => is_lingering(thread, &call) || awaits_several_bytes(thread, &call),
    }
}

/// A `close` that can be interrupted is waiting for output to drain. It cannot be made again: the descriptor is gone.
fn is_lingering(thread: Pid, call: &SystemCall) -> bool {
    [libc::SYS_close, libc::SYS_close_range, libc::SYS_dup3].contains(&call.number)
        && Stat::of(thread).is_ok_and(|stat| stat.state() == 'S')
}

/// A stop makes such a read return with fewer bytes than it waits for.
fn awaits_several_bytes(thread: Pid, call: &SystemCall) -> bool {
    let [descriptor, _, size, ..] = call.arguments;
    READS.contains(&call.number)
        && (size > 1 || ![libc::SYS_read, libc::SYS_recvfrom].contains(&call.number))
        && Channel::of(thread, descriptor as i32).is_some_and(|channel| channel.awaits_several_bytes())
}

/// Waits for a moment at which all of some threads may be stopped. If none comes, gives one that may not.
pub fn await_all(threads: &[Pid], memory: &Memory, limit: Duration) -> Option<Pid> {
    let mut culprit = None;
    wait_until(limit, &mut || {
        culprit = culprit.iter().chain(threads).copied().find(|&thread| forbids_stop(thread, memory));
        culprit.is_none()
    });
    culprit.inspect(|thread| log::debug!("a stop would harm the call of thread {thread}"))
}

/// Threads that must not be stopped. Code may be changed without stopping them, for as long as they sleep on.
#[derive(Default)]
pub struct Sleepers {
    all: Vec<(Pid, CallView, (Place, Option<SystemCall>))>,
    /// Where they will go on, from their calls and from their signal handlers.
    pub places: Vec<ProcessAddress>,
}

impl Sleepers {
    /// Leaves each such thread out of the next pause, unless it will go on at a place that `must_move`.
    pub fn pass_over(
        threads: &mut Threads,
        memory: &Memory,
        mappings: &[Mapping],
        must_move: &dyn Fn(ProcessAddress) -> bool,
    ) -> Result<Self> {
        let mut this = Self::default();
        let mut ids = if threads.is_held { Vec::new() } else { threads.process.threads()? };
        ids.retain(|&thread| forbids_stop(thread, memory));
        await_all(&ids, memory, LONGEST_GRACE);
        for thread in ids.into_iter().filter(|&thread| forbids_stop(thread, memory)) {
            let Some(view) = CallView::of(thread) else { continue };
            let Some(shown) = view.read() else { continue };
            let saved = SavedPlace::above(shown.0.stack_pointer, memory, mappings, &mut Vec::new());
            let places = saved.iter().map(|saved| saved.value).chain([shown.0.program_counter]);
            if !places.clone().any(must_move) {
                this.places.extend(places);
                this.all.push((thread, view, shown));
            }
        }
        threads.passed_over = this.all.iter().map(|&(thread, ..)| thread).collect();
        Ok(this)
    }

    /// Fails if one has left its call.
    pub fn check(&self) -> Result<()> {
        let woken = self.all.iter().find(|(_, view, shown)| view.read() != Some(*shown));
        woken.map_or(Ok(()), |(thread, ..)| Err(failure!(Busy, "its thread {thread} woke meanwhile; try again")))
    }
}
