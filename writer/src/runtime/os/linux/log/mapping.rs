//! Where the log is in memory.
//!
//! It gets all its disk space when the process attaches, and is usually mapped whole. It is made smaller if it would
//! crowd the disk or the process's limit on memory. A program that may lock its memory or lower that limit later starts
//! with a small mapping instead, and makes larger ones as the log fills.

use regraft_ir::stored::event_log::{GRAIN, LARGEST_LOG, USED};
use xxhash_rust::xxh3::xxh3_64;

use super::super::{Plan, Routine, file, kernel, state, wiped};
use crate::codegen::{Label, Predicate, Word};

/// The bits of [`state::LOG`] that hold the logarithm.
const LOGARITHM: i64 = 63;
const SMALL: i64 = 1 << 20;

fn may_grow(plan: &Plan) -> bool {
    let may_lack_memory = plan.traits.locks_memory || (plan.traits.limits_memory && !plan.is_library);
    may_lack_memory && !plan.traits.filters_system_calls && plan.injected.is_none() && !plan.log().is_empty()
}

pub fn map(code: &Routine, file: Word<'_>, failed: Label) {
    let (plan, may_grow) = (&code.plan, may_grow(&code.plan));
    let fixed_size = if plan.traits.locks_memory { 2 * SMALL } else { LARGEST_LOG as i64 };
    let first_size = if may_grow { SMALL } else { fixed_size };
    let (offset, whole) = (file::first_slot(code) + plan.log().start, plan.log().end - plan.log().start);
    // A process may have many libraries, so each gets less of its memory.
    let share = code.limit(kernel::RLIMIT_AS) >> if plan.is_library { 5 } else { 3 };
    let wanted = share.min(if may_grow { whole } else { whole.min(first_size) });
    // The grain after the log is spare.
    let end = file::fit_to_disk(code, file, wanted + offset + GRAIN) & !(GRAIN - 1);
    let size = end - offset - GRAIN;
    code.fail_if(!size.greater_than(GRAIN), -kernel::ENOSPC, failed);
    file::extend(code, file, end, failed);

    let (mapped, logarithm) = (code.variable(size.min(first_size)), code.variable(first_size.ilog2()));
    if may_grow {
        // Emulators make no second view of a mapping, so there it cannot grow.
        let view = system_call!(code, MREMAP, code.shared_slot(), 0, plan.page, kernel::MREMAP_MAYMOVE);
        let map_whole = || {
            mapped.set(size);
            logarithm.set(LARGEST_LOG.ilog2());
        };
        code.either(view.less_than(0), map_whole, || _ = system_call!(code, MUNMAP, view, plan.page));
    }
    let (place, flags) = match plan.is_library {
        true => (reuse_place(code, mapped.get(), failed), kernel::MAP_SHARED | kernel::MAP_FIXED),
        false => (code.word(0), kernel::MAP_SHARED),
    };
    let log = code.check(system_call!(code, MMAP, place, mapped, kernel::PROT_READ_WRITE, flags, file, offset), failed);
    code.state(state::LOG_LIMIT).store(size);
    code.state(state::LOG).store(log | logarithm);
    code.wiped(wiped::PROCESS).store(system_call!(code, GETPID));
}

/// The address of `size` bytes that are ours.
///
/// Nothing unmaps the log when a library is unloaded: its destructors also run at exit, while other threads go on
/// logging. So it asks for an address that depends only on the process and the file, and leaves a signature on the page
/// before the log. When it is loaded again, it finds that and takes the same place.
fn reuse_place<'b>(code: &'b Routine, size: Word<'b>, failed: Label) -> Word<'b> {
    let (page, hash) = (code.plan.page, xxh3_64(code.storage().file_name.as_bytes()));
    let hint = (code.state(state::STACK_TOP).load() - (((hash >> 56) + 8) << 31)) & -page;
    let (place, signature) = (code.variable(code.choose(hint.less_than(0), 0, hint)), size + ((hash as u32 >> 2) + 1));
    code.block(|is_ours| {
        // A wait of no length compares a word, and fails safely if there is none.
        let result = system_call!(code, FUTEX, place, kernel::FUTEX_WAIT_PRIVATE, signature, code.constant(&[0; 16]));
        code.when(result.equals(-kernel::ETIMEDOUT), || code.jump_if(place.at(8).load().equals(size), is_ours));
        place.set(
            code.check(system_call!(code, MMAP, place, size + page, 0, kernel::MAP_PRIVATE_ANONYMOUS, -1, 0), failed),
        );
        code.check(system_call!(code, MPROTECT, place, page, kernel::PROT_READ_WRITE), failed);
        place.at(0).store(signature);
        place.at(8).store(size);
    });
    place + page
}

