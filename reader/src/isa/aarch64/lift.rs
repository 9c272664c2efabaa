//! From a word to the neutral operation that says exactly what it does, where there is one.

use regraft_ir::{
    Base, BinaryOperator, Comparison, Effects, Extension, Flags, Index, Memory, Operand, Operation, Register, Shift,
    Test, UnaryOperator, Width,
};
use yaxpeax_arm::armv8::a64::{Opcode, Operand as Parsed, ShiftStyle, SizeCode};

use super::word::{LINK, STACK_POINTER, SystemRegister, Word, condition};

const ZERO: Operand = Operand::Immediate(0);

pub fn operation(word: Word) -> Option<Operation> {
    // yaxpeax takes some unallocated words for their neighbours, such as `csel`.
    let instruction = super::parse(word).filter(|_| super::effects::of(word) != Effects::UNKNOWN)?;
    let width = match instruction.operands[0] {
        Parsed::Register(SizeCode::W, _) | Parsed::RegisterOrSP(SizeCode::W, _) => Width::W32,
        _ => Width::W64,
    };
    let lifter = Lifter { word, opcode: instruction.opcode, operands: instruction.operands, width };
    lifter.control().or_else(|| lifter.compute()).or_else(|| lifter.access())
}

struct Lifter {
    word: Word,
    opcode: Opcode,
    operands: [Parsed; 4],
    /// That of the first operand.
    width: Width,
}

impl Lifter {
    fn control(&self) -> Option<Operation> {
        let word = self.word;
        Some(match self.opcode {
            Opcode::B => Operation::Jump,
            Opcode::BL => Operation::Call,
            Opcode::Bcc(code) | Opcode::BCcc(code) => {
                condition(code.into()).map_or(Operation::Jump, |condition| Operation::Branch(Test::Flags(condition)))
            }
            Opcode::CBZ | Opcode::CBNZ | Opcode::TBZ | Opcode::TBNZ => self.test_register(),
            Opcode::BR => Operation::IndirectJump(self.source(0)?),
            Opcode::BLR => Operation::IndirectCall(self.source(0)?),
            Opcode::RET if self.register(0) == Some(LINK) => Operation::Return,
            Opcode::SVC if word.bits(20, 5) == 0 => Operation::SystemCall,
            Opcode::BRK | Opcode::HLT | Opcode::UDF => Operation::Trap,
            Opcode::HINT => match word.bits(11, 5) {
                0 => Operation::Nothing,
                32 | 34 | 36 | 38 => Operation::BranchTarget,
                _ => return None,
            },
            Opcode::MRS if word.names(SystemRegister::Thread) => Operation::ThreadIdentity(self.register(0)?),
            _ => return None,
        })
    }

    fn test_register(&self) -> Operation {
        let is_zero = matches!(self.opcode, Opcode::CBZ | Opcode::TBZ);
        let Some(register) = self.register(0) else {
            return if is_zero { Operation::Jump } else { Operation::Nothing };
        };
        Operation::Branch(if matches!(self.opcode, Opcode::CBZ | Opcode::CBNZ) {
            Test::Zero { register, width: self.width, is_zero }
        } else {
            let bit = (self.word.bits(31, 31) << 5 | self.word.bits(23, 19)) as u8;
            Test::Bit { register, bit, is_set: !is_zero }
        })
    }

