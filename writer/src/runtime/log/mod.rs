//! The procedures that append an event to the log, built as IR for every instruction set.
//!
//! A thread finds its *entry* in a table of the process by its identity. The entry's cursor says where the thread's
//! next event goes and how much room is left, in one word, so one addition reserves a place even if a signal comes.
//!
//! A child inherits its parent's entry, and a thread that of one which has ended. Asking the kernel who is running
//! would cost more than all the rest, so that is done only after a pause, which starting any thread or process takes.

mod native;
mod pause;

use regraft_ir::BinaryOperator::{Add, And, Multiply, Or, Subtract};
use regraft_ir::Condition::{Above, Below, Equal, NotEqual};
use regraft_ir::event_log::{COUNT_BITS, DROPPED, STACK_BITS, TICK_BITS};
use regraft_ir::{
    Architecture, BinaryOperator, BlockId, Body, Builder, Callee, Component, Contents, Data, DataId, Memory, Operand,
    Operation, Procedure, Register, RegisterSet, Shift, Target,
};

use super::linux::{self, Call};
use native::Rivals;

const LEFT: BinaryOperator = BinaryOperator::Shift(Shift::Left);
const RIGHT: BinaryOperator = BinaryOperator::Shift(Shift::Right);

const HASH_BITS: i64 = 14;
const GOLDEN_RATIO: i64 = 0x9e37_79b9_7f4a_7c15_u64 as i64;
/// The search for an entry does not wrap, so the last hashes have some to spare.
const TABLE_SIZE: i64 = ((1 << HASH_BITS) + 64) * entry::SIZE;

mod entry {
    /// Above [`OFFSET_SHIFT`](super::OFFSET_SHIFT), an offset in the log. The rest reaches [`FULL`](super::FULL) when
    /// that passes the chunk's end.
    pub const CURSOR: i64 = 0;
    pub const IDENTITY: i64 = 8;
    pub const LAST_TICKS: i64 = 16;
    /// It is 0 at first, so the first event follows a pause.
    pub const LONGEST_PAUSE: i64 = 24;
    pub const THREAD: i64 = 32;
    /// The thread before, which comes back if this one is the child of a `vfork`.
    pub const EARLIER_THREAD: i64 = 40;
    pub const CHUNK: i64 = 48;
    pub const CLAIMS: i64 = 56;
    pub const SIZE: i64 = 64;
}

const OFFSET_SHIFT: i64 = 24;
const FULL: i64 = 1 << (OFFSET_SHIFT - 1);

/// What probes call. The first value is an event's [`head`](regraft_ir::event_log::head), and the second is the stack
/// pointer.
#[derive(Clone, Copy, Debug)]
pub struct Loggers {
    pub without_words: Callee,
    /// As many more values follow as the head says.
    pub with_words: Callee,
}

/// Where a log is.
#[derive(Clone, Copy)]
pub struct Place {
    pub data: DataId,
    /// A word that is not 0 if the memory is not shared with anyone who would read it.
    pub is_lost: i32,
    pub start: i32,
    pub size: u64,
}

pub fn add(component: &mut Component, place: Place) -> Loggers {
    let contents = Contents::Zeroed(TABLE_SIZE as u64);
    let table = component.data.push(Data { name: "regraft_threads".into(), contents, alignment: entry::SIZE as u64 });
    let mut add = |name, takes_list| {
        let logger = Logger::new(component, place, Target::Data(table, 0), takes_list);
        let clobbers = logger.clobbers() | RegisterSet::FLAGS;
        Callee { procedure: component.procedures.push(Procedure::added(name, logger.build())), clobbers, takes_list }
    };
    Loggers { without_words: add("regraft_log", false), with_words: add("regraft_log_words", true) }
}

#[derive(Clone, Copy)]
struct Registers {
    head: Register,
    stack: Register,
    list: Register,
    entry: Register,
    now: Register,
    /// Reading the clock may change it.
    t: Register,
    u: Register,
}

