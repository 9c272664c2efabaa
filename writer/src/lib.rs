//! From the IR to bytes. Internal to `regraft`: any release may change it.
//!
//! The original image stays at its addresses. Each moved procedure is lowered on its own to a fragment; the linker
//! places the fragments after the image, and puts a jump at each old entry. A file format then wraps the result.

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
mod output;
mod placed;
mod runtime;
#[cfg(test)]
mod tests;
mod translate;

use regraft_ir::{Architecture, Component, InstructionId, OperatingSystem, Operation, Procedure, Target};

pub use self::format::object::write as write_object;
pub use error::WriteError;
pub use format::patch::static_unwinder::{reserve_look_up, spare_throwing_faults};
pub use format::patch::unwinder::{UnwinderHook, add_unwinder_hook};
pub use format::patch::{Extent, LiveOptions, LivePatch};
pub use format::pe::is_written_for as is_debug_file_for;
pub use link::live::Unplaced;
pub use output::Output;
pub use runtime::{Abilities, CounterStore, Home, Loggers, add_counters, capabilities_word};
pub use translate::{
    Binding, ProbeRules, Reason, Request, TranslateError, Translation, is_mathematical, system_call_stub, translate,
};

use isa::machine::Machine;

fn machine(architecture: Architecture) -> &'static dyn Machine {
    match architecture {
        Architecture::X86_64 => &isa::x86_64::X86 { mapped: None },
        Architecture::Aarch64 => &isa::aarch64::AARCH64,
    }
}

/// Leaves alone, with an obstacle, each procedure to be moved that has no room for a jump where it needs one.
/// Tools call this before they edit, since [`write`] fails on such a procedure. `input` is the file that the
/// component was read from.
pub fn settle(component: &mut Component, input: &[u8]) {
    // Writing reports a file that is too damaged to say.
    let start = match component.os {
        OperatingSystem::Linux => format::elf::latest_start(component, input),
        OperatingSystem::Windows => format::pe::start(input),
    };
    if let Ok(start) = start {
        entries::settle(component, machine(component.architecture), start);
    }
}

/// Whether an operation on a target would fit where an instruction stands.
pub fn fits_in_place(
    component: &Component,
    procedure: &Procedure,
    instruction: InstructionId,
    new: (Operation, Option<Target>),
) -> bool {
    in_place::patch(component, procedure, instruction, new, machine(component.architecture)).is_some()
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

/// Writes a component in its platform's format. `input` is the file that it was read from.
pub fn write<'a>(component: &Component, input: &'a [u8]) -> Result<Output<'a>, WriteError> {
    match component.os {
        OperatingSystem::Linux => format::elf::write(component, input, machine(component.architecture)),
        OperatingSystem::Windows => format::pe::write(component, input),
    }
}

/// As [`settle`], for a component of a running process.
pub fn settle_live(component: &mut Component) {
    format::patch::settle(component, machine(component.architecture));
}

/// Lowers the changes to a component of a running process.
pub fn patch<'a>(component: &'a Component, options: &'a LiveOptions<'a>) -> Result<Unplaced<'a>, WriteError> {
    Unplaced::new(component, machine(component.architecture), options)
}
