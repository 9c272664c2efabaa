//! A builder of neutral operations, and putting those into a block as the IR's.

use std::ops::Range;

use regraft_ir::Flow;

use crate::api::code::{
    self, BinaryOperator, Comparison, Condition, Extension, FlagEffect, Memory, Operand, Operation, Register, Test,
    UnaryOperator, Width,
};
use crate::api::{Block, Procedure, Target};
use crate::error::{Error, Result, bail, ensure};

/// A run of new instructions, for any instruction set. One that the component's cannot encode is refused by the edit
/// that is given it.
///
/// It is the tool's business that the code keeps whatever the program [still needs](crate::Instruction::live_before),
/// which on x86-64 may include the 128 bytes below the stack pointer. Unwind rules follow its pushes and pops.
///
/// ```
/// use regraft::prelude::*;
///
/// let program = Program::open("/usr/bin/bash")?;
/// let bash = program.main_component();
/// let (result, first) = (bash.result_register(), bash.argument_registers()[0]);
/// let twice = bash.add_procedure("twice", Code::new().copy(result, first).add(result, result).ret())?;
/// assert_eq!(twice.instructions().last().unwrap().operation(), regraft::code::Operation::Return);
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Code<'p> {
    steps: Vec<(Operation, Option<Target<'p>>)>,
    width: Width,
}

impl Default for Code<'_> {
    fn default() -> Self {
        Self { steps: Vec::new(), width: Width::W64 }
    }
}

impl<'p> Code<'p> {
    /// No instructions yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the width of the copies, arithmetic and comparisons that follow. It starts as 64 bits.
    pub fn width(self, width: Width) -> Self {
        Self { width, ..self }
    }

    /// Appends an operation that has no target, such as one that was read and then altered.
    pub fn operation(mut self, operation: Operation) -> Self {
        self.steps.push((operation, None));
        self
    }

    /// Appends a direct transfer, or an operation whose address starts from [its target](crate::api::code::Base::Target).
    pub fn operation_on(mut self, operation: Operation, target: impl Into<Target<'p>>) -> Self {
        self.steps.push((operation, Some(target.into())));
        self
    }

    /// Copies, loads or stores.
    pub fn copy(self, to: impl Into<Operand>, from: impl Into<Operand>) -> Self {
        let width = self.width;
        self.operation(Operation::Move { width, to: to.into(), from: from.into() })
    }

    /// Copies or loads a narrower value, and widens it.
    pub fn extend(self, to: Register, from: impl Into<Operand>, extension: Extension) -> Self {
        let width = self.width;
        self.operation(Operation::Extend { width, to, from: from.into(), extension })
    }

    /// Puts the address of code or data in a register.
    pub fn address_of(self, to: Register, target: impl Into<Target<'p>>) -> Self {
        self.operation_on(Operation::AddressOf { width: Width::W64, to, of: Memory::TARGET }, target)
    }

    /// Works out an address. Unlike [`add`](Self::add), that keeps the flags.
    pub fn address(self, to: Register, of: Memory) -> Self {
        self.operation(Operation::AddressOf { width: Width::W64, to, of })
    }

    /// `to = to OPERATOR right`. It may change the flags.
    pub fn update(self, to: Register, operator: BinaryOperator, right: impl Into<Operand>) -> Self {
        let (width, to, right) = (self.width, to.into(), right.into());
        self.operation(Operation::Binary { operator, width, to, left: to, right, flags: FlagEffect::Clobber })
    }

    /// `to += right`. It may change the flags.
    pub fn add(self, to: Register, right: impl Into<Operand>) -> Self {
        self.update(to, BinaryOperator::Add, right)
    }

    /// `to -= right`. It may change the flags.
    pub fn subtract(self, to: Register, right: impl Into<Operand>) -> Self {
        self.update(to, BinaryOperator::Subtract, right)
    }

    /// `to = OPERATOR to`. It may change the flags.
    pub fn apply(self, to: Register, operator: UnaryOperator) -> Self {
        let (width, to) = (self.width, to.into());
        self.operation(Operation::Unary { operator, width, to, from: to, flags: FlagEffect::Clobber })
    }

    /// Sets the flags for a [`Condition`].
    pub fn compare(self, left: Register, right: impl Into<Operand>) -> Self {
        let (width, left, right) = (self.width, left.into(), right.into());
        self.operation(Operation::Compare { comparison: Comparison::Subtract, width, left, right })
    }

    /// Copies a register if the condition holds.
    pub fn copy_if(self, condition: Condition, to: Register, from: Register) -> Self {
        let (width, to, then) = (self.width, to.into(), from.into());
        self.operation(Operation::Select { condition, width, to, then, otherwise: to })
    }

    /// Pushes a register: 8 bytes on x86-64, and 16 on AArch64.
    pub fn push(self, register: Register) -> Self {
        self.operation(Operation::Push(register.into()))
    }

    /// Pops a register.
    pub fn pop(self, register: Register) -> Self {
        self.operation(Operation::Pop(register.into()))
    }

    /// Jumps.
    pub fn jump(self, to: impl Into<Target<'p>>) -> Self {
        self.operation_on(Operation::Jump, to)
    }

    /// Jumps if the condition holds.
    pub fn jump_if(self, condition: Condition, to: impl Into<Target<'p>>) -> Self {
        self.operation_on(Operation::Branch(Test::Flags(condition)), to)
    }

    /// Calls, and saves nothing. To call from a procedure that has no frame yet, push
    /// [`Component::frame_register`](crate::Component::frame_register) first and pop it afterwards.
    pub fn call(self, to: impl Into<Target<'p>>) -> Self {
        self.operation_on(Operation::Call, to)
    }

    /// Returns.
    pub fn ret(self) -> Self {
        self.operation(Operation::Return)
    }
}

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
