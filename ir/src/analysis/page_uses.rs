//! Following a page's address from the instruction that takes it to those that add an offset to it.

use rustc_hash::FxHashSet;

use crate::{Base, BinaryOperator, BlockId, Body, InstructionId, Operand, Operation, Procedure, Register};

/// If instruction number `position` of `block` takes a page's address, as AArch64's `adrp` does: the instructions that
/// use that, each with the offset that it adds if that can be told.
pub fn paired_uses(
    procedure: &Procedure,
    block: BlockId,
    position: usize,
) -> Option<Vec<(InstructionId, Option<i64>)>> {
    let body = procedure.body();
    let id = body.instructions(block)[position];
    let Operation::AddressOf { to: page, .. } = procedure.operation(id) else { return None };
    let is_page = match body.encoding(id) {
        Some(encoding) => encoding.takes_page_address,
        None => procedure.source()?.takes_page_address(body.original_bytes(id)?.start),
    };
    let offset = |id| match procedure.operation(id) {
        Operation::Binary { operator: BinaryOperator::Add, right: Operand::Immediate(offset), .. } => Some(offset),
        other => {
            let memory = other.accessed_memory().filter(|memory| memory.index.is_none())?;
            (memory.base == Base::Register(page)).then_some(memory.displacement)
        }
    };
    is_page.then(|| uses_of(body, block, position, page).into_iter().map(|id| (id, offset(id))).collect())
}

/// The instructions that may read what instruction number `position` of `block` leaves in `register`. A call is
/// taken to keep only the registers that the convention has it keep.
fn uses_of(body: &Body, block: BlockId, position: usize, register: Register) -> Vec<InstructionId> {
    let survives_calls = body.architecture.convention().preserved.contains(&register);
    let (mut uses, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), vec![(block, position + 1)]);
    'paths: while let Some((block, from)) = pending.pop() {
        for &id in &body.instructions(block)[from..] {
            let effects = body.instruction(id).effects.get();
            uses.extend(effects.reads.contains(register).then_some(id));
            if effects.writes.contains(register) || (body.instruction(id).flow.is_call() && !survives_calls) {
                continue 'paths;
            }
        }
        let mut visit = |to: BlockId| pending.extend(seen.insert(to).then_some((to, 0)));
        body.for_each_edge(block, |edge| edge.to.block().into_iter().for_each(&mut visit));
        if body.jumps_anywhere(block) {
            body.entries.iter().skip(1).copied().for_each(visit);
        }
    }
    uses.sort_unstable();
    uses.dedup();
    uses
}
