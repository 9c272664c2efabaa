//! Making the running thread ready to count.

use regraft_ir::Width::{W8, W32, W64};
use regraft_ir::{Extension, Sharing, Target};

use super::kernel::thread;
use super::{Routine, file, state};
use crate::codegen::{Place, Word};
use crate::isa::x86_64::{GS, LOCK};
use crate::runtime::fallback::follow_displacement;

pub fn build(code: &Routine) {
    let (last_error, lock) = (code.last_error(), code.state(state::LOCK));
    code.repeat_while(|| lock.exchange(1).differs_from(0), || _ = call!(code, SwitchToThread));
    code.when(!code.is_set(state::FILE), || file::open(code));
    match code.plan.sharing {
        Sharing::Atomic => code.when(!code.is_set(state::OWNER), || share_one_slot(code)),
        Sharing::PerThread => attach_thread(code),
    }
    lock.store(0);
    code.thread_block().at(thread::LAST_ERROR).store_low(W32, last_error);
}

/// [`lock_increments`] knows an increment by its direct reference to this, so the runtime makes none.
fn locator(code: &Routine) -> Place<'_> {
    code.state(0).at(state::LOCATOR)
}

fn share_one_slot(code: &Routine) {
    set_first_slot(code, file::map_slot(code, false));
    locator(code).store(code.state(state::FIRST_SLOT));
    // Every thread is ready now, since none has 0 for the pointer to its own environment block.
    code.state(state::OWNER).store(thread::SELF);
}

/// Makes a slot the one for all but increments, and points the variables that lead into the mapping there.
fn set_first_slot(code: &Routine, slot: Word<'_>) {
    code.state(state::FIRST_SLOT).store(slot);
    let anchor = code.place(Target::Data(code.plan.anchor, 0)).address();
    let (distance, listed) = (slot - anchor.at(0).load(), code.variable(anchor + anchor.at(8).load()));
    code.repeat(|_, done| {
        let pointer = anchor + listed.at(0).load();
        pointer.at(0).store(pointer.at(0).load() + distance);
        code.jump_if(pointer.equals(anchor), done);
        listed.advance(8);
    });
}

fn attach_thread(code: &Routine) {
    let (owner, done) = (code.state(state::OWNER), code.label());
    code.jump_if(owner.load().equals(thread::SELF), done);
    code.when(owner.load().equals(0), || {
        let index = call!(code, TlsAlloc).extend(Extension::sign(W32));
        let offset = code.variable((index << 3) + thread::TLS_SLOTS);
        code.when(index.at_least(thread::DIRECT_TLS_SLOTS), || {
            code.block(|refused| {
                code.with_writable_code(refused, || lock_increments(code));
                share_one_slot(code);
                code.jump(done);
            });
            offset.set(claim_spare_word(code));
        });
        locator(code).store(offset);
        owner.store(offset);
    });
    let slot = find_own_slot(code);
    (code.thread_block() + locator(code).load()).at(0).store(slot);
    code.when(!code.is_set(state::FIRST_SLOT), || set_first_slot(code, slot));
    code.bind(done);
}

/// That of an earlier thread with the same environment block, or else a new one. The last pair is used again and again.
fn find_own_slot(code: &Routine) -> Word<'_> {
    let (block, pair) = (code.thread_block(), code.variable(code.state(state::THREADS)));
    code.block(|found| {
        code.repeat(|_, is_new| {
            code.jump_if(pair.at(8).load().equals(0), is_new);
            code.jump_if(pair.at(0).load().equals(block), found);
            code.jump_if(pair.at_least(code.state(state::THREADS + 16 * (state::MOST_THREADS - 1))), is_new);
            pair.advance(16);
        });
        let slot = file::map_slot(code, true);
        pair.at(0).store(block);
        pair.at(8).store(slot);
    });
    pair.at(8).load()
}

/// Without a TLS slot that GS reaches, all threads share the counters. Each increment's `mov r, gs:[r]` becomes
/// `mov r, [r]` and a `lock` prefix, before any has run.
fn lock_increments(code: &Routine) {
    code.search_code(|displacement, next| {
        let load = displacement.at(4);
        code.jump_if(follow_displacement(displacement).differs_from(locator(code)), next);
        code.jump_if(load.load_low(W8).differs_from(GS), next);
        load.store_low(W32, load.load_low(W32) >> 8);
        load.at(3).store_low(W8, LOCK);
    });
}

/// Where code may not be changed either, a word past the end of each thread's environment block serves as a TLS slot.
/// A file claims it by putting its key in the same place past the process's block. It gives the word's offset.
fn claim_spare_word(code: &Routine) -> Word<'_> {
    // A file that is loaded again at the same address finds its key, and its threads their slots.
    let key = code.state(0).address() + xxhash_rust::xxh3::xxh3_64(code.storage().file_name.as_bytes());
    let (process, offset) = (code.thread_block().at(thread::PROCESS).load(), code.variable(thread::SPARE.start));
    code.repeat(|_, claimed| {
        // With no word, the first increment would write through whatever it found.
        code.when(offset.at_least(thread::SPARE.end), || {
            code.warn_of_lost_counts(code.last_error());
            code.trap();
        });
        // The process's block has one page, and a thread's has two.
        let holder = (process + offset).at(-4096).compare_exchange(W64, 0, key);
        code.jump_if(holder.equals(0), claimed);
        code.jump_if(holder.equals(key), claimed);
        offset.advance(8);
    });
    offset.get()
}
