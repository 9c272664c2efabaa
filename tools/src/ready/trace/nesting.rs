//! Pairing calls with their ends.
//!
//! Return addresses are left alone, so an exception or a `longjmp` passes no probe. But every event has the stack
//! pointer, and a call is over once that has been seen above its frame. A signal handler or a coroutine on another
//! stack can look the same, and is told by what comes after it: the call that it interrupted goes on, or a `longjmp`
//! lands where a `setjmp` has returned before. Where no event settles the question, the caller is unknown.

use std::cell::Cell;
use std::cmp::Ordering::{Equal, Greater, Less};
use std::io;

use regraft::Event;

/// How many events may be looked at to decide whether a call is over, when budget is short.
const SHORT_LOOK: usize = 1 << 12;
/// How many earlier landings a landing is compared with.
const LATEST_MARKS: usize = 64;
/// A signal stack has at least this much room below a handler's frame.
const SIGNAL_ROOM: i64 = 4 << 10;
/// A call that never ends, and starts this far above an open one, is taken to be on another stack.
const OTHER_STACK: i64 = 32 << 10;
const DEEPEST: usize = 1 << 22;

/// In place of a procedure: its steps enclose each call whose caller the events do not show.
pub const UNKNOWN_CALLER: u32 = u32::MAX - 1;

/// Keeps the time linear in the number of events, whatever their order: searches get shorter once it has run low.
pub struct Budget(Cell<usize>);

impl Default for Budget {
    fn default() -> Self {
        Self(Cell::new(1 << 24))
    }
}

impl Budget {
    const PER_EVENT: usize = 64;
    /// The cost of looking at a later event, which has to be decoded. An open call costs one.
    const LATER_EVENT: usize = 4;
    /// Long looks leave this much to the other searches.
    const RESERVE: usize = 1 << 23;

    fn search<T>(&self, items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        items.take_while(|_| self.spend(1, 0))
    }

    fn look_ahead<T>(&self, items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        let mut seen = 0;
        items.take_while(move |_| {
            seen += 1;
            self.spend(Self::LATER_EVENT, if seen > SHORT_LOOK { Self::RESERVE } else { 0 })
        })
    }

    /// Fails if less than `kept` would be left.
    fn spend(&self, cost: usize, kept: usize) -> bool {
        self.0.get().checked_sub(cost).filter(|&left| left >= kept).map(|left| self.0.set(left)).is_some()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Call,
    /// A return or a tail call.
    Exit,
    /// Where an exception lands, or `setjmp` returns.
    Landing,
}

#[derive(Clone, Copy)]
pub struct Observation {
    pub kind: Kind,
    pub procedure: u32,
    pub event: Event,
}

/// The start or the end of a call. Each start gets an end, and time never goes back.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub is_call: bool,
    /// No probe saw this end, so it may have come earlier.
    pub is_unseen: bool,
    pub procedure: u32,
    pub nanoseconds: u64,
    /// The arguments or the result, if they were recorded.
    pub words: &'a [u64],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    /// The thread went on without the call.
    Refuted,
    None,
    Likely,
    Seen,
}

/// How some calls came to end together.
#[derive(Clone, Copy)]
enum End<'a> {
    /// The outermost returned these words. Any inside it were left unseen.
    Exit(&'a [u64]),
    /// At a landing, or with their thread.
    Seen,
    Unseen,
}

struct OpenCall {
    procedure: u32,
    call: Event,
    /// Whether it or an outer call is higher in memory than its caller, as a handler on another stack can be.
    is_disordered: bool,
    has_unknown_caller: bool,
}

/// An earlier landing, in a frame that still exists. A `longjmp` comes back to the very same depth.
struct Mark {
    open_calls: usize,
    landing: Event,
}

struct Nesting<'a, F> {
    budget: &'a Budget,
    frames: Vec<OpenCall>,
    /// In the order of their frames.
    marks: Vec<Mark>,
    now: u64,
    visit: F,
}

