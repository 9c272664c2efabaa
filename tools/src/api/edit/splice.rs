//! Putting new code in place of some of a block's instructions, with the unwind rules that it needs.

use std::ops::Range;

use regraft_ir::edit::{check_stack, hides_register, splice};
use regraft_ir::{Flow, Memory, Operation};

use super::Code;
use crate::api::{Block, Procedure, Target, code};
use crate::error::{Error, Result};

pub(super) type Step = regraft_ir::edit::NewInstruction;

impl<'p> Procedure<'p> {
    /// The steps with this procedure's targets, if the instruction set has them all.
    pub(super) fn lower(self, code: Code<'p>) -> Result<Vec<Step>> {
        let lower = |(operation, target): (code::Operation, Option<Target<'p>>)| {
            let operation = operation.to_ir();
            let is_transfer = matches!(Flow::of(&operation), Flow::Jump | Flow::Branch | Flow::Call);
            let target = match target {
                Some(Target::Data(..)) if is_transfer => return Err(Error::invalid("data cannot be run")),
                Some(target) if is_transfer => Some(target.to_ir(self.component, Some(self.id))?),
                Some(target) => Some(target.to_pointer(self.component)?),
                None => None,
            };
            self.check_encodable((operation, target))
        };
        let steps = code.steps.into_iter().map(lower).collect::<Result<_>>()?;
        Ok(self.with_home_areas(steps))
    }

    /// A Windows callee owns the four words above its return address. Compiled code has left room for them, but a
    /// tool's own procedure has not, and neither has code that pushes.
    fn with_home_areas(self, steps: Vec<Step>) -> Vec<Step> {
        let home_area = i64::from(self.component.state().input.component.convention().home_area);
        if home_area == 0 {
            return steps;
        }
        let (body, stack) = (self.body(), self.component.stack_register().to_ir());
        let mut instructions = body.code_blocks().flat_map(|block| body.instructions(block));
        let mut lacks_room = self.is_added() && instructions.all(|&id| body.encoding(id).is_none());
        let move_stack = |bytes| {
            (Operation::AddressOf { width: regraft_ir::Width::W64, to: stack, of: Memory::at(stack, bytes) }, None)
        };
        let mut all = Vec::new();
        for step in steps {
            lacks_room |= matches!(step.0, Operation::Push(_));
            if lacks_room && Flow::of(&step.0).is_call() {
                all.extend([move_stack(-home_area), step, move_stack(home_area)]);
            } else {
                all.push(step);
            }
        }
        all
    }

    pub(super) fn check_encodable(self, (operation, target): Step) -> Result<Step> {
        let architecture = self.component.ir_architecture();
        if regraft_writer::can_encode(architecture, &operation, target) {
            return Ok((operation, target));
        }
        let operation = code::Operation::from_ir(operation);
        Err(Error::invalid(format!("{architecture} cannot encode {operation:?} in '{self:?}'")))
    }
}

impl Block<'_> {
    pub(super) fn breaks(self, rule: &str) -> Error {
        Error::invalid(format!("{self:?} would break a rule: {rule}"))
    }

    pub(super) fn splice(self, range: Range<usize>, steps: &[Step]) -> Result<()> {
        let steps = &self.past_red_zone(&range, steps)?;
        let checked = check_stack(&self.procedure.body(), self.id, &range, steps);
        checked.map_err(|rule| self.breaks(rule))?;
        let mut state = self.procedure.component.state_mut();
        let convention = state.input.component.convention();
        if hides_register(state.body(self.procedure.id), convention, (self.id, range.start), steps) {
            drop(state);
            return Err(
                self.breaks("in a frame with a frame pointer, a preserved register is popped again before a call")
            );
        }
        splice(state.edit(self.procedure.id)?, convention, self.id, range, steps);
        Ok(())
    }
}
