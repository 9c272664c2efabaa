//! The generator of added code: one back end for every instruction set, with two front ends.
//!
//! Code in a target can count on no library, and often on no calling convention either, so no compiler can make it
//! ahead of time. Choosing its registers by hand would have to be done again for each instruction set. Instead:
//!
//! 1. A front end computes with values. The [`Builder`] is for code that we write, and `translate` is for code of
//!    the other instruction set.
//! 2. The `Selector` turns each step into instructions that the target can encode, on virtual registers. That is
//!    `Code`, which is verified, and which tests print.
//! 3. `allocate` has regalloc2 choose registers, and `emit` makes an ordinary body, with a frame and unwind rules.
//!
//! All that differs between instruction sets is in `isa`.

mod allocate;
mod builder;
mod code;
mod convention;
mod emit;
mod frame;
pub(crate) mod isa;
pub(crate) mod select;
#[cfg(test)]
mod tests;

use regraft_ir::{Component, Contents, Data, DataId};

pub use builder::{Builder, Input, Label, Place, Predicate, Variable, Word};
pub(crate) use code::{Area, Class, Code};
pub use convention::Convention;
pub(crate) use convention::Slot;
pub(crate) use frame::stack_at_entry;

pub(crate) fn add_data(component: &mut Component, name: &str, contents: Contents, alignment: u64) -> DataId {
    component.data.push(Data { name: name.into(), contents, alignment })
}