/// With `has_skipped_landings`, the calls that are still open at the end may have been left long before.
pub fn nest(
    mut observations: impl Iterator<Item = io::Result<Observation>> + Clone,
    has_skipped_landings: bool,
    budget: &Budget,
    visit: impl FnMut(Step<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut nesting = Nesting { budget, frames: Vec::new(), marks: Vec::new(), now: 0, visit };
    while let Some(Observation { kind, procedure, event }) = observations.next().transpose()? {
        budget.0.update(|left| left + Budget::PER_EVENT);
        let later = || budget.look_ahead(observations.clone().map_while(Result::ok));
        nesting.now = nesting.now.max(event.time().as_nanos() as u64);
        match kind {
            Kind::Call => {
                nesting.leave_other_stack(&event)?;
                let (is_over, is_guess) = nesting.is_latest_over(&event, later);
                if is_over {
                    nesting.close_from(nesting.first_over(&event), End::Unseen)?;
                }
                nesting.open(procedure, event, is_guess)?;
            }
            Kind::Exit => nesting.exit(&event)?,
            Kind::Landing => nesting.land(event, later)?,
        }
    }
    nesting.close_from(0, if has_skipped_landings { End::Unseen } else { End::Seen })
}

/// Whether a call is seen to end, before another takes its place.
fn returns(call: &Event, mut later: impl Iterator<Item = Observation>) -> bool {
    later.find(|next| next.event.compare_depth(call) == Equal).is_some_and(|next| next.kind == Kind::Exit)
}

impl<F: FnMut(Step<'_>) -> io::Result<()>> Nesting<'_, F> {
    /// Whether a new call shows that the latest open one is over, and whether that is a guess: the call may be a handler
    /// on another stack, or follow a jump that no probe saw.
    fn is_latest_over<I: Iterator<Item = Observation>>(&self, call: &Event, later: impl Fn() -> I) -> (bool, bool) {
        let Some(top) = self.frames.last().map(|frame| &frame.call) else { return (false, false) };
        if call.compare_depth(top) != Less {
            return (call.compare_depth(top) == Equal, false);
        }
        let deeper = &self.frames[self.first_over(call).min(self.frames.len() - 1)..];
        let outermost = &deeper[0].call;
        if outermost.compare_depth(call) == Equal {
            return (true, false);
        }
        let evidence = self.evidence_of_interruption(top, call, later());
        if evidence == Evidence::Seen || returns(outermost, later()) {
            return (false, false);
        }
        let is_far = top.depth_below(call) >= SIGNAL_ROOM;
        let is_guess = is_far && !(evidence == Evidence::Refuted && returns(call, later()));
        (evidence != Evidence::Likely && !(is_guess && self.jumps_back(call, deeper, later())), is_guess)
    }

    /// Whether the thread goes straight from inside the call `higher`, across the unused part of a signal stack, to a
    /// call in the place of one of the `deeper` ones. So does a handler that leaves by a jump which no probe sees.
    fn jumps_back(&self, higher: &Event, deeper: &[OpenCall], mut later: impl Iterator<Item = Observation>) -> bool {
        let is_far_above = |event: &Event| deeper[0].call.depth_below(event) >= SIGNAL_ROOM;
        let is_inside = |next: &Observation| {
            next.kind != Kind::Landing && next.event.compare_depth(higher) == Greater && is_far_above(&next.event)
        };
        is_far_above(higher)
            && later.find(|next| !is_inside(next)).is_some_and(|next| {
                let is_replaced = |open: &OpenCall| open.call.compare_depth(&next.event) == Equal;
                next.kind == Kind::Call && self.budget.search(deeper.iter()).any(is_replaced)
            })
    }

    /// What shows that the call `top` was only interrupted by the one that is `higher`, on another stack.
    fn evidence_of_interruption(
        &self,
        top: &Event,
        higher: &Event,
        later: impl Iterator<Item = Observation>,
    ) -> Evidence {
        let distance = top.depth_below(higher);
        let (mut is_higher_open, mut has_gone_deeper, mut has_gone_higher) = (true, false, false);
        for Observation { kind, event, .. } in later {
            let depths = (event.compare_depth(top), event.compare_depth(higher));
            let may_leave_a_handler =
                distance >= SIGNAL_ROOM && (is_higher_open && !has_gone_higher || depths.1 == Greater);
            match depths {
                _ if kind == Kind::Landing && may_leave_a_handler && self.calls_at_mark(&event).is_some() => {
                    return Evidence::Seen;
                }
                (Equal, _) => return if kind == Kind::Exit { Evidence::Seen } else { Evidence::Refuted },
                (_, Equal) => is_higher_open = kind == Kind::Call,
                (_, depth) if is_higher_open => has_gone_higher |= depth == Less,
                (Greater, _) => has_gone_deeper = true,
                (Less, _) => return Evidence::Refuted,
            }
        }
        let is_likely = has_gone_deeper || is_higher_open && !has_gone_higher && distance >= OTHER_STACK;
        if is_likely { Evidence::Likely } else { Evidence::None }
    }

    /// `__builtin_longjmp` has no landing. That it left a higher stack shows when a call takes an open one's place.
    fn leave_other_stack(&mut self, call: &Event) -> io::Result<()> {
        let is_far_below = |top: &OpenCall| top.is_disordered && call.depth_below(&top.call) >= SIGNAL_ROOM;
        if !self.frames.last().is_some_and(is_far_below) {
            return Ok(());
        }
        let replaced = self.near(call).find(|(_, open)| open.compare_depth(call) == Equal).map(|(index, _)| index);
        replaced.map_or(Ok(()), |index| self.close_from(index, End::Unseen))
    }

    /// How many calls were open at an earlier landing that was as deep as this one.
    fn calls_at_mark(&self, landing: &Event) -> Option<usize> {
        let mut latest = self.marks.iter().rev().take(LATEST_MARKS);
        latest.find(|mark| mark.landing.compare_depth(landing) == Equal).map(|mark| mark.open_calls)
    }

    fn land<I: Iterator<Item = Observation>>(&mut self, landing: Event, later: impl Fn() -> I) -> io::Result<()> {
        // A signal stack may be an array in the very frame that is landed in. Its handler then seems to hold the landing.
        let by_depth = self.first_over(&landing);
        let is_left = |&open_calls: &usize| open_calls < by_depth && !returns(&self.frames[by_depth - 1].call, later());
        let open_calls = self.calls_at_mark(&landing).filter(is_left).unwrap_or(by_depth);
        self.close_from(open_calls, End::Seen)?;
        self.forget_marks(|mark| mark.depth_below(&landing) >= 0);
        self.marks.push(Mark { open_calls, landing });
        Ok(())
    }

    /// Forgets the latest call's last marks, which may be in untraced procedures that have since returned.
    fn forget_marks(&mut self, is_gone: impl Fn(&Event) -> bool) {
        while self.marks.pop_if(|mark| mark.open_calls == self.frames.len() && is_gone(&mark.landing)).is_some() {}
    }

    fn open(&mut self, procedure: u32, call: Event, has_unknown_caller: bool) -> io::Result<()> {
        self.forget_marks(|mark| (1..SIGNAL_ROOM).contains(&mark.depth_below(&call)));
        if self.frames.len() == DEEPEST {
            return Err(io::Error::other("its calls nest more than 4,194,304 deep"));
        }
        let is_disordered =
            self.frames.last().is_some_and(|top| top.is_disordered || call.compare_depth(&top.call) == Less);
        self.frames.push(OpenCall { procedure, call, is_disordered, has_unknown_caller });
        let step = Step { is_call: true, is_unseen: false, procedure, nanoseconds: self.now, words: call.values() };
        if has_unknown_caller {
            (self.visit)(Step { procedure: UNKNOWN_CALLER, words: &[], ..step })?;
        }
        (self.visit)(step)
    }

    /// The open calls with their indexes, from the latest out to the first one that is surely above an event.
    fn near(&self, event: &Event) -> impl Iterator<Item = (usize, &Event)> {
        let mut is_past = false;
        let near = self.budget.search(self.frames.iter().enumerate().rev()).take_while(move |(_, frame)| {
            !std::mem::replace(&mut is_past, !frame.is_disordered && frame.call.compare_depth(event) == Less)
        });
        near.map(|(index, frame)| (index, &frame.call))
    }

    /// An exit has no frame if its call came before the trace began, or in a parent process.
    fn exit(&mut self, event: &Event) -> io::Result<()> {
        let own = self.near(event).find(|(_, call)| call.compare_depth(event) == Equal).map(|(index, _)| index);
        own.map_or(Ok(()), |index| self.close_from(index, End::Exit(event.values())))
    }

    /// The index of the call that was made after the one whose frame holds the event.
    fn first_over(&self, event: &Event) -> usize {
        let above = self.near(event).filter(|(_, call)| call.compare_depth(event) == Less);
        above.min_by(|(_, a), (_, b)| b.compare_depth(a)).map_or(0, |(index, _)| index + 1)
    }

    /// Ends the call at `index` and all inside it.
    fn close_from(&mut self, index: usize, end: End<'_>) -> io::Result<()> {
        while self.marks.pop_if(|mark| mark.open_calls > index).is_some() {}
        for (offset, OpenCall { procedure, has_unknown_caller, .. }) in self.frames.drain(index..).enumerate().rev() {
            let (words, is_unseen) = match end {
                End::Exit(words) if offset == 0 => (words, false),
                End::Seen => (&[][..], false),
                End::Exit(_) | End::Unseen => (&[][..], true),
            };
            let step = Step { is_call: false, is_unseen, procedure, nanoseconds: self.now, words };
            (self.visit)(step)?;
            if has_unknown_caller {
                (self.visit)(Step { procedure: UNKNOWN_CALLER, is_unseen: false, words: &[], ..step })?;
            }
        }
        Ok(())
    }
}
