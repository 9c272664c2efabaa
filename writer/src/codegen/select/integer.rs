//! Integer arithmetic. A result of less than 32 bits has unknown bits above it.

use regalloc2::Operand;
use regraft_ir::BinaryOperator::{self, Add, And, Divide, Multiply, MultiplyHigh, Or, Subtract, Xor};
use regraft_ir::{Extension, Register, Shift, UnaryOperator, Width};

use super::{Constant, Held, Selector, Value};
use crate::codegen::allocate::physical;
use crate::codegen::code::{Argument, Base, Class, Instruction, Opcode};

pub const LEFT: BinaryOperator = BinaryOperator::Shift(Shift::Left);
pub const RIGHT: BinaryOperator = BinaryOperator::Shift(Shift::Right);

fn fold(operator: BinaryOperator, width: Width, left: i64, right: i64) -> Option<i64> {
    let count = right as u32 % width.bits();
    let result = match operator {
        Add => left.wrapping_add(right),
        Subtract => left.wrapping_sub(right),
        Multiply => left.wrapping_mul(right),
        And => left & right,
        Or => left | right,
        Xor => left ^ right,
        LEFT => left << count,
        RIGHT => ((left as u64 & width.mask()) >> count) as i64,
        BinaryOperator::Shift(Shift::ArithmeticRight) => left >> count,
        _ => return None,
    };
    Some(result & width.mask() as i64)
}

impl Selector {
    pub fn extend(&mut self, extension: Extension, value: Value) -> Value {
        let Extension { from: width, signed } = extension;
        let is_done = |value| matches!(value, Held(held) if self.sizes.get(&held).is_some_and(|&size| size < width || (size == width && !signed)));
        let narrowed = self.narrowed(value, width);
        if let Constant(constant) = narrowed {
            return Constant(extension.apply(constant as u64) as i64);
        }
        if let Some(done) = [value, narrowed].into_iter().find(|&value| width == Width::W64 || is_done(value)) {
            return done;
        }
        let from = self.general(width, narrowed);
        let widened = if signed { Width::W64 } else { Width::W32 };
        let result = self.define(Class::Int, Instruction::new(Opcode::Extend(extension), widened).read(from));
        self.narrower.insert(result, (width, narrowed));
        self.sized(if signed { Width::W64 } else { width }, result)
    }

    pub fn zero_extend(&mut self, width: Width, value: Value) -> Value {
        self.extend(Extension::zero(width), value)
    }

    /// `old` with its low part replaced.
    pub fn deposit(&mut self, width: Width, old: Value, part: Value) -> Value {
        let (high, low) =
            (self.binary(And, Width::W64, old, Constant(!width.mask() as i64)), self.zero_extend(width, part));
        let whole = self.binary(Or, Width::W64, high, low);
        if let (Held(held), false) = (whole, whole == low || whole == high) {
            self.narrower.insert(held, (width, part));
        }
        whole
    }

    pub fn binary(&mut self, operator: BinaryOperator, width: Width, left: Value, right: Value) -> Value {
        let (mut left, mut right) = (self.narrowed(left, width), self.narrowed(right, width));
        let width = width.max(Width::W32);
        if matches!((operator, left), (Add | Multiply | And | Or | Xor, Constant(_))) {
            (left, right) = (right, left);
        }
        match (operator, left, right) {
            (_, Constant(left), Constant(right)) if let Some(result) = fold(operator, width, left, right) => {
                Constant(result)
            }
            (BinaryOperator::Shift(_), _, Constant(count)) if (count as u32).is_multiple_of(width.bits()) => {
                self.zero_extend(width, left)
            }
            (Add | Subtract | Or | Xor, _, Constant(0)) | (And, _, Constant(-1)) => self.zero_extend(width, left),
            (And | Or, ..) if left == right => self.zero_extend(width, left),
            (Subtract | Xor, ..) if left == right => Constant(0),
            (And | Multiply, _, Constant(0)) => Constant(0),
            (And, _, Constant(0xff)) => self.zero_extend(Width::W8, left),
            (And, _, Constant(0xffff)) => self.zero_extend(Width::W16, left),
            (And, _, Constant(0xffff_ffff)) => self.zero_extend(Width::W32, left),
            (Subtract, _, Constant(constant)) => self.binary(Add, width, left, Constant(constant.wrapping_neg())),
            (MultiplyHigh { .. } | Divide { .. }, ..) if let Some(pair) = self.isa.wide_pair => {
                self.widening(operator, width, [left, right], pair)
            }
            _ => self.encode_binary(operator, width, left, right),
        }
    }

