//! Making the running thread ready to count.

use regraft_ir::Width::{W8, W32};
use regraft_ir::{Extension, Sharing, Target};

use super::kernel::{self, thread};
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
    if code.plan.sharing == Sharing::PerThread {
        let [refused, done] = code.labels();
        code.with_writable_code(refused, || lock_increments(code));
        locator(code).store(code.state(state::FIRST_SLOT));
        code.jump(done);
        code.bind(refused);
        discard_increments(code);
        code.bind(done);
    }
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
        code.when(index.at_least(thread::DIRECT_TLS_SLOTS), || {
            share_one_slot(code);
            code.jump(done);
        });
        let offset = (index << 3) + thread::TLS_SLOTS;
        locator(code).store(offset);
        owner.store(offset);
    });
    let (slot, offset) = (find_own_slot(code), locator(code).load());
    (code.thread_block() + offset).at(0).store(slot - offset);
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

/// Without a TLS slot that GS reaches, all threads share the counters. Each increment's `add r, gs:[r32]` becomes
/// `mov r, [r]` and a `lock` prefix, before any has run.
fn lock_increments(code: &Routine) {
    code.search_code(|displacement, next| {
        let load = displacement.at(4);
        code.jump_if(follow_displacement(displacement).differs_from(locator(code)), next);
        code.jump_if(load.load_low(W8).differs_from(GS), next);
        // A `ds` prefix fills the spare byte.
        load.store_low(W32, load.at(1).load_low(W32) & 0xff00_ff00u32 | 0x008b_003e);
        load.at(4).store_low(W8, LOCK);
    });
}

/// Where code may not be changed either, increments go to spare memory, and the file says that counts were lost.
///
/// They add the address of the process's environment block, which is the same in each thread. The locator's high half is
/// free to choose, so it is raised until the sum is a place that can be allocated.
fn discard_increments(code: &Routine) {
    code.warn_of_lost_counts(code.last_error());
    code.note_loss(code.state(state::FIRST_SLOT).load().at(0));
    let (process, distance) = (code.thread_block().at(thread::PROCESS).load(), code.variable(thread::PROCESS));
    code.repeat(|_, is_allocated| {
        distance.advance(1i64 << 32);
        // Addresses wrap at the top of the user's half.
        let place = (process + distance) & ((1i64 << 47) - 1);
        locator(code).store(place - process);
        let size = code.storage().header.slot_size;
        let memory = call!(code, VirtualAlloc, place, size, kernel::MEM_RESERVE_COMMIT, kernel::PAGE_READWRITE);
        code.jump_if(memory.differs_from(0), is_allocated);
    });
}
