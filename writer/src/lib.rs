//! From the IR to bytes. Internal to `regraft`: any release may change it.
//!
//! The original image stays at its addresses, and changed procedures are written anew. Each step uses only those
//! above it:
//!
//! - `isa` encodes instructions, behind one interface.
//! - `codegen` generates added code: the `runtime`, and what `translate` makes of the other instruction set.
//! - `metadata` has the tables that are keyed by code address, behind another.
//! - `entries` finds room in the old code for the jumps to the new.
//! - `lower` turns each moved procedure into a fragment, which lacks only addresses.
//! - `link` lays out fragments and data, fills in the references, and maps old addresses to new.
//! - `format` chooses the tables, and wraps the result as a file, an object or a live patch.

mod assembler;
pub mod codegen;
mod entries;
mod error;
mod fields;
mod format;
pub mod glue;
mod in_place;
mod isa;
mod link;
mod lower;
mod metadata;
mod parallel;
mod placed;
mod runtime;
#[cfg(test)]
mod tests;
mod translate;

use regraft_ir::{Architecture, Component, Operation, Target};

pub use self::format::object::write as write_object;
pub use entries::live::skip_unpatchable as skip_unpatchable_live;
pub use error::WriteError;
pub use format::output::Output;
pub use format::patch::static_unwinder::{reserve_look_up, spare_throwing_faults};
pub use format::patch::unwinder::{UnwinderHook, add_unwinder_hook};
pub use format::patch::{Extent, LiveOptions, LivePatch, Unplaced};
pub use format::pe::is_written_for as is_debug_file_for;
pub use in_place::fits_in_place;
pub use runtime::{Abilities, CounterStore, Home, Loggers, add_counters, capabilities_word};
pub use translate::{
    Binding, ProbeRules, Reason, Request, TranslateError, Translation, is_mathematical, system_call_stub, translate,
};

use isa::machine;

/// Leaves alone, with an obstacle, each procedure to be moved that has no room for a jump where it needs one.
/// Tools call this before they edit, since [`write`] fails on such a procedure. `input` is the file that the
/// component was read from.
pub fn skip_unpatchable(component: &mut Component, input: &[u8]) {
    // If the file is too damaged to say where new code starts, `write` reports that.
    if let Ok(start) = format::of(component).latest_start(component, input) {
        entries::file::skip_unpatchable(component, machine(component.architecture), start);
    }
}

/// Whether the instruction set can express an operation.
pub fn can_encode(architecture: Architecture, operation: &Operation, target: Option<Target>) -> bool {
    let machine = machine(architecture);
    match *operation {
        Operation::Jump | Operation::Call => target.is_some(),
        Operation::Branch(test) => target.is_some() && machine.branch_form(test).is_some(),
        Operation::Increment(_) | Operation::Flag(_) | Operation::Probe(_) | Operation::Native => false,
        _ => machine.operation(&mut assembler::Assembler::default(), operation, target).is_ok(),
    }
}

/// Writes a component in its own format. `input` is the file that it was read from.
pub fn write<'a>(component: &Component, input: &'a [u8]) -> Result<Output<'a>, WriteError> {
    format::of(component).write(component, input)
}

/// Lowers the changes to a component of a running process.
pub fn patch<'a>(component: &'a Component, options: &'a LiveOptions<'a>) -> Result<Unplaced<'a>, WriteError> {
    Unplaced::new(component, options)
}
