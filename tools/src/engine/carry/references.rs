//! Making a probe file's references direct: a linker sends many through its table of addresses, or splits them in two.

use rayon::prelude::*;
use regraft_ir::analysis::paired_uses;
use regraft_ir::{Address, Component, InstructionId, Memory, Operand, Operation, Procedure, Span, Target, Width};

use super::ProbeFile;
use super::extract::open;

/// An instruction that names an address or its page, with the instructions that complete that.
struct Reference {
    instruction: InstructionId,
    address: Address,
    uses: Option<Vec<(InstructionId, Option<Address>)>>,
}

fn references(component: &Component, procedure: &Procedure) -> Vec<Reference> {
    let (body, mut found) = (procedure.body(), Vec::new());
    for block in body.code_blocks() {
        for (position, &instruction) in body.instructions(block).iter().enumerate() {
            let target = body.target(instruction).filter(|to| matches!(to, Target::Data(..) | Target::ImportSlot(_)));
            let Some(address) = target.and_then(|target| component.original_address(target)) else { continue };
            let complete = |(id, offset): (_, Option<i64>)| (id, offset.map(|offset| address.offset(offset)));
            let uses = paired_uses(procedure, block, position).map(|uses| uses.into_iter().map(complete).collect());
            found.push(Reference { instruction, address, uses });
        }
    }
    found
}

/// Every address that any of the probe file's code or data refers to, sorted.
pub fn all(file: &ProbeFile) -> Vec<Address> {
    let component = &file.component;
    let of_procedure = |procedure: &Procedure| {
        let mut found = Vec::new();
        for Reference { instruction, address, uses } in references(component, procedure) {
            found.extend(uses.unwrap_or_else(|| vec![(instruction, Some(address))]).iter().filter_map(|it| it.1));
        }
        found
    };
    let mut all = component.procedures.values().par_iter().map(of_procedure).collect::<Vec<_>>().concat();
    all.extend(file.source().pointers(Span::new(Address(0), Address(u64::MAX))).into_iter().map(|(_, value)| value));
    all.sort_by_cached_key(|address| address.0);
    all.dedup();
    all
}

/// Leaves each reference of a copied procedure naming a procedure, an import, or the data itself.
pub fn make_direct(file: &ProbeFile, procedure: &mut Procedure) {
    let mut changes = Vec::new();
    for Reference { instruction, address, uses } in references(&file.component, procedure) {
        let Some(uses) = uses else {
            changes.extend(direct(file, procedure.operation(instruction), address).map(|change| (instruction, change)));
            continue;
        };
        let mut remaining = Vec::new();
        for &(id, exact) in &uses {
            match exact.and_then(|exact| direct(file, procedure.operation(id), exact)) {
                Some(change) => changes.push((id, change)),
                None => remaining.push(exact),
            }
        }
        let data = remaining.iter().flatten().next().copied().or_else(|| file.data_in_page(address));
        match data.and_then(|data| file.component.original_target(data)) {
            _ if remaining.is_empty() && !uses.is_empty() => changes.push((instruction, (Operation::Nothing, None))),
            Some(data) => open(procedure).retarget(instruction, data),
            None => {}
        }
    }
    let body = open(procedure);
    changes.into_iter().for_each(|(id, (operation, target))| body.replace(id, operation, target));
}

/// What to put in place of an operation on an address, if that is a procedure's or a slot in the linker's table.
fn direct(file: &ProbeFile, operation: Operation, address: Address) -> Option<(Operation, Option<Target>)> {
    let component = &file.component;
    let procedure = |address| file.procedure_at(address).map(|id| Target::Procedure(id, 0));
    let in_slot = || {
        let import = component.imports.iter().find(|(_, import)| import.slot == address);
        import.map(|(id, _)| Target::Import(id)).or_else(|| {
            let value = file.section(".got").filter(|table| table.contains(address)).and(file.pointer(address))?;
            procedure(value).or_else(|| component.original_target(value))
        })
    };
    let address_of = |to| Operation::AddressOf { width: Width::W64, to, of: Memory::TARGET };
    let (operation, target) = match operation {
        Operation::IndirectCall(Operand::Memory(_)) => (Operation::Call, in_slot()?),
        Operation::IndirectJump(Operand::Memory(_)) => (Operation::Jump, in_slot()?),
        Operation::Move { width: Width::W64, to: Operand::Register(to), from: Operand::Memory(_) } => {
            (address_of(to), in_slot()?)
        }
        Operation::AddressOf { to, .. }
        | Operation::Binary { to: Operand::Register(to), right: Operand::Immediate(_), .. } => {
            (address_of(to), procedure(address)?)
        }
        _ => return None,
    };
    Some((operation, Some(target)))
}