    /// The constant, if the instruction can hold it.
    pub fn immediate(&self, operator: BinaryOperator, width: Width, value: Value) -> Option<i64> {
        let Constant(constant) = value else { return None };
        match operator {
            BinaryOperator::Shift(_) => Some((constant as u32 % width.bits()).into()),
            _ => (self.isa.fits_immediate)(operator, width, constant).then_some(constant),
        }
    }

    fn encode_binary(&mut self, operator: BinaryOperator, width: Width, left: Value, right: Value) -> Value {
        let instruction = Instruction::new(Opcode::Binary(operator), width).read(self.general(width, left));
        let constant = self.immediate(operator, width, right);
        let instruction = match (constant, operator, self.isa.shift_count) {
            (Some(constant), ..) => instruction.with(Argument::Immediate(constant)),
            (None, BinaryOperator::Shift(_), Some(count)) => {
                instruction.with_operand(Operand::reg_fixed_use(self.general(width, right), physical(count)))
            }
            _ => instruction.read(self.general(width, right)),
        };
        let has_own_result = operator == Add || (operator == Multiply && constant.is_some());
        let result = self.define_over((!has_own_result).then_some(0), Class::Int, instruction);
        self.sized(width, result)
    }

    /// `base + (index << shift)`.
    pub fn scaled_sum(&mut self, width: Width, base: Value, index: Value, shift: u8) -> Value {
        if !self.isa.index_shifts.contains(&shift) || matches!(base, Constant(_)) || matches!(index, Constant(_)) {
            let scaled = self.binary(LEFT, width, index, Constant(shift.into()));
            return self.binary(Add, width, base, scaled);
        }
        let (base, index) = (self.general(width, base), self.general(width, index));
        let width = width.max(Width::W32);
        let mut instruction = Instruction::new(Opcode::AddressOf, width);
        let index = Some((instruction.add_operand(Operand::reg_use(index)), shift));
        let base = Base::Register(instruction.add_operand(Operand::reg_use(base)));
        let result = self.define(Class::Int, instruction.with(Argument::Memory { base, index, displacement: 0 }));
        self.sized(width, result)
    }

    /// A product or a quotient that takes a fixed pair of registers.
    fn widening(&mut self, operator: BinaryOperator, width: Width, inputs: [Value; 2], pair: [Register; 2]) -> Value {
        let [left, right] = inputs.map(|input| self.general(width, input));
        let [unused, result] = [(); 2].map(|()| self.fresh(Class::Int));
        let [low, high] = pair.map(physical);
        let (wanted, other) = if matches!(operator, Divide { .. }) { (low, high) } else { (high, low) };
        let mut instruction = Instruction { is_pure: true, ..Instruction::new(Opcode::Binary(operator), width) };
        instruction.add_operand(Operand::reg_fixed_def(unused, other));
        let operands =
            [Operand::reg_fixed_use(left, low), Operand::reg_use_at_end(right), Operand::reg_fixed_def(result, wanted)];
        self.push(operands.into_iter().fold(instruction, Instruction::with_operand));
        self.sized(width, result)
    }

    pub fn unary(&mut self, operator: UnaryOperator, width: Width, from: Value) -> Value {
        let (from, width) = (self.narrowed(from, width), width.max(Width::W32));
        match (operator, from) {
            (UnaryOperator::Negate, Constant(_)) => return self.binary(Subtract, width, Constant(0), from),
            (UnaryOperator::Not, Constant(_)) => return self.binary(Xor, width, from, Constant(-1)),
            _ => {}
        }
        let from = self.general(width, from);
        let result = self.define_over(Some(0), Class::Int, Instruction::new(Opcode::Unary(operator), width).read(from));
        self.sized(width, result)
    }
}
