//! Registers and flags.

use regraft_ir as ir;

use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

use crate::api::Architecture;
use crate::text::formats;

/// A whole register, or one flag. A [`Component`](crate::Component::argument_registers) knows which have what role.
///
/// ```
/// use regraft::{Architecture, code::Register};
///
/// assert_eq!(Register::general(7).name(Architecture::X86_64), "rdi");
/// assert_eq!(Register::vector(7).name(Architecture::Aarch64), "v7");
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Register(ir::Register);

impl Register {
    /// The carry flag.
    pub const CARRY: Self = Self(ir::Register::CARRY);
    /// The zero flag.
    pub const ZERO: Self = Self(ir::Register::ZERO);
    /// The sign flag.
    pub const SIGN: Self = Self(ir::Register::SIGN);
    /// The overflow flag.
    pub const OVERFLOW: Self = Self(ir::Register::OVERFLOW);

    /// The general register with this number in the machine's encoding. On AArch64, 31 is the stack pointer.
    ///
    /// # Panics
    /// If the number is 32 or more.
    pub const fn general(number: u8) -> Self {
        Self(ir::Register::general(number))
    }

    /// The vector and floating-point register with this number.
    ///
    /// # Panics
    /// If the number is 32 or more.
    pub const fn vector(number: u8) -> Self {
        Self(ir::Register::vector(number))
    }

    /// Its number among the registers of its kind.
    pub const fn number(self) -> u8 {
        self.0.number()
    }

    /// What an instruction set calls it.
    pub fn name(self, architecture: Architecture) -> String {
        architecture.to_ir().register_name(self.0)
    }

    pub(crate) const fn from_ir(register: ir::Register) -> Self {
        Self(register)
    }

    pub(crate) const fn to_ir(self) -> ir::Register {
        self.0
    }
}

impl fmt::Debug for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = [
            (ir::RegisterSet::GENERAL, "general"),
            (ir::RegisterSet::VECTORS, "vector"),
            (ir::RegisterSet::MASKS, "mask"),
        ];
        match kinds.into_iter().find(|(kind, _)| kind.contains(self.0)) {
            Some((_, kind)) => write!(f, "{kind}({})", self.number()),
            // Flags have the same names everywhere.
            None => f.write_str(&self.name(Architecture::X86_64)),
        }
    }
}

/// Registers and flags. `|`, `&` and `-` combine it with another set or with one register.
///
/// ```
/// use regraft::code::RegisterSet;
///
/// let program = regraft::Program::open("/usr/bin/bash")?;
/// let live = program.procedure("xmalloc")?.entry().live_in();
/// let arguments = RegisterSet::from_iter(program.main_component().argument_registers());
/// assert!(!(live & arguments).is_empty() && (live & RegisterSet::FLAGS).is_empty());
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RegisterSet(ir::RegisterSet);

impl RegisterSet {
    /// No register.
    pub const NONE: Self = Self(ir::RegisterSet::NONE);
    /// The general registers of any instruction set. [`Component::general_registers`](crate::Component::general_registers)
    /// has those of one.
    pub const GENERAL: Self = Self(ir::RegisterSet::GENERAL);
    /// The vector and floating-point registers.
    pub const VECTORS: Self = Self(ir::RegisterSet::VECTORS);
    /// The flags that arithmetic sets.
    pub const FLAGS: Self = Self(ir::RegisterSet::FLAGS);

    /// Whether it has this register.
    pub const fn contains(self, register: Register) -> bool {
        self.0.contains(register.0)
    }

    /// Whether it has none.
    pub const fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Its registers: the general ones by number, then the vector ones, and then the rest.
    pub fn iter(self) -> impl Iterator<Item = Register> {
        self.0.iter().map(Register)
    }

    /// Leaves out what is not a register of the machine.
    pub(crate) fn from_ir(registers: ir::RegisterSet) -> Self {
        Self(registers & ir::RegisterSet::ALL)
    }
}

converts!(From<Register> for RegisterSet, |register| Self(register.0.into()));

impl FromIterator<Register> for RegisterSet {
    fn from_iter<I: IntoIterator<Item = Register>>(registers: I) -> Self {
        registers.into_iter().fold(Self::NONE, Self::bitor)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<T: Into<RegisterSet>> $operator<T> for RegisterSet {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                Self(self.0.$method(other.into().0))
            }
        }
    )*};
}

operators!(BitOr bitor, BitAnd bitand, Sub sub);

formats!(Debug for RegisterSet, |it, f| f.debug_set().entries(it.iter()).finish());
