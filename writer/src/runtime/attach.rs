//! Making the running thread ready to count.

use regraft_ir::Condition::{LessOrEqual, NotEqual};
use regraft_ir::{BlockId, Memory, Operation, ProcedureId, Sharing, Target};

use super::fallback::{Otherwise, make_increments_atomic};
use super::routine::{Registers, Routine, system_call};
use super::{environment, file, folder, linux, log, pool, state, warning, wiped};
use crate::argument::Argument::Address;

/// A process starts here, so that its environment is found without `/proc`.
pub fn build_start(code: &mut Routine<'_>, attach: ProcedureId, entry: Target) {
    attach_early(code, attach, true);
    code.emit(Operation::Jump, Some(entry));
}

pub fn build_load(code: &mut Routine<'_>, attach: ProcedureId, init_function: Option<Target>) {
    attach_early(code, attach, false);
    code.emit(if init_function.is_some() { Operation::Jump } else { Operation::Return }, init_function);
}

fn attach_early(code: &mut Routine<'_>, attach: ProcedureId, has_initial_stack: bool) {
    let convention = code.plan.architecture.convention();
    let Registers { state, t, .. } = code.registers;
    code.emit(Operation::BranchTarget, None);
    let saved: Vec<_> = [state, t].into_iter().chain(convention.link).collect();
    saved.iter().for_each(|&register| code.save(register));
    let variables = code.plan.variable(0);
    code.address_of(state, variables);
    if has_initial_stack {
        code.offset(t, convention.stack_pointer, i64::from(convention.stack_slot) * saved.len() as i64);
        code.set(state::STACK, t);
    }
    code.emit(Operation::Call, Some(Target::Procedure(attach, 0)));
    saved.iter().rev().for_each(|&register| code.restore(register));
}

pub fn build(code: &mut Routine<'_>) {
    code.keeping_registers(|code| {
        let attached = code.label();
        code.jump_if_set(state::IS_ATTACHED, attached);
        locked(code, Lock::Start, start);
        code.bind(attached);
        if code.plan.sharing == Sharing::PerThread {
            keep_thread_in_pool(code);
        }
    });
}

fn keep_thread_in_pool(code: &mut Routine<'_>) {
    let Registers { c: seen, t, .. } = code.registers;
    let (again, [is_full, is_odd, done]) = (code.here(), std::array::from_fn(|_| code.label()));
    code.jump_if_set(state::IS_ATOMIC, done);
    pool::place_thread(code, pool::Outcomes { placed: done, is_full, is_odd });

    code.bind(is_full);
    locked(code, Lock::Process, |code| {
        let [failed, failed_open, grown] = std::array::from_fn(|_| code.label());
        code.get(t, state::LATEST);
        code.jump_if(t, NotEqual, seen, grown);
        folder::open_file(code, false, failed_open);
        pool::grow(code, failed);
        file::close(code);
        code.jump(grown);
        code.bind(failed);
        file::close(code);
        code.bind(failed_open);
        make_increments_atomic(code, Otherwise::LoseCounts);
        code.bind(grown);
    });
    code.jump(again);

    code.bind(is_odd);
    locked(code, Lock::Process, |code| make_increments_atomic(code, Otherwise::LoseCounts));
    code.bind(done);
}

/// Falls back now, since it may be impossible by the time that it is needed.
pub fn leave_pool(code: &mut Routine<'_>) {
    locked(code, Lock::Process, |code| make_increments_atomic(code, Otherwise::KeepPool));
}

/// Where writable code is forbidden, falling back needs `/proc`, which is lost with a change of user or of root.
fn leave_pool_if_code_is_protected(code: &mut Routine<'_>, done: BlockId) {
    let (result, is_protected) = (code.registers.result, code.label());
    // Only a filter can refuse this, since it has no length.
    system_call!(code, linux::MPROTECT, 0, 0, linux::PROT_ALL);
    code.jump_if_failed(is_protected);
    system_call!(code, linux::PRCTL, linux::PR_GET_MDWE, 0, 0, 0, 0);
    code.jump_if(result, LessOrEqual, 0, done);
    code.bind(is_protected);
    make_increments_atomic(code, Otherwise::KeepPool);
    code.jump(done);
}

