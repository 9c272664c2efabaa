//! Who is running.
//!
//! glibc and musl keep each thread's id near its thread pointer, and keep it right in the child of `fork`. Its place is
//! found by the shape of the robust list that follows it, whose head points at itself while the list is empty.
//!
//! The kernel is asked in its place in two cases. One is a component that calls `clone` itself, whose tasks may share a
//! thread pointer, unless it also installs a filter. The other is one that may run before the thread pointer is set, on
//! a system where no instruction reads that.

use regraft_ir::BinaryOperator::{Add, And, Subtract, Xor};
use regraft_ir::Condition::{Above, AboveOrEqual, Below, Equal, NotEqual};
use regraft_ir::{Architecture, BlockId, Memory, Operation, Register, Width};

use super::entry;
use crate::runtime::routine::{RIGHT, Registers, Routine, system_call};
use crate::runtime::{Home, Plan, linux, state, wiped};

/// It is set in an identity where the thread pointer may be 0.
pub const TAG: i64 = 1;
/// What glibc stores after the head of a robust list.
const GLIBC_FUTEX_OFFSET: i64 = -32;
/// How far before that head each library keeps the id.
const GLIBC_ID: i64 = 16;
const MUSL_ID: i64 = 88;

/// Whether the kernel is asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asking {
    Never,
    Always,
    /// The process decides when it attaches.
    WithoutInstruction,
}

pub fn asking(plan: &Plan) -> Asking {
    let has_filter = plan.habits.filters_system_calls || matches!(plan.home, Home::Injector(it) if it.has_filter);
    match (plan.architecture, &plan.home) {
        _ if !plan.manages_threads => Asking::Never,
        _ if plan.habits.clones && !has_filter => Asking::Always,
        (Architecture::Aarch64, _) => Asking::Never,
        (Architecture::X86_64, Home::Folder(_)) => Asking::WithoutInstruction,
        (Architecture::X86_64, Home::Injector(abilities)) => {
            if abilities.capabilities_2 & linux::HWCAP2_FSGSBASE as u64 == 0 { Asking::Always } else { Asking::Never }
        }
    }
}

pub fn choose(code: &mut Routine<'_>) {
    let t = code.registers.t;
    if asking(code.plan) == Asking::WithoutInstruction {
        code.get(t, state::CAPABILITIES_2);
        code.update(t, And, linux::HWCAP2_FSGSBASE);
        code.update(t, Xor, linux::HWCAP2_FSGSBASE);
        code.set(state::ASKS_KERNEL, t);
    }
}

