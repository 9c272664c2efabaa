//! Following a value from the instruction that puts it in a register, such as a page's address, to its uses.

use rustc_hash::FxHashSet;

use crate::{
    Architecture, Base, BinaryOperator, BlockId, Body, Flow, InstructionId, Operand, Operation, Procedure, Register,
    Target,
};

/// If instruction number `position` of `block` takes a page's address, as AArch64's `adrp` does: the instructions that
/// use that, each with the offset that it adds if that can be told.
pub fn paired_uses(
    procedure: &Procedure,
    block: BlockId,
    position: usize,
) -> Option<Vec<(InstructionId, Option<i64>)>> {
    let body = procedure.body();
    let id = body.instructions(block)[position];
    let bytes = match (body.encoding(id), body.original_bytes(id)) {
        (Some(encoding), _) => &encoding.bytes[..],
        (None, span) => procedure.source()?.bytes(span?.start),
    };
    let is_page = body.architecture == Architecture::Aarch64 && bytes.get(3)? & 0x9f == 0x90;
    let Operation::AddressOf { to: page, .. } = is_page.then(|| procedure.operation(id))? else { return None };
    let offset = |id| match procedure.operation(id) {
        Operation::Binary { operator: BinaryOperator::Add, right: Operand::Immediate(offset), .. } => Some(offset),
        other => {
            let memory = other.accessed_memory().filter(|memory| memory.index.is_none())?;
            (memory.base == Base::Register(page)).then_some(memory.displacement)
        }
    };
    Some(uses_of(body, block, position, page).into_iter().map(|id| (id, offset(id))).collect())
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
        let is_open = body.flow(block) == Flow::IndirectJump
            && !matches!(body.terminator(block).and_then(|jump| body.target(jump)), Some(Target::Table(_)));
        if is_open {
            body.entries.iter().skip(1).copied().for_each(visit);
        }
    }
    uses.sort_unstable();
    uses.dedup();
    uses
}
