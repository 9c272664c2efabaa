//! The code that makes a thread wait at a call or a return until it has been copied.
//!
//! It talks to the watcher through data of its patch, the mailbox. Only one thread waits each time that the
//! mailbox is armed, and not for long, so a process whose watcher has died loses a few seconds once. It also
//! leaves when the patch is undone, so that the pages can be unmapped.

use std::ops::RangeInclusive;

use regraft_injector::requests::State;
use regraft_ir::abi::linux;
use regraft_ir::{Architecture, Body, Register, RegisterSet, Value};
use regraft_writer::codegen::{Builder, Convention, Label, Place, Word};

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
    /// The address of the word that holds the patch's state. It is 0 for a moment if the patch is applied again.
    pub const STATE: u64 = 64;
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

/// What a gate changes: no more than a system call does.
pub fn clobbers(architecture: Architecture) -> RegisterSet {
    let calls = linux::system_calls(architecture);
    RegisterSet::of(&calls.arguments) | calls.clobbers | calls.number | RegisterSet::FLAGS
}

pub fn build(architecture: Architecture, gate: &Gate) -> Body {
    let code = Builder::new(Convention::clobbering(architecture, clobbers(architecture)), 1);
    let values = code.parameter(0);
    let mailbox = values.at(8 + 8 * registers(architecture).count() as i64).load();
    code.block(|done| {
        let routine = Routine { code: &code, values, mailbox, done };
        match gate {
            Gate::Always => routine.wait(),
            Gate::Returning(results) => routine.wait_if_among(results),
            Gate::Jumping => routine.mark().store(routine.stack_pointer()),
            Gate::ReturningFor(results) => {
                let mark = routine.mark();
                code.jump_if(mark.load().differs_from(routine.stack_pointer()), done);
                mark.store(0);
                routine.wait_if_among(results);
            }
        }
    });
    code.finish()
}

struct Routine<'b> {
    code: &'b Builder,
    /// The address of the gate's [`values`].
    values: Word<'b>,
    mailbox: Word<'b>,
    done: Label,
}

impl<'b> Routine<'b> {
    fn field(&self, offset: u64) -> Place<'b> {
        self.mailbox.at(offset as i64)
    }

    /// The program's value of a register.
    fn saved(&self, register: Register) -> Word<'b> {
        self.values.at(8 + 8 * i64::from(register.number())).load()
    }

    /// The program's, which is the same at a jump and at the return that follows.
    fn stack_pointer(&self) -> Word<'b> {
        self.saved(self.code.architecture().convention().stack_pointer)
    }

    fn mark(&self) -> Place<'b> {
        let stack = self.stack_pointer();
        // Threads' stacks differ in their upper bits, and calls in their lower ones.
        let offset = (stack >> 9 ^ stack) & (mailbox::SIZE - mailbox::MARKS - 8);
        (self.mailbox + offset).at(mailbox::MARKS as i64)
    }

    fn wait_if_among(&self, results: &RangeInclusive<i64>) {
        let (&first, &last) = (results.start(), results.end());
        let mut distance = self.saved(self.code.architecture().convention().results[0]) - first;
        // A negative `int` may come with anything in the upper half of its register.
        if i32::try_from(first).is_ok_and(i32::is_negative) && i32::try_from(last).is_ok() {
            distance = distance & u32::MAX;
        }
        self.code.jump_if(distance.above(last.wrapping_sub(first)), self.done);
        self.wait();
    }

    fn wait(&self) {
        const FUTEX_WAIT_PRIVATE: i64 = 128;
        let Self { code, values, done, .. } = *self;
        let [getpid, futex] = [linux::GETPID, linux::FUTEX].map(|call| call.number(code.architecture()));
        let [armed, waiting, nap] = [mailbox::ARMED, mailbox::WAITING, mailbox::NAP].map(|offset| self.field(offset));
        code.jump_if(armed.load().equals(0), done);
        code.jump_if(code.system_call(getpid, &[], None).differs_from(self.field(mailbox::PID).load()), done);
        code.jump_if(armed.exchange(0).equals(0), done);
        let naps_left = self.field(mailbox::NAPS_LEFT);
        naps_left.store(MOST_NAPS);
        waiting.store(values);
        code.repeat(|_, has_waited| {
            code.system_call(futex, &[&nap.at(16), &FUTEX_WAIT_PRIVATE, &0, &nap], None);
            // The watcher arms the mailbox again only after clearing this, and by then another thread may have set it.
            code.jump_if(waiting.load().differs_from(values), done);
            let state = self.field(mailbox::STATE).load();
            code.jump_if(state.equals(0), has_waited);
            code.jump_if(state.at(0).load().differs_from(State::Applied as i64), has_waited);
            let left = naps_left.load() - 1;
            naps_left.store(left);
            code.jump_if(left.equals(0), has_waited);
        });
        waiting.store(0);
    }
}
