//! What AArch64 instructions expand to. `None` means that there is no exact expansion.

mod float;
mod integer;
mod memory;
mod vector;

use regraft_ir::{Condition, Effects, Fence, Operand, Operation, Register, Signal, Step, Width};

use super::word::{Field, Group, Word, condition};
use crate::isa::expand::Steps;

pub fn of(word: Word) -> Option<Vec<Step>> {
    if let Some(operation) = super::lift::operation(word).filter(|_| !word.is(0x3f20_0c00, 0x3820_0000)) {
        let signal = if word.is(0xffe0_001f, 0xd420_0000) { Signal::Trap } else { Signal::Illegal };
        return Some(vec![if operation == Operation::Trap { Step::Fault(signal) } else { Step::Do(operation) }]);
    }
    // The patterns below do not rule out every unallocated word.
    super::parse(word).filter(|_| super::effects::of(word) != Effects::UNKNOWN)?;
    Steps::of(|steps| {
        let mut expander = Expander { steps, word };
        match word.group() {
            Group::Immediate | Group::Register => expander.integer(),
            Group::Memory => expander.memory(),
            Group::Simd if word.is(0x5000_0000, 0x1000_0000) => expander.float(),
            Group::Simd => expander.vector(),
            Group::Control => expander.control(),
            Group::Undefined | Group::Unallocated | Group::Sve | Group::Sme => None,
        }
    })
}

struct Expander<'a> {
    steps: &'a mut Steps,
    word: Word,
}

impl Expander<'_> {
    fn control(&mut self) -> Option<()> {
        let word = self.word;
        match word.0 {
            // `yield`, `csdb`, and the hints that sign and check a return address, which translated code never sees.
            0xd503_203f | 0xd503_229f | 0xd503_233f | 0xd503_237f | 0xd503_23bf | 0xd503_23ff => {}
            // `retaa` and `retab`.
            0xd65f_0bff | 0xd65f_0fff => self.steps.push(Operation::Return),
            // `clrex`, `isb`.
            0xd503_3f5f | 0xd503_3fdf => {}
            // `dmb` and `dsb`.
            _ if word.is(0xffff_f0df, 0xd503_309f) => self.steps.push(Operation::Fence(match word.bits(9, 8) {
                1 => Fence::Loads,
                2 => Fence::Stores,
                _ => Fence::All,
            })),
            _ => return None,
        }
        Some(())
    }

    /// That of the general registers in most instructions.
    fn width(&self) -> Width {
        if self.word.bit(31) { Width::W64 } else { Width::W32 }
    }

    /// A general register, where 31 is zero.
    fn source(&self, field: Field) -> Operand {
        match self.word.number(field) {
            31 => Operand::Immediate(0),
            number => Register::general(number).into(),
        }
    }

    fn set(&mut self, field: Field, width: Width, value: impl Into<Operand>) {
        if let to @ Operand::Register(_) = self.source(field) {
            self.steps.copy(width.max(Width::W32), to, value);
        }
    }

    /// Both halves of a vector register.
    fn halves(&self, field: Field) -> [Register; 2] {
        halves(self.word.number(field))
    }

    /// Gives a vector register these parts, and zeros above them.
    fn set_vector(&mut self, number: u8, parts: &[Register]) {
        let copies: Vec<_> = parts.iter().map(|&part| self.steps.value(Width::W64, part)).collect();
        for (place, half) in halves(number).into_iter().enumerate() {
            self.steps.copy(Width::W64, half, copies.get(place).map_or(0.into(), |&part| Operand::from(part)));
        }
    }

    /// Does `compare` if the instruction's condition holds, and else sets the flags that the instruction names.
    fn compare_if(&mut self, compare: Operation) -> Option<()> {
        use regraft_ir::BinaryOperator::{And, Or};
        let word = self.word;
        let holds = self.steps.select(condition(word.bits(15, 12))?, Width::W32, 1, 0);
        let fails = self.steps.select(condition(word.bits(15, 12))?, Width::W32, 0, 1);
        self.steps.push(compare);
        let flags = [
            (Register::SIGN, Condition::Negative, word.bit(3)),
            (Register::ZERO, Condition::Equal, word.bit(2)),
            (Register::CARRY, Condition::Below, !word.bit(1)),
            (Register::OVERFLOW, Condition::Overflow, word.bit(0)),
        ];
        for (flag, condition, otherwise) in flags {
            let compared = self.steps.select(condition, Width::W32, 1, 0);
            let (operator, guard) = if otherwise { (Or, fails) } else { (And, holds) };
            let value = self.steps.compute(operator, Width::W32, compared, guard);
            self.steps.set_flag(flag, value);
        }
        Some(())
    }
}

fn halves(number: u8) -> [Register; 2] {
    [Register::vector(number), Register::upper_half(number)]
}

/// The width of `1 << size` bytes.
fn width_of(size: u32) -> Option<Width> {
    Width::from_bytes(1 << size)
}
