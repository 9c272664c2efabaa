//! Stopping threads, and letting them go as if nothing had happened.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::fibers::{self, StackAreas};
use super::time_out::Sleep;
use super::transfer::{self, Unfinished};
use super::{
    BorrowContext, Borrowed, Filters, OuterTracer, SavedPlace, Stopped, Stopping, Tracee, parking, permission, release,
    seccomp, stoppable, stub_area, wait_until,
};
use crate::error::{Error, ErrorKind, Result, failure};
use crate::linux::kernel::raise_priority;
use crate::linux::memory::Memory;
use crate::linux::process::{Process, Stat, Status, is_alive, tracer_of};
use crate::linux::signals::Deferral;
use crate::linux::{isa, threading};
use crate::{Mapping, Pid};

/// How long the others are kept waiting for a thread that cannot stop yet.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// How long such a thread is waited for while the others run.
pub const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// How often a thread that cannot be borrowed where it stands is let run for a moment.
const RUNS_TO_BORROW: usize = 100;

/// Stopped threads of one process. They are let go when this is dropped.
#[derive(Default)]
pub struct Threads {
    pub process: Process,
    pub stopped: Vec<Stopped>,
    /// A thread that is not held, since it is the one that asks.
    pub spared: Option<Pid>,
    /// [Sleepers](super::Sleepers), which are left out until the pause ends.
    pub(super) passed_over: Vec<Pid>,
    /// Someone counts on the threads not running at all.
    pub is_held: bool,
    /// The program has yet to start, so its thread holds no lock.
    pub is_at_rest: bool,
    /// A borrowed thread need not pass its seccomp filters.
    pub overrides_seccomp: bool,
    pub outer_tracer: Option<Arc<dyn OuterTracer>>,
    /// The threads that were seized here, which do not go back to an outer tracer.
    pub(super) outsiders: HashSet<Pid>,
    /// Whether the pause covers all of the process's threads, also those that start during it.
    is_whole: bool,
    /// Where its fibers are, if its signal handlers switch stacks.
    fibers: StackAreas,
    first_stop: Option<Instant>,
    /// Changes whenever all the threads have been let run.
    pub generation: u64,
    /// Holds back our own signals, from a stop until the last thread is let go.
    deferral: Option<Deferral>,
}

impl Threads {
    pub fn none(process: Process) -> Self {
        let mut this = Self::default();
        this.process = process;
        this
    }

    fn ids(&self) -> impl Iterator<Item = Pid> {
        self.stopped.iter().map(|thread| thread.tracee.0)
    }

    /// How long ago the first thread was asked to stop.
    pub fn pause(&self) -> Duration {
        self.first_stop.map_or(Duration::ZERO, |began| began.elapsed())
    }

    /// Fails if a stop would keep us waiting for a stalled write, since its thread may not be [parked](parking).
    pub fn check_stopping(&mut self) -> Result<()> {
        if self.is_held {
            return Ok(());
        }
        let (process, memory, overrides_seccomp) = (self.process, self.process.memory()?, self.overrides_seccomp);
        let may_be_unwound = LazyCell::new(|| parking::may_be_unwound(&process, &memory));
        let is_in_doubt = |thread| *may_be_unwound || !overrides_seccomp && seccomp::has_foreign_filter(thread);
        for writer in transfer::stalled_writers(&process, &memory, &is_in_doubt)? {
            let refusal =
                |rest| failure!(Busy, "its thread {writer} is blocked in a write that a stop would cut short, {rest}");
            if *may_be_unwound {
                return Err(refusal("and may be cancelled or unwound meanwhile; try again when the other end reads"));
            }
            // Only a stopped thread shows its filters, so we read those of another thread that has as many.
            let count = |thread| Status::of(thread).ok()?.number("Seccomp_filters");
            let is_alike = |&other: &Pid| {
                Some(other) != self.spared
                    && count(other).is_some_and(|own| Some(own) == count(writer))
                    && Stat::of(other).is_ok_and(|stat| stat.state() == 'S')
                    && transfer::shown_transfer(other).is_none()
            };
            let stand_in = self.process.threads()?.into_iter().find(is_alike);
            self.stop_some(stand_in.as_slice(), LONGEST_WAIT)?;
            let filters = self.stopped.first().map(|thread| Filters::of(thread.tracee, false));
            self.keep_only(&[]);
            if filters.transpose()?.is_none_or(|filters| parking::check(&filters).is_err()) {
                return Err(refusal(
                    "unless its seccomp filter allows mmap of code; try again when the other end reads, or pass \
                    --override-seccomp as root",
                ));
            }
        }
        Ok(())
    }

