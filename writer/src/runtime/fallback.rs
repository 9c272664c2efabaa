//! Staying exact when threads cannot have slots of their own.
//!
//! An increment's `gs` prefix is as long as a `lock` prefix. So the process changes every one of them, for good, and
//! all its threads then count atomically in the shared slot. Each instruction is whole before and after, so other
//! threads can keep running. This is for x86-64, the only instruction set with counters for each thread.

use regraft_ir::BinaryOperator::{Add, And, Subtract};
use regraft_ir::Condition::{AboveOrEqual, Below, GreaterOrEqual, NotEqual};
use regraft_ir::{Extension, Memory, Operation, Register, Target, Width};

use super::routine::{Registers, Routine, system_call};
use super::{linux, state, warning, wiped};
use crate::argument::Argument::Address;
use crate::isa::x86_64::{LOCK, THREAD_INCREMENT};

/// What happens if the code cannot be changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Otherwise {
    KeepPool,
    LoseCounts,
}

pub fn make_increments_atomic(code: &mut Routine<'_>, otherwise: Otherwise) {
    let Registers { file, a: place, b: pages, c: size, result, t, .. } = code.registers;
    let [start, end] = code.plan.code_bounds.map(|bound| Target::Data(bound, 0));
    let (page, base_less_entry) = (code.plan.page, code.plan.wiped(wiped::BASE_LESS_ENTRY));
    let [protected, has_file, changed, done] = std::array::from_fn(|_| code.label());
    code.jump_if_set(state::IS_ATOMIC, done);
    code.address_of(pages, start);
    code.update(pages, And, -page);
    code.address_of(size, end);
    code.update(size, Subtract, pages);
    system_call!(code, linux::MPROTECT, pages, size, linux::PROT_ALL);
    code.jump_if_failed(protected);
    for_each_increment(code, |code| {
        code.copy(t, i64::from(LOCK));
        code.store_byte(Memory::at(place, 0), t);
    });
    system_call!(code, linux::MPROTECT, pages, size, linux::PROT_READ_EXECUTE);
    code.jump(changed);

    // A process that may not have writable code can still write to it as a debugger would.
    code.bind(protected);
    let (memory, prefix) = (code.text("/proc/self/mem"), code.text([LOCK]));
    system_call!(code, linux::OPENAT, linux::AT_FDCWD, Address(memory), linux::O_RDWR | linux::O_CLOEXEC);
    code.copy(file, result);
    code.jump_if(result, GreaterOrEqual, 0, has_file);
    let (failed, closed) = (code.here(), code.label());
    if otherwise == Otherwise::LoseCounts {
        system_call!(code, linux::ARCH_PRCTL, linux::ARCH_SET_GS, 0);
        code.copy(result, -warning::NOT_ATOMIC);
        warning::counts_are_lost(code, result);
    }
    code.jump(if otherwise == Otherwise::LoseCounts { changed } else { done });
    code.bind(has_file);
    code.copy(size, 0);
    for_each_increment(code, |code| {
        system_call!(code, linux::PWRITE, file, Address(prefix), 1, place);
        code.copy(size, result);
        code.jump_if_failed(closed);
    });
    code.bind(closed);
    system_call!(code, linux::CLOSE, file);
    code.copy(result, size);
    code.jump_if_failed(failed);

    // From now on every check ends at once.
    code.bind(changed);
    code.set(state::IS_ATOMIC, 1);
    code.address_of(t, base_less_entry);
    code.copy(Memory::at(t, 0), 0);
    code.bind(done);
}

/// `visit` finds the increment's address in `a`, and must keep `d`.
fn for_each_increment(code: &mut Routine<'_>, visit: impl FnOnce(&mut Routine<'_>)) {
    let Registers { a: place, d: last, t, u, .. } = code.registers;
    let plan = code.plan;
    let load = |code: &mut Routine<'_>, to: Register, offset| {
        let (from, extension) = (Memory::at(place, offset).into(), Extension::sign(Width::W32));
        code.emit(Operation::Extend { width: Width::W64, to, from, extension }, None);
    };
    code.address_of(place, Target::Data(plan.code_bounds[0], 0));
    code.address_of(last, Target::Data(plan.code_bounds[1], -8));
    let (again, next) = (code.here(), code.label());
    load(code, t, 0);
    code.jump_if(t, NotEqual, i64::from(i32::from_le_bytes(THREAD_INCREMENT)), next);
    // The same bytes may occur inside other instructions, but not with the address of a counter after them.
    load(code, t, 4);
    code.update(t, Add, place);
    code.address_of(u, Target::Data(plan.slot, 0));
    code.update(t, Subtract, u);
    code.copy(u, 8 * plan.header.counters as i64);
    code.jump_if(t, AboveOrEqual, u, next);
    visit(code);
    code.bind(next);
    code.offset(place, place, 1);
    code.jump_if(place, Below, last, again);
}
