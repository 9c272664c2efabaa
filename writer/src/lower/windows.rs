//! Windows' unwinder reads the instruction that a frame is stopped at, so some instructions may not stand anywhere.

use regraft_ir::{BlockId, FrameId, Operation, Platform, Row, Target};

use super::Lowerer;
use crate::error::Unencodable;

/// It changes nothing about a direct jump.
const SEGMENT_PREFIX: u8 = 0x3e;

impl Lowerer<'_> {
    /// A call is judged by the instruction that it returns to. That must have the call's frame, and must not be a jump.
    #[inline]
    pub(super) fn guard_return_address(
        &mut self,
        block: BlockId,
        following: Option<Target>,
    ) -> Result<(), Unencodable> {
        let body = self.body;
        if self.shared.component.platform != Platform::Windows || !body.flow(block).is_call() {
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
        if self.shared.component.platform == Platform::Windows
            && has_frame(frame)
            && (to.block().is_none() || is_cold())
        {
            self.code.put(&[SEGMENT_PREFIX]);
        }
        self.branch(self.machine.jump_form(), to);
    }
}