    /// Call it before a pause in which threads will be moved: the search takes too long for the pause itself.
    pub fn look_for_fibers(&mut self, memory: &Memory) -> Result<()> {
        self.fibers =
            if self.is_at_rest { StackAreas::default() } else { fibers::find_preempted(&self.process, memory)? };
        Ok(())
    }

    pub fn may_have_fibers(&self) -> bool {
        !self.fibers.is_empty()
    }

    /// Fails if new code might meet a fiber that cannot be moved.
    pub fn check_fibers(&self) -> Result<()> {
        self.fibers.obstacle.map_or(Ok(()), |it| Err(Error::new(ErrorKind::Other, it)))
    }

    /// The places where preempted fibers will go on. They stand still only while all the threads do.
    pub fn places_of_fibers(&self, memory: &Memory) -> Result<Vec<SavedPlace>> {
        let are_still = self.is_whole || self.is_held;
        if are_still { fibers::saved_places(&self.process, memory, &self.fibers) } else { Ok(Vec::new()) }
    }

    /// Stops every thread, unless some are held.
    pub fn stop_all(&mut self) -> Result<()> {
        if self.is_held {
            return Ok(());
        }
        if !std::mem::replace(&mut self.is_whole, true) {
            self.first_stop = None;
        }
        let began = Instant::now();
        let dealt_with = |this: &Self| -> HashSet<Pid> { this.ids().chain(this.spared).collect() };
        let mut seen = dealt_with(self);
        loop {
            let mut new = self.process.threads()?;
            new.retain(|thread| !self.passed_over.contains(thread) && seen.insert(*thread));
            if new.is_empty() {
                let is_gone = self.stopped.is_empty() && self.spared.is_none() && self.passed_over.is_empty();
                return if is_gone { Err(Error::gone()) } else { Ok(()) };
            }
            let mut late = self.seize(&new)?;
            if !self.gather(&mut late, LONGEST_PAUSE)? {
                // A thread in `vfork` or in an uninterruptible wait may even need the others to go on.
                self.release();
                let slow = late[0].tracee;
                log::debug!("thread {} is slow to stop, so the others run until it has", slow.0);
                self.gather_all(&mut late, LONGEST_WAIT.saturating_sub(began.elapsed()))?;
                if began.elapsed() > LONGEST_WAIT {
                    return Err(stuck(slow));
                }
                seen = dealt_with(self);
            }
        }
    }

    /// Stops these threads as well, and gives those that did not stop in time. They stay seized until the calling
    /// thread ends, so it should be [one of its own](on_own_thread).
    pub fn stop_some(&mut self, threads: &[Pid], limit: Duration) -> Result<Vec<Pid>> {
        let mut late = self.seize(threads)?;
        self.gather(&mut late, limit)?;
        Ok(late.iter().map(|thread| thread.tracee.0).collect())
    }

    /// Stops this thread as well, unless it has ended.
    pub fn stop(&mut self, thread: Pid) -> Result<()> {
        let mut late = self.seize(&[thread])?;
        self.gather_all(&mut late, LONGEST_WAIT)
    }

    /// Makes sure that at least one thread is stopped.
    fn stop_one(&mut self) -> Result<()> {
        while self.stopped.is_empty() {
            let (mut threads, memory) = (self.process.threads()?, self.process.memory()?);
            if let Some(fit) = threads.iter().position(|&thread| !stoppable::forbids_stop(thread, &memory)) {
                threads.rotate_left(fit);
            }
            let in_state = |states: &str| {
                threads.iter().copied().find(|&thread| Stat::of(thread).is_ok_and(|stat| states.contains(stat.state())))
            };
            self.stop(in_state("RSTt").or_else(|| in_state("DI")).ok_or_else(Error::gone)?)?;
        }
        Ok(())
    }

