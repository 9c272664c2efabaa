//! Fitting a tool's new code to the stack of its place: the red zone, the home area and the unwind rules.

use std::ops::Range;

use regraft_ir::analysis::StackUse;
use regraft_ir::edit::{NewInstruction, check_stack, exits, goes_below_stack, hides_register, step_over_red_zone};
use regraft_ir::{BlockId, Flow, Memory, Operation, Origin, ProcedureId, Width};

use super::ComponentState;

impl ComponentState {
    /// The code that is to replace `range`, with the stack pointer moved past the red zone wherever it goes below it.
    /// The error is the rule that it would break.
    pub fn fit_to_stack(
        &mut self,
        id: ProcedureId,
        block: BlockId,
        range: &Range<usize>,
        code: &[NewInstruction],
    ) -> Result<Vec<NewInstruction>, &'static str> {
        let (architecture, convention) = (self.input.component.architecture, self.input.component.convention());
        let goes_below = code.iter().any(|(operation, _)| goes_below_stack(operation, architecture));
        let code = match convention.red_zone != 0 && goes_below && self.may_use_red_zone(id, block, range.start) {
            true => step_over_red_zone(code, architecture, convention).ok_or(
                "in a procedure that keeps data below the stack pointer, new code pops what it pushes before it jumps \
                 or ends, and does not name the stack pointer meanwhile",
            )?,
            false => code.to_vec(),
        };
        check_stack(self.body(id), block, range, &code)?;
        if hides_register(self.body(id), convention, (block, range.start), &code) {
            return Err("in a frame with a frame pointer, a preserved register is popped again before a call");
        }
        Ok(code)
    }

    fn may_use_red_zone(&mut self, id: ProcedureId, block: BlockId, position: usize) -> bool {
        let component = &self.input.component;
        let body = component.procedures[id].body();
        // A call would destroy the red zone, and a return leaves it behind.
        let next = body.instructions(block).get(position).map(|&next| body.instruction(next).flow);
        // A part runs in the frame of another procedure.
        let uses = || exits::is_part(&component.procedures[id]) || StackUse::of(component, id).uses_red_zone;
        body.code_blocks().flat_map(|block| body.instructions(block)).any(|&it| body.is_compiled(it))
            && !next.is_some_and(|flow| flow.is_call() || flow == Flow::Return)
            && *self.cache.red_zones.entry(id).or_insert_with(uses)
    }

    /// Makes room for the home area, which a callee owns above its return address. Compiled code has left room for it,
    /// but a tool's own procedure has not, and neither has code that pushes.
    pub fn with_home_areas(&self, id: ProcedureId, code: Vec<NewInstruction>) -> Vec<NewInstruction> {
        let (body, convention) = (self.body(id), self.input.component.convention());
        let (stack, size) = (convention.stack_pointer, i64::from(convention.home_area));
        if size == 0 {
            return code;
        }
        let mut instructions = body.code_blocks().flat_map(|block| body.instructions(block));
        let mut lacks_room =
            self.procedure(id).origin == Origin::Added && instructions.all(|&id| body.encoding(id).is_none());
        let move_stack =
            |bytes| (Operation::AddressOf { width: Width::W64, to: stack, of: Memory::at(stack, bytes) }, None);
        let mut all = Vec::new();
        for step in code {
            lacks_room |= matches!(step.0, Operation::Push(_));
            if lacks_room && Flow::of(&step.0).is_call() {
                all.extend([move_stack(-size), step, move_stack(size)]);
            } else {
                all.push(step);
            }
        }
        all
    }
}