pub fn address(code: &Routine, is_missing: Label) -> Word<'_> {
    if code.plan.injected.is_some() {
        return code.shared_slot().at(code.plan.log().start).address();
    }
    let address = code.state(state::LOG).load() & !LOGARITHM;
    code.jump_if(address.equals(0), is_missing);
    address
}

/// How much of the log this process may use.
pub fn limit(code: &Routine) -> Word<'_> {
    let log = code.plan.log();
    if code.plan.injected.is_some() { code.word(log.end - log.start) } else { code.state(state::LOG_LIMIT).load() }
}

/// The size of the mapping that a value of [`state::LOG`] describes. A shift looks only at the logarithm's bits.
fn mapped_size<'b>(code: &'b Routine, log: Word<'b>) -> Word<'b> {
    code.word(1) << log
}

/// Gives the mapping its final size: all that it may have, or little more than is used if memory may be locked.
pub fn fix_size(code: &Routine, may_lock: Predicate) {
    let done = code.label();
    address(code, done);
    if !code.plan.traits.locks_memory {
        code.block(|has_grown| {
            code.jump_if(may_lock, has_grown);
            // Mappings double, and the limit is often just over a power of two.
            let limit = limit(code);
            locate(code, limit - (limit >> 6), has_grown);
        });
    }
    let log = code.state(state::LOG).load();
    let (start, size) = (log & !LOGARITHM, limit(code).min(mapped_size(code, log)));
    code.state(state::LOG_LIMIT).store(size);
    code.jump_if(!may_lock, done);

    let used = start.at(USED as i64).load();
    let kept = (used + 2 * SMALL) & -code.plan.page;
    code.jump_if(used.at_least(size), done);
    code.jump_if(kept.at_least(size), done);
    code.state(state::LOG_LIMIT).exchange(kept);
    // Other threads may have taken chunks under the old limit.
    code.jump_if(start.at(USED as i64).load().at_least(kept), done);
    system_call!(code, MUNMAP, start + kept, size - kept);
    code.bind(done);
}

/// From `end`, an offset within the limit, to its address in a mapping.
pub fn locate<'b>(code: &'b Routine, end: Word<'b>, failed: Label) -> Word<'b> {
    if !may_grow(&code.plan) {
        return address(code, failed) + end;
    }
    let (log, locks_memory) = (code.variable(0), code.plan.traits.locks_memory);
    code.repeat(|_, fits| {
        log.set(code.state(state::LOG).load());
        code.jump_if(end.at_most(mapped_size(code, log.get())), fits);
        // Other threads have chunks in the old mapping, so it stays, and the new one is a second view of the same file.
        log.advance(1);
        if !locks_memory {
            code.repeat_while(|| end.above(mapped_size(code, log.get())), || log.advance(1));
        }
        let (old, size) = (log & !LOGARITHM, mapped_size(code, log.get()));
        code.jump_if(size.above(code.limit(kernel::RLIMIT_AS) >> 3), failed);
        // A second view of a locked mapping would be locked, and count against the program's limit on that.
        if locks_memory {
            system_call!(code, MUNLOCK, old, (size >> 1).min(limit(code)));
        }
        let view = code.check(system_call!(code, MREMAP, old, 0, size, kernel::MREMAP_MAYMOVE), failed);
        code.state(state::LOG).store(view | (log & LOGARITHM));
    });
    (log & !LOGARITHM) + end
}
