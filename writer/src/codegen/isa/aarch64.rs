//! What the generator knows of AArch64. It uses nothing newer than ARMv8.0.

use regraft_ir::BinaryOperator::{Add, And, Or, Subtract, Xor};
use regraft_ir::{Register, RegisterSet, Signal, Width};

use super::Role::{Input, LateInput, Output};
use super::{Isa, Native};
use crate::codegen::select::{Location, NEAR, Start};
use crate::isa::aarch64::words::{BLR, CBNZ, LDXR, STXR, bit_mask, bytes, fields, number, skip};

const fn x(number: u8) -> Register {
    Register::general(number)
}

pub(super) static ISA: Isa = Isa {
    general_registers: 30,
    vector_registers: 32,
    preserved_vectors: 8..16,
    // It belongs to the platform.
    reserved: RegisterSet::of(&[x(18)]),
    call_destination: x(16),
    vector_count: None,
    temporaries: RegisterSet::of(&[x(9), x(10), x(11), x(12), x(13)]),
    pushes_registers: false,
    chains_frames: true,
    trap_signal: Signal::Trap,

    overwrites_operand: false,
    has_memory_operands: false,
    fits_immediate: |operator, width, constant| match operator {
        Add | Subtract => constant.unsigned_abs() < 0x1000,
        And | Or | Xor => bit_mask(constant as u64, width).is_some(),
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

    ticks: Native { name: "ticks", operands: &[Output], encode: read::<CNTVCT_EL0> },
    tick_frequency: Some(Native { name: "tick_frequency", operands: &[Output], encode: read::<CNTFRQ_EL0> }),
    thread_pointer: Native { name: "thread_pointer", operands: &[Output], encode: read::<TPIDR_EL0> },
    fetch_add: Native {
        name: "fetch_add",
        operands: &[LateInput, LateInput, Output, Output, Output],
        encode: fetch_add,
    },
    opaque_call: Native { name: "opaque_call", operands: &[Input], encode: |it| bytes(&[BLR | number(it[0]) << 5]) },
};

const CNTFRQ_EL0: u32 = 0x5f00;
const CNTVCT_EL0: u32 = 0x5f02;
const TPIDR_EL0: u32 = 0x5e82;

const ADD: u32 = 0x8b00_0000;
const MRS: u32 = 0xd530_0000;

fn is_addressable(size: Width, &Location { start, index, displacement }: &Location) -> bool {
    match (index, start) {
        (None, Start::Area(_)) => displacement.unsigned_abs() < NEAR,
        (None, _) => (-256..256).contains(&displacement) || displacement & !(0xfff << size as u8) == 0,
        (Some(_), Start::Area(_)) => false,
        (Some((_, shift)), _) => displacement == 0 && (shift == 0 || shift == size as u8),
    }
}

fn read<const SYSTEM_REGISTER: u32>(registers: &[Register]) -> Vec<u8> {
    bytes(&[MRS | SYSTEM_REGISTER << 5 | number(registers[0])])
}

fn fetch_add(registers: &[Register]) -> Vec<u8> {
    let [value, place, old, sum, failed] = std::array::from_fn(|index| number(registers[index]));
    let (load, store) = (LDXR | fields(old, place, 0), STXR | fields(sum, place, failed));
    bytes(&[load, ADD | fields(sum, old, value), store, CBNZ | skip(-3) | failed])
}
