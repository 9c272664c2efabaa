//! Addresses, loads and stores.

use regalloc2::Operand;
use regraft_ir::BinaryOperator::{Add, Subtract};
use regraft_ir::{Extension, Fence, Target, Width};

use super::{Constant, Held, Selector, Value};
use crate::codegen::allocate::physical;
use crate::codegen::code::{Area, Argument, Base, Class, Instruction, Opcode, VirtualRegister};

/// A displacement below this stays in reach when the place of its area in the frame is added.
pub const NEAR: u64 = 1 << 23;

#[derive(Clone, Copy)]
pub enum Start {
    Value(Value),
    Area(Area),
    Target(Target),
}

/// `start + (index << shift) + displacement`.
#[derive(Clone, Copy)]
pub struct Location {
    pub start: Start,
    pub index: Option<(Value, u8)>,
    pub displacement: i64,
}

impl Location {
    pub fn at(start: Start, displacement: i64) -> Self {
        Self { start, index: None, displacement }
    }

    pub fn offset(self, bytes: i64) -> Self {
        Self { displacement: self.displacement + bytes, ..self }
    }
}

/// A location that one instruction can name.
#[derive(Clone, Copy)]
struct Mode {
    base: Result<VirtualRegister, Area>,
    index: Option<(VirtualRegister, u8)>,
    displacement: i64,
}

impl Instruction {
    fn at(mut self, Mode { base, index, displacement }: Mode) -> Self {
        let base = base.map_or_else(Base::Area, |base| Base::Register(self.add_operand(Operand::reg_use(base))));
        let index = index.map(|(index, shift)| (self.add_operand(Operand::reg_use(index)), shift));
        self.with(Argument::Memory { base, index, displacement })
    }
}

impl Selector {
    pub fn address(&mut self, width: Width, location: Location) -> Value {
        let (start, displacement) = match location.start {
            Start::Value(value) => (value, location.displacement),
            Start::Area(area) if location.displacement.unsigned_abs() < NEAR => {
                (self.address_of(Base::Area(area), location.displacement, None), 0)
            }
            Start::Area(area) => (self.address_of(Base::Area(area), 0, None), location.displacement),
            Start::Target(target) => (self.address_of(Base::Target, 0, Some(target)), location.displacement),
        };
        let indexed = location.index.map_or(start, |(index, shift)| self.scaled_sum(width, start, index, shift));
        self.binary(Add, width, indexed, Constant(displacement))
    }

    fn address_of(&mut self, base: Base, displacement: i64, target: Option<Target>) -> Value {
        let instruction = Instruction { target, ..Instruction::new(Opcode::AddressOf, Width::W64) };
        Held(self.define(Class::Int, instruction.with(Argument::Memory { base, index: None, displacement })))
    }

    fn mode(&mut self, size: Width, location: Location) -> Mode {
        let Location { start, index, displacement } = location;
        if !(self.isa.is_addressable)(size, &location) {
            let whole = self.address(Width::W64, location);
            return Mode { base: Ok(self.general(Width::W64, whole)), index: None, displacement: 0 };
        }
        let base = if let Start::Area(area) = start {
            Err(area)
        } else {
            let start = self.address(Width::W64, Location::at(start, 0));
            Ok(self.general(Width::W64, start))
        };
        Mode { base, index: index.map(|(index, shift)| (self.general(Width::W64, index), shift)), displacement }
    }

    /// `class` is where the value is likely to be wanted. A load that `is_pure` is dropped if nothing uses it.
    pub fn load(&mut self, extension: Extension, class: Class, location: Location, is_pure: bool) -> Value {
        let size = extension.from;
        let (instruction, class) = match extension {
            Extension { signed: true, .. } => (Instruction::new(Opcode::Extend(extension), Width::W64), Class::Int),
            _ if size < Width::W32 => (Instruction::new(Opcode::Extend(extension), Width::W32), Class::Int),
            _ => (Instruction::new(Opcode::Move, size), class),
        };
        let (mode, result) = (self.mode(size, location), self.fresh(class));
        self.push(Instruction { is_pure, ..instruction.at(mode).with_operand(Operand::reg_def(result)) });
        self.sized(if extension.signed { Width::W64 } else { size }, result)
    }

    pub fn load_word(&mut self, location: Location) -> Value {
        self.load(Extension::NONE, Class::Int, location, true)
    }

    /// `left` less the word at a location.
    pub fn subtract_word(&mut self, left: Value, location: Location) -> Value {
        if !self.isa.has_memory_operands {
            let right = self.load_word(location);
            return self.binary(Subtract, Width::W64, left, right);
        }
        let (left, mode) = (self.general(Width::W64, left), self.mode(Width::W64, location));
        let instruction = Instruction::new(Opcode::Binary(Subtract), Width::W64).read(left).at(mode);
        Held(self.define_over(Some(0), Class::Int, instruction))
    }

    pub fn store(&mut self, width: Width, location: Location, value: Value) {
        let (mode, instruction) = (self.mode(width, location), Instruction::new(Opcode::Move, width));
        let instruction = match self.narrowed(value, width) {
            Constant(constant) if (self.isa.stores_immediate)(constant) => {
                instruction.with(Argument::Immediate(constant))
            }
            Held(held) if width >= Width::W32 => instruction.read(held),
            value => instruction.read(self.general(width, value)),
        };
        self.push(instruction.at(mode));
    }

    pub fn fence(&mut self, fence: Fence) {
        if fence == Fence::All || !self.isa.orders_memory {
            self.push(Instruction::new(Opcode::Fence(fence), Width::W64));
        }
    }

    pub fn exchange(&mut self, location: Location, new: Value) -> Value {
        let (mode, new, old) = (self.mode(Width::W64, location), self.general(Width::W64, new), self.fresh(Class::Int));
        let instruction = Instruction::new(Opcode::Exchange, Width::W64).read(new).at(mode);
        self.push(instruction.with_operand(Operand::reg_reuse_def(old, 0)));
        Held(old)
    }

    pub fn compare_exchange(&mut self, width: Width, location: Location, expected: Value, new: Value) -> Value {
        let address = self.address(Width::W64, location);
        let address = self.general(Width::W64, address);
        let [expected, new] = [expected, new].map(|value| self.general(width, value));
        let (old, mut instruction) = (self.fresh(Class::Int), Instruction::new(Opcode::CompareExchange, width));
        // All are read again after the result is written, if the exchange has to be retried.
        let base = Base::Register(instruction.add_operand(Operand::reg_use_at_end(address)));
        let memory = Argument::Memory { base, index: None, displacement: 0 };
        let rest = match self.isa.exchange_register.map(physical) {
            Some(fixed) => [Operand::reg_fixed_use(expected, fixed), Operand::reg_fixed_def(old, fixed)],
            None => [Operand::reg_use_at_end(expected), Operand::reg_def(old)],
        };
        let instruction = instruction.with(memory).with_operand(Operand::reg_use_at_end(new));
        self.push(rest.into_iter().fold(instruction, Instruction::with_operand));
        self.sized(width, old)
    }

    pub fn thread(&mut self) -> Value {
        Held(self.define(Class::Int, Instruction::new(Opcode::ThreadIdentity, Width::W64)))
    }

    /// Keeps the stack pointer below a translated procedure's own.
    pub fn move_stack(&mut self, source_pointer: Value) {
        let (pointer, temporary) = (self.general(Width::W64, source_pointer), self.fresh(Class::Int));
        let instruction = Instruction::new(Opcode::MoveStack, Width::W64).read(pointer);
        self.push(instruction.with_operand(Operand::reg_def(temporary)));
    }
}
