//! A builder of neutral operations.

use regraft_ir::{BinaryOperator, Comparison, Condition, Flags, Memory, Operand, Operation, Register, Test, Width};

use crate::Target;

/// A run of new instructions, for any instruction set. Operations are 64 bits wide, unless made by
/// [`operation`](Self::operation).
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
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Code<'p> {
    pub(super) steps: Vec<(Operation, Option<Target<'p>>)>,
}

impl<'p> Code<'p> {
    /// No instructions yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends any operation that has no target.
    pub fn operation(mut self, operation: Operation) -> Self {
        self.steps.push((operation, None));
        self
    }

    /// Appends a direct transfer, or an operation with the operand [`Memory::TARGET`].
    pub fn operation_on(mut self, operation: Operation, target: impl Into<Target<'p>>) -> Self {
        self.steps.push((operation, Some(target.into())));
        self
    }

    /// Copies, loads or stores.
    pub fn copy(self, to: impl Into<Operand>, from: impl Into<Operand>) -> Self {
        self.operation(Operation::Move { width: Width::W64, to: to.into(), from: from.into() })
    }

    /// Puts an address in a register.
    pub fn address_of(self, to: Register, target: impl Into<Target<'p>>) -> Self {
        self.operation_on(Operation::AddressOf { width: Width::W64, to, of: Memory::TARGET }, target)
    }

    /// `to = to OPERATOR right`. It may change the flags.
    pub fn update(self, to: Register, operator: BinaryOperator, right: impl Into<Operand>) -> Self {
        let (to, right) = (to.into(), right.into());
        self.operation(Operation::Binary { operator, width: Width::W64, to, left: to, right, flags: Flags::Clobber })
    }

    /// `to += right`. It may change the flags.
    pub fn add(self, to: Register, right: impl Into<Operand>) -> Self {
        self.update(to, BinaryOperator::Add, right)
    }

    /// `to -= right`. It may change the flags.
    pub fn subtract(self, to: Register, right: impl Into<Operand>) -> Self {
        self.update(to, BinaryOperator::Subtract, right)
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

    /// Compares, and jumps if the condition holds.
    pub fn jump_if(
        self,
        left: Register,
        condition: Condition,
        right: impl Into<Operand>,
        to: impl Into<Target<'p>>,
    ) -> Self {
        let (left, right) = (left.into(), right.into());
        self.operation(Operation::Compare { comparison: Comparison::Subtract, width: Width::W64, left, right })
            .operation_on(Operation::Branch(Test::Flags(condition)), to)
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
