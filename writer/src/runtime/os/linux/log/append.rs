//! Appending one event.

use regraft_ir::ProcedureId;
use regraft_ir::stored::event_log::{
    COUNT_BITS, DROPPED, DROPPED_STRIDE, GRAIN, LONGEST_PAUSE, STACK_BITS, STACK_MARK, STACK_MARK_DROPS, STACK_REACH,
    TAG_BITS, TICK_BITS, TIME_MARK, chunk,
};

use super::super::{Routine, state, wiped};
use super::{HASH_BITS, TABLE_SIZE, clock_convention, entry, identity, mapping, renew_convention};
use crate::codegen::{Label, Place, Predicate, Variable, Word};

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
/// A chunk's own words and the longest event, with its marks, take less than this.
const MARGIN: i64 = 192;

struct Logger<'b> {
    code: &'b Routine,
    /// Gives an entry a new chunk, or marks it as full.
    renew: ProcedureId,
    /// Stores a reading of both clocks at an address. A live patch has none.
    read_clocks: Option<ProcedureId>,
    /// The address of the head, the stack pointer and the event's values, if it has any.
    list: Option<Word<'b>>,
    entry: Variable<'b>,
}

pub fn build(code: &Routine, renew: ProcedureId, read_clocks: Option<ProcedureId>, takes_list: bool) {
    let list = takes_list.then(|| code.parameter(0));
    let identity = identity::of_running_thread(code);
    let offset = (identity * GOLDEN_RATIO) >> (64 - HASH_BITS) << entry::SIZE.ilog2();
    let entry = code.variable(offset + code.wiped(wiped::TABLE));
    let logger = Logger { code, renew, read_clocks, list, entry };
    let [compare, is_another, paused, dropped] = code.labels();

    code.bind(compare);
    code.jump_if(entry.at(entry::IDENTITY).load().differs_from(identity), is_another);
    let longest_pause = entry.at(entry::LONGEST_PAUSE).load();
    code.jump_if(longest_pause.equals(0), paused);
    let now = code.ticks();
    code.jump_if(now.minus_word_at(entry.at(entry::LAST_TICKS)).above(longest_pause), paused);
    code.jump_if(logger.is_stack_far(), paused);
    entry.at(entry::LAST_TICKS).store(now);
    logger.store_and_return(logger.reserve(1, paused).0, now);

    // It takes the entry if that is free, and else goes on to the next.
    code.bind(is_another);
    code.when(entry.at(entry::IDENTITY).load().equals(0), || {
        entry.at(entry::IDENTITY).compare_exchange(regraft_ir::Width::W64, 0, identity);
    });
    code.jump_if(entry.at(entry::IDENTITY).load().equals(identity), compare);
    entry.advance(entry::SIZE);
    code.jump_if(entry.below(code.wiped(wiped::TABLE + TABLE_SIZE)), compare);
    code.jump(dropped);

    code.bind(paused);
    logger.resume(dropped);
    code.bind(dropped);
    code.block(|has_no_log| {
        let log = mapping::address(code, has_no_log);
        (log + (entry & (GRAIN - DROPPED_STRIDE))).at(DROPPED as i64).fetch_add(1);
    });
}

