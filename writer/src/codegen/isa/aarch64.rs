//! What the generator knows of AArch64. It uses nothing newer than ARMv8.0.

use regraft_ir::BinaryOperator::{Add, And, Or, Subtract, Xor};
use regraft_ir::{Register, RegisterSet, Width};

use super::Role::{Input, LateInput, Output};
use super::{Isa, Native};
use crate::codegen::select::{Location, NEAR, Start};

const fn x(number: u8) -> Register {
    Register::general(number)
}

pub(super) static ISA: Isa = Isa {
    general_registers: 30,
    vector_registers: &[0..8, 16..32],
    // It belongs to the platform.
    reserved: RegisterSet::of(&[x(18)]),
    call_destination: x(16),
    vector_count: None,
    temporaries: RegisterSet::of(&[x(9), x(10), x(11), x(12), x(13)]),
    pushes_registers: false,
    chains_frames: true,

    overwrites_operand: false,
    has_memory_operands: false,
    fits_immediate: |operator, width, constant| match operator {
        Add | Subtract => constant.unsigned_abs() < 0x1000,
        And | Or | Xor => crate::isa::aarch64::is_bit_mask(constant as u64, width),
        _ => false,
    },
    stores_immediate: |constant| constant == 0,
    is_addressable,
    index_shifts: &[],
    shift_count: None,
    wide_pair: None,
    exchange_register: None,
    condition_width: Width::W32,
    has_parity: false,
    orders_memory: false,
    saturates: true,
    converts_unsigned: true,

    ticks: Native { name: "ticks", operands: &[Output], encode: |it| read_system_register(CNTVCT_EL0, it) },
    tick_frequency: Some(Native {
        name: "tick_frequency",
        operands: &[Output],
        encode: |it| read_system_register(CNTFRQ_EL0, it),
    }),
    thread_pointer: Native {
        name: "thread_pointer",
        operands: &[Output],
        encode: |it| read_system_register(TPIDR_EL0, it),
    },
    fetch_add: Native {
        name: "fetch_add",
        operands: &[LateInput, LateInput, Output, Output, Output],
        encode: fetch_add,
    },
    opaque_call: Native { name: "opaque_call", operands: &[Input], encode: |it| bytes(&[BLR | field(it[0], 5)]) },
};

const CNTFRQ_EL0: u32 = 0x5f00;
const CNTVCT_EL0: u32 = 0x5f02;
const TPIDR_EL0: u32 = 0x5e82;

const ADD: u32 = 0x8b00_0000;
const BLR: u32 = 0xd63f_0000;
const CBNZ_THREE_BACK: u32 = 0x35ff_ffa0;
const LDXR: u32 = 0xc85f_7c00;
const MRS: u32 = 0xd530_0000;
const STXR: u32 = 0xc800_7c00;

fn is_addressable(size: Width, &Location { start, index, displacement }: &Location) -> bool {
    match (index, start) {
        (None, Start::Area(_)) => displacement.unsigned_abs() < NEAR,
        (None, _) => (-256..256).contains(&displacement) || displacement & !(0xfff << size as u8) == 0,
        (Some(_), Start::Area(_)) => false,
        (Some((_, shift)), _) => displacement == 0 && (shift == 0 || shift == size as u8),
    }
}

fn field(register: Register, lowest_bit: u32) -> u32 {
    u32::from(register.number()) << lowest_bit
}

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn read_system_register(name: u32, registers: &[Register]) -> Vec<u8> {
    bytes(&[MRS | name << 5 | field(registers[0], 0)])
}

fn fetch_add(registers: &[Register]) -> Vec<u8> {
    let [value, place, old, sum, failed] = std::array::from_fn(|index| registers[index]);
    bytes(&[
        LDXR | field(old, 0) | field(place, 5),
        ADD | field(sum, 0) | field(old, 5) | field(value, 16),
        STXR | field(failed, 16) | field(sum, 0) | field(place, 5),
        CBNZ_THREE_BACK | field(failed, 0),
    ])
}
