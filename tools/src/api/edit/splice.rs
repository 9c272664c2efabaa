//! Putting new code in place of some of a block's instructions, with the unwind rules that it needs.

use std::ops::Range;

use regraft_ir::edit::{check_stack, hides_register, splice};
use regraft_ir::{Flow, Memory, Operation};

use super::Code;
use crate::{Block, Error, Procedure, Result};

pub(super) type Step = regraft_ir::edit::NewInstruction;

impl<'p> Procedure<'p> {
    /// The steps with this procedure's targets, if the instruction set has them all.
    pub(super) fn lower(self, code: Code<'p>) -> Result<Vec<Step>> {
        let lower = |(operation, target): (crate::api::code::Operation, Option<crate::Target<'p>>)| {
            let operation = operation.to_ir();
            let is_transfer = matches!(Flow::of(&operation), Flow::Jump | Flow::Branch | Flow::Call);
            let target = match target {
                Some(crate::Target::Data(..)) if is_transfer => return Err(Error::invalid("data cannot be run")),
                Some(target) if is_transfer => Some(self.component.lower(target, Some(self.id))?),
                Some(target) => Some(self.component.lower_pointer(target)?),
                None => None,
            };
            self.check_encodable((operation, target))
        };
        let steps = code.steps.into_iter().map(lower).collect::<Result<_>>()?;
        let is_windows = self.component.unit().input.component.os == regraft_ir::OperatingSystem::Windows;
        Ok(if is_windows { self.with_home_areas(steps) } else { steps })
    }

    /// A Windows callee owns the four words above its return address. Compiled code has left room for them, but a
    /// tool's own procedure has not, and neither has code that pushes.
    fn with_home_areas(self, steps: Vec<Step>) -> Vec<Step> {
        const HOME_AREA: i64 = 32;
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
                all.extend([move_stack(-HOME_AREA), step, move_stack(HOME_AREA)]);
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
        let operation = crate::api::code::Operation::from_ir(operation);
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
        let mut unit = self.procedure.component.unit_mut();
        let convention = unit.input.component.convention();
        if hides_register(unit.body(self.procedure.id), convention, (self.id, range.start), steps) {
            drop(unit);
            return Err(
                self.breaks("in a frame with a frame pointer, a preserved register is popped again before a call")
            );
        }
        splice(unit.edit(self.procedure.id)?, convention, self.id, range, steps);
        Ok(())
    }
}
