//! A probe's call: it saves what is live and what the callee or the arguments would destroy, and nothing else.
//!
//! From the stack pointer up, its frame holds the link register, the values that wait in memory, the saved registers
//! and the flags. The red zone lies above it.

use regraft_ir::{
    Base, Callee, Convention, Extension, Index, Memory, Operand, Operation, Register, RegisterSet, Target, Value, Width,
};
use smallvec::SmallVec;

use super::Lowerer;
use crate::assembler::Assembler;
use crate::error::{Encoded, Unencodable};
use crate::isa::Machine;

struct SaveArea<'a> {
    machine: &'a dyn Machine,
    code: &'a mut Assembler,
    convention: &'static Convention,
    temporaries: [Register; 2],
    saved: SmallVec<[(Register, Memory); 16]>,
    /// Those that no longer hold the program's value.
    destroyed: RegisterSet,
    size: i64,
}

impl Lowerer<'_> {
    /// `live` is what is live after the probe.
    pub(super) fn probe(&mut self, callee: Callee, values: &[Value], live: RegisterSet) -> Encoded {
        let (convention, temporaries) = (self.body.architecture.convention(), self.machine.constants().temporaries);
        let (stack, [first, _]) = (convention.stack_pointer, temporaries);
        let count = if callee.takes_list { 1 } else { values.len() };
        let parameters = &convention.arguments[..count];
        let set_up = RegisterSet::of(parameters) | RegisterSet::of(&temporaries);
        let (mut read, mut variables) = (RegisterSet::NONE, RegisterSet::NONE);
        for value in values {
            read |= value.reads();
            variables |= if let Value::Variable(register) = *value { register.into() } else { RegisterSet::NONE };
        }
        let link = convention.link.map_or(RegisterSet::NONE, RegisterSet::from);
        let restored = (live & (callee.clobbers | set_up) & RegisterSet::GENERAL) | variables | link;
        let keeps_flags = (live & callee.clobbers).intersects(RegisterSet::FLAGS);

        let waits = |value: &Value| callee.takes_list || matches!(value, Value::Holds(_));
        let mut slots = (0..).map(|index| Memory::at(stack, 8 * index));
        let mut slot = || slots.next().expect("there is no last slot");
        let mut saved: SmallVec<[_; 16]> = link.iter().map(|register| (register, slot())).collect();
        let waiting: SmallVec<[_; 8]> = values.iter().map(|value| waits(value).then(&mut slot)).collect();
        saved.extend(((restored | (read & set_up)) - link).iter().map(|register| (register, slot())));
        let flags = slot();
        let size = (flags.displacement as u64 + 8).next_multiple_of(16) as i64 + i64::from(convention.red_zone);
        let (machine, code, destroyed) = (self.machine, &mut self.code, RegisterSet::NONE);
        let mut area = SaveArea { machine, code, convention, temporaries, saved, destroyed, size };

        area.move_stack(size)?;
        for (register, slot) in area.saved.clone() {
            area.copy(slot, register)?;
        }
        area.code.change_state(|state| state.is_link_on_stack = !link.is_empty());
        for (value, slot) in std::iter::zip(values, &waiting) {
            if let &Some(slot) = slot {
                area.load(first, value)?;
                area.copy(slot, first)?;
            }
        }
        if callee.takes_list {
            let list = waiting.first().copied().flatten().unwrap_or(flags);
            area.address(parameters[0], list, None)?;
        } else {
            for ((value, slot), &to) in std::iter::zip(values, &waiting).zip(parameters) {
                match *slot {
                    Some(slot) => area.copy(to, slot)?,
                    None => area.load(to, value)?,
                }
                area.destroyed |= to;
            }
        }
        if keeps_flags {
            machine.read_flags(area.code, first);
            area.copy(flags, first)?;
        }

        machine.far_branch(area.code, machine.constants().call, Target::Procedure(callee.procedure, 0));

        if keeps_flags {
            area.copy(first, flags)?;
            machine.write_flags(area.code, first);
        }
        for (register, slot) in area.saved.clone().into_iter().filter(|&(register, _)| restored.contains(register)) {
            area.copy(register, slot)?;
        }
        area.code.change_state(|state| state.is_link_on_stack = false);
        area.move_stack(-size)
    }
}

