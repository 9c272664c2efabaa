//! A builder with names for registers, system calls and strings.

use std::ops::{Deref, DerefMut};

use regraft_ir::{
    BinaryOperator, BlockId, Body, Builder, Condition, Memory, Operand, Operation, ProcedureId, Register, Target,
};

use super::Plan;
use super::linux::{self, Call};
use crate::argument::Argument;

pub const LEFT: BinaryOperator = BinaryOperator::Shift(regraft_ir::Shift::Left);
pub const RIGHT: BinaryOperator = BinaryOperator::Shift(regraft_ir::Shift::Right);

/// The registers that a routine uses, by role. The first six survive system calls.
#[derive(Clone, Copy)]
pub struct Registers {
    /// The address of the process's variables.
    pub state: Register,
    pub d: Register,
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
        let arguments: &[$crate::argument::Argument] = &[$($crate::argument::Argument::from($argument)),*];
        $routine.system_call($call, arguments)
    }};
}
pub(super) use system_call;

pub struct Routine<'a> {
    builder: Builder,
    pub plan: &'a Plan,
    pub registers: Registers,
    texts: &'a mut Vec<u8>,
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
    /// The strings that it refers to are added to `texts`.
    pub fn new(plan: &'a Plan, texts: &'a mut Vec<u8>) -> Self {
        let convention = plan.architecture.convention();
        let [state, d, file, a, b, c] = std::array::from_fn(|index| convention.preserved[index]);
        let [_, t, u, _, _, result] = regraft_ir::abi::linux::system_calls(plan.architecture).arguments;
        let registers = Registers { state, d, file, a, b, c, result, t, u };
        Self { builder: Builder::new(plan.architecture), plan, registers, texts }
    }

    pub fn finish(self) -> Body {
        self.builder.finish()
    }

    /// Makes `inner` the whole of a procedure that changes no general register. It finds `state` loaded.
    pub fn keeping_registers(&mut self, inner: impl FnOnce(&mut Self)) {
        let architecture = self.plan.architecture;
        let unused = &architecture.convention().preserved[6..];
        let saved: Vec<_> = architecture.general_registers().filter(|register| !unused.contains(register)).collect();
        saved.iter().for_each(|&register| self.save(register));
        let (state, variables) = (self.registers.state, self.plan.variable(0));
        self.address_of(state, variables);
        inner(self);
        saved.iter().rev().for_each(|&register| self.restore(register));
        self.emit(Operation::Return, None);
    }

    /// A call from a procedure that has not saved its return address.
    pub fn call(&mut self, callee: ProcedureId) {
        let link = self.plan.architecture.convention().link;
        link.iter().for_each(|&link| self.save(link));
        self.emit(Operation::Call, Some(Target::Procedure(callee, 0)));
        link.iter().for_each(|&link| self.restore(link));
    }

    /// One of the process's variables.
    pub fn variable(&self, offset: i64) -> Memory {
        Memory::at(self.registers.state, offset)
    }

    pub fn get(&mut self, to: Register, variable: i64) {
        let variable = self.variable(variable);
        self.copy(to, variable);
    }

    pub fn set(&mut self, variable: i64, from: impl Into<Operand>) {
        let variable = self.variable(variable);
        self.copy(variable, from);
    }

    /// It changes `t`.
    pub fn jump_if_set(&mut self, variable: i64, to: BlockId) {
        let t = self.registers.t;
        self.get(t, variable);
        self.jump_if(t, Condition::NotEqual, 0, to);
    }

    /// `to = min(to, limit)`, without signs.
    pub fn lower_to(&mut self, to: Register, limit: Register) {
        let done = self.label();
        self.jump_if(to, Condition::BelowOrEqual, limit, done);
        self.copy(to, limit);
        self.bind(done);
    }

    /// Leaves one of the process's soft limits in `t`. It is all ones if there is none.
    pub fn limit(&mut self, resource: i64) {
        let (t, address) = (self.registers.t, self.registers.u);
        let stack_pointer = self.plan.architecture.convention().stack_pointer;
        self.copy(t, -1);
        self.push(t);
        self.push(t);
        self.offset(address, stack_pointer, 0);
        let fourth = regraft_ir::abi::linux::system_calls(self.plan.architecture).arguments[3];
        self.copy(fourth, address);
        system_call!(self, linux::PRLIMIT, 0, resource, 0);
        self.pop(t);
        self.pop(address);
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> Target {
        let target = Target::Data(self.plan.texts, self.texts.len() as i32);
        self.texts.extend(text.as_ref().iter().chain(&[0]));
        target
    }

    pub fn load(&mut self, to: Register, argument: Argument) {
        argument.load(&mut self.builder, to, self.registers.state);
    }

    /// `to += amount`, for an amount of any size. It changes `t`.
    pub fn add_large(&mut self, to: Register, amount: i64) {
        let t = self.registers.t;
        self.copy(t, amount);
        self.update(to, BinaryOperator::Add, t);
    }

    /// Arguments may use only the registers that survive system calls.
    pub fn system_call(&mut self, call: Call, arguments: &[Argument]) {
        let (convention, result) = (self.plan.architecture.convention(), self.registers.result);
        let calls = regraft_ir::abi::linux::system_calls(self.plan.architecture);
        std::iter::zip(calls.arguments, arguments).for_each(|(register, &argument)| self.load(register, argument));
        let number = call.number(self.plan.architecture);
        self.copy(calls.number, number);
        let maker = self.plan.system_call;
        self.emit(if maker.is_some() { Operation::Call } else { Operation::SystemCall }, maker);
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
