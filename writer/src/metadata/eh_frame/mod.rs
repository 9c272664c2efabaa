//! `.eh_frame`, its index, and exception tables for new code.

mod exceptions;
mod rules;
mod table;

use regraft_ir::{Body, Pointer};

pub use exceptions::Exceptions;
pub use table::{Described, Tables};

use crate::assembler::Assembled;

/// What a record shares with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Common {
    personality: Option<Pointer>,
    has_exceptions: bool,
    uses_b_key: bool,
    has_tagged_stack: bool,
}

/// A fragment's unwind information, apart from addresses.
pub struct FragmentUnwind {
    common: Common,
    instructions: Box<[u8]>,
    exceptions: Option<Box<Exceptions>>,
}

impl FragmentUnwind {
    /// A bound on what it adds to the tables, with a common record of its own.
    pub fn most_bytes(&self) -> u64 {
        (96 + self.instructions.len() + self.exceptions.as_ref().map_or(0, |table| table.bytes.len())) as u64
    }
}

pub fn describe(body: &Body, code: &Assembled) -> Option<FragmentUnwind> {
    let unwind = body.unwind.as_ref()?;
    let exceptions = unwind.exceptions.as_ref().map(|table| Box::new(Exceptions::new(body, table, code, 0)));
    let common = Common {
        personality: unwind.personality,
        has_exceptions: exceptions.is_some(),
        uses_b_key: unwind.uses_b_key,
        has_tagged_stack: unwind.has_tagged_stack,
    };
    Some(FragmentUnwind { common, instructions: rules::of_code(body, unwind, &code.frames).into(), exceptions })
}
