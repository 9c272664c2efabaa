//! Changing one instruction.

use regraft_ir::analysis::Clobbers;
use regraft_ir::{Extension, Flow, Operand, Operation, Width};

use super::Code;
use super::code::Step;
use crate::api::{Instruction, Target, code};
use crate::engine::Redirected;
use crate::error::{Result, bail, ensure};

impl<'p> Instruction<'p> {
    /// The operands of its [`operation`](Self::operation), the destination first. A native one has none.
    pub fn operands(self) -> Vec<code::Operand> {
        let mut all = Vec::new();
        visit_operands(&mut self.operation().to_ir(), |operand| all.push(code::Operand::from_ir(*operand)));
        all
    }

    /// Changes one of its [`operands`](Self::operands): where it stands if that fits, and else by moving its procedure.
    pub fn set_operand(self, index: usize, operand: impl Into<code::Operand>) -> Result<()> {
        let step = self.with_operand(index, operand.into())?;
        self.substitute(self.procedure.check_encodable(step)?)
    }

    /// The same, but fails with [`DoesNotFit`](crate::ErrorKind::DoesNotFit) rather than move anything.
    ///
    /// ```
    /// use regraft::{ErrorKind, Program, code::Operand};
    ///
    /// let program = Program::open("/usr/bin/bash")?;
    /// let mut instructions = program.procedure("main")?.instructions();
    /// let sets_one = instructions.find(|it| it.operands().get(1) == Some(&Operand::Immediate(1))).unwrap();
    /// sets_one.set_operand_in_place(1, 2)?;
    /// assert_eq!(sets_one.set_operand_in_place(1, 1 << 40).unwrap_err().kind(), ErrorKind::DoesNotFit);
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn set_operand_in_place(self, index: usize, operand: impl Into<code::Operand>) -> Result<()> {
        let step = self.with_operand(index, operand.into())?;
        ensure!(self.fits_in_place(step), DoesNotFit, "the new operand does not fit in place in {self:?}");
        self.substitute(step)
    }

    fn with_operand(self, index: usize, new: code::Operand) -> Result<Step> {
        let (mut operation, mut operand) = (self.operation().to_ir(), new.to_ir());
        if let (Operand::Immediate(value), Some(width @ (Width::W8 | Width::W16 | Width::W32))) =
            (&mut operand, width_of(&operation))
        {
            let narrowed = Extension::sign(width).apply(*value as u64) as i64;
            let fits = narrowed == *value || *value as u64 <= width.mask();
            ensure!(fits, DoesNotFit, "{value} does not fit the {} bits of {self:?}", width.bits());
            *value = narrowed;
        }
        let mut count = 0;
        let suits = visit_operands(&mut operation, |old| {
            *old = if count == index { operand } else { *old };
            count += 1;
        });
        ensure!(suits.is_some() && index < count, Invalid, "{new:?} cannot be operand {index} of {self:?}");
        Ok((operation, self.procedure.body().target(self.id)))
    }

    fn fits_in_place(self, step: Step) -> bool {
        let state = self.procedure.component.state();
        regraft_writer::fits_in_place(&state.input.component, state.procedure(self.procedure.id), self.id, step)
    }

    /// Gives it another meaning with the same flow, under the same handle.
    pub(super) fn substitute(self, step @ (operation, target): Step) -> Result<()> {
        let (block, position) = self.locate()?;
        if matches!(target, Some(regraft_ir::Target::Table(_))) {
            return Err(block.breaks("the instructions that use a jump table stay as they are"));
        }
        let checked =
            regraft_ir::edit::check_stack(&self.procedure.body(), block.id, &(position..position + 1), &[step]);
        checked.map_err(|rule| block.breaks(rule))?;
        // A transfer that stood still would lead to the old copy of its target, if that moves.
        let stays = self.ir_flow() == Flow::Next && self.fits_in_place(step);
        let (id, mut state) = (self.procedure.id, self.procedure.component.state_mut());
        if !stays {
            state.edit(id)?;
        }
        let replaced = state.input.component.procedures[id].replace(self.id, operation, target);
        replaced.map_err(|obstacle| state.unmovable(id, &obstacle))?;
        state.note_edit(id);
        Ok(())
    }

