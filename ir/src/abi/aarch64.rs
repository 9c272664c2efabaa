//! The registers of AArch64, and its standard calling convention (AAPCS64).

use super::architecture::{FloatFlags, InstructionSet};
use super::{Convention, Idioms, Register, RegisterSet, general};
use crate::{Column, Relations};

pub static INSTRUCTION_SET: InstructionSet = InstructionSet {
    name: "aarch64",
    convention: Convention {
        stack_pointer: Register::general(31),
        frame_pointer: Register::general(29),
        link: Some(Register::general(30)),
        arguments: &general![0, 1, 2, 3, 4, 5, 6, 7],
        results: &general![0, 1],
        vector_results: 4,
        preserved: &general![19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29],
        scratch: RegisterSet::of(&general![9, 10, 11, 12, 13, 14, 15, 16, 17]).union(RegisterSet::FLAGS),
        has_preserving_helpers: true,
        red_zone: 0,
        home_area: 0,
        stack_slot: 16,
    },
    general_registers: 32,
    register_prefixes: ["x", "v", "p"],
    register_names: (31, &["sp"]),
    first_columns: &[],
    return_address_column: Column(30),
    instruction_alignment: 4,
    largest_page: 64 << 10,
    increment_clobbers: RegisterSet::NONE,
    has_exclusive_pairs: true,
    idioms: Idioms {
        stub_register: Register::general(16),
        baseline_registers: 32,
        has_memory_operands: false,
        has_paired_loads: true,
        has_wide_vectors: false,
        switches_from_labels: true,
        thread_segment: None,
        multiarch_name: "aarch64-linux-gnu",
    },
    float_flags: FloatFlags {
        zero: Relations::EQUAL,
        below: Relations::LESS,
        sign: Relations::LESS,
        overflow: Relations::UNORDERED,
        parity: Relations::NONE,
    },
};
