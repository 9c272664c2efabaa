//! Turning a tool's [`Code`] into the IR's operations, and putting those into a block.

use std::ops::Range;

use regraft_ir::Flow;

use super::Code;
use crate::api::{Block, Procedure, Target, code};
use crate::error::{Error, Result, bail, ensure};

pub(super) type Step = regraft_ir::edit::NewInstruction;

impl<'p> Procedure<'p> {
    /// The steps with this procedure's targets, if the instruction set has them all.
    pub(super) fn lower(self, code: Code<'p>) -> Result<Vec<Step>> {
        let lower = |(operation, target): (code::Operation, Option<Target<'p>>)| {
            let operation = operation.to_ir();
            let is_transfer = matches!(Flow::of(&operation), Flow::Jump | Flow::Branch | Flow::Call);
            let target = match target {
                Some(Target::Data(..)) if is_transfer => bail!(Invalid, "data cannot be run"),
                Some(target) if is_transfer => Some(target.to_ir(self.component, Some(self.id))?),
                Some(target) => Some(target.to_pointer(self.component)?),
                None => None,
            };
            self.check_encodable((operation, target))
        };
        let steps = code.steps.into_iter().map(lower).collect::<Result<_>>()?;
        Ok(self.component.state().with_home_areas(self.id, steps))
    }

    pub(super) fn check_encodable(self, (operation, target): Step) -> Result<Step> {
        let architecture = self.component.ir_architecture();
        let can_encode = regraft_writer::can_encode(architecture, &operation, target);
        ensure!(can_encode, Invalid, "{architecture} cannot encode {:?} in '{self:?}'", code::Operation::of(operation));
        Ok((operation, target))
    }
}

impl Block<'_> {
    pub(super) fn breaks(self, rule: &str) -> Error {
        Error::invalid(format!("{self:?} would break a rule: {rule}"))
    }

    pub(super) fn splice(self, range: Range<usize>, steps: &[Step]) -> Result<()> {
        let id = self.procedure.id;
        let checked = self.procedure.component.state_mut().fit_to_stack(id, self.id, &range, steps);
        let steps = checked.map_err(|rule| self.breaks(rule))?;
        let mut state = self.procedure.component.state_mut();
        let convention = state.input.component.convention();
        regraft_ir::edit::splice(state.edit(id)?, convention, self.id, range, &steps);
        Ok(())
    }
}
