//! The instruction sets, with what neutral code must know of each: register roles and names.

use std::fmt;

use crate::{Column, Register, RegisterSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

/// The roles that the platform's calling convention gives to general registers.
#[derive(Debug)]
pub struct Convention {
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    /// Where a call leaves its return address, unless that is the stack.
    pub link: Option<Register>,
    pub arguments: &'static [Register],
    pub results: &'static [Register],
    /// Registers that a callee restores.
    pub preserved: &'static [Register],
    /// Registers and flags that carry nothing into a conforming procedure, and nothing out of it.
    pub scratch: RegisterSet,
    /// How many bytes below the stack pointer a procedure may use.
    pub red_zone: u32,
    /// How far a push moves the stack pointer.
    pub stack_slot: i32,
    /// The number of Linux's `rt_sigreturn`.
    pub signal_return: i64,
    /// The numbers of `exit` and `exit_group`.
    pub exits: [i64; 2],
    pub system_call_number: Register,
    pub system_call_arguments: [Register; 6],
    pub system_call_clobbers: RegisterSet,
}

macro_rules! general {
    ($($number:literal),*) => { [$(Register::general($number)),*] };
}
pub(crate) use general;

static X86_64: Convention = Convention {
    stack_pointer: Register::general(4),
    frame_pointer: Register::general(5),
    link: None,
    arguments: &general![7, 6, 2, 1, 8, 9],
    results: &general![0, 2],
    preserved: &general![3, 5, 12, 13, 14, 15],
    scratch: RegisterSet::of(&general![11]).union(RegisterSet::FLAGS),
    red_zone: 128,
    stack_slot: 8,
    signal_return: 15,
    exits: [60, 231],
    system_call_number: Register::general(0),
    system_call_arguments: general![7, 6, 2, 10, 8, 9],
    system_call_clobbers: RegisterSet::of(&general![0, 1, 11]),
};

static AARCH64: Convention = Convention {
    stack_pointer: Register::general(31),
    frame_pointer: Register::general(29),
    link: Some(Register::general(30)),
    arguments: &general![0, 1, 2, 3, 4, 5, 6, 7],
    results: &general![0, 1],
    preserved: &general![19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29],
    scratch: RegisterSet::of(&general![9, 10, 11, 12, 13, 14, 15, 16, 17]).union(RegisterSet::FLAGS),
    red_zone: 0,
    stack_slot: 16,
    signal_return: 139,
    exits: [93, 94],
    system_call_number: Register::general(8),
    system_call_arguments: general![0, 1, 2, 3, 4, 5],
    system_call_clobbers: RegisterSet::of(&general![0]),
};

/// The x86-64 general registers in the order of their DWARF columns.
const X86_64_COLUMNS: [Register; 16] = general![0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];

impl Architecture {
    /// The System V convention, which is Linux's.
    pub fn convention(self) -> &'static Convention {
        match self {
            Self::X86_64 => &X86_64,
            Self::Aarch64 => &AARCH64,
        }
    }

    /// The general registers that exist, without the stack pointer.
    pub fn general_registers(self) -> impl Iterator<Item = Register> {
        let count = match self {
            Self::X86_64 => 16,
            Self::Aarch64 => 32,
        };
        (0..count).map(Register::general).filter(move |&register| register != self.convention().stack_pointer)
    }

    /// Every instruction's address is a multiple of this.
    pub fn instruction_alignment(self) -> u64 {
        match self {
            Self::X86_64 => 1,
            Self::Aarch64 => 4,
        }
    }

    /// The flags that an increment has to save where they are live.
    pub fn increment_clobbers(self) -> RegisterSet {
        match self {
            Self::X86_64 => RegisterSet::FLAGS,
            Self::Aarch64 => RegisterSet::NONE,
        }
    }

    /// The largest page size that a kernel may use.
    pub fn largest_page(self) -> u64 {
        match self {
            Self::X86_64 => 4 << 10,
            Self::Aarch64 => 64 << 10,
        }
    }

    /// The unwind column of a general register.
    pub fn column(self, register: Register) -> Column {
        Column(match self {
            Self::X86_64 => X86_64_COLUMNS.iter().take_while(|&&other| other != register).count() as u16,
            Self::Aarch64 => register.number().into(),
        })
    }

    pub fn return_address_column(self) -> Column {
        Column(match self {
            Self::X86_64 => 16,
            Self::Aarch64 => 30,
        })
    }

    pub fn register_name(self, register: Register) -> String {
        const LEGACY: [&str; 8] = ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi"];
        const FLAGS: [&str; 8] = ["carry", "zero", "sign", "overflow", "parity", "half_carry", "other", "monitor"];
        let number = register.number();
        let prefixes = match self {
            Self::X86_64 => ["r", "xmm", "k"],
            Self::Aarch64 => ["x", "v", "p"],
        };
        let classes = [RegisterSet::GENERAL, RegisterSet::VECTORS, RegisterSet::MASKS];
        match (self, classes.iter().position(|class| class.contains(register))) {
            (Self::X86_64, Some(0)) if number < 8 => LEGACY[usize::from(number)].to_owned(),
            (Self::Aarch64, Some(0)) if number == 31 => "sp".to_owned(),
            (_, Some(class)) => format!("{}{number}", prefixes[class]),
            (_, None) => FLAGS[usize::from(number)].to_owned(),
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::X86_64 => "x86-64",
            Self::Aarch64 => "aarch64",
        })
    }
}