    fn compute(&self) -> Option<Operation> {
        use BinaryOperator::{Add, AddWithCarry, And, Multiply, Or, Subtract, SubtractWithBorrow, Xor};
        let is_zero = |position: usize| matches!(self.operands[position], Parsed::Register(_, 31));
        let has_stack = || [0, 1].map(|position| self.register(position)).contains(&Some(STACK_POINTER));
        let shift = |shift| self.binary(BinaryOperator::Shift(shift), Flags::Keep);
        match self.opcode {
            Opcode::ADR | Opcode::ADRP => self.address_of(Memory::TARGET),
            Opcode::MOVZ => self.copy(self.source(1)?),
            Opcode::MOVN => self.copy(immediate(!self.constant(1)?, self.width)),
            Opcode::ADD if self.constant(2) == Some(0) && has_stack() => self.copy(self.source(1)?),
            Opcode::ORR if is_zero(1) => match self.source(2)? {
                Operand::Shifted(..) => self.binary(Or, Flags::Keep),
                from => self.copy(from),
            },
            Opcode::ADDS if is_zero(0) => self.compare(Comparison::Add),
            Opcode::SUBS if is_zero(0) => self.compare(Comparison::Subtract),
            Opcode::ANDS if is_zero(0) => self.compare(Comparison::And),
            Opcode::SUB if is_zero(1) => self.unary(UnaryOperator::Negate, 2, Flags::Keep),
            Opcode::SUBS if is_zero(1) => self.unary(UnaryOperator::Negate, 2, Flags::Set),
            Opcode::ORN if is_zero(1) => self.unary(UnaryOperator::Not, 2, Flags::Keep),
            Opcode::REV => self.unary(UnaryOperator::ReverseBytes, 1, Flags::Keep),
            Opcode::ADD => self.binary(Add, Flags::Keep),
            Opcode::ADDS => self.binary(Add, Flags::Set),
            Opcode::SUB => self.binary(Subtract, Flags::Keep),
            Opcode::SUBS => self.binary(Subtract, Flags::Set),
            Opcode::ADC => self.binary(AddWithCarry, Flags::Keep),
            Opcode::ADCS => self.binary(AddWithCarry, Flags::Set),
            Opcode::SBC => self.binary(SubtractWithBorrow, Flags::Keep),
            Opcode::SBCS => self.binary(SubtractWithBorrow, Flags::Set),
            Opcode::AND => self.binary(And, Flags::Keep),
            Opcode::ANDS => self.binary(And, Flags::Set),
            Opcode::ORR => self.binary(Or, Flags::Keep),
            Opcode::EOR => self.binary(Xor, Flags::Keep),
            Opcode::MADD if is_zero(3) => self.binary(Multiply, Flags::Keep),
            Opcode::LSLV => shift(Shift::Left),
            Opcode::LSRV => shift(Shift::Right),
            Opcode::ASRV => shift(Shift::ArithmeticRight),
            Opcode::RORV => shift(Shift::RotateRight),
            Opcode::EXTR if self.operands[1] == self.operands[2] => self.shift(Shift::RotateRight, self.constant(3)?),
            Opcode::UBFM => self.bit_field(false),
            Opcode::SBFM => self.bit_field(true),
            Opcode::CSEL => self.select(self.source(2)?),
            Opcode::CSINC if is_zero(2) => self.select(Operand::Immediate(1)),
            Opcode::CSINV if is_zero(2) => self.select(Operand::Immediate(-1)),
            _ => None,
        }
    }

    fn copy(&self, from: Operand) -> Option<Operation> {
        Some(Operation::Move { width: self.width, to: self.register(0)?.into(), from })
    }

    fn extend(&self, from: Operand, extension: Extension) -> Option<Operation> {
        Some(Operation::Extend { width: self.width, to: self.register(0)?, from, extension })
    }

    fn address_of(&self, of: Memory) -> Option<Operation> {
        Some(Operation::AddressOf { width: self.width, to: self.register(0)?, of })
    }

    fn compare(&self, comparison: Comparison) -> Option<Operation> {
        Some(Operation::Compare { comparison, width: self.width, left: self.source(1)?, right: self.source(2)? })
    }

    fn unary(&self, operator: UnaryOperator, from: usize, flags: Flags) -> Option<Operation> {
        let to = self.register(0)?.into();
        Some(Operation::Unary { operator, width: self.width, to, from: self.source(from)?, flags })
    }

    fn binary(&self, operator: BinaryOperator, flags: Flags) -> Option<Operation> {
        self.binary_with(operator, self.source(2)?, flags)
    }

    fn binary_with(&self, operator: BinaryOperator, right: Operand, flags: Flags) -> Option<Operation> {
        let to = self.register(0)?.into();
        Some(Operation::Binary { operator, width: self.width, to, left: self.source(1)?, right, flags })
    }

    fn shift(&self, shift: Shift, amount: u64) -> Option<Operation> {
        self.binary_with(BinaryOperator::Shift(shift), immediate(amount, self.width), Flags::Keep)
    }

    /// `ubfm` and `sbfm`, of which the shifts and the extensions are special cases.
    fn bit_field(&self, signed: bool) -> Option<Operation> {
        let (rotation, top, bits) = (self.constant(2)?, self.constant(3)?, u64::from(self.width.bits()));
        if rotation >= bits || top >= bits {
            return None;
        }
        let field = [Width::W8, Width::W16, Width::W32].into_iter().find(|field| u64::from(field.bits()) == top + 1);
        match field.map(|from| Extension { from, signed }) {
            _ if top + 1 == bits => self.shift(if signed { Shift::ArithmeticRight } else { Shift::Right }, rotation),
            _ if top + 1 == rotation => self.shift(Shift::Left, bits - rotation),
            Some(extension) if rotation == 0 && (signed || self.width == Width::W32) => {
                self.extend(self.source(1)?, extension)
            }
            _ if rotation == 0 && !signed => {
                self.binary_with(BinaryOperator::And, immediate((2 << top) - 1, self.width), Flags::Keep)
            }
            // `ubfiz` and `sbfiz`, as compilers scale an index.
            Some(extension) if rotation > top => {
                let index = Index { register: self.register(1)?, extension, shift: (bits - rotation) as u8 };
                self.address_of(Memory { base: Base::None, index: Some(index), displacement: 0 })
            }
            _ => None,
        }
    }

    fn select(&self, otherwise: Operand) -> Option<Operation> {
        let (condition, then) = (condition(self.word.bits(15, 12))?, self.source(1)?);
        let (width, to) = (self.width, self.register(0)?.into());
        // `cset` and `csetm` are encoded with the opposite of the condition that they are written with.
        Some(if then == ZERO && self.opcode != Opcode::CSEL {
            Operation::Select { condition: condition.negated(), width, to, then: otherwise, otherwise: then }
        } else {
            Operation::Select { condition, width, to, then, otherwise }
        })
    }

