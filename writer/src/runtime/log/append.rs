//! Appending one event.

use regraft_ir::BinaryOperator::{Add, And, Multiply, Or, Subtract};
use regraft_ir::Condition::{Above, AboveOrEqual, Below, BelowOrEqual, Equal, NotEqual};
use regraft_ir::stored::event_log::{
    COUNT_BITS, DROPPED, DROPPED_STRIDE, GRAIN, STACK_BITS, STACK_MARK, STACK_MARK_DROPS, STACK_REACH, TAG_BITS,
    TICK_BITS, TIME_MARK, chunk,
};
use regraft_ir::{Architecture, BlockId, Memory, Operation, Register, RegisterSet};

use super::{HASH_BITS, Helpers, TABLE_SIZE, entry, identity, mapping, native};
use crate::runtime::routine::{LEFT, RIGHT, Routine};
use crate::runtime::{state, wiped};

const GOLDEN_RATIO: i64 = 0x9e37_79b9_7f4a_7c15_u64 as i64;
/// A chunk's own words and the longest event, with its marks, take less than this.
const MARGIN: i64 = 192;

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
    v: Register,
}

impl Registers {
    fn of(architecture: Architecture) -> Self {
        let [head, stack, t, entry, u, list] = std::array::from_fn(|index| architecture.convention().arguments[index]);
        let native::Temporaries { ticks: now, spare: v, .. } = native::temporaries(architecture);
        Self { head, stack, list, entry, now, t, u, v }
    }
}

pub fn clobbers(architecture: Architecture, takes_list: bool) -> RegisterSet {
    let Registers { head, stack, list, entry, t, u, .. } = Registers::of(architecture);
    let own = RegisterSet::of(&[head, stack, entry, t, u]) | native::temporaries(architecture).all;
    if takes_list { own | list } else { own }
}

pub fn build(code: &mut Routine<'_>, helpers: Helpers, takes_list: bool) {
    let registers = Registers::of(code.plan.architecture);
    Logger { code, registers, helpers, takes_list }.build();
}

struct Logger<'a, 'p> {
    code: &'a mut Routine<'p>,
    registers: Registers,
    helpers: Helpers,
    takes_list: bool,
}

impl Logger<'_, '_> {
    fn build(mut self) {
        let Registers { head, stack, list, entry, now, t, u, .. } = self.registers;
        let [compare, other, found, paused, store, dropped] = std::array::from_fn(|_| self.code.label());
        if self.takes_list {
            self.code.copy(list, head);
            self.code.copy(head, Memory::at(list, 0));
            self.code.copy(stack, Memory::at(list, 8));
        }
        self.identify();
        let (table, code) = (self.code.plan.wiped(wiped::TABLE), &mut *self.code);
        code.copy(entry, GOLDEN_RATIO);
        code.update(entry, Multiply, u);
        code.update(entry, RIGHT, 64 - HASH_BITS);
        code.update(entry, LEFT, i64::from(entry::SIZE.ilog2()));
        code.address_of(t, table);
        code.update(entry, Add, t);
        code.bind(compare);
        code.copy(t, Memory::at(entry, entry::IDENTITY));
        code.jump_if(t, NotEqual, u, other);

        code.bind(found);
        code.copy(u, Memory::at(entry, entry::LONGEST_PAUSE));
        code.jump_if(u, Equal, 0, paused);
        native::ticks(code);
        code.copy(t, now);
        native::subtract_word(code, t, Memory::at(entry, entry::LAST_TICKS));
        code.jump_if(t, Above, u, paused);
        self.jump_if_stack_is_far(paused);
        self.code.copy(Memory::at(entry, entry::LAST_TICKS), now);
        self.reserve(1, paused);
        self.code.bind(store);
        self.store();

        self.code.bind(other);
        self.claim(compare, found, dropped);
        self.code.bind(paused);
        self.resume(store, dropped);
        self.code.bind(dropped);
        self.drop_event();
    }