/// If the file cannot be mapped, the process counts on in its own memory, in vain.
fn start(code: &mut Routine<'_>) {
    let Registers { result, t, .. } = code.registers;
    let (plan, [failed, failed_open, unpooled, settled, done]) = (code.plan, std::array::from_fn(|_| code.label()));
    code.jump_if_set(state::IS_ATTACHED, done);
    environment::read(code);
    folder::find_path(code, failed_open);
    folder::open_file(code, true, failed_open);
    if !plan.log().is_empty() {
        file::announce_use(code);
    }
    file::map_shared_slot(code, failed);
    if !plan.log().is_empty() {
        log::start(code, failed);
    }
    if plan.wiped_size != 0 {
        system_call!(code, linux::MADVISE, Address(plan.wiped(0)), plan.wiped_size, linux::MADV_WIPEONFORK);
    }
    if plan.sharing == Sharing::PerThread {
        let unsuitable = code.label();
        code.jump_if_failed(unsuitable);
        pool::start(code, unsuitable);
        file::close(code);
        leave_pool_if_code_is_protected(code, settled);
        code.bind(unsuitable);
    }
    file::close(code);
    code.jump(unpooled);

    code.bind(failed);
    file::close(code);
    code.bind(failed_open);
    warning::counts_are_lost(code, result);
    code.bind(unpooled);
    if plan.sharing == Sharing::PerThread {
        make_increments_atomic(code, Otherwise::LoseCounts);
    }

    // Other threads count as soon as they see this, so it must come after the mapping.
    code.bind(settled);
    code.copy(t, 1);
    let memory = code.variable(state::IS_ATTACHED);
    code.emit(Operation::Exchange { register: t, memory }, None);
    code.bind(done);
}

/// A child must not wait for a lock that another thread of its parent held.
#[derive(Clone, Copy)]
enum Lock {
    /// It holds its owner's process id.
    Start,
    /// `fork` wipes it, as has been tested by then. So it serves the tasks of a bare `clone` too.
    Process,
}

/// Signals are blocked throughout, since a handler would come here too and wait for ever. It keeps `c`.
fn locked(code: &mut Routine<'_>, lock: Lock, inner: impl FnOnce(&mut Routine<'_>)) {
    let Registers { a, result, t, .. } = code.registers;
    let stack_pointer = code.plan.architecture.convention().stack_pointer;
    let word = match lock {
        Lock::Start => code.plan.variable(state::START_LOCK),
        Lock::Process => code.plan.wiped(wiped::LOCK),
    };
    code.copy(t, -1);
    code.push(t);
    code.offset(a, stack_pointer, 0);
    system_call!(code, linux::SIGPROCMASK, linux::SIG_SETMASK, a, a, 8);

    let (again, is_free) = (code.here(), code.label());
    match lock {
        Lock::Start => system_call!(code, linux::GETPID),
        Lock::Process => code.copy(result, 1),
    }
    code.copy(t, result);
    code.address_of(a, word);
    code.emit(Operation::Exchange { register: t, memory: Memory::at(a, 0) }, None);
    code.jump_if(t, NotEqual, result, is_free);
    system_call!(code, linux::SCHED_YIELD);
    code.jump(again);
    code.bind(is_free);

    inner(code);

    code.copy(t, 0);
    code.address_of(a, word);
    code.emit(Operation::Exchange { register: t, memory: Memory::at(a, 0) }, None);
    code.offset(a, stack_pointer, 0);
    system_call!(code, linux::SIGPROCMASK, linux::SIG_SETMASK, a, 0, 8);
    code.pop(t);
}
