//! Turning a carried jump table into comparisons, since the table's entries are distances in the probe file.

use regraft_ir::{
    Address, BinaryOperator, BlockId, Body, Comparison, Condition, Flags, InstructionId, Memory, Operand, Operation,
    Procedure, Register, Target, Test, Width,
};

use super::extract::open;
use super::{ProbeFile, Refusal};

/// `original` is what `copy` was made from.
pub fn to_comparisons(file: &ProbeFile, original: &Procedure, copy: &mut Procedure) -> Result<(), Refusal> {
    let old = original.body();
    let offset =
        |block: BlockId, origin: Address| old.blocks[block].address().map(|at| (at.relative_to(origin), block));
    let labels: Vec<_> = old.entries[1..].iter().filter_map(|&label| offset(label, original.address)).collect();
    for block in old.code_blocks() {
        for id in copy.body().instructions(block).to_vec() {
            let (operation, target) = (copy.operation(id), copy.body().target(id));
            let address = target.and_then(|target| file.component.original_address(target));
            let body = open(copy);
            match (operation, target) {
                (Operation::IndirectJump(Operand::Register(register)), Some(Target::Table(table))) => {
                    let base = old.tables[table].format.base.ok_or_else(unusual)?;
                    let cases = old.tables[table].targets.iter().flatten().filter_map(|to| offset(to.block()?, base));
                    let base = file.component.original_target(base).ok_or_else(unusual)?;
                    compare(body, block, register, Some(base), cases.collect());
                }
                (Operation::Native | Operation::IndirectJump(_), Some(Target::Table(_))) => return Err(unusual()),
                (_, Some(Target::Table(_))) => body.replace(id, operation, None),
                // AArch64 adds an entry to a label's address, which here becomes its offset in the procedure.
                (Operation::AddressOf { to, .. }, _)
                    if let Some(offset) = label_offset(original, address, body, id) =>
                {
                    body.replace(id, Operation::Move { width: Width::W64, to: to.into(), from: offset.into() }, None);
                }
                (Operation::IndirectJump(Operand::Register(register)), None) if is_computed(copy, block, register) => {
                    compare(open(copy), block, register, None, labels.clone());
                }
                _ => {}
            }
        }
    }
    // Their entries name the probe file's data and procedures, which the target lacks.
    open(copy).tables = Default::default();
    Ok(())
}

fn unusual() -> Refusal {
    "has a jump table of an unusual kind".to_owned()
}

fn label_offset(original: &Procedure, address: Option<Address>, body: &Body, id: InstructionId) -> Option<i64> {
    let may_be_base = body.architecture.idioms().switches_from_labels && !body.encoding(id)?.takes_page_address;
    let address =
        address.filter(|&address| original.span.contains(address) && may_be_base && original.entries.len() > 1)?;
    Some(address.relative_to(original.address))
}

/// Whether a block's jump goes to a sum, as a switch's does, rather than to a loaded pointer.
fn is_computed(procedure: &Procedure, block: BlockId, register: Register) -> bool {
    let body = procedure.body();
    let writer =
        body.instructions(block).iter().rev().find(|&&id| body.instruction(id).effects.writes.contains(register));
    writer.is_some_and(|&id| matches!(procedure.operation(id), Operation::Binary { operator: BinaryOperator::Add, .. }))
}

/// Replaces a block's jump through `register`, less the address of `base`, by a comparison for each case.
fn compare(
    body: &mut Body,
    mut block: BlockId,
    register: Register,
    base: Option<Target>,
    mut cases: Vec<(i64, BlockId)>,
) {
    let jump = body.remove(block, body.instructions(block).len() - 1);
    let (frame, width) = (body.instruction(jump).frame, Width::W64);
    let put = |body: &mut Body, block, operation, target, depth| {
        let frame = if depth == 0 { frame } else { body.shifted_frame(frame, depth) };
        let instruction = body.make(operation, target, frame);
        body.append(block, instruction);
    };
    if base.is_some() {
        let convention = body.architecture.convention();
        let (stack, red_zone) = (convention.stack_pointer, convention.red_zone as i32);
        let spare = convention.arguments[usize::from(convention.arguments[0] == register)];
        let move_stack = |bytes: i32| Operation::AddressOf { width, to: stack, of: Memory::at(stack, bytes.into()) };
        let (to, operator, deepest) = (register.into(), BinaryOperator::Subtract, red_zone + convention.stack_slot);
        let subtract = Operation::Binary { operator, width, to, left: to, right: spare.into(), flags: Flags::Clobber };
        put(body, block, move_stack(-red_zone), None, 0);
        put(body, block, Operation::Push(spare.into()), None, red_zone);
        put(body, block, Operation::AddressOf { width, to: spare, of: Memory::TARGET }, base, deepest);
        put(body, block, subtract, None, deepest);
        put(body, block, Operation::Pop(spare.into()), None, deepest);
        put(body, block, move_stack(red_zone), None, red_zone);
    }
    cases.sort_by_cached_key(|&(value, _)| value.abs_diff(i64::MIN));
    cases.dedup();
    for (value, to) in cases {
        let (comparison, left) = (Comparison::Subtract, register.into());
        put(body, block, Operation::Compare { comparison, width, left, right: value.into() }, None, 0);
        put(body, block, Operation::Branch(Test::Flags(Condition::Equal)), Some(Target::Block(to)), 0);
        block = body.split_block(block, body.instructions(block).len());
    }
    put(body, block, Operation::Trap, None, 0);
}
