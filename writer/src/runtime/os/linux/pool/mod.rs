//! A slot for each thread, on x86-64 with glibc. A thread's GS base is the distance from the shared slot to its own.
//!
//! The pool is the counter file's further slots, mapped at the start. A thread claims one by an atomic exchange of its
//! id, which glibc keeps beside the thread pointer. It names that word as the *pending* entry of its robust list, so
//! the kernel frees the slot however the thread ends, in any namespace and on any file system. None of that takes a
//! system call.
//!
//! Unchanged code may have done anything, so a check runs wherever control comes from there:
//!
//! | It finds | Because | So |
//! |---|---|---|
//! | Another id in the slot | This is a new thread, or the child of `fork` | It claims a slot. |
//! | No pending entry | It has used a robust mutex | It names its slot again. |
//! | A GS base outside the pool | A library has taken GS | The process falls back. |
//! | The same id after a wipe | It forked behind glibc's back | The process falls back. |
//! | Another stack | A coroutine, a signal's stack, or a bare `clone` | It asks the kernel which, and falls back for the last. |

mod check;

use regraft_ir::Width::W32;
use regraft_ir::stored::counter_file::{SHARED_SLOT, claim};

use super::{Plan, Routine, file, kernel, state, wiped};
use crate::codegen::isa::x86_64::{READ_GS_BASE, WRITE_GS_BASE};
use crate::codegen::{Label, Word};
pub use check::check;

/// Places in glibc's record of a thread, from the thread pointer. [`start`] tests them against the kernel's view.
mod glibc {
    pub const ID: i64 = 0x2d0;
    pub const ROBUST_LIST: i64 = 0x2e0;
    /// The distance from an entry of that list to its futex.
    pub const FUTEX_OFFSET: i64 = ROBUST_LIST + 8;
    pub const PENDING: i64 = ROBUST_LIST + 16;
    /// Somewhere in here are the start and the size of the thread's stack.
    pub const STACK_FIELDS: std::ops::Range<i64> = 0x600..0x780;
    /// The record ends the stack, but for its alignment.
    pub const MOST_ABOVE_STACK: i64 = 64 << 10;
}

const LARGEST_POOL: i64 = 1 << 32;

/// The size of the first mapping. Each further one is twice as large.
fn first_size(plan: &Plan) -> i64 {
    let (bytes, fewest) = if plan.traits.locks_memory { (256 << 10, 4) } else { (8 << 20, 8) };
    ((bytes / plan.storage.header.slot_size).clamp(fewest, 512) * plan.storage.header.slot_size) as i64
}

/// The offset of one of the words of a [claim] in its slot.
fn field(plan: &Plan, word: u64) -> i64 {
    (plan.storage.header.slot_size - word) as i64
}

/// Tests all that the pool relies on, and maps it.
pub fn start(code: &Routine, file: Word<'_>, unsuitable: Label) {
    code.jump_if((code.state(state::CAPABILITIES_2).load() & kernel::HWCAP2_FSGSBASE).equals(0), unsuitable);
    code.jump_if(code.native(&READ_GS_BASE, &[])[0].differs_from(0), unsuitable);
    let list = code.state(state::ARGUMENT);
    code.jump_if(system_call!(code, GET_ROBUST_LIST, 0, list, list.at(8)).less_than(0), unsuitable);
    code.jump_if(list.load().differs_from(code.thread() + glibc::ROBUST_LIST), unsuitable);
    code.jump_if(system_call!(code, GETTID).differs_from(thread_id(code)), unsuitable);

    // Other runs may hold many slots. The lowest are taken first, so a free one in the middle leaves room for threads.
    code.repeat(|_, done| {
        grow(code, file, done);
        let mapping = code.state(state::LATEST).load();
        let slot = code.variable(mapping.at(0).load());
        let middle = slot + (mapping.at(8).load() >> 1);
        code.repeat_while(|| slot.below(middle), || slot.advance(code.storage().header.slot_size));
        let holder = slot.at(field(&code.plan, claim::HOLDER)).load_low(W32);
        code.jump_if((holder & kernel::FUTEX_TID_MASK).equals(0), done);
    });
    code.jump_if(!code.is_set(state::LATEST), unsuitable);
}

