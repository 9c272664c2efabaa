//! Windows' unwinder reads the instruction that a frame is stopped at, so some instructions may not stand anywhere.

use std::collections::BTreeSet;

use rayon::prelude::*;
use regraft_ir::{BlockId, Body, Component, FrameId, Id, OperatingSystem, Operation, ProcedureId, Row, Target};

use super::Lowerer;
use crate::entries::Moved;
use crate::error::Unencodable;

/// It changes nothing about a direct jump.
const SEGMENT_PREFIX: u8 = 0x3e;

/// The moved procedures whose new address a pointer may hold, sorted. Control Flow Guard must know them, and they check
/// the thread themselves: such a pointer leads past the door, and no increment can do without counters.
pub fn pointed_at(component: &Component, moved: &Moved) -> Vec<ProcedureId> {
    if component.os != OperatingSystem::Windows {
        return Vec::new();
    }
    // That one takes addresses only to find the new code, its own among them.
    let attach = component.changes.counters.map(|counters| counters.attach.index());
    let others = component.procedures.values().par_iter().enumerate().filter(|&(index, _)| Some(index) != attach);
    let bodies = others.filter_map(|(_, procedure)| procedure.lifted_body());
    let taken: Vec<_> = bodies.flat_map_iter(Body::addresses_taken).collect();
    let procedures = taken.into_iter().chain(component.stored_targets()).filter_map(|target| match target {
        Target::Procedure(id, 0) if moved[id] => Some(id),
        _ => None,
    });
    BTreeSet::from_iter(procedures.chain(component.changes.on_start)).into_iter().collect()
}

impl Lowerer<'_> {
    /// A call is judged by the instruction that it returns to. That must have the call's frame, and must not be a jump.
    #[inline]
    pub(super) fn guard_return_address(
        &mut self,
        block: BlockId,
        following: Option<Target>,
    ) -> Result<(), Unencodable> {
        let body = self.body;
        if self.shared.component.os != OperatingSystem::Windows || !body.flow(block).is_call() {
            return Ok(());
        }
        let Some(call) = body.terminator(block) else { return Ok(()) };
        let listed = body.unwind.as_ref().map_or(&[][..], |unwind| &unwind.long_jump_returns);
        if body.original_bytes(call).is_some_and(|bytes| listed.contains(&bytes.end)) {
            self.code.note_return();
        }
        let next = body.blocks[block].next.filter(|&next| Some(next) == following).and_then(Target::block);
        let after = next.and_then(|next| body.instructions(next).first()).map(|&after| body.instruction(after));
        let is_safe =
            after.is_some_and(|after| after.frame == body.instruction(call).frame && after.flow.may_continue());
        if is_safe { Ok(()) } else { self.machine.operation(&mut self.code, &Operation::Nothing, None) }
    }

    /// A jump to another part of the function would pass for a tail call, with no frame left. A prefix hides it. The
    /// parts of one procedure are chained, which serves as well, but a cold part has no prologue to chain them to.
    #[inline]
    pub(super) fn jump(&mut self, to: Target, frame: FrameId) {
        let body = self.body;
        let has_frame = |frame| body.row(frame).is_some_and(|row| row.cfa != Row::at_entry(body.architecture).cfa);
        let is_cold = || body.code_blocks().next().is_some_and(|first| has_frame(body.blocks[first].frame));
        if self.shared.component.os == OperatingSystem::Windows
            && has_frame(frame)
            && (to.block().is_none() || is_cold())
        {
            self.code.put(&[SEGMENT_PREFIX]);
        }
        self.branch(self.machine.jump_form(), to);
    }
}
