//! Entering, calling and leaving, in the target's own slots.

use regalloc2::Operand;
use regraft_ir::abi::linux;
use regraft_ir::{Register, Signal, Target, Width};

use super::memory::{Location, Start};
use super::{Constant, Held, Selector, Value};
use crate::codegen::allocate::physical;
use crate::codegen::code::{Area, Argument, Base, Instruction, Opcode};
use crate::codegen::{Convention, Slot};

/// How many vector registers may hold arguments.
pub const FLOAT_ARGUMENTS: u8 = 8;

#[derive(Clone, Copy)]
pub enum Destination {
    Direct(Target),
    /// The address that is stored at a target.
    Stored(Target),
    Computed(Value),
    /// The address of a C function, which may be variadic.
    Foreign(Value),
    /// The address of a function of the operating system. See [`Isa::opaque_call`](super::Isa::opaque_call).
    System(Value),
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
    pub fn enter(&mut self, slots: impl Iterator<Item = Slot>) -> Filled {
        let (mut filled, mut on_stack) = (Filled::new(), Vec::new());
        let mut entry = Instruction::new(Opcode::Entry, Width::W64);
        for slot in slots {
            match slot {
                Slot::Register(register) => filled.push((slot, self.receive(&mut entry, register))),
                Slot::Stack(offset) => on_stack.push((slot, Location::at(Start::Area(Area::Incoming), offset))),
            }
        }
        self.push(entry);
        filled.extend(on_stack.into_iter().map(|(slot, location)| (slot, self.load_word(location))));
        filled
    }

    fn receive(&mut self, instruction: &mut Instruction, register: Register) -> Value {
        let value = self.fresh(physical(register).class());
        instruction.add_operand(Operand::reg_fixed_def(value, physical(register)));
        instruction.clobbers -= register;
        Held(value)
    }

    fn pass(&mut self, instruction: &mut Instruction, filled: &[(Slot, Value)]) {
        for &(slot, value) in filled {
            match slot {
                Slot::Register(register) => {
                    let value = self.register(physical(register).class(), Width::W64, value);
                    instruction.add_operand(Operand::reg_fixed_use(value, physical(register)));
                }
                Slot::Stack(offset) => {
                    self.code.frame.outgoing = self.code.frame.outgoing.max(offset + 8);
                    self.store(Width::W64, Location::at(Start::Area(Area::Outgoing), offset), value);
                }
            }
        }
    }

    fn transfer(&mut self, opcode: Opcode, destination: Destination, arguments: &Filled) -> Instruction {
        let plain = Instruction::new(opcode, Width::W64);
        let mut instruction = match destination {
            Destination::Direct(target) => Instruction { target: Some(target), ..plain },
            Destination::Stored(target) => {
                let word = Argument::Memory { base: Base::Target, index: None, displacement: 0 };
                Instruction { target: Some(target), ..plain.with(word) }
            }
            Destination::Computed(address) | Destination::Foreign(address) | Destination::System(address) => {
                let address = self.general(Width::W64, address);
                plain.with_operand(Operand::reg_fixed_use(address, physical(self.isa.call_destination)))
            }
        };
        self.pass(&mut instruction, arguments);
        if let (Destination::Foreign(_), Some(count)) = (destination, self.isa.vector_count) {
            self.pass(&mut instruction, &[(Slot::Register(count), Constant(FLOAT_ARGUMENTS.into()))]);
        }
        instruction
    }

    pub fn call(
        &mut self,
        convention: Convention,
        destination: Destination,
        arguments: &Filled,
        results: impl Iterator<Item = Slot>,
    ) -> Filled {
        let opcode = match destination {
            Destination::Direct(_) if !convention.aligns_stack => Opcode::LeafCall,
            Destination::System(_) => Opcode::Native(&self.isa.opaque_call),
            _ => Opcode::Call,
        };
        let mut call = Instruction { clobbers: convention.clobbers, ..self.transfer(opcode, destination, arguments) };
        let registers = results.filter_map(|slot| if let Slot::Register(it) = slot { Some(it) } else { None });
        let filled = registers.map(|register| (Slot::Register(register), self.receive(&mut call, register))).collect();
        self.code.frame.has_calls |= !matches!(opcode, Opcode::LeafCall);
        self.code.frame.outgoing = self.code.frame.outgoing.max(convention.home_area);
        self.push(call);
        filled
    }

    /// A system call of Linux. A `wrapper` takes the instruction's place, and changes no more than it would.
    pub fn system_call(&mut self, number: i64, arguments: &[Value], wrapper: Option<Target>) -> Value {
        let architecture = self.code.convention.architecture;
        let roles = linux::system_calls(architecture);
        let opcode = if wrapper.is_some() { Opcode::LeafCall } else { Opcode::SystemCall };
        let mut call = Instruction::new(opcode, Width::W64);
        (call.target, call.clobbers) = (wrapper, roles.clobbers);
        let inputs = std::iter::zip(roles.arguments, arguments.iter().copied());
        let inputs = inputs.chain([(roles.number, Constant(number))]);
        self.pass(&mut call, &Vec::from_iter(inputs.map(|(register, value)| (Slot::Register(register), value))));
        let result = self.receive(&mut call, architecture.convention().results[0]);
        self.push(call);
        result
    }

    /// Ends the block with a signal. If that is ignored, or its handler returns, a trap follows.
    pub fn raise(&mut self, signal: Signal) {
        if signal != self.isa.trap_signal {
            let architecture = self.code.convention.architecture;
            let thread = self.system_call(linux::GETTID.number(architecture), &[], None);
            self.system_call(linux::TKILL.number(architecture), &[thread, Constant(signal as i64)], None);
        }
        self.trap();
    }

    /// Every argument must be in a register.
    pub fn tail_call(&mut self, destination: Destination, arguments: &Filled) {
        let call = self.transfer(Opcode::TailCall, destination, arguments);
        self.push(call);
    }

    pub fn leave(&mut self, results: &Filled) {
        let mut instruction = Instruction::new(Opcode::Return, Width::W64);
        self.pass(&mut instruction, results);
        self.push(instruction);
    }
}