impl<'b> Logger<'b> {
    /// Loading these at each use leaves two more registers free.
    fn head(&self) -> Word<'b> {
        self.list.map_or_else(|| self.code.parameter(0), |list| list.at(0).load())
    }

    fn stack(&self) -> Word<'b> {
        self.list.map_or_else(|| self.code.parameter(1), |list| list.at(8).load())
    }

    fn is_stack_far(&self) -> Predicate {
        self.stack().minus_word_at(self.entry.at(entry::LOWEST_STACK)).at_least(2 * STACK_REACH)
    }

    fn value_count(&self) -> Word<'b> {
        self.list.map_or(self.code.word(0), |_| self.head() & ((1 << COUNT_BITS) - 1))
    }

    /// Takes room for the event's values and `more` words. It gives that, and the address of [`chunk::USED`].
    fn reserve(&self, more: i64, full: Label) -> (Place<'b>, Word<'b>) {
        let chunk = self.entry.at(entry::CHUNK).load();
        let grains = chunk & (GRAIN - 1);
        self.code.jump_if(grains.equals(0), full);
        let (used, most) = (chunk - grains + chunk::USED, (grains << GRAIN.ilog2()) - MARGIN);
        let offset = used.at(0).fetch_add((self.value_count() + more) << 3);
        self.code.jump_if(offset.at_least(most), full);
        ((offset + used).at((chunk::EVENTS - chunk::USED) as i64), used)
    }

    /// The event's first word is written first, so that a value is never taken for one.
    fn store_and_return(&self, place: Place<'b>, now: Word<'b>) {
        let code = self.code;
        place.store(self.stack() >> 3 << (64 - STACK_BITS) >> TICK_BITS | self.head() | now << (64 - TICK_BITS));
        if let Some(list) = self.list {
            let (from, to, left) = (code.variable(list), code.variable(place), code.variable(self.value_count()));
            code.repeat(|_, done| {
                code.jump_if(left.equals(0), done);
                to.at(8).store(from.at(16).load());
                [(from, 8), (to, 8), (left, -1)].into_iter().for_each(|(variable, step)| variable.advance(step));
            });
        }
        code.return_nothing();
    }

    /// After a pause, on another stack or at the end of a chunk: writes the event after its marks.
    fn resume(&self, dropped: Label) {
        let Self { code, entry, .. } = *self;
        code.repeat(|_, _| {
            code.jump_if(entry.at(entry::IS_FULL).load().differs_from(0), dropped);
            code.block(|renew| {
                let id_offset = code.state(state::ID_OFFSET).load();
                code.when(id_offset.differs_from(0), || {
                    let id = identity::read_id(code, entry.at(entry::IDENTITY).load(), id_offset);
                    code.jump_if(entry.at(entry::ID).load().differs_from(id), renew);
                });
                let (place, used) = (code.variable(0), code.variable(0));
                let reserve = |words| {
                    let (start, counter) = self.reserve(words, renew);
                    place.set(start);
                    used.set(counter);
                };
                let mark_stack = || {
                    reserve(3);
                    place.at(0).store(self.stack() >> STACK_MARK_DROPS << (COUNT_BITS + TAG_BITS) | STACK_MARK);
                    place.advance(8);
                    entry.at(entry::LOWEST_STACK).store(self.stack() - STACK_REACH);
                };
                code.either(self.is_stack_far(), mark_stack, || reserve(2));
                let now = self.start_timing(used.at(-(chunk::USED as i64)));
                place.at(0).store(now << COUNT_BITS | TIME_MARK);
                self.store_and_return(place.at(8), now);
            });
            code.call(renew_convention(&code.plan), self.renew, &[&entry]);
        });
    }

    /// Notes the time in the entry, and gives it.
    fn start_timing(&self, chunk: Place<'b>) -> Word<'b> {
        let Self { code, entry, .. } = *self;
        if let Some(read_clocks) = self.read_clocks {
            // The clocks are read again each time that the chunk's age has doubled.
            let [first, last] = [chunk::FIRST_READING, chunk::LAST_READING].map(|offset| chunk.at(offset as i64));
            let (now, then) = (code.ticks(), last.load());
            code.when((now - then).above(then.minus_word_at(first)), || {
                code.call(clock_convention(&code.plan), read_clocks, &[&last]);
            });
        }
        // It is about a microsecond: no kernel starts a thread or a process in less.
        entry.at(entry::LONGEST_PAUSE).store(code.tick_frequency().map_or(code.word(LONGEST_PAUSE), |it| it >> 20));
        let now = code.ticks();
        entry.at(entry::LAST_TICKS).store(now);
        now
    }
}