/// Builds whichever of the two ways can be taken. Choosing between them changes `spare`.
pub fn either(
    code: &mut Routine<'_>,
    spare: Register,
    reads: impl FnOnce(&mut Routine<'_>),
    asks: impl FnOnce(&mut Routine<'_>),
) {
    match asking(code.plan) {
        Asking::Never => reads(code),
        Asking::Always => asks(code),
        Asking::WithoutInstruction => {
            let ([has_none, done], choice) =
                (std::array::from_fn(|_| code.label()), code.plan.variable(state::ASKS_KERNEL));
            code.address_of(spare, choice);
            code.copy(spare, Memory::at(spare, 0));
            code.jump_if(spare, NotEqual, 0, has_none);
            reads(code);
            code.jump(done);
            code.bind(has_none);
            asks(code);
            code.bind(done);
        }
    }
}

pub fn build_asking(code: &mut Routine<'_>) {
    code.keeping_registers(|code| {
        let Registers { a: place, result, .. } = code.registers;
        let argument = code.plan.architecture.convention().arguments[2];
        code.copy(place, argument);
        system_call!(code, linux::GETTID);
        code.copy(Memory::at(place, 0), result);
    });
}

/// Changes an identity to the C library's id for its thread, or to 0 if it has no thread pointer yet.
pub fn read_id(code: &mut Routine<'_>, identity: Register, offset: Register) {
    let done = code.label();
    code.update(identity, And, !TAG);
    code.jump_if(identity, Equal, 0, done);
    code.update(identity, Add, offset);
    code.emit(Operation::Move { width: Width::W32, to: identity.into(), from: Memory::at(identity, 0).into() }, None);
    code.bind(done);
}

/// Leaves the id of the thread whose entry is in `a` in `b`, and brings the process's id up to date. An id that cannot
/// be known is 0.
pub fn identify(code: &mut Routine<'_>) {
    let Registers { a: entry, b: id, d: process, result, t, .. } = code.registers;
    let place = code.plan.wiped(wiped::PROCESS);
    code.address_of(process, place);
    code.copy(id, Memory::at(entry, entry::IDENTITY));
    either(code, t, identify_by_library, |code| {
        code.update(id, RIGHT, 1);
        system_call!(code, linux::GETPID);
        code.copy(Memory::at(process, 0), result);
    });
}

/// `b` is the identity, and `d` the place of the process's id.
fn identify_by_library(code: &mut Routine<'_>) {
    let Registers { a: entry, b: id, d: process, t, u, .. } = code.registers;
    let plan = code.plan;
    let [is_known, follows, is_process, done] = std::array::from_fn(|_| code.label());
    code.jump_if_set(state::ID_OFFSET, is_known);
    find_id_offset(code, is_known);
    code.bind(is_known);
    let without_id = code.label();
    code.copy(u, id);
    code.copy(id, 0);
    code.get(t, state::ID_OFFSET);
    code.jump_if(t, Equal, 0, without_id);
    code.copy(id, u);
    read_id(code, id, t);
    code.bind(without_id);
    code.copy(Memory::at(entry, entry::ID), id);

    // The thread on the initial stack has the process's id. In a child that has no other sign, so has the first to log.
    let stack_pointer = plan.architecture.convention().stack_pointer;
    code.get(t, state::STACK_TOP);
    code.offset(u, stack_pointer, 0);
    code.update(t, Subtract, u);
    code.copy(u, linux::INITIAL_STACK);
    code.jump_if(t, AboveOrEqual, u, follows);
    code.jump_if(id, NotEqual, 0, is_process);
    code.copy(id, Memory::at(process, 0));
    code.jump(done);
    code.bind(follows);
    code.copy(t, Memory::at(process, 0));
    code.jump_if(t, NotEqual, 0, done);
    code.bind(is_process);
    code.copy(Memory::at(process, 0), id);
    code.bind(done);
}

/// `b` is the identity. Without a C library, only the thread pointer's own page is sure to be there.
fn find_id_offset(code: &mut Routine<'_>, done: BlockId) {
    let Registers { b: identity, c: pointer, result: head, t, .. } = code.registers;
    let plan = code.plan;
    let [not_musl, found] = std::array::from_fn(|_| code.label());
    let unless_in_page = |code: &mut Routine<'_>, otherwise| {
        if plan.manages_threads {
            code.copy(t, head);
            code.update(t, Xor, pointer);
            code.jump_if(t, AboveOrEqual, 4096, otherwise);
        }
    };
    let unless_own_address = |code: &mut Routine<'_>, otherwise| {
        code.copy(t, Memory::at(head, 0));
        code.jump_if(t, NotEqual, head, otherwise);
    };
    code.copy(pointer, identity);
    code.update(pointer, And, !TAG);
    code.jump_if(pointer, Below, 4096, done);
    let musl_head = match plan.architecture {
        Architecture::X86_64 => 136,
        Architecture::Aarch64 => -80,
    };
    code.offset(head, pointer, musl_head);
    unless_in_page(code, not_musl);
    unless_own_address(code, not_musl);
    code.offset(head, head, -MUSL_ID);
    code.jump(found);

    code.bind(not_musl);
    match plan.architecture {
        Architecture::X86_64 => {
            // Its record starts with a header that points at itself twice.
            code.copy(t, Memory::at(pointer, 16));
            code.jump_if(t, NotEqual, pointer, done);
            code.offset(head, pointer, 0x2e0);
            code.copy(t, Memory::at(head, 8));
            code.jump_if(t, NotEqual, GLIBC_FUTEX_OFFSET, done);
        }
        Architecture::Aarch64 => {
            // Its record lies below the thread pointer, and its size differs between releases.
            code.offset(head, pointer, -0x400);
            let next = code.here();
            code.offset(head, head, -8);
            code.offset(t, pointer, -0x700);
            code.jump_if(t, Above, head, done);
            unless_in_page(code, done);
            unless_own_address(code, next);
            code.copy(t, Memory::at(head, 8));
            code.jump_if(t, NotEqual, GLIBC_FUTEX_OFFSET, next);
        }
    }
    code.offset(head, head, -GLIBC_ID);
    code.bind(found);
    code.update(head, Subtract, pointer);
    code.set(state::ID_OFFSET, head);
}