    fn access(&self) -> Option<Operation> {
        let load = |extension| self.extend(self.memory(1)?.into(), extension);
        let store = |width| Some(Operation::Move { width, to: self.memory(1)?.into(), from: self.source(0)? });
        match self.opcode {
            // `str x, [sp, #-16]!` and `ldr x, [sp], #16`.
            Opcode::STR if self.word.is(0xffff_ffe0, 0xf81f_0fe0) => self.source(0).map(Operation::Push),
            Opcode::LDR if self.word.is(0xffff_ffe0, 0xf841_07e0) => Some(Operation::Pop(self.register(0)?.into())),
            Opcode::LDR | Opcode::LDUR => self.copy(self.memory(1)?.into()),
            Opcode::LDRB | Opcode::LDURB => load(Extension::zero(Width::W8)),
            Opcode::LDRH | Opcode::LDURH => load(Extension::zero(Width::W16)),
            Opcode::LDRSB | Opcode::LDURSB => load(Extension::sign(Width::W8)),
            Opcode::LDRSH | Opcode::LDURSH => load(Extension::sign(Width::W16)),
            Opcode::LDRSW | Opcode::LDURSW => load(Extension::sign(Width::W32)),
            Opcode::STR | Opcode::STUR => store(self.width),
            Opcode::STRB | Opcode::STURB => store(Width::W8),
            Opcode::STRH | Opcode::STURH => store(Width::W16),
            // `swpal`.
            Opcode::SWP(0b11) if self.width == Width::W64 && self.operands[0] == self.operands[1] => {
                Some(Operation::Exchange { register: self.register(0)?, memory: self.memory(2)? })
            }
            _ => None,
        }
    }

    /// `None` for the zero register, and for all but general registers.
    fn register(&self, position: usize) -> Option<Register> {
        match self.operands[position] {
            Parsed::Register(_, number) => unless_zero(number),
            Parsed::RegisterOrSP(_, number) => Some(Register::general(number as u8)),
            _ => None,
        }
    }

    fn constant(&self, position: usize) -> Option<u64> {
        match self.operands[position] {
            Parsed::Immediate(value) => Some(value.into()),
            Parsed::Imm64(value) => Some(value),
            Parsed::ImmShift(value, shift) => Some(u64::from(value) << shift),
            _ => None,
        }
    }

    fn source(&self, position: usize) -> Option<Operand> {
        match self.operands[position] {
            Parsed::Register(..) | Parsed::RegisterOrSP(..) => Some(self.register(position).map_or(ZERO, Into::into)),
            Parsed::RegShift(style, amount, _, number) => {
                unless_zero(number).map_or(Some(ZERO), |register| self.shifted(register, style, amount))
            }
            _ => Some(immediate(self.constant(position)?, self.width)),
        }
    }

    fn shifted(&self, register: Register, style: ShiftStyle, amount: u8) -> Option<Operand> {
        // yaxpeax reports some extensions as `lsl`, so the word decides.
        let is_extended = self.word.is(0x1f20_0000, 0x0b20_0000);
        let shift = match style {
            _ if is_extended && self.extension().from < self.width => {
                return Some(Operand::Extended(Index { register, extension: self.extension(), shift: amount }));
            }
            _ if is_extended => Shift::Left,
            ShiftStyle::LSL => Shift::Left,
            ShiftStyle::LSR => Shift::Right,
            ShiftStyle::ASR => Shift::ArithmeticRight,
            ShiftStyle::ROR => Shift::RotateRight,
            _ => return None,
        };
        Some(if amount == 0 { register.into() } else { Operand::Shifted(register, shift, amount) })
    }

    /// That of an extended operand, or of an address's index.
    fn extension(&self) -> Extension {
        match [Width::W8, Width::W16, Width::W32].get(self.word.bits(14, 13) as usize) {
            Some(&from) => Extension { from, signed: self.word.bit(15) },
            None => Extension::NONE,
        }
    }

    /// `None` for the forms that write the base back.
    fn memory(&self, position: usize) -> Option<Memory> {
        let at = |base: u16, displacement| Memory::at(Register::general(base as u8), displacement);
        match self.operands[position] {
            Parsed::PCOffset(_) => Some(Memory::TARGET),
            Parsed::RegPreIndex(base, displacement, false) => Some(at(base, displacement.into())),
            Parsed::RegRegOffset(base, index, _, _, shift) => {
                let index = unless_zero(index).map(|register| Index { register, extension: self.extension(), shift });
                Some(Memory { index, ..at(base, 0) })
            }
            _ => None,
        }
    }
}

fn unless_zero(number: u16) -> Option<Register> {
    (number < 31).then(|| Register::general(number as u8))
}

fn immediate(value: u64, width: Width) -> Operand {
    Operand::Immediate(Extension::sign(width).apply(value) as i64)
}
