//! What an instruction means.

use regraft_ir as ir;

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
}

/// An operator with two operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BinaryOperator {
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
    Shift(Shift),
}

/// An operator with one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum UnaryOperator {
    /// `-from`.
    Negate,
    /// `!from`, bit by bit.
    Not,
    /// Its bytes in the other order.
    ReverseBytes,
}

/// Declares [`Operation`] and its conversions. A variant and its fields are named as in the IR.
macro_rules! operations {
    (
        $(#[$attribute:meta])*
        plain { $($(#[$plain_doc:meta])* $plain:ident,)* }
        single { $($(#[$single_doc:meta])* $single:ident($single_type:ident),)* }
        fields { $($(#[$doc:meta])* $variant:ident { $($(#[$field_doc:meta])* $field:ident: $type:ident,)* })* }
        internal { $internal:pat }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Operation {
            $($(#[$doc])* #[non_exhaustive] $variant { $($(#[$field_doc])* $field: $type,)* },)*
            $($(#[$single_doc])* $single($single_type),)*
            $($(#[$plain_doc])* $plain,)*
        }

        impl Operation {
            fn neutral(operation: ir::Operation) -> Option<Self> {
                Some(match operation {
                    $(ir::Operation::$variant { $($field),* } => Self::$variant {
                        $($field: Option::<$type>::from($type::from_ir($field))?),*
                    },)*
                    $(ir::Operation::$single(only) => Self::$single($single_type::from_ir(only)),)*
                    $(ir::Operation::$plain => Self::$plain,)*
                    $internal => return None,
                })
            }

            pub(crate) fn to_ir(self) -> ir::Operation {
                match self {
                    $(Self::$variant { $($field),* } => ir::Operation::$variant { $($field: $field.to_ir()),* },)*
                    $(Self::$single(only) => ir::Operation::$single(only.to_ir()),)*
                    $(Self::$plain => ir::Operation::$plain,)*
                }
            }
        }
    };
}

operations! {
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
    plain {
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
    }
    single {
        /// Moves the stack pointer down, by 8 bytes on x86-64 and 16 on AArch64, and stores there.
        Push(Operand),
        /// The reverse of a push.
        Pop(Operand),
        /// Goes to its target if the test holds.
        Branch(Test),
        /// Goes to the address in an operand.
        IndirectJump(Operand),
        /// Calls the address in an operand.
        IndirectCall(Operand),
    }
    fields {
        /// A copy, a load or a store.
        Move {
            /// How much is moved.
            width: Width,
            /// The destination.
            to: Operand,
            /// The source.
            from: Operand,
        }
        /// A copy or a load that widens.
        Extend {
            /// The width of the result.
            width: Width,
            /// The destination.
            to: Register,
            /// The source.
            from: Operand,
            /// How much of the source is taken, and how it is widened.
            extension: Extension,
        }
        /// Works out an address, and touches no memory.
        AddressOf {
            /// The width of the result.
            width: Width,
            /// The destination.
            to: Register,
            /// The address.
            of: Memory,
        }
        /// `to = left OPERATOR right`.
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
        }
        /// `to = OPERATOR from`.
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
        }
        /// Sets the flags, and nothing else.
        Compare {
            /// The operation whose flags they are.
            comparison: Comparison,
            /// The width of the operands.
            width: Width,
            /// The first operand.
            left: Operand,
            /// The second operand.
            right: Operand,
        }
        /// `to = if condition { then } else { otherwise }`.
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
        }
        /// Atomically swaps a register with 64 bits of memory, ordered with all other accesses.
        Exchange {
            /// The register.
            register: Register,
            /// The memory.
            memory: Memory,
        }
    }
    internal {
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
    pub(crate) fn from_ir(operation: ir::Operation) -> Self {
        Self::neutral(operation).unwrap_or(Self::Native)
    }
}

impl BinaryOperator {
    fn from_ir(operator: ir::BinaryOperator) -> Option<Self> {
        use ir::BinaryOperator as Ir;
        Some(match operator {
            Ir::Add => Self::Add,
            Ir::AddWithCarry => Self::AddWithCarry,
            Ir::Subtract => Self::Subtract,
            Ir::SubtractWithBorrow => Self::SubtractWithBorrow,
            Ir::Multiply => Self::Multiply,
            Ir::And => Self::And,
            Ir::Or => Self::Or,
            Ir::Xor => Self::Xor,
            Ir::Shift(shift) => Self::Shift(Shift::from_ir(shift)),
            Ir::MultiplyHigh { .. } | Ir::Divide { .. } | Ir::Holds(_) => return None,
        })
    }

    fn to_ir(self) -> ir::BinaryOperator {
        use ir::BinaryOperator as Ir;
        match self {
            Self::Add => Ir::Add,
            Self::AddWithCarry => Ir::AddWithCarry,
            Self::Subtract => Ir::Subtract,
            Self::SubtractWithBorrow => Ir::SubtractWithBorrow,
            Self::Multiply => Ir::Multiply,
            Self::And => Ir::And,
            Self::Or => Ir::Or,
            Self::Xor => Ir::Xor,
            Self::Shift(shift) => Ir::Shift(shift.to_ir()),
        }
    }
}

impl UnaryOperator {
    fn from_ir(operator: ir::UnaryOperator) -> Option<Self> {
        match operator {
            ir::UnaryOperator::Negate => Some(Self::Negate),
            ir::UnaryOperator::Not => Some(Self::Not),
            ir::UnaryOperator::ReverseBytes => Some(Self::ReverseBytes),
            ir::UnaryOperator::HighestBit => None,
        }
    }

    fn to_ir(self) -> ir::UnaryOperator {
        match self {
            Self::Negate => ir::UnaryOperator::Negate,
            Self::Not => ir::UnaryOperator::Not,
            Self::ReverseBytes => ir::UnaryOperator::ReverseBytes,
        }
    }
}
