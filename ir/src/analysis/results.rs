//! Telling a callee's result from a value that its caller kept in the same register.
//!
//! A procedure that leaves an argument's register alone may be returning that argument. Or the register is no part of
//! its result, and its caller counts on finding it unchanged. The two look alike, so the answer comes from types, or
//! from what the new callee does with the register.

use std::collections::HashSet;

use super::Clobbers;
use crate::{
    Architecture, BlockId, Component, Flow, InstructionId, Operation, ProcedureId, Register, RegisterSet, Scalar,
    Signature, Target, Type,
};

/// The registers that can hold a result: those for integers, then those for floats.
pub fn registers(component: &Component) -> [Vec<Register>; 2] {
    let convention = component.convention();
    [convention.results.to_vec(), (0..convention.vector_results).map(Register::vector).collect()]
}

/// The registers in which a type is returned on Linux, if it is known well enough.
pub fn of_type(component: &Component, result: Option<&Type>) -> Option<RegisterSet> {
    let is_float = |scalar: &Scalar| matches!(scalar, Scalar::Float(_));
    let (integers, floats) = match result {
        None => (0, 0),
        Some(Type::Scalar(scalar)) => (usize::from(!is_float(scalar)), usize::from(is_float(scalar))),
        Some(Type::Unportable(_)) => return None,
        Some(Type::Aggregate { size, fields, .. }) => {
            let is_uniform =
                (1..=4).contains(&fields.len()) && fields.iter().all(|it| is_float(&it.1) && it.1 == fields[0].1);
            let words = size.div_ceil(8) as usize;
            let has_integer = |word: &u64| fields.iter().any(|(offset, it)| offset / 8 == *word && !is_float(it));
            match component.architecture {
                Architecture::Aarch64 if is_uniform => (0, fields.len()),
                Architecture::Aarch64 | Architecture::X86_64 if words > 2 => (0, 0),
                Architecture::Aarch64 => (words, 0),
                Architecture::X86_64 => {
                    let integers = (0..2).filter(has_integer).count();
                    (integers, words.saturating_sub(integers))
                }
            }
        }
    };
    let [for_integers, for_floats] = registers(component);
    Some(RegisterSet::of(for_integers.get(..integers)?) | RegisterSet::of(for_floats.get(..floats)?))
}

/// What may become of the value in a register.
#[derive(Clone, Copy, Default)]
struct Fate {
    is_read: bool,
    is_returned: bool,
    /// It is still there at a call, or a jump to another procedure.
    is_passed: bool,
}

fn fate(component: &Component, id: ProcedureId, start: (BlockId, usize), register: Register) -> Fate {
    let body = component.procedures[id].body();
    let (mut fate, mut seen, mut pending) = (Fate::default(), HashSet::new(), vec![start]);
    'paths: while let Some((block, from)) = pending.pop() {
        for &id in &body.instructions(block)[from..] {
            let instruction = body.instruction(id);
            if instruction.effects.reads.contains(register) {
                return Fate { is_read: true, ..fate };
            }
            let is_clobbered =
                || body.target(id).is_none_or(|to| Clobbers::of(component, to).certain.contains(register));
            fate.is_passed |= instruction.flow.is_call();
            if instruction.effects.writes.contains(register) || (instruction.flow.is_call() && is_clobbered()) {
                continue 'paths;
            }
        }
        fate.is_returned |= body.flow(block) == Flow::Return;
        fate.is_passed |= body.jumps_anywhere(block);
        body.for_each_edge(block, |edge| match edge.to.block() {
            Some(to) => pending.extend(seen.insert(to).then_some((to, 0))),
            None => fate.is_passed |= !body.is_unexpected(block, edge),
        });
    }
    fate
}

/// The result registers that a procedure sets for no other purpose than to return them.
pub fn evident(component: &Component, id: ProcedureId) -> RegisterSet {
    let (procedure, body) = (&component.procedures[id], component.procedures[id].body());
    let mut returned = RegisterSet::NONE;
    // Stack protectors clear a register just before their branch.
    for block in body.code_blocks().filter(|&block| body.flow(block) != Flow::Branch) {
        let instructions = body.instructions(block);
        for (position, &instruction) in instructions.iter().enumerate() {
            let effects = body.instruction(instruction).effects.get();
            let reads_flags =
                |&later: &InstructionId| body.instruction(later).effects.reads.intersects(RegisterSet::FLAGS);
            let is_for_flags =
                effects.writes.intersects(RegisterSet::FLAGS) && instructions[position + 1..].iter().any(reads_flags);
            let mut written = effects.writes - RegisterSet::FLAGS;
            let most = if effects.reads_memory && component.architecture.idioms().has_paired_loads {
                // A load may also advance its base.
                written -= effects.reads;
                2
            } else {
                1
            };
            let is_incidental = is_for_flags || effects.writes_memory || written.iter().count() > most;
            if is_incidental || matches!(procedure.operation(instruction), Operation::Pop(_)) {
                continue;
            }
            for register in written.iter() {
                let fate = fate(component, id, (block, position + 1), register);
                if fate.is_returned && !fate.is_read && !fate.is_passed {
                    returned |= register;
                }
            }
        }
    }
    let (convention, results) = (component.convention(), RegisterSet::of(&registers(component).concat()));
    let restored =
        RegisterSet::of(convention.preserved) | RegisterSet::of(convention.link.as_slice()) | convention.stack_pointer;
    // Code that sets other registers for nothing was not compiled, and proves nothing.
    if ((returned & RegisterSet::GENERAL) - restored - results).is_empty() {
        returned & results
    } else {
        RegisterSet::NONE
    }
}

/// Whether a callee may use the value that a register has on entry.
pub fn may_take_argument(component: &Component, callee: Target, register: Register) -> bool {
    let Target::Procedure(id, 0) = callee else { return true };
    let fate = fate(component, id, (component.procedures[id].body().entries[0], 0), register);
    fate.is_read || fate.is_passed
}

/// Whether a caller makes use of a register after the call that ends a block.
pub fn is_used_after(component: &Component, id: ProcedureId, block: BlockId, register: Register) -> bool {
    let body = component.procedures[id].body();
    let Some(Target::Block(next)) = body.blocks[block].next else { return false };
    let fate = fate(component, id, (next, 0), register);
    // A register that was last read before the call has served as a temporary.
    let mut before = body.instructions(block).iter().rev().map(|&it| body.instruction(it).effects.get());
    let last_use = before.find(|effects| (effects.reads | effects.writes).contains(register));
    let is_set = last_use.is_some_and(|effects| effects.writes.contains(register));
    fate.is_read || (fate.is_passed && is_set)
}

/// Microsoft's convention returns a small structure of floats in `rax`, which may be the only sign of `ms_abi`.
pub fn returns_floats_as_integer(component: &Component, id: ProcedureId, signature: &Signature) -> bool {
    let has_other_convention = match component.architecture {
        Architecture::X86_64 => true,
        Architecture::Aarch64 => false,
    };
    let integer_result = component.convention().results[0];
    has_other_convention
        && matches!(signature.result, Some(Type::Aggregate { size: 1..=16, .. }))
        && of_type(component, signature.result.as_ref()).is_some_and(|usual| !usual.contains(integer_result))
        && evident(component, id).contains(integer_result)
}
