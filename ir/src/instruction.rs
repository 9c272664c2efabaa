//! The compact record of one instruction. Its [`Operation`] is derived on demand.

use crate::{Address, CounterId, Effects, FrameId, Operation};

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Jump,
    /// To the target, or onward.
    Branch,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    SystemCall,
    /// A signal is raised. Control goes onward only if the block has a `next`.
    Trap,
}

impl Flow {
    /// Every flow but `Next` ends its block.
    pub fn ends_block(self) -> bool {
        self != Self::Next
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::IndirectCall)
    }

    /// Whether the instruction that follows can run next.
    pub fn may_continue(self) -> bool {
        !matches!(self, Self::Jump | Self::IndirectJump | Self::Return)
    }

    pub fn of(operation: &Operation) -> Self {
        match operation {
            Operation::Jump => Self::Jump,
            Operation::Branch(_) => Self::Branch,
            Operation::Call => Self::Call,
            Operation::IndirectJump(_) => Self::IndirectJump,
            Operation::IndirectCall(_) => Self::IndirectCall,
            Operation::Return => Self::Return,
            Operation::SystemCall => Self::SystemCall,
            Operation::Trap => Self::Trap,
            _ => Self::Next,
        }
    }
}

/// Where an instruction's meaning is found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form<'a> {
    /// In the component's bytes.
    Lifted { address: Address, length: u8 },
    /// In an operation that a tool or the reader made.
    Made(&'a Operation),
    /// It is [`Operation::Increment`], which is too common to store in full.
    Increment(CounterId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    Lifted,
    /// Lifted, and known to be [`Operation::BranchTarget`].
    BranchTarget,
    Made,
    Increment,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub effects: &'static Effects,
    pub flow: Flow,
    pub frame: FrameId,
    pub(crate) storage: Storage,
    /// By `storage`: an offset from the body's base, an index of a made operation, or a counter.
    pub(crate) place: u32,
    pub(crate) length: u8,
    /// An index into the body's targets, or `NO_TARGET`.
    pub(crate) target: u32,
}

pub(crate) const NO_TARGET: u32 = u32::MAX;

const _: () = assert!(size_of::<Instruction>() <= 24);
