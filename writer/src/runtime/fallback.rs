//! Staying exact when threads cannot have counters of their own.
//!
//! The process then searches the new code for its increments, and makes each one atomic, for good. What an increment
//! looks like depends on the system.

use regraft_ir::{Extension, Target, Width};

use super::os::System;
use super::routine::Routine;
use crate::codegen::{Label, Place, Word};

/// Only x86-64 has counters for each thread.
const PAGE: i64 = 4096;

impl<S: System> Routine<S> {
    fn code_bounds(&self) -> [Word<'_>; 2] {
        self.storage().code_bounds.map(|bound| self.place(Target::Data(bound, 0)).address())
    }

    /// Runs `change` while the new code can be written, or else goes to `refused`.
    pub fn with_writable_code(&self, refused: Label, change: impl FnOnce()) {
        let [start, end] = self.code_bounds();
        let pages = start & -PAGE;
        let size = end - pages;
        self.jump_if(!S::protect_code(self, pages, size, true), refused);
        change();
        S::protect_code(self, pages, size, false);
    }

    /// Visits each place in the new code that has eight bytes after it. `visit` gets a label for going on.
    pub fn search_code<'b>(&'b self, visit: impl FnOnce(Place<'b>, Label)) {
        let [start, end] = self.code_bounds();
        let (place, last) = (self.variable(start), end - 8);
        self.repeat(|_, done| {
            self.jump_if(!place.below(last), done);
            self.block(|next| visit(place.at(0), next));
            place.advance(1);
        });
    }
}

/// Where a displacement of 32 bits leads, if it ends its instruction.
pub fn follow_displacement(displacement: Place<'_>) -> Word<'_> {
    displacement.load_low(Width::W32).extend(Extension::sign(Width::W32)) + displacement.at(4)
}
