//! The code that makes a thread wait at a call or a return until it has been copied.
//!
//! It talks to the watcher through data of its patch, the mailbox. Only one thread waits each time that the
//! mailbox is armed, and not for long, so a process whose watcher has died loses a few seconds once.

use std::ops::RangeInclusive;

use regraft_ir::Condition::{Above, Equal, NotEqual};
use regraft_ir::{
    Architecture, BinaryOperator, BlockId, Body, Builder, Memory, Operand, Operation, Register, RegisterSet, Shift,
    Value,
};

/// Offsets in the mailbox.
pub mod mailbox {
    /// Not 0 while a thread is wanted.
    pub const ARMED: u64 = 0;
    /// The address of the waiting thread's [values](super::values). It goes on when this is cleared.
    pub const WAITING: u64 = 8;
    /// The process's id as it knows it. A child that it forks has nobody to wait for.
    pub const PID: u64 = 16;
    pub(super) const NAPS_LEFT: u64 = 24;
    /// A `timespec`, and after it a word that stays 0.
    pub const NAP: u64 = 32;
    /// A word by which the watcher knows where the mailbox is, and that it is still there.
    pub const SEAL: u64 = 56;
    /// The stack pointers of the calls that have left by a jump, by a hash.
    pub(super) const MARKS: u64 = 2048;
    pub const SIZE: u64 = 4096;
}

pub const NAP_NANOSECONDS: u64 = 1_000_000;
const MOST_NAPS: i64 = 5000;

pub enum Gate {
    /// Every thread that comes waits.
    Always,
    /// It waits if its result is among these.
    Returning(RangeInclusive<i64>),
    /// It notes that its result will come from the procedure that it jumps to.
    Jumping,
    /// Like `Returning`, but only if it came by such a jump.
    ReturningFor(RangeInclusive<i64>),
}

/// The general registers by number, with the stack pointer.
pub fn registers(architecture: Architecture) -> impl Iterator<Item = Register> {
    (0..=architecture.general_registers().count() as u8).map(Register::general)
}

/// What a gate is given: a number that tells the triggers apart, the [`registers`], and the mailbox's address.
pub fn values(architecture: Architecture, number: usize, mailbox: Value) -> Vec<Value> {
    let registers = registers(architecture).map(Value::Register);
    [Value::Constant(number as i64)].into_iter().chain(registers).chain([mailbox]).collect()
}

pub fn clobbers(architecture: Architecture) -> RegisterSet {
    let convention = architecture.convention();
    RegisterSet::of(&regraft_ir::abi::linux::system_calls(architecture).arguments)
        | regraft_ir::abi::linux::system_calls(architecture).clobbers
        | regraft_ir::abi::linux::system_calls(architecture).number
        | convention.results[0]
        | RegisterSet::FLAGS
}

pub fn build(architecture: Architecture, gate: &Gate) -> Body {
    let [_, t, u, _, values, page] = regraft_ir::abi::linux::system_calls(architecture).arguments;
    let mut code = Builder::new(architecture);
    let done = code.label();
    code.copy(values, architecture.convention().arguments[0]);
    code.copy(page, Memory::at(values, 8 + 8 * registers(architecture).count() as i64));
    let mut routine = Routine { code, architecture, values, page, t, u, done };
    match gate {
        Gate::Always => routine.wait(),
        Gate::Returning(results) => routine.wait_if_among(results),
        Gate::Jumping => {
            let mark = routine.find_mark();
            routine.code.copy(mark, t);
        }
        Gate::ReturningFor(results) => {
            routine.take_mark();
            routine.wait_if_among(results);
        }
    }
    routine.code.bind(done);
    routine.code.emit(Operation::Return, None);
    routine.code.finish()
}

struct Routine {
    code: Builder,
    architecture: Architecture,
    /// These two survive system calls.
    values: Register,
    page: Register,
    t: Register,
    u: Register,
    done: BlockId,
}

impl Routine {
    fn field(&self, offset: u64) -> Memory {
        Memory::at(self.page, offset as i64)
    }

    /// The program's value of a register.
    fn saved(&self, register: Register) -> Memory {
        Memory::at(self.values, 8 + 8 * i64::from(register.number()))
    }

