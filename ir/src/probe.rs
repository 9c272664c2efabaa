//! Calls that a tool adds, which the program cannot see.

use crate::{CalleeId, Effects, Memory, ProcedureId, Register, RegisterSet, Target, Test};

/// One argument of a probe. Registers have the values that the program gave them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Constant(i64),
    /// A general register, or the low 64 bits of a vector register.
    Register(Register),
    /// The address of a copy of a general register, which becomes its value afterwards.
    Variable(Register),
    Address(Memory, Option<Target>),
    /// An address, moved by some elements of this many bytes.
    ShiftedAddress(Memory, Option<Target>, Shifted, u8),
    /// The 64 bits at an address.
    Load(Memory, Option<Target>),
    /// 1 or 0.
    Holds(Test),
}

impl Value {
    pub fn address_of(target: Target) -> Self {
        Self::Address(Memory::TARGET, Some(target))
    }

    pub fn reads(&self) -> RegisterSet {
        match *self {
            Self::Constant(_) => RegisterSet::NONE,
            Self::Register(register)
            | Self::Variable(register)
            | Self::Holds(Test::Zero { register, .. } | Test::Bit { register, .. }) => register.into(),
            Self::Address(memory, _) | Self::Load(memory, _) => memory.registers(),
            Self::ShiftedAddress(memory, _, shifted, _) => memory.registers() | shifted.register(),
            Self::Holds(Test::Flags(condition)) => condition.flags(),
        }
    }

    pub fn target(&self) -> Option<Target> {
        if let Self::Address(_, target) | Self::Load(_, target) | Self::ShiftedAddress(_, target, ..) = *self {
            target
        } else {
            None
        }
    }
}

/// What an [`Operation::Probe`](crate::Operation::Probe) stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeCall {
    pub callee: CalleeId,
    pub values: Box<[Value]>,
}

impl ProbeCall {
    pub fn effects(&self) -> Effects {
        self.values.iter().fold(Effects::NONE, |mut effects, value| {
            effects.reads |= value.reads();
            if let Value::Variable(register) = *value {
                effects.writes |= register;
            }
            effects
        })
    }
}

/// A procedure that probes call. It needs no alignment of the stack, and keeps all state but its `clobbers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Callee {
    pub procedure: ProcedureId,
    /// General registers and flags.
    pub clobbers: RegisterSet,
    /// Its one argument is the address of the values, in place of the values themselves.
    pub takes_list: bool,
}

/// Memory that an instruction reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// In terms of the registers before the instruction.
    pub memory: Memory,
    pub bytes: u32,
    /// A register that says how many times `bytes` are accessed.
    pub repeats: Option<Register>,
    /// Why the lowest address may not be `memory`.
    pub shifted: Option<Shifted>,
    pub reads: bool,
    pub writes: bool,
}

/// How an x86-64 access can lie away from its operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shifted {
    /// To the element with the bit whose signed number is in this register.
    ByBit(Register),
    /// To the last of as many elements as this register says, if the direction flag is set.
    IfBackward(Register),
}

impl Shifted {
    pub fn register(self) -> Register {
        let (Self::ByBit(register) | Self::IfBackward(register)) = self;
        register
    }
}
