//! The instruction sets, and the table of what neutral code must know of each.

use std::fmt;

use super::{Convention, Register, RegisterSet, aarch64, x86_64};
use crate::{Column, Relations};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Architecture {
    #[default]
    X86_64,
    Aarch64,
}

pub(crate) struct InstructionSet {
    pub name: &'static str,
    pub convention: Convention,
    /// How many there are, with the stack pointer.
    pub general_registers: u8,
    /// What comes before the number in the name of a general register, a vector and a mask.
    pub register_prefixes: [&'static str; 3],
    /// The number of the first general register that has a name of its own, and the names from there on.
    pub register_names: (usize, &'static [&'static str]),
    /// The DWARF columns of the first general registers. The column of any other is its number.
    pub first_columns: &'static [u16],
    pub return_address_column: Column,
    pub instruction_alignment: u64,
    pub largest_page: u64,
    pub idioms: super::Idioms,
    pub increment_clobbers: RegisterSet,
    /// Whether any instruction uses [`Register::MONITOR`].
    pub has_exclusive_pairs: bool,
    pub float_flags: FloatFlags,
}

/// For each flag, the outcomes of a floating-point comparison that set it.
pub(crate) struct FloatFlags {
    pub zero: Relations,
    pub below: Relations,
    pub sign: Relations,
    pub overflow: Relations,
    pub parity: Relations,
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Aarch64];

    #[inline]
    pub(crate) fn table(self) -> &'static InstructionSet {
        match self {
            Self::X86_64 => &x86_64::INSTRUCTION_SET,
            Self::Aarch64 => &aarch64::INSTRUCTION_SET,
        }
    }

    /// The System V convention. It is Linux's, and the code that regraft adds follows it on every system.
    pub fn convention(self) -> &'static Convention {
        &self.table().convention
    }

    /// The general registers that exist, without the stack pointer.
    pub fn general_registers(self) -> impl Iterator<Item = Register> {
        let all = (0..self.table().general_registers).map(Register::general);
        all.filter(move |&register| register != self.convention().stack_pointer)
    }

    /// Every instruction's address is a multiple of this.
    pub fn instruction_alignment(self) -> u64 {
        self.table().instruction_alignment
    }

    /// The flags that an increment has to save where they are live.
    pub fn increment_clobbers(self) -> RegisterSet {
        self.table().increment_clobbers
    }

    /// The largest page size that a kernel may use.
    pub fn largest_page(self) -> u64 {
        self.table().largest_page
    }

    pub fn idioms(self) -> &'static super::Idioms {
        &self.table().idioms
    }

    /// The unwind column of a general register.
    pub fn column(self, register: Register) -> Column {
        let number = register.number();
        Column(self.table().first_columns.get(usize::from(number)).copied().unwrap_or(number.into()))
    }

    pub fn stack_pointer_column(self) -> Column {
        self.column(self.convention().stack_pointer)
    }

    pub fn return_address_column(self) -> Column {
        self.table().return_address_column
    }

    pub fn register_name(self, register: Register) -> String {
        const FLAGS: [&str; 8] = ["carry", "zero", "sign", "overflow", "parity", "half_carry", "other", "monitor"];
        let (number, (first_named, names)) = (usize::from(register.number()), self.table().register_names);
        let classes = [RegisterSet::GENERAL, RegisterSet::VECTORS, RegisterSet::MASKS];
        match classes.iter().position(|class| class.contains(register)) {
            Some(0) if let Some(&name) = names.get(number.wrapping_sub(first_named)) => name.to_owned(),
            Some(class) => format!("{}{number}", self.table().register_prefixes[class]),
            None => FLAGS[number].to_owned(),
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.table().name)
    }
}
