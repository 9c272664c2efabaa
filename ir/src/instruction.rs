//! The compact record of one instruction. Its [`Operation`] is derived on demand.

use crate::{Address, BlockId, CounterId, FrameId, Id, Operation, ProcedureId, SharedEffects, Target};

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
    /// The inverse of `as u32`.
    #[inline]
    pub fn with_number(number: u32) -> Self {
        match number {
            0 => Self::Next,
            1 => Self::Jump,
            2 => Self::Branch,
            3 => Self::Call,
            4 => Self::IndirectJump,
            5 => Self::IndirectCall,
            6 => Self::Return,
            7 => Self::SystemCall,
            _ => Self::Trap,
        }
    }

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub effects: SharedEffects,
    pub flow: Flow,
    pub frame: FrameId,
    pub(crate) storage: Storage,
    /// By `storage`: an offset from the body's base, an index of a made operation, or a counter.
    pub(crate) place: u32,
    /// Less than 16.
    pub(crate) length: u8,
    pub(crate) target: PackedTarget,
}

/// The commonest targets in 32 bits, and an index into the body's list for all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PackedTarget(u32);

impl PackedTarget {
    const BLOCK: u32 = 0;
    const MAIN_ENTRY: u32 = 1;
    const LISTED: u32 = 2;
    const NONE: Self = Self(3);

    #[inline]
    pub fn new(target: Option<Target>, list: &mut Vec<Target>) -> Self {
        let (index, kind) = match target {
            None => return Self::NONE,
            Some(Target::Block(block)) if block.index() >> 30 == 0 => (block.index(), Self::BLOCK),
            Some(Target::Procedure(id, 0)) if id.index() >> 30 == 0 => (id.index(), Self::MAIN_ENTRY),
            Some(other) => {
                list.push(other);
                (list.len() - 1, Self::LISTED)
            }
        };
        Self((index as u32) << 2 | kind)
    }

    #[inline]
    pub fn get(self, list: &[Target]) -> Option<Target> {
        let index = self.0 as usize >> 2;
        match self.0 & 3 {
            Self::BLOCK => Some(Target::Block(BlockId::new(index))),
            Self::MAIN_ENTRY => Some(Target::Procedure(ProcedureId::new(index), 0)),
            Self::LISTED => Some(list[index]),
            _ => None,
        }
    }
}

/// An [`Instruction`] as a body keeps it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packed {
    /// From the lowest bit up: the flow in 4, the length in 4, the storage in 2, and the effects.
    traits: u32,
    pub frame: FrameId,
    place: u32,
    pub target: PackedTarget,
}

const _: () = assert!(size_of::<Packed>() == 16 && 10 + SharedEffects::BITS == 32);

impl Instruction {
    #[inline]
    pub(crate) fn pack(self) -> Packed {
        let Self { effects, flow, frame, storage, place, length, target } = self;
        debug_assert!(length < 16);
        let traits = flow as u32 | u32::from(length) << 4 | (storage as u32) << 8 | effects.number() << 10;
        Packed { traits, frame, place, target }
    }
}

impl Packed {
    #[inline]
    pub fn unpack(self) -> Instruction {
        let Self { traits, frame, place, target } = self;
        Instruction {
            effects: SharedEffects::with_number(traits >> 10),
            flow: Flow::with_number(traits & 15),
            frame,
            storage: match traits >> 8 & 3 {
                0 => Storage::Lifted,
                1 => Storage::BranchTarget,
                2 => Storage::Made,
                _ => Storage::Increment,
            },
            place,
            length: (traits >> 4 & 15) as u8,
            target,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Effects;

    #[test]
    fn packing_keeps_every_field() {
        use Flow::*;
        for flow in [Next, Jump, Branch, Call, IndirectJump, IndirectCall, Return, SystemCall, Trap] {
            for storage in [Storage::Lifted, Storage::BranchTarget, Storage::Made, Storage::Increment] {
                let (effects, frame) = (Effects::UNKNOWN.intern(), FrameId::new(7));
                let whole =
                    Instruction { effects, flow, frame, storage, place: 8, length: 15, target: PackedTarget::NONE };
                assert_eq!(whole.pack().unpack(), whole);
            }
        }
    }
}
