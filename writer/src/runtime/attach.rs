//! Making the running thread ready to count.

use regraft_ir::BinaryOperator::{Add, Shift, Subtract};
use regraft_ir::Condition::{Above, Equal, Less, NotEqual};
use regraft_ir::{BlockId, Memory, Operation, Sharing, Target};

use super::routine::{Registers, Routine, system_call};
use super::{area, linux, slot, state};

/// A process starts here, so that its environment is found without `/proc`.
pub fn build_start(code: &mut Routine<'_>, entry: Target) {
    let attach = code.plan.attach;
    let convention = code.architecture.convention();
    let Registers { state, t, .. } = code.registers;
    let variables = Target::Data(code.plan.state, 0);
    code.emit(Operation::BranchTarget, None);
    let saved: Vec<_> = [state, t].into_iter().chain(convention.link).collect();
    saved.iter().for_each(|&register| code.save(register));
    code.address_of(state, variables);
    code.offset(t, convention.stack_pointer, i64::from(convention.stack_slot) * saved.len() as i64);
    code.copy(Memory::at(state, state::STACK), t);
    code.emit(Operation::Call, Some(Target::Procedure(attach, 0)));
    saved.iter().rev().for_each(|&register| code.restore(register));
    code.emit(Operation::Jump, Some(entry));
}

/// Signals are blocked throughout, since a handler would come here too and wait for the lock for ever.
pub fn build(code: &mut Routine<'_>) {
    let Registers { state, area, a, t, .. } = code.registers;
    let stack_pointer = code.architecture.convention().stack_pointer;
    let (variables, first_area) = (Target::Data(code.plan.state, 0), Target::Data(code.plan.first_area, 0));
    let saved = code.used_registers();
    saved.iter().for_each(|&register| code.save(register));
    code.address_of(state, variables);
    code.address_of(area, first_area);
    code.copy(t, -1);
    code.push(t);
    code.offset(a, stack_pointer, 0);
    system_call!(code, linux::SIGPROCMASK, linux::SIG_SETMASK, a, a, 8);
    lock(code);

    match code.plan.sharing {
        Sharing::Atomic => attach_process(code),
        Sharing::PerThread => attach_thread(code),
    }

    code.copy(t, 0);
    code.emit(Operation::Exchange { register: t, memory: Memory::at(state, state::LOCK) }, None);
    code.offset(a, stack_pointer, 0);
    system_call!(code, linux::SIGPROCMASK, linux::SIG_SETMASK, a, 0, 8);
    code.pop(t);
    saved.iter().rev().for_each(|&register| code.restore(register));
    code.emit(Operation::Return, None);
}

/// The lock holds its owner's process id, so one that a child inherits from another thread is free.
fn lock(code: &mut Routine<'_>) {
    let Registers { result, t, .. } = code.registers;
    let (again, locked) = (code.here(), code.label());
    system_call!(code, linux::GETPID);
    code.copy(t, result);
    let memory = code.variable(state::LOCK);
    code.emit(Operation::Exchange { register: t, memory }, None);
    code.jump_if(t, NotEqual, result, locked);
    system_call!(code, linux::SCHED_YIELD);
    code.jump(again);
    code.bind(locked);
}

fn attach_process(code: &mut Routine<'_>) {
    let Registers { area, t, .. } = code.registers;
    let done = code.label();
    code.copy(t, Memory::at(area, area::OWNER));
    code.jump_if(t, NotEqual, 0, done);
    slot::map(code);
    // Other threads count as soon as they see this, so it must come after the mapping.
    code.copy(t, 1);
    code.emit(Operation::Exchange { register: t, memory: Memory::at(area, area::OWNER) }, None);
    code.bind(done);
}

/// An area outlives its thread, and serves the next one with the same identity.
fn attach_thread(code: &mut Routine<'_>) {
    let Registers { area, a, t, u, .. } = code.registers;
    let (first_area, page) = (Target::Data(code.plan.first_area, 0), code.plan.page);
    let [claim, found, set_base, no_memory, done] = std::array::from_fn(|_| code.label());
    code.copy(t, Memory::at(area, area::OWNER));
    code.jump_if(t, Equal, 0, claim);
    code.emit(Operation::ThreadIdentity(u), None);
    let next = code.here();
    code.copy(t, Memory::at(area, area::OWNER));
    code.jump_if(t, Equal, u, found);
    code.copy(area, Memory::at(area, area::NEXT));
    code.jump_if(area, NotEqual, 0, next);
    allocate_area(code, no_memory);
    code.address_of(a, first_area);
    code.copy(t, Memory::at(a, area::NEXT));
    code.copy(Memory::at(area, area::NEXT), t);
    code.copy(Memory::at(a, area::NEXT), area);

    code.bind(claim);
    system_call!(code, linux::MADVISE, area, page, linux::MADV_WIPEONFORK);
    slot::map(code);
    code.emit(Operation::ThreadIdentity(u), None);
    code.copy(Memory::at(area, area::OWNER), u);

    // A program with one thread never has its GS base touched.
    code.bind(found);
    code.address_of(t, first_area);
    code.update(area, Subtract, t);
    code.jump_if(area, NotEqual, 0, set_base);
    let has_set = code.variable(state::HAS_SET_GS);
    code.copy(t, has_set);
    code.jump_if(t, Equal, 0, done);
    code.bind(set_base);
    code.store(has_set, 1);
    system_call!(code, linux::ARCH_PRCTL, linux::ARCH_SET_GS, area);
    code.jump(done);

    code.bind(no_memory);
    code.copy(a, -linux::ENOMEM);
    slot::report_failure(code);
    code.bind(done);
}

/// A GS base cannot be negative, so the area must lie above the image. It usually does; if not, places ever nearer to
/// the image are suggested.
fn allocate_area(code: &mut Routine<'_>, failed: BlockId) {
    let Registers { area, a: hint, b: distance, c: first, result, .. } = code.registers;
    let (first_area, page) = (Target::Data(code.plan.first_area, 0), code.plan.page);
    let size = page + code.plan.header.slot_size as i64;
    code.address_of(first, first_area);
    code.copy(hint, 0);
    code.copy(distance, 1i64 << 40);
    let (again, done) = (code.here(), code.label());
    system_call!(code, linux::MMAP, hint, size, linux::PROT_READ_WRITE, linux::MAP_PRIVATE_ANONYMOUS, -1, 0);
    code.jump_if_failed(failed);
    code.copy(area, result);
    code.jump_if(area, Above, first, done);
    system_call!(code, linux::MUNMAP, area, size);
    code.jump_if(distance, Less, size, failed);
    // Each further area is suggested a place of its own.
    code.copy(hint, Memory::at(first, area::COUNT));
    code.update(hint, regraft_ir::BinaryOperator::Multiply, size);
    code.update(hint, Add, first);
    code.update(hint, Add, distance);
    code.update(distance, Shift(regraft_ir::Shift::Right), 1);
    code.jump(again);
    code.bind(done);
}
