//! Where control goes, and what decides that.

use super::mirror::{Plain, mirror};
use super::{Register, Width};

mirror! {
    /// Where control goes after an instruction. Any but `Next` ends a block.
    pub enum Flow = Flow {
        /// To the next instruction.
        Next,
        /// To its target.
        Jump,
        /// To its target, or to the next instruction.
        Branch,
        /// Into its target, and perhaps back.
        Call,
        /// To an address in a register or in memory.
        IndirectJump,
        /// Into such an address, and perhaps back.
        IndirectCall,
        /// To the caller.
        Return,
        /// Into the kernel, and perhaps back.
        SystemCall,
        /// A signal is raised.
        Trap,
    }

    /// What makes control take an [`Edge`](crate::Edge).
    pub enum EdgeKind = EdgeKind {
        /// It runs off the block's end, or comes back from the call there.
        Next,
        /// A direct jump, or a branch that is taken.
        Taken,
        /// A jump through a table.
        Table,
        /// An exception, from a call to its landing pad.
        Exception,
    }

    /// A question about the flags, named for what it means after comparing `left` with `right`.
    pub enum Condition = Condition {
        /// `left == right`.
        Equal,
        /// `left != right`.
        NotEqual,
        /// `left < right`, unsigned.
        Below,
        /// `left >= right`, unsigned.
        AboveOrEqual,
        /// `left <= right`, unsigned.
        BelowOrEqual,
        /// `left > right`, unsigned.
        Above,
        /// `left < right`, signed.
        Less,
        /// `left >= right`, signed.
        GreaterOrEqual,
        /// `left <= right`, signed.
        LessOrEqual,
        /// `left > right`, signed.
        Greater,
        /// The result's highest bit is set.
        Negative,
        /// That bit is clear.
        NotNegative,
        /// The signed result does not fit.
        Overflow,
        /// It fits.
        NoOverflow,
        /// The result's low byte has an even number of ones. Only x86-64 can ask that.
        EvenParity,
        /// It has an odd number.
        OddParity,
    }

    /// What a branch asks.
    pub enum Test = Test {
        /// Whether a condition holds.
        Flags(condition: Condition),
        /// Whether a register is zero.
        #[non_exhaustive]
        Zero {
            /// The register.
            register: Register,
            /// How much of it counts.
            width: Width,
            /// The answer for which the branch is taken.
            is_zero: bool,
        },
        /// Whether one bit of a register is set.
        #[non_exhaustive]
        Bit {
            /// The register.
            register: Register,
            /// The lowest is 0.
            bit: u8,
            /// The answer for which the branch is taken.
            is_set: bool,
        },
    }
}

impl Flow {
    /// Whether it is a direct or an indirect call.
    pub fn is_call(self) -> bool {
        self.to_ir().is_call()
    }
}

impl Condition {
    /// The one that holds exactly when this one does not.
    #[must_use]
    pub fn negated(self) -> Self {
        Self::from_ir(self.to_ir().negated())
    }
}
