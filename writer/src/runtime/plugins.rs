//! Looking at a library just before the program opens it, since it may put the process in a sandbox.
//!
//! No instruction tells whether a filter has been installed, and the library's constructors may install one. So the
//! names in its file are read beforehand, by system calls that the loader is about to make too. If one is a sign, or
//! the file cannot be read, the process does at once all that could later take a system call.

use regraft_ir::BinaryOperator::{Add, And, Or, Subtract};
use regraft_ir::Condition::{AboveOrEqual, Equal, LessOrEqual, NotEqual};
use regraft_ir::{
    BlockId, Cfa, Change, Component, Extension, InstructionId, Memory, Operation, ProcedureId, Register, Sharing,
    Target, Width,
};

use super::linux::elf;
use super::routine::{LEFT, Registers, Routine, system_call};
use super::{Plan, attach, linux, log, state};

const MAY_FILTER: i64 = 1;
const MAY_LOCK: i64 = 2;
/// A library with `dlsym` may call anything, as Python's `ctypes` does.
const SIGNS: [(&str, i64); 6] = [
    ("prctl", MAY_FILTER),
    ("seccomp_load", MAY_FILTER),
    ("syscall", MAY_FILTER),
    ("dlsym", MAY_FILTER),
    ("clone", MAY_FILTER),
    ("mlockall", MAY_LOCK),
];
/// It is on the stack, of which `dlopen` needs more.
const BUFFER_SIZE: i64 = 2048;

/// A call of `dlopen`, and the operation that would reach a procedure in its place.
pub type Call = (ProcedureId, InstructionId, Operation);

/// Those that can be led elsewhere without moving any further procedure.
pub fn calls(component: &Component) -> Vec<Call> {
    let mut calls = Vec::new();
    let callers = component.procedures.iter().filter(|(_, procedure)| {
        procedure.obstacle.is_none() && component.elf.dlopen_calls.iter().any(|&at| procedure.span.contains(at))
    });
    for (caller, procedure) in callers {
        let (body, is_moved) = (procedure.body(), procedure.change == Change::Moved);
        for last in body.code_blocks().filter_map(|block| body.terminator(block)) {
            let Some(Target::Import(id) | Target::ImportSlot(id)) = body.target(last) else { continue };
            let direct = match procedure.operation(last) {
                _ if &*component.imports[id].name != "dlopen" => continue,
                direct @ (Operation::Call | Operation::Jump) => direct,
                Operation::IndirectCall(_) if is_moved => Operation::Call,
                Operation::IndirectJump(_) if is_moved => Operation::Jump,
                _ => continue,
            };
            calls.push((caller, last, direct));
        }
    }
    calls
}

pub fn add(component: &mut Component, plan: &Plan, attach: ProcedureId, calls: &[Call]) {
    let Some(&(caller, call, _)) = calls.first() else { return };
    let dlopen = component.procedures[caller].body().target(call);
    let examine = plan.add(component, "regraft_examine_library", |code| {
        code.keeping_registers(|code| build(code, attach));
    });
    // The loader tells by the return address who is calling, so this ends in a jump.
    let hook = plan.add(component, "regraft_dlopen", |code| {
        code.emit(Operation::BranchTarget, None);
        code.call(examine);
        let is_direct = matches!(dlopen, Some(Target::Import(_)));
        code.emit(if is_direct { Operation::Jump } else { Operation::IndirectJump(Memory::TARGET.into()) }, dlopen);
    });
    for &(caller, call, direct) in calls {
        let replaced = component.procedures[caller].replace(call, direct, Some(Target::Procedure(hook, 0)));
        replaced.expect("it has no obstacle");
    }
}

fn build(code: &mut Routine<'_>, attach: ProcedureId) {
    let Registers { c: path, d: signs, t, .. } = code.registers;
    let (plan, done) = (code.plan, code.label());
    code.copy(path, plan.architecture.convention().arguments[0]);
    code.jump_if(path, Equal, 0, done);
    code.jump_if_set(state::EXPECTS_FILTER, done);
    code.emit(Operation::Call, Some(Target::Procedure(attach, 0)));
    find_signs(code);
    if plan.sharing != Sharing::PerThread {
        code.jump_if(signs, Equal, 0, done);
        code.copy(path, signs);
        code.update(path, And, MAY_LOCK);
        log::settle(code, path);
    }
    code.copy(t, signs);
    code.update(t, And, MAY_FILTER);
    code.jump_if(t, Equal, 0, done);
    code.set(state::EXPECTS_FILTER, t);
    if plan.sharing == Sharing::PerThread {
        attach::leave_pool(code);
    }
    code.bind(done);
}

