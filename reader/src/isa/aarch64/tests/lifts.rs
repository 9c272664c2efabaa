//! The operations that instructions lift to.

use regraft_ir::BinaryOperator::{Add, AddWithCarry, And, Multiply, Or, Subtract, SubtractWithBorrow, Xor};
use regraft_ir::Operand::Immediate;
use regraft_ir::Width::{W8, W16, W32, W64};
use regraft_ir::{
    Base, BinaryOperator, Comparison, Condition, Extension, Flags, Index, Memory, Operand, Operation, Register, Shift,
    Test, UnaryOperator, Width,
};

use super::START;
use super::binutils::assemble;
use crate::isa::Decoder;
use crate::isa::aarch64::Aarch64Decoder;

const X0: Register = Register::general(0);
const X1: Register = Register::general(1);
const X2: Register = Register::general(2);
const SP: Register = Register::general(31);

fn check(table: &[(&str, Operation)]) {
    let code = assemble(table.iter().map(|row| row.0));
    let mut decoder = Aarch64Decoder::new(START, &code);
    for (index, (text, operation)) in (0..).zip(table) {
        assert_eq!(decoder.operation(START + 4 * index), *operation, "{text}");
    }
}

fn copy(width: Width, to: impl Into<Operand>, from: impl Into<Operand>) -> Operation {
    Operation::Move { width, to: to.into(), from: from.into() }
}

fn extend(width: Width, from: impl Into<Operand>, extension: Extension) -> Operation {
    Operation::Extend { width, to: X0, from: from.into(), extension }
}

fn binary(operator: BinaryOperator, width: Width, right: impl Into<Operand>, flags: Flags) -> Operation {
    Operation::Binary { operator, width, to: X0.into(), left: X1.into(), right: right.into(), flags }
}

fn index(extension: Extension, shift: u8) -> Index {
    Index { register: X2, extension, shift }
}

fn indexed(extension: Extension, shift: u8) -> Memory {
    Memory { index: Some(index(extension, shift)), ..Memory::at(X1, 0) }
}

#[test]
fn constants_and_copies_are_moves() {
    check(&[
        ("mov x0, #0x12340000", copy(W64, X0, 0x1234_0000)),
        ("mov w0, #0x80000000", copy(W32, X0, -0x8000_0000)),
        ("mov w0, #-2", copy(W32, X0, -2)),
        ("mov x0, #-0x10001", copy(W64, X0, -0x10001)),
        ("mov x0, #0x5555555555555555", copy(W64, X0, 0x5555_5555_5555_5555)),
        ("mov w0, w1", copy(W32, X0, X1)),
        ("mov x0, xzr", copy(W64, X0, 0)),
        ("mov x0, sp", copy(W64, X0, SP)),
        ("mov sp, x0", copy(W64, SP, X0)),
        ("adr x0, .", Operation::AddressOf { width: W64, to: X0, of: Memory::TARGET }),
        ("adrp x0, .", Operation::AddressOf { width: W64, to: X0, of: Memory::TARGET }),
        ("mrs x0, tpidr_el0", Operation::ThreadIdentity(X0)),
    ]);
}

