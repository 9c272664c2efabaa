//! `.eh_frame`, `.eh_frame_hdr` and exception tables (LSDAs) for new code.

mod exceptions;
mod rules;
mod table;

use std::sync::OnceLock;

use regraft_ir::{Address, Component, Pointer, UnwindTable};

pub use exceptions::Exceptions;
pub use table::Sections;

use super::{CodeMap, Lowered, Records, Table};
use crate::error::{Encoded, Result};

/// What distinguishes one common information entry from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Cie {
    personality: Option<Pointer>,
    has_exceptions: bool,
    uses_b_key: bool,
    has_tagged_stack: bool,
}

/// A frame description entry, apart from addresses.
struct Fde {
    cie: Cie,
    instructions: Box<[u8]>,
    exceptions: Option<Box<Exceptions>>,
}

pub struct EhFrame<'a> {
    old: Option<(&'a UnwindTable, &'a [u8])>,
    fdes: Records<Fde>,
}

impl<'a> EhFrame<'a> {
    /// With `old_bytes`, which are those of the component's own table, the new one describes the old code too.
    pub fn new(component: &'a Component, old_bytes: Option<&'a [u8]>) -> Self {
        Self { old: old_bytes.map(|bytes| (&component.elf.unwind_table, bytes)), fdes: Records::new(component) }
    }

    /// A bound on what the new code adds to the sections, even if each FDE has a CIE of its own.
    pub fn most_bytes(&self) -> u64 {
        let size = |fde: &Fde| 96 + fde.instructions.len() + fde.exceptions.as_ref().map_or(0, |it| it.bytes.len());
        self.fdes.0.values().iter().filter_map(OnceLock::get).map(size).sum::<usize>() as u64
    }
}

impl Table for EhFrame<'_> {
    type Written = Sections;

    fn describe(&self, &Lowered { id, body, code, .. }: &Lowered<'_>) -> Encoded {
        let Some(unwind) = &body.unwind else { return Ok(()) };
        let exceptions = unwind.exceptions.as_ref().map(|table| Box::new(Exceptions::new(body, table, code, 0)));
        let cie = Cie {
            personality: unwind.personality,
            has_exceptions: exceptions.is_some(),
            uses_b_key: unwind.uses_b_key,
            has_tagged_stack: unwind.has_tagged_stack,
        };
        self.fdes.set(id, Fde { cie, instructions: rules::of_code(body, unwind, &code.frames).into(), exceptions });
        Ok(())
    }

    fn write(self, map: &CodeMap<'_>, at: Address) -> Result<Sections> {
        self.sections(map, at)
    }
}
