//! Entering, calling and leaving, in the target's own slots.

use regalloc2::{Operand, RegClass};
use regraft_ir::{Operation, Register, Target, Width};

use super::memory::{Location, Start};
use super::{Constant, Form, Held, Selector, Value};
use crate::translate::code::{Area, Kind};
use crate::translate::convention::{FLOAT_ARGUMENTS, Slot, VECTOR_COUNT};
use crate::translate::registers::{self, physical};

#[derive(Clone, Copy)]
pub enum Destination {
    /// A translated procedure.
    Own(Target),
    /// Code that follows the C convention.
    Foreign(Value),
}

/// Values, by where they are.
pub type Filled = Vec<(Slot, Value)>;

/// What a slot holds. If it was not filled, any value will do.
pub fn find(filled: &Filled, slot: Slot) -> Value {
    filled.iter().find(|&&(other, _)| other == slot).map_or(Constant(0), |&(_, value)| value)
}

pub fn fits_in_registers(filled: &Filled) -> bool {
    filled.iter().all(|(slot, _)| matches!(slot, Slot::Register(_)))
}

impl Selector {
    /// Must come first.
    pub(super) fn enter(&mut self, slots: impl Iterator<Item = Slot>) -> Filled {
        let (mut form, mut filled, mut on_stack) = (Form::default(), Filled::new(), Vec::new());
        for slot in slots {
            match slot {
                Slot::Register(register) => filled.push((slot, self.receive(&mut form, register))),
                Slot::Stack(offset) => on_stack.push((slot, Location::at(Start::Area(Area::Incoming), offset))),
            }
        }
        self.push(Kind::Entry, form);
        filled.extend(on_stack.into_iter().map(|(slot, location)| (slot, self.load_word(location))));
        filled
    }

    fn receive(&mut self, form: &mut Form, register: Register) -> Value {
        let value = self.fresh(physical(register).class());
        form.operands.push(Operand::reg_fixed_def(value, physical(register)));
        form.clobbers.remove(physical(register));
        Held(value)
    }

    fn pass(&mut self, form: &mut Form, filled: &Filled) {
        for &(slot, value) in filled {
            match slot {
                Slot::Register(register) => {
                    let value = self.register(physical(register).class(), Width::W64, value);
                    form.operands.push(Operand::reg_fixed_use(value, physical(register)));
                }
                Slot::Stack(offset) => {
                    self.code.frame.outgoing = self.code.frame.outgoing.max(offset + 8);
                    self.store(Width::W64, Location::at(Start::Area(Area::Outgoing), offset), value);
                }
            }
        }
    }

    /// The operands of a call, and the register that it goes through.
    fn prepare(&mut self, destination: Destination, arguments: &Filled) -> (Form, Option<Register>) {
        let mut form = Form::default();
        let through = match destination {
            Destination::Own(target) => {
                form.target = Some(target);
                None
            }
            Destination::Foreign(address) => {
                let address = self.register(RegClass::Int, Width::W64, address);
                Some(form.add(Operand::reg_fixed_use(address, physical(registers::destination(self.target)))))
            }
        };
        self.pass(&mut form, arguments);
        if through.is_some() && self.is_x86() {
            self.pass(&mut form, &vec![(Slot::Register(VECTOR_COUNT), Constant(FLOAT_ARGUMENTS.into()))]);
        }
        (form, through)
    }

    pub(super) fn call(
        &mut self,
        destination: Destination,
        arguments: &Filled,
        results: impl Iterator<Item = Slot>,
    ) -> Filled {
        let (mut form, through) = self.prepare(destination, arguments);
        form.clobbers = registers::clobbered_by_calls(self.target);
        let mut filled = Filled::new();
        for slot in results {
            let Slot::Register(register) = slot else { continue };
            filled.push((slot, self.receive(&mut form, register)));
        }
        self.code.frame.has_calls = true;
        self.push(
            Kind::Effect(through.map_or(Operation::Call, |through| Operation::IndirectCall(through.into()))),
            form,
        );
        filled
    }

    /// Every argument must be in a register.
    pub(super) fn tail_call(&mut self, destination: Destination, arguments: &Filled) {
        let (form, through) = self.prepare(destination, arguments);
        self.push(
            Kind::Leave(through.map_or(Operation::Jump, |through| Operation::IndirectJump(through.into()))),
            form,
        );
    }

    pub(super) fn leave(&mut self, results: &Filled) {
        let mut form = Form::default();
        self.pass(&mut form, results);
        self.push(Kind::Leave(Operation::Return), form);
    }
}