struct Logger {
    code: Builder,
    architecture: Architecture,
    registers: Registers,
    place: Place,
    table: Target,
    takes_list: bool,
    /// Whether a thread may have no storage of its own, so that only the kernel can tell it from others.
    asks_kernel: bool,
}

impl Logger {
    fn new(component: &Component, place: Place, table: Target, takes_list: bool) -> Self {
        let architecture = component.architecture;
        let [head, stack, t, entry, u, list] = std::array::from_fn(|index| architecture.convention().arguments[index]);
        let registers = Registers { head, stack, list, entry, now: native::temporaries(architecture).0, t, u };
        let (code, asks_kernel) = (Builder::new(architecture), component.manages_threads);
        Self { code, architecture, registers, place, table, takes_list, asks_kernel }
    }

    fn clobbers(&self) -> RegisterSet {
        let Registers { head, stack, list, entry, t, u, .. } = self.registers;
        let own = RegisterSet::of(&[head, stack, entry, t, u]) | native::temporaries(self.architecture).1;
        if self.takes_list { own | list } else { own }
    }

    fn build(mut self) -> Body {
        let Registers { head, stack, list, entry, now, t, u } = self.registers;
        let [compare, other, found, paused, store, dropped] = std::array::from_fn(|_| self.code.label());
        if self.takes_list {
            self.code.copy(list, head);
            self.code.copy(head, Memory::at(list, 0));
            self.code.copy(stack, Memory::at(list, 8));
        }
        self.identify();
        let code = &mut self.code;
        code.copy(entry, GOLDEN_RATIO);
        code.update(entry, Multiply, u);
        code.update(entry, RIGHT, 64 - HASH_BITS);
        code.update(entry, LEFT, i64::from(entry::SIZE.ilog2()));
        code.address_of(t, self.table);
        code.update(entry, Add, t);
        code.bind(compare);
        code.copy(t, Memory::at(entry, entry::IDENTITY));
        code.jump_if(t, NotEqual, u, other);

        code.bind(found);
        native::ticks(code, self.architecture);
        code.copy(t, now);
        code.copy(u, Memory::at(entry, entry::LAST_TICKS));
        code.update(t, Subtract, u);
        code.copy(u, Memory::at(entry, entry::LONGEST_PAUSE));
        code.jump_if(t, Above, u, paused);
        code.copy(Memory::at(entry, entry::LAST_TICKS), now);
        self.reserve(entry, 1, paused);
        self.code.bind(store);
        self.store();

        self.code.bind(other);
        self.claim(compare, found, dropped);
        self.code.bind(paused);
        pause::resume(&mut self);
        self.code.jump_if(u, NotEqual, 0, store);
        self.code.bind(dropped);
        self.code.address_of(entry, self.log(DROPPED));
        self.code.copy(u, 1);
        self.fetch_add(u, entry, Rivals::Threads);
        self.code.emit(Operation::Return, None);
        self.code.finish()
    }

    /// Leaves the thread's identity in `u`.
    fn identify(&mut self) {
        if !self.asks_kernel {
            return self.code.emit(Operation::ThreadIdentity(self.registers.u), None);
        }
        self.keeping(RegisterSet::NONE, |this| {
            let result = this.system_call(linux::GETTID, &[]);
            this.code.copy(this.registers.u, result);
        });
    }

    /// Takes an entry that has another identity if it is free, or else goes on to the next.
    fn claim(&mut self, compare: BlockId, found: BlockId, dropped: BlockId) {
        let Registers { entry, now, t, u, .. } = self.registers;
        let next = self.code.label();
        self.code.jump_if(t, NotEqual, 0, next);
        self.code.offset(now, entry, entry::CLAIMS);
        self.code.copy(t, 1);
        self.fetch_add(t, now, Rivals::Threads);
        let code = &mut self.code;
        code.jump_if(t, NotEqual, 0, next);
        code.copy(Memory::at(entry, entry::IDENTITY), u);
        code.jump(found);
        code.bind(next);
        code.offset(entry, entry, entry::SIZE);
        code.address_of(t, self.table);
        code.copy(now, TABLE_SIZE);
        code.update(t, Add, now);
        code.jump_if(entry, Below, t, compare);
        code.jump(dropped);
    }

