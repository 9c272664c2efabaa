//! What an instruction means.

use regraft_ir as ir;

use super::mirror::mirror;
use super::{Condition, Extension, Memory, Operand, Register, Shift, Test, Width};

mirror! {
    /// The operation whose flags a comparison sets, and whose result it drops.
    pub enum Comparison = Comparison {
        /// `left - right`.
        Subtract,
        /// `left + right`.
        Add,
        /// `left & right`.
        And,
    }

    /// What an operation does to the flags.
    pub enum FlagEffect = Flags {
        /// They stay as they are.
        Keep,
        /// They describe the result.
        Set,
        /// All but the carry do, and that stays.
        SetExceptCarry,
        /// They may become anything.
        Clobber,
    }

    /// An operator with two operands.
    pub enum BinaryOperator = BinaryOperator {
        /// `left + right`.
        Add,
        /// `left + right + carry`.
        AddWithCarry,
        /// `left - right`.
        Subtract,
        /// `left - right - borrow`.
        SubtractWithBorrow,
        /// The low half of `left * right`.
        Multiply,
        /// `left & right`.
        And,
        /// `left | right`.
        Or,
        /// `left ^ right`.
        Xor,
        /// `left`, shifted by `right` modulo 64 for a width of 64 bits, and modulo 32 for the others.
        Shift(shift: Shift),
    } except {
        ir::BinaryOperator::MultiplyHigh { .. } | ir::BinaryOperator::Divide { .. } | ir::BinaryOperator::Holds(_)
    }

    /// An operator with one operand.
    pub enum UnaryOperator = UnaryOperator {
        /// `-from`.
        Negate,
        /// `!from`, bit by bit.
        Not,
        /// Its bytes in the other order.
        ReverseBytes,
    } except {
        ir::UnaryOperator::HighestBit
    }

    /// What an instruction does. One that names code or data does so through its [target](crate::Instruction::target).
    ///
    /// ```
    /// use regraft::code::{Operand, Operation};
    ///
    /// let program = regraft::Program::open("/usr/bin/bash")?;
    /// let is_store = |operation| matches!(operation, Operation::Move { to: Operand::Memory(_), .. });
    /// assert!(program.procedure("main")?.instructions().any(|it| is_store(it.operation())));
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub enum Operation = Operation {
        /// A copy, a load or a store.
        #[non_exhaustive]
        Move {
            /// How much is moved.
            width: Width,
            /// The destination.
            to: Operand,
            /// The source.
            from: Operand,
        },
        /// A copy or a load that widens.
        #[non_exhaustive]
        Extend {
            /// The width of the result.
            width: Width,
            /// The destination.
            to: Register,
            /// The source.
            from: Operand,
            /// How much of the source is taken, and how it is widened.
            extension: Extension,
        },
        /// Works out an address, and touches no memory.
        #[non_exhaustive]
        AddressOf {
            /// The width of the result.
            width: Width,
            /// The destination.
            to: Register,
            /// The address.
            of: Memory,
        },
        /// `to = left OPERATOR right`.
        #[non_exhaustive]
        Binary {
            /// The operator.
            operator: BinaryOperator,
            /// The width of the operands and the result.
            width: Width,
            /// The destination.
            to: Operand,
            /// The first operand.
            left: Operand,
            /// The second operand.
            right: Operand,
            /// What becomes of the flags.
            flags: FlagEffect,
        },
        /// `to = OPERATOR from`.
        #[non_exhaustive]
        Unary {
            /// The operator.
            operator: UnaryOperator,
            /// The width of the operand and the result.
            width: Width,
            /// The destination.
            to: Operand,
            /// The operand.
            from: Operand,
            /// What becomes of the flags.
            flags: FlagEffect,
        },
        /// Sets the flags, and nothing else.
        #[non_exhaustive]
        Compare {
            /// The operation whose flags they are.
            comparison: Comparison,
            /// The width of the operands.
            width: Width,
            /// The first operand.
            left: Operand,
            /// The second operand.
            right: Operand,
        },
        /// `to = if condition { then } else { otherwise }`.
        #[non_exhaustive]
        Select {
            /// What is asked of the flags.
            condition: Condition,
            /// The width of the result.
            width: Width,
            /// The destination.
            to: Operand,
            /// The value if the condition holds.
            then: Operand,
            /// The value if it does not.
            otherwise: Operand,
        },
        /// Atomically swaps a register with 64 bits of memory, ordered with all other accesses.
        #[non_exhaustive]
        Exchange {
            /// The register.
            register: Register,
            /// The memory.
            memory: Memory,
        },
        /// Moves the stack pointer down, by 8 bytes on x86-64 and 16 on AArch64, and stores there.
        Push(operand: Operand),
        /// The reverse of a push.
        Pop(operand: Operand),
        /// Goes to its target if the test holds.
        Branch(test: Test),
        /// Goes to the address in an operand.
        IndirectJump(operand: Operand),
        /// Calls the address in an operand.
        IndirectCall(operand: Operand),
        /// Goes to its target.
        Jump,
        /// Calls its target.
        Call,
        /// Returns.
        Return,
        /// Calls the kernel.
        SystemCall,
        /// Raises a signal.
        Trap,
        /// Does nothing.
        Nothing,
        /// Marks a place where an indirect jump or call may arrive, as `endbr64` and `bti` do.
        BranchTarget,
        /// Is known only by what it reads and writes. A later release may give it one of the other meanings.
        Native,
    } except {
        ir::Operation::CompareExchange { .. }
            | ir::Operation::Fence(_)
            | ir::Operation::Deposit { .. }
            | ir::Operation::Float { .. }
            | ir::Operation::FloatCompare { .. }
            | ir::Operation::ThreadIdentity(_)
            | ir::Operation::Link
            | ir::Operation::Increment(_)
            | ir::Operation::Flag(_)
            | ir::Operation::Probe(_)
    }
}

impl Operation {
    /// What only the IR can express is native to a tool.
    pub(crate) fn of(operation: ir::Operation) -> Self {
        Self::from_ir(operation).unwrap_or(Self::Native)
    }
}
