//! Operating systems. Each decides a file format, a calling convention and a way to unwind.

use crate::architecture::general;
use crate::{Architecture, Convention, Register, RegisterSet};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum OperatingSystem {
    #[default]
    Linux,
    /// Only on x86-64.
    Windows,
}

/// No system call has this number. Those of Windows change with each release.
const NO_NUMBER: i64 = -1;

static WINDOWS: Convention = Convention {
    stack_pointer: Register::general(4),
    frame_pointer: Register::general(5),
    link: None,
    arguments: &general![1, 2, 8, 9],
    results: &general![0],
    preserved: &general![3, 5, 6, 7, 12, 13, 14, 15],
    scratch: RegisterSet::of(&general![11]).union(RegisterSet::FLAGS),
    red_zone: 0,
    stack_slot: 8,
    signal_return: NO_NUMBER,
    exits: [NO_NUMBER; 2],
    system_call_number: Register::general(0),
    system_call_arguments: general![10, 2, 8, 9, 4, 4],
    system_call_clobbers: RegisterSet::of(&general![0, 1, 2, 8, 9, 10, 11]),
};

impl OperatingSystem {
    /// The convention of the platform's own code. What regraft adds follows [`Architecture::convention`] everywhere.
    pub fn convention(self, architecture: Architecture) -> &'static Convention {
        match self {
            Self::Linux => architecture.convention(),
            Self::Windows => &WINDOWS,
        }
    }
}