#[test]
fn arithmetic_keeps_its_shifts_and_extensions() {
    let extended = |extension, shift| Operand::Extended(index(extension, shift));
    let unary = |operator, width, flags| Operation::Unary { operator, width, to: X0.into(), from: X1.into(), flags };
    check(&[
        ("add x0, x1, #0", binary(Add, W64, 0, Flags::Keep)),
        ("sub w0, w1, #3, lsl #12", binary(Subtract, W32, 0x3000, Flags::Keep)),
        ("adds x0, x1, x2", binary(Add, W64, X2, Flags::Set)),
        ("subs x0, x1, x2", binary(Subtract, W64, X2, Flags::Set)),
        ("add x0, x1, x2, lsl #2", binary(Add, W64, Operand::Shifted(X2, Shift::Left, 2), Flags::Keep)),
        ("add x0, x1, w2, sxtb #2", binary(Add, W64, extended(Extension::sign(W8), 2), Flags::Keep)),
        ("add x0, x1, w2, uxtw", binary(Add, W64, extended(Extension::zero(W32), 0), Flags::Keep)),
        ("adc x0, x1, x2", binary(AddWithCarry, W64, X2, Flags::Keep)),
        ("sbcs w0, w1, wzr", binary(SubtractWithBorrow, W32, 0, Flags::Set)),
        ("and w0, w1, #0xfffffff0", binary(And, W32, -16, Flags::Keep)),
        ("ands x0, x1, x2", binary(And, W64, X2, Flags::Set)),
        ("orr x0, x1, #1", binary(Or, W64, 1, Flags::Keep)),
        ("eor x0, x1, x2, ror #7", binary(Xor, W64, Operand::Shifted(X2, Shift::RotateRight, 7), Flags::Keep)),
        ("mul w0, w1, w2", binary(Multiply, W32, X2, Flags::Keep)),
        ("neg x0, x1", unary(UnaryOperator::Negate, W64, Flags::Keep)),
        ("negs w0, w1", unary(UnaryOperator::Negate, W32, Flags::Set)),
        ("mvn w0, w1", unary(UnaryOperator::Not, W32, Flags::Keep)),
        ("rev w0, w1", unary(UnaryOperator::ReverseBytes, W32, Flags::Keep)),
        ("rev x0, x1", unary(UnaryOperator::ReverseBytes, W64, Flags::Keep)),
    ]);
}

#[test]
fn bit_fields_are_shifts_extensions_and_masks() {
    let shift = |shift, width, amount: Operand| binary(BinaryOperator::Shift(shift), width, amount, Flags::Keep);
    let scaled = |extension| Operation::AddressOf {
        width: W64,
        to: X0,
        of: Memory { base: Base::None, ..indexed(extension, 3) },
    };
    check(&[
        ("lsl x0, x1, #3", shift(Shift::Left, W64, Immediate(3))),
        ("lsl w0, w1, #24", shift(Shift::Left, W32, Immediate(24))),
        ("lsr w0, w1, #31", shift(Shift::Right, W32, Immediate(31))),
        ("asr x0, x1, #63", shift(Shift::ArithmeticRight, W64, Immediate(63))),
        ("ror w0, w1, #5", shift(Shift::RotateRight, W32, Immediate(5))),
        ("lsl x0, x1, x2", shift(Shift::Left, W64, X2.into())),
        ("lsr x0, x1, x2", shift(Shift::Right, W64, X2.into())),
        ("asr w0, w1, w2", shift(Shift::ArithmeticRight, W32, X2.into())),
        ("ror w0, w1, w2", shift(Shift::RotateRight, W32, X2.into())),
        ("uxtb w0, w1", extend(W32, X1, Extension::zero(W8))),
        ("sxth w0, w1", extend(W32, X1, Extension::sign(W16))),
        ("sxtw x0, w1", extend(W64, X1, Extension::sign(W32))),
        ("ubfx w0, w1, #0, #5", binary(And, W32, 31, Flags::Keep)),
        ("ubfx x0, x1, #0, #32", binary(And, W64, 0xffff_ffff, Flags::Keep)),
        ("ubfiz x0, x2, #3, #32", scaled(Extension::zero(W32))),
        ("sbfiz x0, x2, #3, #32", scaled(Extension::sign(W32))),
    ]);
}

#[test]
fn comparisons_and_selections_are_neutral() {
    let compare = |comparison, width, right| Operation::Compare { comparison, width, left: X1.into(), right };
    let select =
        |condition, then, otherwise| Operation::Select { condition, width: W32, to: X0.into(), then, otherwise };
    check(&[
        ("cmp w1, #9", compare(Comparison::Subtract, W32, Immediate(9))),
        ("cmn x1, #1", compare(Comparison::Add, W64, Immediate(1))),
        ("tst x1, x2", compare(Comparison::And, W64, X2.into())),
        ("csel w0, w1, w2, lo", select(Condition::Below, X1.into(), X2.into())),
        ("csel w0, wzr, w2, ls", select(Condition::BelowOrEqual, Immediate(0), X2.into())),
        ("csinc w0, w1, wzr, gt", select(Condition::Greater, X1.into(), Immediate(1))),
        ("cset w0, eq", select(Condition::Equal, Immediate(1), Immediate(0))),
        ("csetm w0, mi", select(Condition::Negative, Immediate(-1), Immediate(0))),
    ]);
}

