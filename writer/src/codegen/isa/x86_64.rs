//! What the generator knows of x86-64, and the instructions for the GS segment, which only it has.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register as X86};
use regraft_ir::{Register, RegisterSet, Signal, Width};

use super::Role::{Input, Output, OutputIn, Overwrite};
use super::{Isa, Native};
use crate::codegen::select::NEAR;

const RAX: Register = Register::general(0);
const RCX: Register = Register::general(1);
const RDX: Register = Register::general(2);
const RSP: Register = Register::general(4);
const R11: Register = Register::general(11);

pub(super) static ISA: Isa = Isa {
    general_registers: 16,
    vector_registers: 16,
    preserved_vectors: 0..0,
    reserved: RegisterSet::of(&[RSP]),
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

    ticks: Native {
        name: "ticks",
        operands: &[OutputIn(RAX), OutputIn(RDX)],
        encode: |_| assemble(Ok(Instruction::with(Code::Rdtsc)), |_| {}),
    },
    tick_frequency: None,
    thread_pointer: Native { name: "thread_pointer", operands: &[Output], encode: |it| unary(Code::Rdfsbase_r64, it) },
    fetch_add: Native {
        name: "fetch_add",
        operands: &[Input, Input, Overwrite],
        encode: |it| {
            let sum = Instruction::with2(Code::Xadd_rm64_r64, MemoryOperand::with_base(wide(it[1])), wide(it[0]));
            assemble(sum, |sum| sum.set_has_lock_prefix(true))
        },
    },
    // The prefix is `notrack`. Windows' unwinder would take a jump after the call for an epilogue, so a `nop` follows.
    opaque_call: Native {
        name: "opaque_call",
        operands: &[Input],
        encode: |it| {
            let call = assemble(Instruction::with1(Code::Call_rm64, wide(it[0])), |it| it.set_segment_prefix(X86::DS));
            [call, assemble(Ok(Instruction::with(Code::Nopd)), |_| {})].concat()
        },
    },
};

pub static READ_GS_BASE: Native =
    Native { name: "read_gs_base", operands: &[Output], encode: |it| unary(Code::Rdgsbase_r64, it) };
pub static WRITE_GS_BASE: Native =
    Native { name: "write_gs_base", operands: &[Input], encode: |it| unary(Code::Wrgsbase_r64, it) };
/// Loads the word at an offset from the GS base.
pub static LOAD_GS: Native = Native {
    name: "load_gs",
    operands: &[Input, Output],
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
