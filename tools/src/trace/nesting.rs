//! Pairing calls with their ends.
//!
//! Return addresses are left alone, so an exception or a `longjmp` passes no probe. But every event has the stack
//! pointer, and a call is over once that has been seen above its frame. A signal handler or a coroutine on another
//! stack can look the same, and is told by what comes after it.

use std::cell::Cell;
use std::cmp::Ordering::{Equal, Greater, Less};
use std::io;

use crate::Event;

/// How many events may be looked at to decide whether a call is over.
const FURTHEST_LOOK: usize = 1 << 12;
const DEEPEST: usize = 1 << 22;

/// Keeps the time linear in the number of events, whatever their order: searches get shorter once it has run low.
pub struct Credit(Cell<usize>);

impl Default for Credit {
    fn default() -> Self {
        Self(Cell::new(1 << 24))
    }
}

impl Credit {
    const PER_EVENT: usize = 32;

    fn search<T>(&self, items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        items.take_while(|_| self.0.get().checked_sub(1).map(|left| self.0.set(left)).is_some())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Call,
    /// A return or a tail call.
    Exit,
    /// Where an exception lands, or `setjmp` returns.
    Landing,
}

#[derive(Clone, Copy)]
pub struct Sighting {
    pub kind: Kind,
    pub procedure: u32,
    pub event: Event,
}

/// The start or the end of a call. Each start gets an end, and time never goes back.
#[derive(Debug)]
pub struct Step<'a> {
    pub is_call: bool,
    pub procedure: u32,
    pub nanoseconds: u64,
    /// The arguments or the result, if they were recorded.
    pub words: &'a [u64],
}

struct Frame {
    procedure: u32,
    call: Event,
    /// Whether it, or a frame before it, is less deep than its caller's.
    is_disordered: bool,
}

struct Nesting<'a, F> {
    credit: &'a Credit,
    frames: Vec<Frame>,
    now: u64,
    visit: F,
}

pub fn nest(
    mut sightings: impl Iterator<Item = io::Result<Sighting>> + Clone,
    credit: &Credit,
    visit: impl FnMut(Step<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut nesting = Nesting { credit, frames: Vec::new(), now: 0, visit };
    while let Some(Sighting { kind, procedure, event }) = sightings.next().transpose()? {
        credit.0.update(|left| left + Credit::PER_EVENT);
        let later = || credit.search(sightings.clone().map_while(Result::ok)).take(FURTHEST_LOOK);
        nesting.now = nesting.now.max(event.time().as_nanos() as u64);
        match kind {
            Kind::Call => {
                let is_over = |top: &Frame| match event.compare_depth(&top.call) {
                    Greater => false,
                    Equal => true,
                    Less => {
                        let outermost = &nesting.frames[nesting.first_over(&event).min(nesting.frames.len() - 1)];
                        let is_replaced = outermost.call.compare_depth(&event) == Equal;
                        is_replaced || !goes_on(&top.call, &event, later()) && !returns(&outermost.call, later())
                    }
                };
                if nesting.frames.last().is_some_and(is_over) {
                    nesting.unwind_to(&event)?;
                }
                nesting.open(procedure, event)?;
            }
            Kind::Exit => nesting.exit(&event)?,
            Kind::Landing => nesting.unwind_to(&event)?,
        }
    }
    nesting.close_from(0, &[])
}

/// Whether the call `top` was only interrupted by the one that is `higher`, on another stack.
fn goes_on(top: &Event, higher: &Event, later: impl Iterator<Item = Sighting>) -> bool {
    let (mut is_interrupted, mut has_gone_deeper) = (true, false);
    for Sighting { kind, event, .. } in later {
        match event.compare_depth(top) {
            Equal => return kind == Kind::Exit,
            _ if event.compare_depth(higher) == Equal => is_interrupted = kind == Kind::Call,
            _ if is_interrupted => {}
            Greater => has_gone_deeper = true,
            Less => return false,
        }
    }
    has_gone_deeper
}

/// Whether a call is soon seen to end, before another takes its place.
fn returns(call: &Event, mut later: impl Iterator<Item = Sighting>) -> bool {
    later.find(|next| next.event.compare_depth(call) == Equal).is_some_and(|next| next.kind == Kind::Exit)
}

impl<F: FnMut(Step<'_>) -> io::Result<()>> Nesting<'_, F> {
    fn open(&mut self, procedure: u32, call: Event) -> io::Result<()> {
        if self.frames.len() == DEEPEST {
            return Err(io::Error::other("its calls nest more than 4,194,304 deep"));
        }
        let is_disordered =
            self.frames.last().is_some_and(|top| top.is_disordered || call.compare_depth(&top.call) == Less);
        self.frames.push(Frame { procedure, call, is_disordered });
        (self.visit)(Step { is_call: true, procedure, nanoseconds: self.now, words: call.values() })
    }

    /// The calls that may be as deep as an event or the next less so, the latest first, each with its frame's index.
    fn near(&self, event: &Event) -> impl Iterator<Item = (usize, &Event)> {
        let mut is_past = false;
        let near = self.credit.search(self.frames.iter().enumerate().rev()).take_while(move |(_, frame)| {
            !std::mem::replace(&mut is_past, !frame.is_disordered && frame.call.compare_depth(event) == Less)
        });
        near.map(|(index, frame)| (index, &frame.call))
    }

    /// An exit has no frame if its call came before the trace began, or in a parent process.
    fn exit(&mut self, event: &Event) -> io::Result<()> {
        let own = self.near(event).find(|(_, call)| call.compare_depth(event) == Equal).map(|(index, _)| index);
        own.map_or(Ok(()), |index| self.close_from(index, event.values()))
    }

    /// The index of the call that was made after the one whose frame holds the event.
    fn first_over(&self, event: &Event) -> usize {
        let above = self.near(event).filter(|(_, call)| call.compare_depth(event) == Less);
        above.min_by(|(_, a), (_, b)| b.compare_depth(a)).map_or(0, |(index, _)| index + 1)
    }

    fn unwind_to(&mut self, event: &Event) -> io::Result<()> {
        self.close_from(self.first_over(event), &[])
    }

    /// `words` are those of the frame at `index`.
    fn close_from(&mut self, index: usize, words: &[u64]) -> io::Result<()> {
        for (offset, Frame { procedure, .. }) in self.frames.drain(index..).enumerate().rev() {
            let words = if offset == 0 { words } else { &[] };
            (self.visit)(Step { is_call: false, procedure, nanoseconds: self.now, words })?;
        }
        Ok(())
    }
}
