//! Replacements that fit where the old instruction stands, so that their procedure need not move.

use regraft_ir::{Address, Component, Form, InstructionId, Operation, Procedure, Target};

use crate::assembler::{Assembled, Assembler};
use crate::isa;

/// An operation, and what it refers to.
type Step = (Operation, Option<Target>);

/// The new bytes of every replaced instruction, or `None` if one of them does not fit.
pub fn patches(component: &Component, procedure: &Procedure) -> Option<Vec<(Address, Vec<u8>)>> {
    let body = procedure.body();
    let instructions = body.code_blocks().flat_map(|block| body.instructions(block));
    let replaced = instructions.filter_map(|&id| match body.form(id) {
        // The reader makes `Link` of an old instruction, whose bytes are right where they stand.
        Form::Made(Operation::Link) | Form::Lifted { .. } => None,
        Form::Made(_) | Form::Increment(_) => Some(id),
    });
    replaced.map(|id| patch(component, procedure, id, (procedure.operation(id), body.target(id)))).collect()
}

/// Whether an operation on a target would fit where an instruction stands.
pub fn fits_in_place(component: &Component, procedure: &Procedure, instruction: InstructionId, new: Step) -> bool {
    patch(component, procedure, instruction, new).is_some()
}

fn patch(component: &Component, procedure: &Procedure, id: InstructionId, new: Step) -> Option<(Address, Vec<u8>)> {
    let (old, mut bytes) = (procedure.body().original_bytes(id)?, encode(component, procedure, id, new)?);
    let spare = (old.size() as usize).checked_sub(bytes.len())?;
    isa::machine(component.architecture).fill(&mut bytes, spare);
    Some((old.start, bytes))
}

/// Encodes an operation for the address that an instruction has in the input.
pub fn encode(component: &Component, procedure: &Procedure, id: InstructionId, new: Step) -> Option<Vec<u8>> {
    let (operation, target) = new;
    let machine = isa::machine(component.architecture);
    let body = procedure.body();
    let old = body.original_bytes(id)?;
    let address_of = |target: Target| match target {
        Target::Block(block) => Some(body.original_bytes(*body.instructions(block).first()?)?.start),
        other => component.original_address(other),
    };
    let form = match operation {
        Operation::Jump => Some(machine.constants().jump),
        Operation::Call => Some(machine.constants().call),
        Operation::Branch(test) => Some(machine.branch_form(test)?),
        Operation::Increment(_) => return None,
        _ => None,
    };
    if let Some(form) = form {
        let to = address_of(target?)?;
        let is_far = machine.veneers().is_some_and(|veneers| to.0.abs_diff(old.start.0) > veneers.reach);
        return (!is_far).then(|| machine.shortest_branch(form, old.start, to));
    }
    let mut code = Assembler::default();
    machine.operation(&mut code, &operation, target).ok()?;
    let Assembled { mut bytes, fields, .. } = code.finish(machine);
    for field in fields {
        let place = old.start + field.offset.into();
        machine.fill_field(&mut bytes[field.offset as usize..], field.kind, place, address_of(field.target)?)?;
    }
    Some(bytes)
}
