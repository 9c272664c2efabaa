//! Following a value from the instruction that puts it in a register, such as a page's address, to its uses.

use rustc_hash::FxHashSet;

use crate::{BlockId, Body, Flow, InstructionId, Register, Target};

/// The instructions that may read what instruction number `position` of `block` leaves in `register`. A call is
/// taken to keep only the registers that the convention has it keep.
pub fn uses_of(body: &Body, block: BlockId, position: usize, register: Register) -> Vec<InstructionId> {
    let survives_calls = body.architecture.convention().preserved.contains(&register);
    let (mut uses, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), vec![(block, position + 1)]);
    'paths: while let Some((block, from)) = pending.pop() {
        for &id in &body.instructions(block)[from..] {
            let effects = body.instruction(id).effects;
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