/// Leaves in `d` the signs of the library whose path is in `c`.
fn find_signs(code: &mut Routine<'_>) {
    let Registers { file, a: place, c: path, d: signs, result, t, .. } = code.registers;
    let [close, done] = std::array::from_fn(|_| code.label());
    let (stack_pointer, without_buffer) = (code.plan.architecture.convention().stack_pointer, code.frame());
    code.copy(signs, MAY_FILTER);
    // Only the loader knows where it will find a name without a slash.
    code.offset(place, path, -1);
    let character = code.here();
    code.offset(place, place, 1);
    code.load_byte(t, Memory::at(place, 0));
    code.jump_if(t, Equal, 0, done);
    code.jump_if(t, NotEqual, i64::from(b'/'), character);
    system_call!(code, linux::OPENAT, linux::AT_FDCWD, path, linux::O_CLOEXEC | linux::O_NONBLOCK);
    code.jump_if_failed(done);
    code.copy(file, result);

    code.offset(stack_pointer, stack_pointer, -BUFFER_SIZE);
    code.change_row(|row| {
        if let Cfa::Offset(_, depth) = &mut row.cfa {
            *depth += BUFFER_SIZE as i32;
        }
    });
    find_names(code, close);
    code.copy(signs, 0);
    search_names(code, close);
    code.bind(close);
    code.offset(stack_pointer, stack_pointer, BUFFER_SIZE);
    code.set_frame(without_buffer);
    system_call!(code, linux::CLOSE, file);
    code.bind(done);
}

/// Fills the buffer from the offset in `c`, with at most `u` bytes.
fn read(code: &mut Routine<'_>) {
    let Registers { file, c: offset, t, u, .. } = code.registers;
    let stack_pointer = code.plan.architecture.convention().stack_pointer;
    code.offset(t, stack_pointer, 0);
    system_call!(code, linux::PREAD, file, t, u, offset);
}

/// Leaves the start and the end of the dynamic symbols' names in `c` and `b`.
fn find_names(code: &mut Routine<'_>, failed: BlockId) {
    let Registers { a: sections, b: end, c: offset, result, t, u, .. } = code.registers;
    let stack_pointer = code.plan.architecture.convention().stack_pointer;
    let field = |offset| Memory::at(stack_pointer, offset);
    // The file's header is as long as a section's.
    let read_header = |code: &mut Routine<'_>| {
        code.copy(u, elf::SECTION_SIZE);
        read(code);
        code.jump_if(result, NotEqual, elf::SECTION_SIZE, failed);
    };
    let load = |code: &mut Routine<'_>, to: Register, offset, width| {
        let (from, extension) = (field(offset).into(), Extension::zero(width));
        code.emit(Operation::Extend { width: Width::W64, to, from, extension }, None);
    };
    let locate_section = |code: &mut Routine<'_>, to, index, width| {
        load(code, to, index, width);
        code.update(to, LEFT, i64::from(elf::SECTION_SIZE.ilog2()));
        code.update(to, Add, sections);
    };
    code.copy(offset, 0);
    read_header(code);
    code.copy(sections, field(elf::SECTIONS));
    locate_section(code, end, elf::SECTION_COUNT, Width::W16);
    code.copy(offset, sections);
    let next = code.here();
    code.offset(offset, offset, elf::SECTION_SIZE);
    code.jump_if(offset, AboveOrEqual, end, failed);
    read_header(code);
    load(code, t, elf::KIND, Width::W32);
    code.jump_if(t, NotEqual, elf::DYNAMIC_SYMBOLS, next);
    locate_section(code, offset, elf::LINK, Width::W32);
    read_header(code);
    code.copy(offset, field(elf::OFFSET));
    code.copy(end, field(elf::SIZE));
    code.update(end, Add, offset);
}

/// Only the ends of names are compared, since a linker may store one name as the end of another.
fn search_names(code: &mut Routine<'_>, done: BlockId) {
    let Registers { a: latest, b: end, c: offset, d: signs, result: left, t, u, .. } = code.registers;
    let convention = code.plan.architecture.convention();
    let place = regraft_ir::abi::linux::system_calls(code.plan.architecture).arguments[0];
    let (refill, name_ends) = (code.here(), code.label());
    code.copy(u, end);
    code.update(u, Subtract, offset);
    code.copy(t, BUFFER_SIZE);
    code.lower_to(u, t);
    read(code);
    code.jump_if(left, LessOrEqual, 0, done);
    code.update(offset, Add, left);
    code.offset(place, convention.stack_pointer, 0);
    let character = code.here();
    code.jump_if(left, Equal, 0, refill);
    code.load_byte(t, Memory::at(place, 0));
    code.offset(place, place, 1);
    code.offset(left, left, -1);
    code.jump_if(t, Equal, 0, name_ends);
    code.update(latest, LEFT, 8);
    code.update(latest, Or, t);
    code.jump(character);

    code.bind(name_ends);
    for (name, sign) in SIGNS {
        let (unused_bits, other) = (8 * 8usize.saturating_sub(name.len()) as i64, code.label());
        code.copy(t, latest);
        if unused_bits != 0 {
            code.update(t, LEFT, unused_bits);
        }
        code.copy(u, name.bytes().fold(0i64, |word, byte| word << 8 | i64::from(byte)) << unused_bits);
        code.jump_if(t, NotEqual, u, other);
        code.update(signs, Or, sign);
        code.bind(other);
    }
    code.copy(latest, 0);
    code.jump(character);
}
