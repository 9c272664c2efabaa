//! Who is running.
//!
//! glibc and musl keep each thread's id near its thread pointer, and keep it right in the child of `fork`. Its place is
//! found by the shape of the robust list that follows it, whose head points at itself while the list is empty.
//!
//! The kernel is asked in its place in two cases. One is a component that calls `clone` itself, whose tasks may share a
//! thread pointer, unless it also installs a filter. The other is one that may run before the thread pointer is set, on
//! a system where no instruction reads that.

use regraft_ir::Architecture;
use regraft_ir::Width::W32;

use super::super::{Routine, kernel, state, wiped};
use super::entry;
use crate::codegen::{Label, Word};

/// It is set in an identity where the thread pointer may be 0.
const TAG: i64 = 1;
/// What glibc stores after the head of a robust list.
const GLIBC_FUTEX_OFFSET: i64 = -32;
/// How far before that head each library keeps the id.
const GLIBC_ID: i64 = 16;
const MUSL_ID: i64 = 88;

/// Builds whichever of the two ways can be taken.
fn read_or_ask<'b>(code: &'b Routine, read: impl FnOnce() -> Word<'b>, ask: impl FnOnce() -> Word<'b>) -> Word<'b> {
    let plan = &code.plan;
    let has_filter = plan.traits.filters_system_calls || plan.injected.is_some_and(|it| it.has_filter);
    match (plan.architecture, plan.injected) {
        _ if !plan.manages_threads => read(),
        _ if plan.traits.clones && !has_filter => ask(),
        (Architecture::Aarch64, _) => read(),
        (Architecture::X86_64, Some(it)) if it.capabilities_2 & kernel::HWCAP2_FSGSBASE as u64 == 0 => ask(),
        (Architecture::X86_64, Some(_)) => read(),
        (Architecture::X86_64, None) => {
            let answer = code.variable(0);
            let lacks_instruction = (code.state(state::CAPABILITIES_2).load() & kernel::HWCAP2_FSGSBASE).equals(0);
            code.either(lacks_instruction, || answer.set(ask()), || answer.set(read()));
            answer.get()
        }
    }
}

/// It is never 0, which is the identity of a free entry.
pub fn of_running_thread(code: &Routine) -> Word<'_> {
    if !code.plan.manages_threads {
        return code.thread();
    }
    read_or_ask(code, || code.thread_pointer(), || system_call!(code, GETTID) << 1) | TAG
}

/// The C library's id for the thread with an identity, or 0 if it has no thread pointer yet.
pub fn read_id<'b>(code: &'b Routine, identity: Word<'b>, offset: Word<'b>) -> Word<'b> {
    let id = code.variable(identity & !TAG);
    code.when(id.differs_from(0), || id.set((id + offset).at(0).load_low(W32)));
    id.get()
}

/// The id of an entry's thread, or 0 if that cannot be known. It brings the process's id up to date too.
pub fn identify<'b>(code: &'b Routine, entry: Word<'b>) -> Word<'b> {
    let (identity, process) = (entry.at(entry::IDENTITY).load(), code.wiped(wiped::PROCESS));
    let ask = || {
        process.store(system_call!(code, GETPID));
        identity >> 1
    };
    let read = || {
        code.when(!code.is_set(state::ID_OFFSET), || code.block(|done| find_id_offset(code, identity & !TAG, done)));
        let (id, offset) = (code.variable(0), code.state(state::ID_OFFSET).load());
        code.when(offset.differs_from(0), || id.set(read_id(code, identity, offset)));
        entry.at(entry::ID).store(id);
        // The thread on the initial stack has the process's id. In a child with no other sign, so has the first to log.
        code.either(
            (code.state(state::STACK_TOP).load() - code.stack_at_entry()).below(kernel::INITIAL_STACK),
            || code.either(id.equals(0), || id.set(process.load()), || process.store(id)),
            || code.when(process.load().equals(0), || process.store(id)),
        );
        id.get()
    };
    read_or_ask(code, read, ask)
}

/// Without a C library, only the thread pointer's own page is sure to be there.
fn find_id_offset(code: &Routine, pointer: Word<'_>, done: Label) {
    let unless_in_page = |head: Word<'_>, otherwise| {
        if code.plan.manages_threads {
            code.jump_if((head ^ pointer).at_least(4096), otherwise);
        }
    };
    let found = |head: Word<'_>, distance: i64| code.state(state::ID_OFFSET).store(head - distance - pointer);
    code.jump_if(pointer.below(4096), done);
    let musl_head = match code.architecture() {
        Architecture::X86_64 => pointer + 136,
        Architecture::Aarch64 => pointer - 80,
    };
    code.block(|not_musl| {
        unless_in_page(musl_head, not_musl);
        code.jump_if(musl_head.at(0).load().differs_from(musl_head), not_musl);
        found(musl_head, MUSL_ID);
        code.jump(done);
    });
    let head = code.variable(0);
    match code.architecture() {
        Architecture::X86_64 => {
            // glibc's record starts with a header that points at itself twice.
            code.jump_if(pointer.at(16).load().differs_from(pointer), done);
            head.set(pointer + 0x2e0);
            code.jump_if(head.at(8).load().differs_from(GLIBC_FUTEX_OFFSET), done);
        }
        Architecture::Aarch64 => {
            // glibc's record lies below the thread pointer, and its size differs between releases.
            head.set(pointer - 0x400);
            code.repeat(|next, is_head| {
                head.advance(-8);
                code.jump_if(head.below(pointer - 0x700), done);
                unless_in_page(head.get(), done);
                code.jump_if(head.at(0).load().differs_from(head), next);
                code.jump_if(head.at(8).load().equals(GLIBC_FUTEX_OFFSET), is_head);
            });
        }
    }
    found(head.get(), GLIBC_ID);
}
