//! Addresses, loads and stores.

use regalloc2::{Operand as Slot, RegClass, VReg};
use regraft_ir::BinaryOperator::Add;
use regraft_ir::{Base, Extension, Fence, Index, Memory, Operation, Register, Target, Width};

use super::{Constant, Form, Held, Selector, Value};
use crate::translate::code::{Area, Kind};
use crate::translate::registers::physical;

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
}

/// A location that one instruction can name.
struct Mode {
    base: Result<VReg, Area>,
    index: Option<(VReg, u8)>,
    displacement: i64,
}

impl Mode {
    fn memory(&self, form: &mut Form) -> Memory {
        let base = self.base.map_or_else(Area::register, |base| form.read(base));
        let index =
            self.index.map(|(index, shift)| Index { register: form.read(index), extension: Extension::NONE, shift });
        Memory { base: Base::Register(base), index, displacement: self.displacement }
    }
}

impl Selector {
    pub(super) fn address(&mut self, width: Width, location: Location) -> Value {
        let (start, displacement) = match location.start {
            Start::Value(value) => (value, location.displacement),
            Start::Area(area) if i32::try_from(location.displacement).is_ok_and(|near| near.abs() < 1 << 23) => {
                (self.address_of(Memory::at(area.register(), location.displacement), None), 0)
            }
            Start::Area(area) => (self.address_of(Memory::at(area.register(), 0), None), location.displacement),
            Start::Target(target) => (self.address_of(Memory::TARGET, Some(target)), location.displacement),
        };
        let indexed = location.index.map_or(start, |(index, shift)| self.scaled_sum(width, start, index, shift));
        self.binary(Add, width, indexed, displacement.into())
    }

    fn address_of(&mut self, of: Memory, target: Option<Target>) -> Value {
        Held(self.define(RegClass::Int, |form, to| {
            form.target = target;
            Operation::AddressOf { width: Width::W64, to: form.write(to), of }
        }))
    }

    fn mode(&mut self, size: Width, location: Location) -> Mode {
        let Location { start, index, displacement } = location;
        let is_near = displacement.unsigned_abs() < 1 << 23;
        let is_direct = match (index, start) {
            _ if self.is_x86() => is_near && index.is_none_or(|(_, shift)| shift <= 3),
            (None, Start::Area(_)) => is_near,
            (None, _) => (-256..256).contains(&displacement) || displacement & !(0xfff << size as u8) == 0,
            (Some(_), Start::Area(_)) => false,
            (Some((_, shift)), _) => displacement == 0 && (shift == 0 || shift == size as u8),
        };
        if !is_direct {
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

    /// `class` is where the value is likely to be wanted. A load that `may_go` is dropped if nothing uses it.
    pub(super) fn load(&mut self, extension: Extension, class: RegClass, location: Location, may_go: bool) -> Value {
        let size = extension.from;
        let class = if size < Width::W32 || extension.signed { RegClass::Int } else { class };
        let (mode, result, mut form) = (self.mode(size, location), self.fresh(class), Form::default());
        let (from, to) = (mode.memory(&mut form).into(), form.write(result));
        let operation = match extension {
            Extension { signed: true, .. } => Operation::Extend { width: Width::W64, to, from, extension },
            _ if size < Width::W32 => Operation::Extend { width: Width::W32, to, from, extension },
            _ => Operation::Move { width: size, to: to.into(), from },
        };
        self.push(if may_go { Kind::Pure(operation) } else { Kind::Effect(operation) }, form);
        self.sized(if extension.signed { Width::W64 } else { size }, result)
    }

    pub(super) fn load_word(&mut self, location: Location) -> Value {
        self.load(Extension::NONE, RegClass::Int, location, true)
    }

    pub(super) fn store(&mut self, width: Width, location: Location, value: Value) {
        let (mode, mut form) = (self.mode(width, location), Form::default());
        let from = match self.narrowed(value, width) {
            Constant(constant) if constant == 0 || (self.is_x86() && i32::try_from(constant).is_ok()) => {
                constant.into()
            }
            Held(held) if width >= Width::W32 => form.read(held).into(),
            value => form.read(self.general(width, value)).into(),
        };
        let to = mode.memory(&mut form).into();
        self.push(Kind::Effect(Operation::Move { width, to, from }), form);
    }

    pub(super) fn fence(&mut self, fence: Fence) {
        if fence == Fence::All || !self.is_x86() {
            self.push(Kind::Effect(Operation::Fence(fence)), Form::default());
        }
    }

    pub(super) fn compare_exchange(&mut self, width: Width, location: Location, expected: Value, new: Value) -> Value {
        let address = self.address(Width::W64, location);
        let (address, expected, new) =
            (self.general(Width::W64, address), self.general(width, expected), self.general(width, new));
        let (result, mut form) = (self.fresh(RegClass::Int), Form::default());
        // All are read again after the result is written, if the exchange has to be retried.
        let [base, new] = [address, new].map(|value| form.add(Slot::reg_use_at_end(value)));
        let (expected, old) = if self.is_x86() {
            let rax = physical(Register::general(0));
            (form.add(Slot::reg_fixed_use(expected, rax)), form.add(Slot::reg_fixed_def(result, rax)))
        } else {
            (form.add(Slot::reg_use_at_end(expected)), form.write(result))
        };
        self.push(
            Kind::Effect(Operation::CompareExchange { width, old, memory: Memory::at(base, 0), expected, new }),
            form,
        );
        self.sized(width, result)
    }

    pub(super) fn thread(&mut self) -> Value {
        Held(self.define(RegClass::Int, |form, to| Operation::ThreadIdentity(form.write(to))))
    }
}