    /// Inserts code before it. Jumps to its block run the new code too.
    pub fn insert_before(self, code: Code<'p>) -> Result<()> {
        let (block, position) = self.locate()?;
        let position = position.max(self.procedure.body().first_position(block.id));
        block.splice(position..position, &self.procedure.lower(code)?)
    }

    /// Inserts code after it. It must not end its block: use the block's [edges](crate::Edge::insert) for that.
    pub fn insert_after(self, code: Code<'p>) -> Result<()> {
        let (block, position) = self.locate()?;
        if self.ir_flow().ends_block() {
            return Err(block.breaks("only a block's last instruction transfers control"));
        }
        block.splice(position + 1..position + 1, &self.procedure.lower(code)?)
    }

    /// Puts code in its place. One operation takes over its handle and its probes, and is patched in place if it fits.
    pub fn replace(self, code: Code<'p>) -> Result<()> {
        let (block, position) = self.locate()?;
        match self.procedure.lower(code)?[..] {
            [step] if Flow::of(&step.0) == self.ir_flow() => self.substitute(step),
            ref steps => block.splice(position..position + 1, steps),
        }
    }

    /// Takes it out, with its probes.
    pub fn remove(self) -> Result<()> {
        self.replace(Code::new())
    }

    /// Points a call, a jump or a branch at something else. An indirect one becomes direct.
    pub fn retarget(self, to: impl Into<Target<'p>>) -> Result<()> {
        let operation = match (self.ir_flow(), self.ir_operation()) {
            (Flow::Call | Flow::IndirectCall, _) => Operation::Call,
            (Flow::Jump | Flow::IndirectJump, _) => Operation::Jump,
            (_, branch @ Operation::Branch(_)) => branch,
            _ => bail!(Invalid, "{self:?} cannot be pointed elsewhere"),
        };
        let (_, target) = self.procedure.lower(Code::new().operation_on(code::Operation::of(operation), to))?[0];
        let old = self.procedure.body().target(self.id);
        self.substitute((operation, target))?;
        if let Some(old @ regraft_ir::Target::Procedure(id, 0)) = old {
            let mut state = self.procedure.component.state_mut();
            let changed = Clobbers::of(&state.input.component, old).certain;
            state.note_redirection(self.procedure.id, Redirected::Instruction(self.id), id, changed);
        }
        Ok(())
    }
}

pub fn width_of(operation: &Operation) -> Option<Width> {
    use Operation::{AddressOf, Binary, Compare, Extend, Move, Select, Unary};
    match *operation {
        Move { width, .. } | Extend { width, .. } | AddressOf { width, .. } | Binary { width, .. } => Some(width),
        Unary { width, .. } | Compare { width, .. } | Select { width, .. } => Some(width),
        _ => None,
    }
}

/// Shows `visit` each operand, the destination first. `None` if it makes one of a kind that cannot stand there.
fn visit_operands(operation: &mut Operation, mut visit: impl FnMut(&mut Operand)) -> Option<()> {
    macro_rules! only {
        ($kind:ident $field:ident) => {{
            let mut operand = Operand::$kind(*$field);
            visit(&mut operand);
            let Operand::$kind(new) = operand else { return None };
            *$field = new;
        }};
    }
    use Operation::{AddressOf, Binary, Compare, Extend, IndirectCall, IndirectJump, Move, Pop, Push, Select, Unary};
    match operation {
        Push(only) | Pop(only) | IndirectJump(only) | IndirectCall(only) => visit(only),
        Move { to, from, .. } | Unary { to, from, .. } | Compare { left: to, right: from, .. } => {
            [to, from].into_iter().for_each(visit);
        }
        Binary { to, left, right, .. } | Select { to, then: left, otherwise: right, .. } => {
            [to, left, right].into_iter().for_each(visit);
        }
        Extend { to, from, .. } => {
            only!(Register to);
            visit(from);
        }
        AddressOf { to: register, of: memory, .. } | Operation::Exchange { register, memory } => {
            only!(Register register);
            only!(Memory memory);
        }
        _ => {}
    }
    Some(())
}
