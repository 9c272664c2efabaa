//! Finding the system calls that a tool has added to a component, for a process that may have a seccomp filter.

use std::collections::HashSet;

use regraft_injector::requests::AddedCall;
use regraft_ir::{
    BinaryOperator, BlockId, Change, Component, Flow, Operand, Operation, Procedure, ProcedureId, Register, Target,
};

/// The code that maps a counter file is left out: it never runs on shared pages, and else only as in a rewritten file.
pub fn added_to(component: &Component) -> Vec<AddedCall> {
    let (start_up, registers) = (start_up_code(component), component.system_calls());
    let mut calls = Vec::new();
    // On AArch64, probes leave their calls to a procedure that keeps SVE's registers.
    let is_maker = |id: ProcedureId| component.procedures[id].symbol.as_deref() == Some("regraft_system_call");
    let changed = component.procedures.iter().filter(|(id, it)| it.change != Change::None && !start_up.contains(id));
    for (_, procedure) in changed {
        let body = procedure.body();
        let is_added = |&id: &_| procedure.span.is_empty() || body.original_bytes(id).is_none();
        let makes_call = |&block: &BlockId| {
            let target = body.terminator(block).and_then(|last| body.target(last));
            (body.flow(block) == Flow::SystemCall && body.instructions(block).last().is_some_and(is_added))
                || matches!(target, Some(Target::Procedure(id, 0)) if is_maker(id))
        };
        for block in body.code_blocks().filter(makes_call) {
            let value = |register| constant_at_end(procedure, block, register);
            let arguments = registers.arguments.map(value);
            let call = value(registers.number).map(|number| AddedCall { number: number as u32, arguments });
            calls.extend(call.filter(|call| !calls.contains(call)));
        }
    }
    calls
}

fn start_up_code(component: &Component) -> HashSet<ProcedureId> {
    let mut pending: Vec<_> = component.changes.counters.iter().flat_map(|it| [it.attach, it.attach_again]).collect();
    pending.extend(component.changes.on_start.into_iter().chain(component.changes.elf.on_load));
    let mut found = HashSet::new();
    while let Some(id) = pending.pop() {
        let procedure = &component.procedures[id];
        if procedure.span.is_empty() && found.insert(id) {
            let body = procedure.body();
            for &instruction in body.code_blocks().flat_map(|block| body.instructions(block)) {
                if let Some(Target::Procedure(callee, _)) = body.target(instruction) {
                    pending.push(callee);
                }
            }
        }
    }
    found
}

/// What a register holds at a block's last instruction, if the block itself gives it a constant.
fn constant_at_end(procedure: &Procedure, block: BlockId, mut register: Register) -> Option<u64> {
    let body = procedure.body();
    for &id in body.instructions(block).iter().rev().skip(1) {
        if body.instruction(id).effects.writes.contains(register) {
            match procedure.operation(id) {
                Operation::Move { from: Operand::Immediate(value), .. } => return Some(value as u64),
                Operation::Move { from: Operand::Register(other), .. } => register = other,
                Operation::Binary { operator: BinaryOperator::Xor, left, right, .. } if left == right => {
                    return Some(0);
                }
                _ => return None,
            }
        }
    }
    None
}
