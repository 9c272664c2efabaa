//! Letting stopped threads go, with the transfers finished that the stop has cut short.

use std::time::{Duration, Instant};

use super::transfer::{self, Unfinished};
use super::{Stop, Stopped, Threads, Tracee, wait_until};
use crate::linux::isa;

/// How long the end of a thread that was killed is waited for.
const LONGEST_END: Duration = Duration::from_millis(200);

/// A tracer that stays attached between pauses, as a watcher does.
pub trait OuterTracer: Send + Sync {
    /// The tracing options of its threads.
    fn options(&self) -> i32;

    /// Whether the thread must be left in this stop, as when the process is about to end.
    fn awaits(&self, thread: Tracee, stop: Stop) -> bool;

    /// Lets a thread go on from any other stop. Gives it back instead if it has a transfer that we must stay with.
    fn pass(&self, thread: Tracee, stop: Stop) -> Option<Stopped>;
}

/// Threads with transfers to finish go last, since another may be at the other end. Gives the time spent on transfers.
pub fn let_go(threads: &Threads, chosen: Vec<Stopped>) -> Duration {
    let (unfinished, others): (Vec<_>, _) = chosen.into_iter().partition(transfer::may_be_unfinished);
    others.into_iter().for_each(|thread| detach(threads, thread));
    let (began, mut stalled) = (Instant::now(), Vec::new());
    for mut thread in unfinished {
        match Unfinished::of(&thread, &threads.process, threads.overrides_seccomp) {
            Some(rest) if !rest.ends_soon(&mut thread) && rest.park(&mut thread).is_err() => {
                stalled.push((thread, rest))
            }
            _ => detach(threads, thread),
        }
    }
    // They take turns, since one may wait for another.
    while !stalled.is_empty() {
        let is_ending = !serve_others(threads, &mut stalled);
        let ended = stalled.extract_if(.., |(thread, rest)| is_ending || !matches!(rest.advance(thread), Ok(Some(_))));
        ended.for_each(|(thread, _)| detach(threads, thread));
    }
    began.elapsed()
}

/// Under an outer tracer, threads stop at each signal, and one may be at the other end. Says whether the process lives.
fn serve_others(threads: &Threads, stalled: &mut Vec<(Stopped, Unfinished)>) -> bool {
    let Some(outer_tracer) = &threads.outer_tracer else { return true };
    for other in threads.process.threads().unwrap_or_default().into_iter().map(Tracee) {
        let is_held =
            threads.stopped.iter().chain(stalled.iter().map(|(thread, _)| thread)).any(|it| it.tracee == other);
        let Some(stop) = other.poll().filter(|_| !is_held) else { continue };
        if outer_tracer.awaits(other, stop) {
            return false;
        }
        let Some(thread) = outer_tracer.pass(other, stop) else { continue };
        match Unfinished::of(&thread, &threads.process, threads.overrides_seccomp) {
            Some(rest) => stalled.push((thread, rest)),
            None => detach(threads, thread),
        }
    }
    true
}

fn detach(threads: &Threads, thread: Stopped) {
    let tracee = thread.tracee;
    _ = isa::end_wait_for_signal(tracee, thread.registers);
    match threads.outer_tracer.as_ref().filter(|_| !threads.outsiders.contains(&tracee.0)) {
        // It may have been killed since, and have come to its exit.
        Some(outer_tracer) if tracee.poll().is_some_and(|stop| outer_tracer.awaits(tracee, stop)) => {}
        Some(outer_tracer) => _ = thread.go_on_traced(outer_tracer.options()),
        // It was killed, and its parent hears of that only through us.
        None if tracee.detach(0).is_err() => _ = wait_until(LONGEST_END, &mut || tracee.poll().is_some()),
        None => {}
    }
}