fn thread_id(code: &Routine) -> Word<'_> {
    code.thread().at(glibc::ID).load_low(W32)
}

/// Maps a larger part of the open file. Threads go on counting in the old mapping, so that stays.
pub fn grow(code: &Routine, file: Word<'_>, failed: Label) {
    let (first_size, offset) = (first_size(&code.plan), code.storage().header.slot_offset(SHARED_SLOT + 1));
    let old_size = code.state(state::POOL_SIZE).load();
    let size = code.choose(old_size.equals(0), first_size, old_size << 1);
    code.jump_if(size.above(LARGEST_POOL.min(first_size << (state::MOST_MAPPINGS - 1))), failed);
    code.jump_if(size.above(code.limit(kernel::RLIMIT_AS) >> 4), failed);
    let end = size + offset;
    code.jump_if(file::fit_to_disk(code, file, end).below(end), failed);
    file::extend(code, file, end, failed);
    let start = map_above_image(code, file, offset, size, failed);

    let latest = code.state(state::LATEST).load();
    let mapping = code.choose(latest.equals(0), code.state(state::MAPPINGS), latest + 16);
    mapping.at(0).store(start);
    mapping.at(8).store(size);
    code.state(state::POOL_SIZE).store(size);
    code.state(state::LATEST).store(mapping);
}

/// Debuggers cannot restore a negative GS base, so the pool must lie above the image. It usually does; if not, places
/// ever nearer to the image are suggested.
fn map_above_image<'b>(code: &'b Routine, file: Word<'b>, offset: u64, size: Word<'b>, failed: Label) -> Word<'b> {
    let (start, distance) = (code.variable(0), code.variable(1i64 << 40));
    code.repeat(|_, done| {
        start.set(system_call!(code, MMAP, start, size, kernel::PROT_READ_WRITE, kernel::MAP_SHARED, file, offset));
        code.jump_if(start.less_than(0), failed);
        code.jump_if(start.above(code.shared_slot()), done);
        system_call!(code, MUNMAP, start, size);
        code.jump_if(distance.below(size), failed);
        start.set(distance + code.shared_slot());
        distance.set(distance >> 1);
    });
    start.get()
}

/// Gives the running thread the GS base of its own slot in the `latest` mapping. It always jumps: to `placed`, to `is_full`
/// if no slot is free there, or to `is_unsafe` if only atomic increments can be exact.
pub fn place_thread<'b>(code: &'b Routine, latest: Word<'b>, [placed, is_full, is_unsafe]: [Label; 3]) {
    let (holder, base_less_entry) = (field(&code.plan, claim::HOLDER), code.wiped(wiped::BASE_LESS_ENTRY));
    let (thread, id, slot) = (code.thread(), thread_id(code), code.variable(0));
    let (pending, futex_offset) = (thread.at(glibc::PENDING), thread.at(glibc::FUTEX_OFFSET));
    let [holds, has_slot] = code.labels();
    let jump_if_held = |candidate: Word<'b>| {
        slot.set(candidate);
        code.jump_if(candidate.at(holder).load_low(W32).equals(id), holds);
    };
    let inherited = code.variable(code.native(&READ_GS_BASE, &[])[0]);
    code.when(inherited.differs_from(0), || {
        inherited.set(in_latest_mapping(code, inherited + code.shared_slot(), latest, is_unsafe));
    });
    let glibcs_entry = code.variable(pending.load());
    // The entry may be that of the parent process, or one that the child of a `vfork` made for this thread.
    code.block(|unlisted| {
        let listed = in_latest_mapping(code, glibcs_entry + futex_offset.load() - holder, latest, unlisted);
        glibcs_entry.set(0);
        jump_if_held(listed);
    });
    // Each use of a robust mutex clears the entry.
    code.when(inherited.differs_from(0), || jump_if_held(inherited.get()));
    slot.set(claim_free_slot(code, id, latest, is_full));
    code.jump(has_slot);

    code.bind(holds);
    code.jump_if(base_less_entry.load().equals(0), is_unsafe);
    code.bind(has_slot);
    let (entry, base) = (slot + holder - futex_offset.load(), slot - code.shared_slot());
    // A handler may have interrupted glibc's own use of the entry.
    code.when(glibcs_entry.equals(0), || pending.store(entry));
    code.native(&WRITE_GS_BASE, &[&base]);
    base_less_entry.store(base - entry);

    let (word, depth) = (|word| slot.at(field(&code.plan, word)), thread - code.stack_at_entry());
    code.jump_if((depth - word(claim::STACK_TOP).load()).below(word(claim::STACK_SIZE).load()), placed);
    code.jump_if(system_call!(code, GETTID).equals(id), placed);
    code.jump(is_unsafe);
}

