//! Keeping a tool's pushes and calls off the data that x86-64 code keeps below the stack pointer.

use std::ops::Range;

use regraft_ir::Flow;
use regraft_ir::analysis::StackUse;
use regraft_ir::edit::{goes_below_stack, step_over_red_zone};

use super::splice::Step;
use crate::api::Block;
use crate::error::Result;

impl Block<'_> {
    /// The steps that are to replace `range`, with the stack pointer moved past the red zone wherever they go below it.
    pub(super) fn past_red_zone(self, range: &Range<usize>, steps: &[Step]) -> Result<Vec<Step>> {
        let convention = self.procedure.component.state().input.component.convention();
        let architecture = self.procedure.component.ir_architecture();
        let goes_below = |(operation, _): &Step| goes_below_stack(operation, architecture);
        if convention.red_zone == 0 || !steps.iter().any(goes_below) || !self.may_have_red_zone(range) {
            return Ok(steps.to_vec());
        }
        step_over_red_zone(steps, architecture, convention).ok_or_else(|| {
            self.breaks(
                "in a procedure that keeps data below the stack pointer, new code pops what it pushes before it jumps \
                 or ends, and does not name the stack pointer meanwhile",
            )
        })
    }

    fn may_have_red_zone(self, range: &Range<usize>) -> bool {
        let (id, is_part) = (self.procedure.id, self.procedure.is_part());
        let mut state = self.procedure.component.state_mut();
        let body = state.body(id);
        // A call would destroy it, and a return leaves it behind.
        let next = body.instructions(self.id).get(range.start).map(|&next| body.instruction(next).flow);
        let mut all = body.code_blocks().flat_map(|block| body.instructions(block));
        let is_compiled = all.any(|&it| body.is_compiled(it));
        drop(all);
        if !is_compiled || next.is_some_and(|flow| flow.is_call() || flow == Flow::Return) {
            return false;
        }
        // A part runs in the frame of another procedure.
        let known = state.red_zones.get(&id).copied();
        let uses = known.unwrap_or_else(|| is_part || StackUse::of(&state.input.component, id).uses_red_zone);
        state.red_zones.insert(id, uses);
        uses
    }
}
