//! What the generator knows of x86-64, and the instructions for the GS segment, which only it has.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register as X86};
use regalloc2::Operand;
use regraft_ir::{Register, RegisterSet, Signal, Width};

use super::{Isa, Native, PAIRED};
use crate::codegen::allocate::physical;
use crate::codegen::select::NEAR;

const RAX: Register = Register::general(0);
const RCX: Register = Register::general(1);
const RDX: Register = Register::general(2);
const R11: Register = Register::general(11);

pub(super) static ISA: Isa = Isa {
    vector_registers: 16,
    preserved_vectors: 0..0,
    reserved: RegisterSet::NONE,
    call_destination: R11,
    vector_count: Some(RAX),
    temporaries: RegisterSet::of(&[RAX, R11]),
    pushes_registers: true,
    chains_frames: false,
    trap_signal: Signal::Illegal,

    overwrites_operand: true,
    has_memory_operands: true,
    fits_immediate: |_, _, constant| i32::try_from(constant).is_ok(),
    stores_immediate: |constant| i32::try_from(constant).is_ok(),
    is_addressable: |_, location| {
        location.displacement.unsigned_abs() < NEAR && location.index.is_none_or(|(_, shift)| shift <= 3)
    },
    index_shifts: &[1, 2, 3],
    shift_count: Some(RCX),
    wide_pair: Some([RAX, RDX]),
    exchange_register: Some(RAX),
    condition_width: Width::W8,
    has_parity: true,
    orders_memory: true,
    saturates: false,
    converts_unsigned: false,

    result_address: None,
    spare: Register::general(10),
    copies_structures: true,
    passes_float_members: false,
    fills_registers_in_order: false,
    has_microsoft_convention: true,
    has_global_guard: false,
    inverts_borrow: false,
    has_outlined_code: false,
    has_tables_relative_to_data: true,
    wide_halves: 16,
    general_carrier: |number| PAIRED.iter().position(|&other| other == number).map(|place| place as u8),
    vector_carrier: |number, is_lower| match number {
        0..8 => Some(number + if is_lower { 0 } else { 16 }),
        // The upper half of `ymm0` or `ymm1`.
        16..18 => Some(number + if is_lower { 8 } else { 10 }),
        _ => None,
    },

    ticks: Native {
        name: "ticks",
        operands: &[
            |low| Operand::reg_fixed_def(low, physical(RAX)),
            |high| Operand::reg_fixed_def(high, physical(RDX)),
        ],
        encode: |_| assemble(Ok(Instruction::with(Code::Rdtsc)), |_| {}),
    },
    tick_frequency: None,
    thread_pointer: Native {
        name: "thread_pointer",
        operands: &[Operand::reg_def],
        encode: |it| unary(Code::Rdfsbase_r64, it),
    },
    fetch_add: Native {
        name: "fetch_add",
        operands: &[Operand::reg_use, Operand::reg_use, |old| Operand::reg_reuse_def(old, 0)],
        encode: |it| {
            let sum = Instruction::with2(Code::Xadd_rm64_r64, MemoryOperand::with_base(wide(it[1])), wide(it[0]));
            assemble(sum, |sum| sum.set_has_lock_prefix(true))
        },
    },
    // The prefix is `notrack`. Windows' unwinder would take a jump after the call for an epilogue, so a `nop` follows.
    opaque_call: Native {
        name: "opaque_call",
        operands: &[Operand::reg_use],
        encode: |it| {
            let call = assemble(Instruction::with1(Code::Call_rm64, wide(it[0])), |it| it.set_segment_prefix(X86::DS));
            [call, assemble(Ok(Instruction::with(Code::Nopd)), |_| {})].concat()
        },
    },
};

pub static READ_GS_BASE: Native =
    Native { name: "read_gs_base", operands: &[Operand::reg_def], encode: |it| unary(Code::Rdgsbase_r64, it) };
pub static WRITE_GS_BASE: Native =
    Native { name: "write_gs_base", operands: &[Operand::reg_use], encode: |it| unary(Code::Wrgsbase_r64, it) };
/// Loads the word at an offset from the GS base.
pub static LOAD_GS: Native = Native {
    name: "load_gs",
    operands: &[Operand::reg_use, Operand::reg_def],
    encode: |it| {
        let load = Instruction::with2(Code::Mov_r64_rm64, wide(it[1]), MemoryOperand::with_base(wide(it[0])));
        assemble(load, |load| load.set_segment_prefix(X86::GS))
    },
};

fn wide(register: Register) -> X86 {
    X86::RAX + u32::from(register.number())
}

fn unary(code: Code, registers: &[Register]) -> Vec<u8> {
    assemble(Instruction::with1(code, wide(registers[0])), |_| {})
}

/// The bytes of an instruction, after `add_prefixes` has seen it.
pub fn assemble(instruction: Result<Instruction, IcedError>, add_prefixes: impl FnOnce(&mut Instruction)) -> Vec<u8> {
    let (mut instruction, mut encoder) = (instruction.expect("the operands suit the instruction"), Encoder::new(64));
    add_prefixes(&mut instruction);
    encoder.encode(&instruction, 0).expect("it has no distance that could be out of reach");
    encoder.take_buffer()
}
