//! What a format requires of the new code.

use regraft_ir::{BlockId, Component, FrameId, Operation, ProcedureId, Target};

use super::Lowerer;
use crate::entries::Moved;
use crate::error::Encoded;
use crate::metadata::Table;
use crate::parallel;

#[derive(Clone, Copy, Default)]
pub struct Requirements<'a> {
    /// Each of these sees every procedure as it is lowered.
    pub tables: &'a [&'a dyn Table],
    /// The unwinder decodes the instruction that a frame is stopped at, to tell whether that is in an epilogue.
    pub unwinder_reads_code: bool,
    /// A procedure whose new address a pointer may hold is listed, and checks the thread itself. Such a pointer leads
    /// past the entry stub, and an increment in a thread that is not ready would fault.
    pub guards_pointers: bool,
}

impl Requirements<'_> {
    /// The procedures that [`Self::guards_pointers`] is about, sorted.
    pub(super) fn pointed_at(&self, component: &Component, moved: &Moved) -> Vec<ProcedureId> {
        if !self.guards_pointers {
            return Vec::new();
        }
        let taken = parallel::map(component.procedures.values(), |procedure| {
            procedure.lifted_body().map_or_else(Vec::new, |body| body.addresses_taken().collect())
        });
        let mut is_taken = Moved::filled(moved.len(), false);
        for target in taken.into_iter().flatten().chain(component.stored_targets()) {
            if let Target::Procedure(id, 0) = target {
                is_taken[id] = moved[id];
            }
        }
        is_taken.ids().filter(|&id| is_taken[id] || component.changes.on_start == Some(id)).collect()
    }
}

impl Lowerer<'_> {
    /// An unwinder that reads code judges a call by the instruction that it returns to. So that instruction must have
    /// the call's frame, and must not be a jump.
    #[inline]
    pub(super) fn guard_return_address(&mut self, block: BlockId, following: Option<Target>) -> Encoded {
        let body = self.body;
        if !self.shared.requirements.unwinder_reads_code || !body.flow(block).is_call() {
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

    /// Such an unwinder takes a jump out of a function's entry in the table for a tail call, with no frame left, unless
    /// the jump is marked or the two entries are chained. A cold part has no prologue to chain its entries to.
    #[inline]
    pub(super) fn jump(&mut self, to: Target, frame: FrameId) {
        let body = self.body;
        let has_frame = |frame| self.has_frame(frame) == Some(true);
        let is_cold = || body.code_blocks().next().is_some_and(|first| has_frame(body.blocks[first].frame));
        if self.shared.requirements.unwinder_reads_code && has_frame(frame) && (to.block().is_none() || is_cold()) {
            self.code.put(self.machine.constants().inner_jump_mark);
        }
        self.branch(self.machine.constants().jump, to);
    }
}
