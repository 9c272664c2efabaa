//! A builder with names for registers, system calls and strings.

use std::ops::{Deref, DerefMut};

use regraft_ir::{
    Architecture, BinaryOperator, BlockId, Body, Builder, Condition, Memory, Operation, Register, Target,
};

use super::Plan;
use super::linux::Call;
use crate::argument::Argument;

/// The registers that a routine uses, by role. The first six survive system calls.
#[derive(Clone, Copy)]
pub struct Registers {
    /// The address of the process's variables.
    pub state: Register,
    /// The area that is being attached.
    pub area: Register,
    pub file: Register,
    pub a: Register,
    pub b: Register,
    pub c: Register,
    /// What the last system call returned.
    pub result: Register,
    pub t: Register,
    pub u: Register,
}

/// Makes a system call with arguments of mixed kinds.
macro_rules! system_call {
    ($routine:expr, $call:expr $(, $argument:expr)*) => {{
        let arguments = [$($crate::argument::Argument::from($argument)),*];
        $routine.system_call($call, &arguments)
    }};
}
pub(super) use system_call;

pub struct Routine<'a> {
    builder: Builder,
    pub architecture: Architecture,
    pub plan: &'a Plan,
    pub registers: Registers,
    texts: Vec<u8>,
}

impl Deref for Routine<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Routine<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl<'a> Routine<'a> {
    pub fn new(architecture: Architecture, plan: &'a Plan) -> Self {
        let convention = architecture.convention();
        let [state, area, file, a, b, c] = std::array::from_fn(|index| convention.preserved[index]);
        let [_, t, u, _, _, result] = convention.system_call_arguments;
        let registers = Registers { state, area, file, a, b, c, result, t, u };
        Self { builder: Builder::new(architecture), architecture, plan, registers, texts: Vec::new() }
    }

    /// The body, and the strings that it refers to.
    pub fn finish(self) -> (Body, Vec<u8>) {
        (self.builder.finish(), self.texts)
    }

    /// Every register that a routine may change.
    pub fn used_registers(&self) -> Vec<Register> {
        let convention = self.architecture.convention();
        let all = regraft_ir::RegisterSet::of(&convention.preserved[..6])
            | regraft_ir::RegisterSet::of(&convention.system_call_arguments)
            | convention.system_call_clobbers
            | convention.system_call_number;
        all.iter().collect()
    }

    /// One of the process's variables.
    pub fn variable(&self, offset: i64) -> Memory {
        Memory::at(self.registers.state, offset)
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> Target {
        let target = Target::Data(self.plan.texts, self.texts.len() as i32);
        self.texts.extend(text.as_ref().iter().chain(&[0]));
        target
    }

    pub fn load(&mut self, to: Register, argument: Argument) {
        argument.load(&mut self.builder, to, self.registers.state);
    }

    /// Stores a constant. It changes `t`.
    pub fn store(&mut self, to: Memory, value: i64) {
        let t = self.registers.t;
        self.copy(t, value);
        self.copy(to, t);
    }

    /// `to += amount`, for an amount of any size. It changes `t`.
    pub fn add_large(&mut self, to: Register, amount: i64) {
        let t = self.registers.t;
        self.copy(t, amount);
        self.update(to, BinaryOperator::Add, t);
    }

    /// Arguments may use only the registers that survive system calls.
    pub fn system_call(&mut self, call: Call, arguments: &[Argument]) {
        let (convention, result) = (self.architecture.convention(), self.registers.result);
        std::iter::zip(convention.system_call_arguments, arguments)
            .for_each(|(register, &argument)| self.load(register, argument));
        let number = call.number(self.architecture);
        self.copy(convention.system_call_number, number);
        self.emit(Operation::SystemCall, None);
        self.copy(result, convention.results[0]);
    }

    pub fn jump_if_failed(&mut self, to: BlockId) {
        let result = self.registers.result;
        self.jump_if(result, Condition::Less, 0, to);
    }

    /// Copies the string at `t` to `end`, and leaves `end` at the copy's terminator. It changes `t` and `u`.
    pub fn append(&mut self, end: Register) {
        let Registers { t, u, .. } = self.registers;
        let (again, done) = (self.here(), self.label());
        self.load_byte(u, Memory::at(t, 0));
        self.store_byte(Memory::at(end, 0), u);
        self.jump_if(u, Condition::Equal, 0, done);
        self.offset(t, t, 1);
        self.offset(end, end, 1);
        self.jump(again);
        self.bind(done);
    }

    pub fn append_text(&mut self, end: Register, text: impl AsRef<[u8]>) {
        let (t, text) = (self.registers.t, self.text(text));
        self.address_of(t, text);
        self.append(end);
    }
}
