//! Moving stopped threads, and the places that their signal handlers will return to.

use std::collections::HashMap;

use regraft_ir::{Address, Span};

use crate::error::{Result, failure};
use crate::linux::memory::Memory;
use crate::linux::trace::{SavedPlace, Threads};
use crate::{Mapping, Pid, ProcessAddress};

/// How often a thread is let run for a moment while all the others wait.
const RUNS_IN_PAUSE: usize = 100;

/// What to do with a thread at some address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Stay,
    Go(Address),
    /// It must run on to a better place.
    Wait,
    /// It should run on to a better place, but may stay if it does not get there.
    WaitOrStay,
}

pub struct Mover<'a> {
    memory: &'a Memory,
    mappings: &'a [Mapping],
    bias: u64,
    /// The places of the threads that have not run since their stacks were searched.
    saved: HashMap<Pid, Vec<SavedPlace>>,
    /// The places saved on fibers' stacks, if they have been looked for since any thread ran.
    of_fibers: Option<Vec<SavedPlace>>,
    buffer: Vec<u8>,
    /// Only the threads themselves are moved.
    pub leaves_handlers: bool,
}

impl<'a> Mover<'a> {
    pub fn new(memory: &'a Memory, mappings: &'a [Mapping], bias: u64) -> Self {
        let (saved, of_fibers, buffer) = Default::default();
        Self { memory, mappings, bias, saved, of_fibers, buffer, leaves_handlers: false }
    }

    fn search(&mut self, threads: &Threads) {
        for thread in &threads.stopped {
            let search = || SavedPlace::all(thread, self.memory, self.mappings, &mut self.buffer);
            self.saved.entry(thread.tracee.0).or_insert_with(search);
        }
    }

    fn search_fibers(&mut self, threads: &Threads) -> Result<&mut [SavedPlace]> {
        if self.of_fibers.is_none() {
            let mut places = threads.places_of_fibers(self.memory)?;
            places.retain(|place| !self.saved.values().flatten().any(|own| own.slot == place.slot));
            self.of_fibers = Some(places);
        }
        Ok(self.of_fibers.get_or_insert_default())
    }

    /// Whether a signal handler will return into some code. A fiber that is left there finds its own way out.
    pub fn has_interrupted(&mut self, threads: &Threads, code: Span) -> bool {
        let bias = self.bias;
        let is_inside = |place: &SavedPlace| code.contains(place.value.in_file(bias));
        self.search(threads);
        self.saved.values().flatten().any(is_inside)
            || self.search_fibers(threads).map_or(true, |places| places.iter().any(is_inside))
    }

    /// A [round](Self::round) for the fibers too. If one of them must wait, any thread may be the one to run it.
    fn whole_round(&mut self, threads: &mut Threads, step: &dyn Fn(Address) -> Step) -> Result<Vec<Pid>> {
        let (waiting, memory, bias) = (self.round(threads, step)?, self.memory, self.bias);
        if waiting.is_empty() && move_places(self.search_fibers(threads)?, memory, bias, step)? {
            return Ok(threads.stopped.iter().map(|thread| thread.tracee.0).collect());
        }
        Ok(waiting)
    }

    /// Takes a step with every stopped thread, and gives those that wait.
    pub fn round(&mut self, threads: &mut Threads, step: &dyn Fn(Address) -> Step) -> Result<Vec<Pid>> {
        let (mut waiting, bias) = (Vec::new(), self.bias);
        self.search(threads);
        for thread in &mut threads.stopped {
            match step(thread.registers.program_counter().in_file(bias)) {
                Step::Stay => {}
                Step::Go(to) if !thread.registers.will_step_back() => thread.move_to(ProcessAddress::of(to, bias))?,
                _ => waiting.push(thread.tracee.0),
            }
        }
        for (&thread, places) in self.saved.iter_mut().filter(|_| !self.leaves_handlers) {
            if move_places(places, self.memory, bias, step)? {
                waiting.push(thread);
            }
        }
        Ok(waiting)
    }

    /// Goes on until no thread waits.
    pub fn move_all(&mut self, threads: &mut Threads, step: &dyn Fn(Address) -> Step) -> Result<()> {
        for _ in 0..RUNS_IN_PAUSE {
            let waiting = self.whole_round(threads, step)?;
            if waiting.is_empty() {
                return Ok(());
            } else if !threads.may_run() {
                break;
            }
            log::debug!("threads {waiting:?} stand in code that must change, so they run on for a moment");
            self.run_briefly(threads, &waiting)?;
        }
        let last_step = |address| Some(step(address)).filter(|&step| step != Step::WaitOrStay).unwrap_or(Step::Stay);
        self.whole_round(threads, &last_step)?.first().map_or(Ok(()), |thread| {
            Err(failure!(Busy, "its thread {thread} stands in code that must change; let it run, and try again"))
        })
    }

    /// Lets some threads run for a moment. The places of threads that were let go for good are forgotten too.
    pub fn run_briefly(&mut self, threads: &mut Threads, chosen: &[Pid]) -> Result<()> {
        let is_stopped = |thread: &Pid| threads.stopped.iter().any(|other| other.tracee.0 == *thread);
        self.saved.retain(|thread, places| !chosen.contains(thread) && (places.is_empty() || is_stopped(thread)));
        self.of_fibers = None;
        let generation = threads.generation;
        threads.run_briefly(chosen)?;
        if threads.generation != generation {
            self.saved.clear();
        }
        Ok(())
    }
}

/// Says whether one of them must wait.
fn move_places(places: &mut [SavedPlace], memory: &Memory, bias: u64, step: &dyn Fn(Address) -> Step) -> Result<bool> {
    let mut must_wait = false;
    for place in places {
        match step(place.value.in_file(bias)) {
            Step::Go(to) => {
                place.value = ProcessAddress::of(to, bias);
                place.set(memory, place.value)?;
            }
            Step::Wait => must_wait = true,
            Step::Stay | Step::WaitOrStay => {}
        }
    }
    Ok(must_wait)
}
