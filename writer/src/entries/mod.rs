//! Finding room in the old code for the jumps that lead to the new.
//!
//! A file needs jumps only at entries, and is changed all at once. A running process needs them at return addresses
//! too, and must survive any part of them being written. So each has a planner of its own.

pub mod file;
pub mod live;
mod survey;

use std::collections::BTreeMap;

use regraft_ir::{Address, Arena, Change, Obstacle, Procedure, ProcedureId, Span};

use crate::WriteError;

/// Which procedures are written anew.
pub type Moved = Arena<ProcedureId, bool>;

/// Leaves a procedure where it is, since the jump that it needs for `at` does not fit.
fn skip(procedure: &mut Procedure, at: Address) {
    log::debug!("{:?} stays: no free bytes are in reach for the jump that {at} needs", procedure.raw_name());
    procedure.obstacle = Some(Obstacle::NoRoom(at));
    procedure.change = Change::None;
}

pub fn no_room(procedure: &Procedure, at: Address) -> WriteError {
    WriteError::Unmovable { procedure: procedure.raw_name().into_owned(), obstacle: Obstacle::NoRoom(at) }
}

/// The bytes that jumps have taken: their ends, by their starts.
#[derive(Default)]
struct Taken(BTreeMap<Address, Address>);

impl Taken {
    fn is_free(&self, span: Span) -> bool {
        self.0.range(..span.end).next_back().is_none_or(|(_, &end)| end <= span.start)
    }

    fn take(&mut self, span: Span) {
        let end = self.0.entry(span.start).or_insert(span.end);
        *end = span.end.max(*end);
    }
}
