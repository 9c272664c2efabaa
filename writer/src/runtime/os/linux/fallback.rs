//! Making the pool's increments atomic.
//!
//! An increment's `gs` prefix is as long as a `lock` prefix. So the process changes every one of them, and all its
//! threads then count in the shared slot. Each instruction is whole before and after, so other threads can keep running.

use regraft_ir::Width::{W8, W32};
use regraft_ir::stored::counter_file::FIRST_COUNTER_OFFSET;

use super::{Routine, kernel, state, wiped};
use crate::codegen::{Label, Place, Predicate};
use crate::isa::x86_64::{LOCK, THREAD_INCREMENT};
use crate::runtime::fallback::follow_displacement;

/// Says whether the increments are atomic now, or never will be.
pub fn make_increments_atomic(code: &Routine) -> Predicate {
    let [through_proc, changed, done] = code.labels();
    code.jump_if(code.is_set(state::ENDED_CHECKS), done);
    code.with_writable_code(through_proc, || for_each_increment(code, |prefix| prefix.store_low(W8, LOCK)));
    code.jump(changed);
    code.bind(through_proc);
    write_as_debugger(code, done);
    code.bind(changed);
    end_checks(code);
    code.bind(done);
    code.is_set(state::ENDED_CHECKS)
}

/// The same, for a thread that has no slot. If it fails, the thread uses the shared slot all the same.
pub fn fall_back(code: &Routine) {
    code.when(!make_increments_atomic(code), || {
        system_call!(code, ARCH_PRCTL, kernel::ARCH_SET_GS, 0);
        code.note_loss(code.shared_slot());
        code.warn_of_lost_counts(code.word(kernel::NOT_ATOMIC));
        end_checks(code);
    });
}

/// From now on every check ends at once.
fn end_checks(code: &Routine) {
    code.state(state::ENDED_CHECKS).store(1);
    code.wiped(wiped::BASE_LESS_ENTRY).store(0);
}

/// A process that may not have writable code can still write to it through `/proc`.
fn write_as_debugger(code: &Routine, refused: Label) {
    let (memory, flags) = (code.string("/proc/self/mem"), kernel::O_RDWR | kernel::O_CLOEXEC);
    let file = code.check(system_call!(code, OPENAT, kernel::AT_FDCWD, memory, flags), refused);
    let result = code.variable(0);
    code.block(|failed| {
        for_each_increment(code, |prefix| {
            result.set(system_call!(code, PWRITE, file, code.constant(&[LOCK]), 1, prefix));
            code.jump_if(result.less_than(0), failed);
        });
    });
    system_call!(code, CLOSE, file);
    code.jump_if(result.less_than(0), refused);
}

fn for_each_increment<'b>(code: &'b Routine, visit: impl FnOnce(Place<'b>)) {
    code.search_code(|place, next| {
        code.jump_if(place.load_low(W32).differs_from(u32::from_le_bytes(THREAD_INCREMENT)), next);
        // The same bytes may occur inside other instructions, but not with the address of a counter after them.
        let offset = follow_displacement(place.at(4)) - code.shared_slot().at(FIRST_COUNTER_OFFSET as i64);
        code.jump_if(offset.at_least(8 * code.storage().header.counters), next);
        visit(place);
    });
}
