//! Changing code without stopping the threads that [must not be stopped](stoppable), for as long as they sleep on.

use std::time::Duration;

use super::{CallView, SavedPlace, Threads, stoppable};
use crate::error::{Result, failure};
use crate::linux::isa::SystemCall;
use crate::linux::memory::Memory;
use crate::requests::capture::Place;
use crate::{Mapping, Pid, ProcessAddress};

/// How long their calls are given to end first.
const LONGEST_WAIT: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Sleepers {
    all: Vec<(Pid, CallView, (Place, Option<SystemCall>))>,
    /// Where they will go on, from their calls and from their signal handlers.
    pub places: Vec<ProcessAddress>,
}

impl Sleepers {
    /// Has the next pause pass over each such thread, unless it will go on at a place that `must_move`.
    pub fn pass_over(
        threads: &mut Threads,
        memory: &Memory,
        mappings: &[Mapping],
        must_move: &dyn Fn(ProcessAddress) -> bool,
    ) -> Result<Self> {
        let (mut this, mut ids) =
            (Self::default(), if threads.is_held { Vec::new() } else { threads.process.threads()? });
        ids.retain(|&thread| stoppable::forbids_stop(thread, memory));
        stoppable::await_all(&ids, memory, LONGEST_WAIT);
        for thread in ids.into_iter().filter(|&thread| stoppable::forbids_stop(thread, memory)) {
            let Some((shown, view)) = CallView::of(thread).and_then(|view| Some((view.read()?, view))) else {
                continue;
            };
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