    /// The first stopped thread, after stopping one if none is.
    pub fn borrow<'a>(&'a mut self, memory: &'a Memory, mappings: &'a [Mapping]) -> Result<Borrowed<'a>> {
        stub_area::clear(self, memory, mappings)?;
        self.stop_one()?;
        for _ in 0..RUNS_TO_BORROW {
            if let Some(fit) = self.stopped.iter().position(|thread| isa::check_borrowing(thread.tracee).is_ok()) {
                self.stopped.swap(0, fit);
                break;
            } else if !self.may_run() {
                break;
            }
            log::debug!("thread {} would lose vector state in a system call, so it runs on", self.stopped[0].tracee.0);
            self.run_briefly(&[self.stopped[0].tracee.0])?;
            self.stop_one()?;
        }
        let (thread, count) = (self.stopped[0].tracee.0, self.stopped.len());
        log::debug!("borrowing thread {thread}, the first fit one of {count} stopped");
        let context = BorrowContext { memory, mappings, overrides_seccomp: self.overrides_seccomp };
        Borrowed::new(&mut self.stopped[0], context, isa::Job::SystemCall)
    }

    /// Ends the process.
    pub fn exit(&mut self, status: u8) -> Result<()> {
        let (pid, memory, mappings) = (self.process.id.pid, self.process.memory()?, self.process.mappings()?);
        self.borrow(&memory, &mappings)?.exit(status)?;
        self.stopped.swap_remove(0);
        // The main thread's end is reported last.
        let main = self.take_out(&|thread| thread == pid);
        self.stopped.extend(main);
        self.stopped.drain(..).for_each(|it| _ = wait_until(LONGEST_WAIT, &mut || it.tracee.has_ended()));
        Ok(())
    }

    /// All are seized before any is interrupted, which keeps the pause short.
    fn seize(&mut self, threads: &[Pid]) -> Result<Vec<Stopping>> {
        let mut seized = Vec::with_capacity(threads.len());
        let known: Vec<_> = self.ids().chain(threads.iter().copied()).collect();
        let mut sleeps = if self.stopped.is_empty() { self.prepare_stop(threads)? } else { Vec::new() }.into_iter();
        self.deferral.get_or_insert_with(Deferral::begin);
        let outcome = reaping(&known, || {
            for &thread in threads {
                let sleep = sleeps.next().flatten();
                match Tracee(thread).seize(0) {
                    Ok(()) => self.outsiders.extend(self.outer_tracer.is_some().then_some(thread)),
                    Err(_) if self.outer_tracer.is_some() && Tracee(thread).is_ours() => {}
                    Err(errno) if errno == Errno::ESRCH || !is_alive(thread) => continue,
                    Err(_) => return Err(permission::refusal(thread)),
                }
                seized.push(Stopping::new(Tracee(thread), sleep));
            }
            Ok(())
        });
        self.first_stop.get_or_insert_with(Instant::now);
        seized.iter_mut().for_each(Stopping::interrupt);
        if outcome.is_err() {
            self.gather(&mut seized, LONGEST_PAUSE)?;
        }
        outcome.map(|()| seized)
    }

    /// Waits until a stop would harm none of these threads, and gives the calls with time-outs that they sleep in.
    fn prepare_stop(&self, threads: &[Pid]) -> Result<Vec<Option<Sleep>>> {
        if tracer_of(nix::unistd::gettid().as_raw()).is_some_and(|tracer| threads.contains(&tracer)) {
            return Err(failure!(Busy, "it is tracing regraft, so stopping it would stop both for good"));
        }
        let Ok(memory) = self.process.memory() else { return Ok(Vec::new()) };
        let sleeps = Sleep::all(threads, &memory);
        let Some(thread) = stoppable::await_all(threads, &memory, stoppable::LONGEST_WAIT) else { return Ok(sleeps) };
        let cause = "is blocked in a call that a stop would cut short or prolong";
        Err(failure!(Busy, "its thread {thread} {cause}; try again when that is over"))
    }

    /// Says whether all of them have stopped or ended.
    fn gather(&mut self, late: &mut Vec<Stopping>, limit: Duration) -> Result<bool> {
        let (began, mut failure) = (Instant::now(), None);
        let is_done = wait_until(limit, &mut || {
            let is_slow = began.elapsed() > Duration::from_millis(5);
            late.retain(|thread| {
                // The end of a main thread is not reported while others live.
                let Some(stop) = thread.tracee.poll() else { return !is_slow || is_alive(thread.tracee.0) };
                let is_awaited = self.outer_tracer.as_ref().is_some_and(|outer| outer.awaits(thread.tracee, stop));
                match (!is_awaited).then(|| thread.advance(stop)) {
                    None => failure = Some(Error::gone()),
                    Some(Ok(None)) => return true,
                    Some(Ok(Some(stopped))) => self.stopped.push(stopped),
                    Some(Err(error)) if error.kind == ErrorKind::Gone => return !thread.tracee.has_ended(),
                    Some(Err(error)) => {
                        _ = thread.tracee.detach(0);
                        failure = Some(error);
                    }
                }
                false
            });
            if is_slow {
                // An `exec` waits until we have seen the threads that it killed.
                self.stopped.retain(|thread| !thread.tracee.has_ended());
            }
            late.is_empty()
        });
        failure.map_or(Ok(is_done), Err)
    }

    fn gather_all(&mut self, late: &mut Vec<Stopping>, limit: Duration) -> Result<()> {
        if self.gather(late, limit)? { Ok(()) } else { Err(stuck(late[0].tracee)) }
    }

    /// Whether [`run_briefly`](Self::run_briefly) is allowed.
    pub fn may_run(&self) -> bool {
        !self.is_held && !self.stopped.iter().any(|thread| thread.is_in_group_stop)
    }

    /// Lets some threads run for a moment, to get them out of an awkward place.
    pub fn run_briefly(&mut self, threads: &[Pid]) -> Result<()> {
        let mut chosen = self.take_out(&|thread| threads.contains(&thread));
        let would_return_short = |thread: &mut Stopped| {
            Unfinished::of(thread, &self.process, self.overrides_seccomp).is_some_and(|rest| rest.park(thread).is_err())
        };
        self.stopped.extend(chosen.extract_if(.., would_return_short));
        let mut late: Vec<_> = chosen.iter().map(|thread| Stopping::new(thread.tracee, None)).collect();
        late.iter().for_each(|thread| _ = thread.tracee.resume(0));
        std::thread::sleep(Duration::from_micros(30));
        late.iter_mut().for_each(Stopping::interrupt);
        self.gather_all(&mut late, if self.is_whole { LONGEST_PAUSE } else { LONGEST_WAIT })?;
        if self.is_whole { self.stop_all() } else { Ok(()) }
    }

    /// Lets all but these go, unless they are held.
    pub fn keep_only(&mut self, threads: &[Pid]) {
        if !self.is_held {
            (self.is_whole, self.passed_over) = (false, Vec::new());
            self.let_go(&|thread| !threads.contains(&thread));
        }
    }

    /// As [`keep_only`](Self::keep_only), for threads that must go on soon. Letting a thread with a stalled transfer go
    /// can take any time, so such a thread stays stopped for as long as they do.
    pub fn keep_briefly(&mut self, threads: &[Pid]) {
        let unfinished = self.stopped.iter().filter(|it| !threads.is_empty() && transfer::may_be_unfinished(it));
        let kept: Vec<_> = unfinished.map(|it| it.tracee.0).chain(threads.iter().copied()).collect();
        self.keep_only(&kept);
    }

    pub fn release(&mut self) {
        self.generation += 1;
        self.let_go(&|_| true);
    }

    fn take_out(&mut self, is_chosen: &dyn Fn(Pid) -> bool) -> Vec<Stopped> {
        self.stopped.extract_if(.., |thread| is_chosen(thread.tracee.0)).collect()
    }

    pub(super) fn let_go(&mut self, is_chosen: &dyn Fn(Pid) -> bool) {
        let chosen = self.take_out(is_chosen);
        let for_transfers = release::let_go(self, chosen);
        // Time spent on transfers is no part of the pause, since those threads would have been blocked anyway.
        self.first_stop = self.first_stop.map(|first| first + for_transfers);
        self.deferral.take_if(|_| self.stopped.is_empty());
    }

    /// Gives all the threads to a caller that lets them run and goes on tracing them.
    pub fn hand_over(&mut self) -> Vec<Stopped> {
        self.deferral = None;
        std::mem::take(&mut self.stopped)
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.release();
    }
}

fn stuck(thread: Tracee) -> Error {
    failure!(Busy, "its thread {} is in a wait that cannot be interrupted; try again when that is over", thread.0)
}

/// Seizing waits for an `exec` in progress, which waits for us to see the ends of the threads that we already have.
/// So another thread of ours looks at them meanwhile.
pub fn reaping<T>(threads: &[Pid], seize: impl FnOnce() -> T) -> T {
    if threads.len() < 2 {
        return seize();
    }
    let (_done, is_done) = threading::channel::<()>();
    let threads = threads.to_vec();
    _ = threading::spawn(move || {
        while is_done.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
            threads.iter().for_each(|&thread| _ = Tracee(thread).poll());
        }
    });
    seize()
}

/// Runs `work` on a new thread, whose end frees whatever it has seized but could not stop.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    threading::join(|| {
        raise_priority();
        work()
    })?
}