    /// Leaves in `u` the address of room for the event's values and `more` words. The head must be in its register.
    fn reserve(&mut self, entry: Register, more: i64, full: BlockId) {
        let Registers { head, t, u, .. } = self.registers;
        let (step, log) = (8 << OFFSET_SHIFT | 8, self.log(0));
        if self.takes_list {
            self.count_words(t, head);
            self.code.offset(t, t, more);
            self.code.copy(u, step);
            self.code.update(u, Multiply, t);
        } else {
            self.code.copy(u, more * step);
        }
        self.code.copy(t, u);
        self.fetch_add(u, entry, Rivals::Signals);
        let code = &mut self.code;
        code.update(t, Add, u);
        code.update(t, And, FULL);
        code.jump_if(t, NotEqual, 0, full);
        code.update(u, RIGHT, OFFSET_SHIFT);
        code.address_of(t, log);
        code.update(u, Add, t);
    }

    fn count_words(&mut self, to: Register, head: Register) {
        self.code.copy(to, head);
        self.code.update(to, And, (1 << COUNT_BITS) - 1);
    }

    /// Writes the event at `u`. Its first word comes first, so that a value is never taken for one.
    fn store(&mut self) {
        let Registers { head, stack, list, now, t, u, .. } = self.registers;
        let code = &mut self.code;
        code.update(stack, RIGHT, 3);
        code.update(stack, LEFT, i64::from(64 - STACK_BITS));
        code.update(stack, RIGHT, i64::from(TICK_BITS));
        code.update(now, LEFT, i64::from(64 - TICK_BITS));
        code.update(stack, Or, head);
        code.update(stack, Or, now);
        code.copy(Memory::at(u, 0), stack);
        if self.takes_list {
            self.count_words(head, head);
            let code = &mut self.code;
            let (again, done) = (code.here(), code.label());
            code.jump_if(head, Equal, 0, done);
            code.copy(t, Memory::at(list, 16));
            code.copy(Memory::at(u, 8), t);
            code.offset(list, list, 8);
            code.offset(u, u, 8);
            code.offset(head, head, -1);
            code.jump(again);
            code.bind(done);
        }
        self.code.emit(Operation::Return, None);
    }

    fn log(&self, offset: u64) -> Target {
        Target::Data(self.place.data, self.place.start + offset as i32)
    }

    fn fetch_add(&mut self, value: Register, place: Register, rivals: Rivals) {
        native::fetch_add(&mut self.code, self.architecture, value, place, rivals);
    }

    /// Lets `inner` make system calls and use `more` registers, without losing the probe's values or the program's.
    fn keeping(&mut self, more: RegisterSet, inner: impl FnOnce(&mut Self)) {
        let (Registers { head, stack, .. }, convention) = (self.registers, self.architecture.convention());
        let of_calls = RegisterSet::of(&convention.system_call_arguments[..4])
            | convention.system_call_clobbers
            | convention.system_call_number;
        let saved: Vec<_> = (((more | of_calls) - self.clobbers()) | head | stack).iter().collect();
        saved.iter().for_each(|&register| self.code.save(register));
        inner(self);
        saved.iter().rev().for_each(|&register| self.code.restore(register));
    }

    /// Gives the register that holds the result. It takes at most four arguments, and so keeps `u` and `list`.
    fn system_call(&mut self, call: Call, arguments: &[Operand]) -> Register {
        let convention = self.architecture.convention();
        for (&register, &argument) in std::iter::zip(&convention.system_call_arguments[..4], arguments) {
            self.code.copy(register, argument);
        }
        self.code.copy(convention.system_call_number, call.number(self.architecture));
        self.code.emit(Operation::SystemCall, None);
        convention.results[0]
    }
}