    /// Leaves the thread's identity in `u`. It is never 0, which is that of a free entry.
    fn identify(&mut self) {
        let Registers { t, u, .. } = self.registers;
        if !self.code.plan.manages_threads {
            return self.code.emit(Operation::ThreadIdentity(u), None);
        }
        let ask_kernel = self.helpers.ask_kernel;
        let asks = |code: &mut Routine<'_>| {
            let stack_pointer = code.plan.architecture.convention().stack_pointer;
            code.push(t);
            code.offset(t, stack_pointer, 0);
            code.call(ask_kernel.expect("it was added, since it may be called"));
            code.pop(u);
            code.update(u, LEFT, 1);
        };
        identity::either(self.code, t, |code| native::thread_pointer(code, u), asks);
        self.code.update(u, Or, identity::TAG);
    }

    /// Takes an entry that has another identity if it is free, or else goes on to the next.
    fn claim(&mut self, compare: BlockId, found: BlockId, dropped: BlockId) {
        let Registers { entry, now, t, u, v, .. } = self.registers;
        let (table, code) = (self.code.plan.wiped(wiped::TABLE), &mut *self.code);
        let next = code.label();
        code.jump_if(t, NotEqual, 0, next);
        code.offset(v, entry, entry::IDENTITY);
        native::compare_exchange(code, v, t, u);
        code.jump_if(now, Equal, 0, found);
        code.jump(compare);
        code.bind(next);
        code.offset(entry, entry, entry::SIZE);
        code.address_of(t, table);
        code.copy(now, TABLE_SIZE);
        code.update(t, Add, now);
        code.jump_if(entry, Below, t, compare);
        code.jump(dropped);
    }

    fn jump_if_stack_is_far(&mut self, far: BlockId) {
        let Registers { stack, entry, t, .. } = self.registers;
        self.code.copy(t, stack);
        native::subtract_word(self.code, t, Memory::at(entry, entry::LOWEST_STACK));
        self.code.jump_if(t, AboveOrEqual, 2 * STACK_REACH as i64, far);
    }

    /// Leaves in `u` the address of room for the event's values and `more` words, and in `v` that of the chunk's
    /// [`chunk::USED`].
    fn reserve(&mut self, more: i64, full: BlockId) {
        let Registers { head, entry, t, u, v, .. } = self.registers;
        if self.takes_list {
            self.count_words(u, head);
            self.code.offset(u, u, more);
            self.code.update(u, LEFT, 3);
        } else {
            self.code.copy(u, 8 * more);
        }
        let code = &mut *self.code;
        code.copy(v, Memory::at(entry, entry::CHUNK));
        code.copy(t, v);
        code.update(t, And, GRAIN as i64 - 1);
        code.jump_if(t, Equal, 0, full);
        code.update(v, Subtract, t);
        code.update(t, LEFT, i64::from(GRAIN.ilog2()));
        code.offset(t, t, -MARGIN);
        code.offset(v, v, chunk::USED as i64);
        native::fetch_add(code, u, v);
        code.jump_if(u, AboveOrEqual, t, full);
        code.update(u, Add, v);
        code.offset(u, u, (chunk::EVENTS - chunk::USED) as i64);
    }

    fn count_words(&mut self, to: Register, head: Register) {
        self.code.copy(to, head);
        self.code.update(to, And, (1 << COUNT_BITS) - 1);
    }

    /// Writes the event at `u`. Its first word comes first, so that a value is never taken for one.
    fn store(&mut self) {
        let Registers { head, stack, list, now, t, u, .. } = self.registers;
        let code = &mut *self.code;
        code.update(stack, RIGHT, 3);
        code.update(stack, LEFT, i64::from(64 - STACK_BITS));
        code.update(stack, RIGHT, i64::from(TICK_BITS));
        code.update(now, LEFT, i64::from(64 - TICK_BITS));
        code.update(stack, Or, head);
        code.update(stack, Or, now);
        code.copy(Memory::at(u, 0), stack);
        if self.takes_list {
            self.count_words(head, head);
            let code = &mut *self.code;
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

    /// After a pause, on another stack or at the end of a chunk: reserves room for the event and writes its marks.
    fn resume(&mut self, store: BlockId, dropped: BlockId) {
        let Registers { stack, entry, t, u, .. } = self.registers;
        let (again, [is_known, far, marked, renew]) = (self.code.here(), std::array::from_fn(|_| self.code.label()));
        self.code.copy(t, Memory::at(entry, entry::IS_FULL));
        self.code.jump_if(t, NotEqual, 0, dropped);
        self.load_variable(t, state::ID_OFFSET);
        self.code.jump_if(t, Equal, 0, is_known);
        self.code.copy(u, Memory::at(entry, entry::IDENTITY));
        identity::read_id(self.code, u, t);
        self.code.copy(t, Memory::at(entry, entry::ID));
        self.code.jump_if(t, NotEqual, u, renew);

        self.code.bind(is_known);
        self.jump_if_stack_is_far(far);
        self.reserve(2, renew);
        self.code.jump(marked);
        self.code.bind(far);
        self.reserve(3, renew);
        let code = &mut *self.code;
        code.copy(t, stack);
        code.update(t, RIGHT, i64::from(STACK_MARK_DROPS));
        code.update(t, LEFT, i64::from(COUNT_BITS + TAG_BITS));
        code.update(t, Or, STACK_MARK as i64);
        code.copy(Memory::at(u, 0), t);
        code.offset(u, u, 8);
        code.offset(t, stack, -(STACK_REACH as i64));
        code.copy(Memory::at(entry, entry::LOWEST_STACK), t);
        code.bind(marked);
        self.mark_time();
        self.code.jump(store);

        self.code.bind(renew);
        self.code.call(self.helpers.renew);
        self.code.jump(again);
    }

    /// Writes the time at `u`, leaves it in `now`, and steps past it.
    fn mark_time(&mut self) {
        let Registers { entry, now, t, u, v, .. } = self.registers;
        if let Some(read_clocks) = self.helpers.read_clocks {
            // The clocks are read again each time that the chunk's age has doubled.
            let reading = |offset: u64| Memory::at(v, offset as i64 - chunk::USED as i64);
            let is_recent = self.code.label();
            native::ticks(self.code);
            self.code.copy(t, reading(chunk::LAST_READING));
            self.code.update(now, Subtract, t);
            native::subtract_word(self.code, t, reading(chunk::FIRST_READING));
            self.code.jump_if(now, BelowOrEqual, t, is_recent);
            self.code.offset(t, v, reading(chunk::LAST_READING).displacement);
            self.code.call(read_clocks);
            self.code.bind(is_recent);
        }
        let code = &mut *self.code;
        native::longest_pause(code, t);
        code.copy(Memory::at(entry, entry::LONGEST_PAUSE), t);
        native::ticks(code);
        code.copy(Memory::at(entry, entry::LAST_TICKS), now);
        code.copy(t, now);
        code.update(t, LEFT, i64::from(COUNT_BITS));
        code.update(t, Or, TIME_MARK as i64);
        code.copy(Memory::at(u, 0), t);
        code.offset(u, u, 8);
    }

    fn drop_event(&mut self) {
        let Registers { entry, t, u, .. } = self.registers;
        let (done, code) = (self.code.label(), &mut *self.code);
        mapping::address(code, t, done);
        code.update(entry, And, (GRAIN - DROPPED_STRIDE) as i64);
        code.update(t, Add, entry);
        code.offset(t, t, DROPPED as i64);
        code.copy(u, 1);
        native::fetch_add(code, u, t);
        code.bind(done);
        code.emit(Operation::Return, None);
    }

    fn load_variable(&mut self, to: Register, variable: i64) {
        let place = self.code.plan.variable(variable);
        self.code.address_of(to, place);
        self.code.copy(to, Memory::at(to, 0));
    }
}
