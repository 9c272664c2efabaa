//! Giving a thread a new chunk.
//!
//! Blocking signals would take a system call, so a handler may come here in the middle. The chunk is put in the entry
//! only if that has not changed meanwhile, so a thread's chunks lie in the order in which it fills them.

use regraft_ir::stored::event_log::{GRAIN, LARGEST_CHUNK, USED, chunk};
use regraft_ir::{ProcedureId, Width};

use super::super::{Routine, wiped};
use super::{clock_convention, entry, identity, mapping};
use crate::codegen::{Label, Variable, Word};

pub fn build(code: &Routine, read_clocks: Option<ProcedureId>) {
    let (entry, process) = (code.parameter(0), code.wiped(wiped::PROCESS));
    let old = entry.at(entry::CHUNK).load();
    let id = identity::identify(code, entry);
    let (size, first_chunk) = (code.variable(GRAIN), code.variable(0));
    follow_on(code, old, id, size, first_chunk);
    code.block(|is_full| {
        let end = allocate(code, size.get(), is_full);
        let address = mapping::locate(code, end, is_full) - size;
        let field = |offset: u64| address.at(offset as i64);
        field(chunk::FIRST_CHUNK).store(code.choose(first_chunk.equals(0), end - size, first_chunk));
        field(chunk::THREAD).store(id);
        field(chunk::PROCESS).store(process.load());
        if let Some(read_clocks) = read_clocks {
            for reading in [chunk::FIRST_READING, chunk::LAST_READING] {
                code.call(clock_convention(&code.plan), read_clocks, &[&field(reading)]);
            }
        }
        field(chunk::SIZE).store(size);

        let new = address | size >> GRAIN.ilog2();
        entry.at(entry::CHUNK).compare_exchange(Width::W64, old, new);
        // No stack pointer is near this, so the chunk starts with a mark.
        entry.at(entry::LOWEST_STACK).store(i64::MIN);
        code.when(id.equals(process.load()), || code.wiped(wiped::LEADERS_CHUNK).store(new));
        code.return_nothing();
    });
    entry.at(entry::IS_FULL).store(1);
    entry.at(entry::LONGEST_PAUSE).store(0);
}

/// If the thread has had a chunk, the new one is twice as large, and names the same first chunk.
fn follow_on(code: &Routine, old: Word<'_>, id: Word<'_>, size: Variable<'_>, first_chunk: Variable<'_>) {
    let last = code.variable(old);
    code.block(|is_first| {
        // The first thread of a static program has another entry until its thread pointer is set.
        code.when(last.equals(0), || {
            code.jump_if(id.differs_from(code.wiped(wiped::PROCESS).load()), is_first);
            last.set(code.wiped(wiped::LEADERS_CHUNK).load());
            code.jump_if(last.equals(0), is_first);
        });
        let start = last & !(GRAIN - 1);
        code.jump_if(start.at(chunk::THREAD as i64).load().differs_from(id), is_first);
        first_chunk.set(start.at(chunk::FIRST_CHUNK as i64).load());
        size.set(((last - start) << (GRAIN.ilog2() + 1)).min(LARGEST_CHUNK));
    });
}

/// Takes room in the log, and gives the offset of its end. The log's first grain is its own.
fn allocate<'b>(code: &'b Routine, size: Word<'b>, is_full: Label) -> Word<'b> {
    let used = mapping::address(code, is_full).at(USED as i64);
    code.jump_if(used.load().at_least(mapping::limit(code) - GRAIN), is_full);
    let start = used.fetch_add(size);
    // Another thread may have lowered the limit meanwhile, to unmap the rest.
    let room = mapping::limit(code) - GRAIN;
    code.jump_if(start.at_least(room), is_full);
    let end = (start & !(GRAIN - 1)) + size;
    code.jump_if(end.above(room), is_full);
    end + GRAIN
}