#[test]
fn plain_loads_and_stores_are_neutral() {
    check(&[
        ("ldr x0, [sp, #24]", copy(W64, X0, Memory::at(SP, 24))),
        ("ldur w0, [x1, #-3]", copy(W32, X0, Memory::at(X1, -3))),
        ("ldr x0, .", copy(W64, X0, Memory::TARGET)),
        ("ldrsw x0, .", extend(W64, Memory::TARGET, Extension::sign(W32))),
        ("ldrb w0, [x1, w2, uxtw]", extend(W32, indexed(Extension::zero(W32), 0), Extension::zero(W8))),
        ("ldrh w0, [x1, w2, uxtw #1]", extend(W32, indexed(Extension::zero(W32), 1), Extension::zero(W16))),
        ("ldrsw x0, [x1, x2, lsl #2]", extend(W64, indexed(Extension::NONE, 2), Extension::sign(W32))),
        ("ldr x0, [x1, w2, sxtw #3]", copy(W64, X0, indexed(Extension::sign(W32), 3))),
        ("str w0, [x1, #4]", copy(W32, Memory::at(X1, 4), X0)),
        ("strb wzr, [x1]", copy(W8, Memory::at(X1, 0), 0)),
        ("str x0, [sp, #-16]!", Operation::Push(X0.into())),
        ("ldr x0, [sp], #16", Operation::Pop(X0.into())),
        ("swpal x0, x0, [x1]", Operation::Exchange { register: X0, memory: Memory::at(X1, 0) }),
    ]);
}

#[test]
fn transfers_of_control_are_neutral() {
    let branch = |condition| Operation::Branch(Test::Flags(condition));
    check(&[
        ("b .", Operation::Jump),
        ("bl .", Operation::Call),
        ("b.hs .", branch(Condition::AboveOrEqual)),
        ("b.lo .", branch(Condition::Below)),
        ("b.hi .", branch(Condition::Above)),
        ("b.vc .", branch(Condition::NoOverflow)),
        ("bc.lt .", branch(Condition::Less)),
        ("b.al .", Operation::Jump),
        ("cbz xzr, .", Operation::Jump),
        ("tbnz wzr, #0, .", Operation::Nothing),
        ("cbnz w1, .", Operation::Branch(Test::Zero { register: X1, width: W32, is_zero: false })),
        ("tbz x1, #40, .", Operation::Branch(Test::Bit { register: X1, bit: 40, is_set: false })),
        ("br x1", Operation::IndirectJump(X1.into())),
        ("blr x1", Operation::IndirectCall(X1.into())),
        ("ret", Operation::Return),
        ("svc #0", Operation::SystemCall),
        ("brk #1000", Operation::Trap),
        ("udf #0", Operation::Trap),
        ("nop", Operation::Nothing),
        ("bti jc", Operation::BranchTarget),
    ]);
}

#[test]
fn what_no_operation_says_exactly_stays_native() {
    let lines = [
        "movk x0, #1, lsl #16",
        "bic x0, x1, x2",
        "madd x0, x1, x2, x3",
        "ubfx x0, x1, #3, #4",
        "sbfx x0, x1, #0, #5",
        "rev32 x0, x1",
        "cinc w0, w1, eq",
        "ldr x0, [x1, #8]!",
        "ldr w0, [sp], #16",
        "str x0, [sp, #-32]!",
        "stp x29, x30, [sp, #-16]!",
        "ldr xzr, [x1]",
        "ldr q0, .",
        "str d0, [x1]",
        "prfm pldl1keep, .",
        "ldar x0, [x1]",
        "swp x0, x0, [x1]",
        "paciasp",
        "retaa",
        "ret x1",
        "braaz x1",
        "msr tpidr_el0, x0",
    ];
    check(&lines.map(|line| (line, Operation::Native)));
}