impl SaveArea<'_> {
    fn copy(&mut self, to: impl Into<Operand>, from: impl Into<Operand>) -> Encoded {
        let (to, from) = (to.into(), from.into());
        self.machine.operation(self.code, &Operation::Move { width: Width::W64, to, from }, None)
    }

    fn address(&mut self, to: Register, of: Memory, target: Option<Target>) -> Encoded {
        self.machine.operation(self.code, &Operation::AddressOf { width: Width::W64, to, of }, target)
    }

    fn move_stack(&mut self, down: i64) -> Encoded {
        let stack = self.convention.stack_pointer;
        self.address(stack, Memory::at(stack, -down), None)?;
        self.code.shift_stack(down as i32);
        Ok(())
    }

    fn slot(&self, register: Register) -> Memory {
        self.saved.iter().find(|&&(saved, _)| saved == register).expect("what is read and destroyed is saved").1
    }

    /// A register that holds the program's value of `register`: itself, or else `spare`.
    fn recall(&mut self, register: Register, spare: Register) -> Encoded<Register> {
        if !self.destroyed.contains(register) {
            return Ok(register);
        }
        self.copy(spare, self.slot(register))?;
        Ok(spare)
    }

    /// Computes a value without changing the flags.
    fn load(&mut self, to: Register, value: &Value) -> Encoded {
        let (stack, [_, spare]) = (self.convention.stack_pointer, self.temporaries);
        match *value {
            Value::Constant(constant) => self.copy(to, constant)?,
            Value::Register(register) if register == stack => self.address(to, Memory::at(stack, self.size), None)?,
            Value::Register(register) => match self.recall(register, to)? {
                held if held == to => {}
                held => self.copy(to, held)?,
            },
            Value::Variable(register) => self.address(to, self.slot(register), None)?,
            Value::Address(memory, target) | Value::Load(memory, target) => {
                self.load_address(to, memory, target)?;
                if matches!(value, Value::Load(..)) {
                    self.copy(to, Memory::at(to, 0))?;
                }
            }
            Value::ShiftedAddress(memory, target, shifted, bytes) => {
                self.load_address(to, memory, target)?;
                self.destroyed |= to;
                let held = self.recall(shifted.register(), spare)?;
                self.copy(spare, held)?;
                self.destroyed |= spare;
                self.machine.count_elements(self.code, shifted, bytes).ok_or(Unencodable::ShiftedAddress)?;
                let index = Index { register: spare, extension: Extension::NONE, shift: bytes.ilog2() as u8 };
                self.address(to, Memory { index: Some(index), ..Memory::at(to, 0) }, None)?;
            }
            Value::Holds(test) => {
                let unencodable = Unencodable::Operation(Operation::Branch(test));
                let form = self.machine.branch_form(test).ok_or(unencodable)?;
                // The test needs the register under its own name.
                for register in (value.reads() & self.destroyed).iter() {
                    self.copy(register, self.slot(register))?;
                }
                let held = if value.reads().contains(to) { spare } else { to };
                let done = self.code.here();
                self.copy(held, 1)?;
                self.code.branch(form, done);
                self.copy(held, 0)?;
                self.code.bind(done);
                self.copy(to, held)?;
                self.destroyed |= held;
            }
        }
        self.destroyed |= to;
        Ok(())
    }

    fn load_address(&mut self, to: Register, mut memory: Memory, target: Option<Target>) -> Encoded {
        let [_, spare] = self.temporaries;
        if let Some(index) = memory.index {
            // The base may need `to`, and be the register that the index is put in.
            self.destroyed |= RegisterSet::of(&[to, spare]) & memory.registers();
            memory.index = Some(Index { register: self.recall(index.register, spare)?, ..index });
            self.destroyed |= spare;
        }
        match memory.base {
            Base::Register(base) if base == self.convention.stack_pointer => memory.displacement += self.size,
            Base::Register(base) => memory.base = Base::Register(self.recall(base, to)?),
            Base::Thread => {
                self.machine.operation(self.code, &Operation::ThreadIdentity(to), None)?;
                memory.base = Base::Register(to);
            }
            Base::None if memory.index.is_none() => return self.copy(to, memory.displacement),
            Base::None | Base::Target => {}
        }
        self.address(to, memory, target)
    }
}
