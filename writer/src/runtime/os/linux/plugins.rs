//! Looking at a library just before the program opens it, since it may put the process in a sandbox.
//!
//! Once its constructors have installed a filter or locked the memory, it is too late to stay exact. So the names in its
//! file are read beforehand, by system calls that the loader is about to make too. If one is a sign, or the file cannot
//! be read, the process does at once all that could later take a system call.

use regraft_ir::Width::{W8, W16, W32};
use regraft_ir::{Change, Component, InstructionId, Operation, ProcedureId, Sharing, Target};

use super::kernel::elf;
use super::{Plan, Routine, attach, kernel, log, state};
use crate::codegen::{Label, Place, Variable, Word};

const MAY_FILTER: i64 = 1;
const MAY_LOCK: i64 = 2;
/// A library with `dlsym` or `dlopen` may call anything, as Python's `ctypes` does.
const SIGNS: [(&str, i64); 7] = [
    ("dlopen", MAY_FILTER),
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
    let Some(dlopen) = component.procedures[caller].body().target(call) else { return };
    // The loader tells by the return address who is calling, so this ends in a jump.
    let hook = Routine::add(component, plan, "regraft_dlopen", (plan.keeping_all(), 1), |code| {
        code.mark_as_branch_target();
        examine(code, code.parameter(0), attach);
        code.tail_call(dlopen);
    });
    for &(caller, call, direct) in calls {
        let replaced = component.procedures[caller].replace(call, direct, Some(Target::Procedure(hook, 0)));
        replaced.expect("it has no obstacle");
    }
}

fn examine(code: &Routine, path: Word<'_>, attach: ProcedureId) {
    code.block(|done| {
        code.jump_if(path.equals(0), done);
        code.jump_if(code.is_set(state::EXPECTS_FILTER), done);
        code.call(code.plan.keeping_all(), attach, &[]);
        let signs = find_signs(code, path);
        code.jump_if(signs.equals(0), done);
        if code.plan.sharing == Sharing::Atomic {
            log::fix_size(code, (signs & MAY_LOCK).differs_from(0));
        }
        code.jump_if((signs & MAY_FILTER).equals(0), done);
        code.state(state::EXPECTS_FILTER).store(1);
        if code.plan.sharing == Sharing::PerThread {
            attach::leave_pool(code);
        }
    });
}

fn find_signs<'b>(code: &'b Routine, path: Word<'b>) -> Word<'b> {
    let (signs, place) = (code.variable(MAY_FILTER), code.variable(path));
    code.block(|done| {
        // Only the loader knows where it will find a name without a slash.
        code.repeat(|_, has_slash| {
            let character = place.at(0).load_low(W8);
            code.jump_if(character.equals(0), done);
            code.jump_if(character.equals(b'/'), has_slash);
            place.advance(1);
        });
        let file = system_call!(code, OPENAT, kernel::AT_FDCWD, path, kernel::O_CLOEXEC | kernel::O_NONBLOCK);
        code.jump_if(file.less_than(0), done);
        code.with_buffer(BUFFER_SIZE, |buffer| {
            code.block(|unreadable| {
                let names = find_names(code, file, buffer, unreadable);
                signs.set(0);
                search_names(code, file, buffer, names, signs);
            });
        });
        system_call!(code, CLOSE, file);
    });
    signs.get()
}

/// Where the dynamic symbols' names start and end in the file.
fn find_names<'b>(code: &'b Routine, file: Word<'b>, header: Place<'b>, failed: Label) -> [Word<'b>; 2] {
    // The file's header is as long as a section's.
    let read_header = |offset: Word<'b>| {
        let length = system_call!(code, PREAD, file, header, elf::SECTION_SIZE, offset);
        code.jump_if(length.differs_from(elf::SECTION_SIZE), failed);
    };
    read_header(code.word(0));
    let (sections, count) = (header.at(elf::SECTIONS).load(), header.at(elf::SECTION_COUNT).load_low(W16));
    code.find_entry(sections, count, elf::SECTION_SIZE, failed, |section| {
        read_header(section.address());
        header.at(elf::KIND).load_low(W32).equals(elf::DYNAMIC_SYMBOLS)
    });
    read_header(sections + header.at(elf::LINK).load_low(W32) * elf::SECTION_SIZE);
    let start = header.at(elf::OFFSET).load();
    [start, start + header.at(elf::SIZE).load()]
}

/// Only the ends of names are compared, since a linker may store one name as the end of another.
fn search_names(code: &Routine, file: Word<'_>, buffer: Place<'_>, [start, end]: [Word<'_>; 2], signs: Variable<'_>) {
    let (offset, last_characters) = (code.variable(start), code.variable(0));
    code.repeat(|refill, done| {
        let length = system_call!(code, PREAD, file, buffer, (end - offset).min(BUFFER_SIZE), offset);
        code.jump_if(!length.greater_than(0), done);
        offset.advance(length);
        let (place, filled) = (code.variable(buffer), length + buffer);
        code.repeat(|next, _| {
            code.jump_if(place.equals(filled), refill);
            let (character, name_end) = (place.at(0).load_low(W8), last_characters.get());
            place.advance(1);
            last_characters.set(name_end << 8 | character);
            code.jump_if(character.differs_from(0), next);
            for (name, sign) in SIGNS {
                let unused_bits = 8 * 8usize.saturating_sub(name.len()) as i64;
                let wanted = name.bytes().fold(0i64, |word, byte| word << 8 | i64::from(byte)) << unused_bits;
                code.when((name_end << unused_bits).equals(wanted), || signs.set(signs | sign));
            }
        });
    });
}