/// From an address in any mapping of the pool to the same place in the `latest`.
fn in_latest_mapping<'b>(code: &'b Routine, address: Word<'b>, latest: Word<'b>, outside: Label) -> Word<'b> {
    let (mapping, offset) = (code.variable(code.state(state::MAPPINGS)), code.variable(0));
    code.repeat(|_, found| {
        code.jump_if(mapping.above(latest), outside);
        offset.set(address - mapping.at(0).load());
        code.jump_if(offset.below(mapping.at(8).load()), found);
        mapping.advance(16);
    });
    latest.at(0).load() + offset
}

fn claim_free_slot<'b>(code: &'b Routine, id: Word<'b>, mapping: Word<'b>, is_full: Label) -> Word<'b> {
    let slot = code.variable(mapping.at(0).load());
    let end = slot + mapping.at(8).load();
    code.repeat(|_, claimed| {
        code.jump_if(slot.at_least(end), is_full);
        let holder = slot.at(field(&code.plan, claim::HOLDER));
        let seen = holder.load_low(W32);
        code.when((seen & kernel::FUTEX_TID_MASK).equals(0), || {
            code.jump_if(holder.compare_exchange(W32, seen, id).equals(seen), claimed);
        });
        slot.advance(code.storage().header.slot_size);
    });
    record_stack(code, slot.get());
    slot.get()
}

/// Stores the bounds of the thread's own stack in its slot. They are distances, so the file gives no address away.
fn record_stack(code: &Routine, slot: Word<'_>) {
    let (thread, [is_initial, found]) = (code.thread(), code.labels());
    let (place, top, size) =
        (code.variable(thread + (glibc::STACK_FIELDS.start - 8)), code.variable(0), code.variable(0));
    code.repeat(|next, _| {
        place.advance(8);
        code.jump_if(place.at_least(thread + glibc::STACK_FIELDS.end), is_initial);
        let bottom = place.at(0).load();
        code.jump_if(bottom.at_least(thread), next);
        code.jump_if(bottom.equals(0), next);
        size.set(place.at(8).load());
        top.set(bottom + size);
        code.jump_if(top.at_most(place), next);
        code.jump_if(top.at_most(thread + glibc::MOST_ABOVE_STACK), found);
    });
    code.bind(is_initial);
    top.set(code.state(state::STACK_TOP).load());
    size.set(kernel::INITIAL_STACK);
    code.bind(found);
    let (distance, stack_size) = (thread - top, size.get());
    let word = |word| slot.at(field(&code.plan, word));
    word(claim::STACK_TOP).store(distance);
    word(claim::STACK_SIZE).store(stack_size);
    word(claim::OTHER_STACK_TOP).store(distance);
}