    /// Leaves the program's stack pointer in `t`. It is the same at the jump and at the return.
    fn find_mark(&mut self) -> Memory {
        let Self { t, u, page, .. } = *self;
        self.code.copy(t, self.saved(self.architecture.convention().stack_pointer));
        // Threads' stacks differ in their upper bits, and calls in their lower ones.
        self.code.copy(u, t);
        self.code.update(u, BinaryOperator::Shift(Shift::Right), 9);
        self.code.update(u, BinaryOperator::Xor, t);
        self.code.update(u, BinaryOperator::And, (mailbox::SIZE - mailbox::MARKS - 8) as i64);
        self.code.update(u, BinaryOperator::Add, page);
        Memory::at(u, mailbox::MARKS as i64)
    }

    fn take_mark(&mut self) {
        let (mark, spare) = (self.find_mark(), regraft_ir::abi::linux::system_calls(self.architecture).arguments[3]);
        self.code.copy(spare, mark);
        self.code.jump_if(spare, NotEqual, self.t, self.done);
        self.store(mark, 0);
    }

    fn wait_if_among(&mut self, results: &RangeInclusive<i64>) {
        let Self { t, u, done, .. } = *self;
        let (&first, &last) = (results.start(), results.end());
        self.code.copy(t, self.saved(self.architecture.convention().results[0]));
        self.code.copy(u, first);
        self.code.update(t, BinaryOperator::Subtract, u);
        // A negative `int` may come with anything in the upper half of its register.
        if i32::try_from(first).is_ok_and(i32::is_negative) && i32::try_from(last).is_ok() {
            self.code.copy(u, i64::from(u32::MAX));
            self.code.update(t, BinaryOperator::And, u);
        }
        self.code.copy(u, last.wrapping_sub(first));
        self.code.jump_if(t, Above, u, done);
        self.wait();
    }

    fn wait(&mut self) {
        const WAIT_PRIVATELY: i64 = 128;
        let Self { t, page, values, done, .. } = *self;
        let convention = self.architecture.convention();
        let (getpid, futex) = if self.architecture == Architecture::Aarch64 { (172, 98) } else { (39, 202) };
        self.leave_unless(mailbox::ARMED);
        self.system_call(getpid);
        self.code.copy(t, self.field(mailbox::PID));
        self.code.jump_if(t, NotEqual, convention.results[0], done);
        self.code.copy(t, 0);
        self.code.emit(Operation::Exchange { register: t, memory: self.field(mailbox::ARMED) }, None);
        self.code.jump_if(t, Equal, 0, done);
        self.store(self.field(mailbox::NAPS_LEFT), MOST_NAPS);
        self.store(self.field(mailbox::WAITING), values);

        let (again, [word, operation, expected, limit, ..]) =
            (self.code.here(), regraft_ir::abi::linux::system_calls(self.architecture).arguments);
        self.code.offset(word, page, mailbox::NAP as i64 + 16);
        self.code.copy(operation, WAIT_PRIVATELY);
        self.code.copy(expected, 0);
        self.code.offset(limit, page, mailbox::NAP as i64);
        self.system_call(futex);
        // The watcher arms the mailbox again only after clearing this, and by then another thread may have set it.
        self.code.copy(t, self.field(mailbox::WAITING));
        self.code.jump_if(t, NotEqual, values, done);
        self.code.copy(t, self.field(mailbox::NAPS_LEFT));
        self.code.offset(t, t, -1);
        self.code.copy(self.field(mailbox::NAPS_LEFT), t);
        self.code.jump_if(t, NotEqual, 0, again);
        self.code.copy(self.field(mailbox::WAITING), t);
    }

    fn leave_unless(&mut self, offset: u64) {
        self.code.copy(self.t, self.field(offset));
        self.code.jump_if(self.t, Equal, 0, self.done);
    }

    fn store(&mut self, to: Memory, value: impl Into<Operand>) {
        self.code.copy(self.t, value);
        self.code.copy(to, self.t);
    }

    fn system_call(&mut self, number: i64) {
        self.code.copy(regraft_ir::abi::linux::system_calls(self.architecture).number, number);
        self.code.emit(Operation::SystemCall, None);
    }
}
