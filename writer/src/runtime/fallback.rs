//! Staying exact when a thread cannot have a slot of its own: after `chroot` or `setuid`, or with no descriptor left.
//!
//! An increment's `gs` prefix is as long as a `lock` prefix. So the process changes every one of them, for good, and
//! all its threads then count atomically in the first area. Each instruction is whole before and after, so other
//! threads can keep running. This is for x86-64, the only instruction set with counters for each thread.

use regraft_ir::BinaryOperator::{Add, And, Subtract};
use regraft_ir::Condition::{AboveOrEqual, Below, Equal, NotEqual};
use regraft_ir::{BlockId, Extension, Memory, Operation, Register, Target, Width};

use super::routine::{Registers, Routine, system_call};
use super::{linux, state};
use crate::x86_64::{LOCK, THREAD_INCREMENT};

/// Goes to `succeeded` if `area` can now count exactly. Otherwise it goes on, keeping `a`.
pub fn share_counters(code: &mut Routine<'_>, succeeded: BlockId) {
    let Registers { area, b: shared, c: first, t, .. } = code.registers;
    let (first_area, page, size) =
        (Target::Data(code.plan.first_area, 0), code.plan.page, code.plan.header.slot_size as i64);
    let (mapping, is_locked) = (code.variable(state::SHARED_SLOT), code.variable(state::IS_LOCKED));
    let [locked, failed] = std::array::from_fn(|_| code.label());
    code.copy(t, mapping);
    code.jump_if(t, Equal, 0, failed);
    code.copy(t, is_locked);
    code.jump_if(t, NotEqual, 0, locked);
    lock_increments(code, failed);
    code.store(is_locked, 1);

    // A child's first area is still its parent's slot, where the parent's increments may not be atomic.
    code.bind(locked);
    code.address_of(first, first_area);
    code.jump_if(area, NotEqual, first, succeeded);
    code.add_large(first, page);
    code.copy(shared, mapping);
    system_call!(code, linux::MREMAP, shared, 0, size, linux::MREMAP_MAYMOVE_FIXED, first);
    code.jump_if_failed(failed);
    code.jump(succeeded);
    code.bind(failed);
}

fn lock_increments(code: &mut Routine<'_>, failed: BlockId) {
    let Registers { file: place, b: start, c: end, t, u, .. } = code.registers;
    let plan = code.plan;
    let load = |code: &mut Routine<'_>, to: Register, offset| {
        let (from, extension) = (Memory::at(place, offset).into(), Extension::sign(Width::W32));
        code.emit(Operation::Extend { width: Width::W64, to, from, extension }, None);
    };
    code.address_of(start, Target::Procedure(plan.first_procedure, 0));
    code.update(start, And, -plan.page);
    code.address_of(end, Target::Procedure(plan.attach, 0));
    code.copy(place, end);
    code.update(place, Subtract, start);
    system_call!(code, linux::MPROTECT, start, place, linux::PROT_ALL);
    code.jump_if_failed(failed);

    code.copy(place, start);
    let (again, next) = (code.here(), code.label());
    load(code, t, 0);
    code.jump_if(t, NotEqual, i64::from(i32::from_le_bytes(THREAD_INCREMENT)), next);
    // The same bytes may occur inside other instructions, but not with the address of a counter after them.
    load(code, t, 4);
    code.update(t, Add, place);
    code.address_of(u, Target::Data(plan.first_area, plan.page as i32));
    code.update(t, Subtract, u);
    code.copy(u, 8 * plan.header.counters as i64);
    code.jump_if(t, AboveOrEqual, u, next);
    code.copy(t, i64::from(LOCK));
    code.store_byte(Memory::at(place, 0), t);
    code.bind(next);
    code.offset(place, place, 1);
    code.jump_if(place, Below, end, again);
    code.update(end, Subtract, start);
    system_call!(code, linux::MPROTECT, start, end, linux::PROT_READ_EXECUTE);
}
