//! The conventions of Windows on x86-64. Its system call numbers change with each release, so none is listed.

use super::{Convention, Register, RegisterSet, SystemCallConvention, general, x86_64};

pub static CONVENTION: Convention = Convention {
    arguments: &general![1, 2, 8, 9],
    results: &general![0],
    vector_results: 1,
    preserved: &general![3, 5, 6, 7, 12, 13, 14, 15],
    has_preserving_helpers: false,
    red_zone: 0,
    home_area: 32,
    ..x86_64::CONVENTION
};

pub static SYSTEM_CALLS: SystemCallConvention = SystemCallConvention {
    number: Register::general(0),
    // The stack pointer stands for the last two, which are on the stack.
    arguments: general![10, 2, 8, 9, 4, 4],
    clobbers: RegisterSet::of(&general![0, 1, 2, 8, 9, 10, 11]),
};
