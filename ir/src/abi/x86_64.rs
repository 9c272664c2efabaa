//! The registers of x86-64, and its System V calling convention.

use super::architecture::{FloatFlags, InstructionSet};
use super::{Convention, Idioms, Register, RegisterSet, general};
use crate::{Column, Relations};

pub const CONVENTION: Convention = Convention {
    stack_pointer: Register::general(4),
    frame_pointer: Register::general(5),
    link: None,
    arguments: &general![7, 6, 2, 1, 8, 9],
    results: &general![0, 2],
    vector_results: 2,
    preserved: &general![3, 5, 12, 13, 14, 15],
    scratch: RegisterSet::of(&general![11]).union(RegisterSet::FLAGS),
    has_preserving_helpers: true,
    red_zone: 128,
    home_area: 0,
    stack_slot: 8,
};

pub static INSTRUCTION_SET: InstructionSet = InstructionSet {
    name: "x86-64",
    convention: CONVENTION,
    general_registers: 16,
    register_prefixes: ["r", "xmm", "k"],
    register_names: (0, &["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi"]),
    first_columns: &[0, 2, 1, 3, 7, 6, 4, 5],
    return_address_column: Column(16),
    instruction_alignment: 1,
    largest_page: 4 << 10,
    increment_clobbers: RegisterSet::FLAGS,
    has_exclusive_pairs: false,
    idioms: Idioms {
        stub_register: Register::general(11),
        baseline_registers: 16,
        has_memory_operands: true,
        has_paired_loads: false,
        has_wide_vectors: true,
        switches_from_labels: false,
        thread_segment: Some("fs:"),
        multiarch_name: "x86_64-linux-gnu",
    },
    float_flags: FloatFlags {
        zero: Relations::EQUAL.or(Relations::UNORDERED),
        below: Relations::LESS.or(Relations::UNORDERED),
        sign: Relations::NONE,
        overflow: Relations::NONE,
        parity: Relations::UNORDERED,
    },
};
