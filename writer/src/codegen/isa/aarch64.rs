//! What the generator knows of AArch64. It uses nothing newer than ARMv8.0.

use regalloc2::Operand;
use regraft_ir::BinaryOperator::{Add, And, Or, Subtract, Xor};
use regraft_ir::{Register, RegisterSet, Signal, Width};

use super::{Isa, Native, PAIRED};
use crate::codegen::select::{Location, NEAR, Start};
use crate::isa::aarch64::words::{BLR, CBNZ, LDXR, STXR, bit_mask, bytes, fields, number, skip};

const fn x(number: u8) -> Register {
    Register::general(number)
}

pub(super) static ISA: Isa = Isa {
    vector_registers: 32,
    preserved_vectors: 8..16,
    // The platform's register, and the link register.
    reserved: RegisterSet::of(&[x(18), x(30)]),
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

    result_address: Some(Register::general(8)),
    spare: Register::general(8),
    copies_structures: false,
    passes_float_members: true,
    fills_registers_in_order: true,
    has_microsoft_convention: false,
    has_global_guard: true,
    inverts_borrow: true,
    has_outlined_code: true,
    has_tables_relative_to_data: false,
    wide_halves: 0,
    general_carrier: |number| PAIRED.get(usize::from(number)).copied(),
    vector_carrier: |number, is_lower| (number < 8).then(|| number + if is_lower { 0 } else { 8 }),

    ticks: Native { name: "ticks", operands: &[Operand::reg_def], encode: read::<CNTVCT_EL0> },
    tick_frequency: Some(Native { name: "tick_frequency", operands: &[Operand::reg_def], encode: read::<CNTFRQ_EL0> }),
    thread_pointer: Native { name: "thread_pointer", operands: &[Operand::reg_def], encode: read::<TPIDR_EL0> },
    fetch_add: Native {
        name: "fetch_add",
        operands: &[
            Operand::reg_use_at_end,
            Operand::reg_use_at_end,
            Operand::reg_def,
            Operand::reg_def,
            Operand::reg_def,
        ],
        encode: fetch_add,
    },
    opaque_call: Native {
        name: "opaque_call",
        operands: &[Operand::reg_use],
        encode: |it| bytes(&[BLR | number(it[0]) << 5]),
    },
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
