//! Mapping a slot of the counter file.

use regraft_ir::BinaryOperator::{Add, And, Multiply, Shift, Subtract};
use regraft_ir::Condition::{Equal, NotEqual};
use regraft_ir::stored::counter_file::SHARED_SLOT;
use regraft_ir::{BlockId, Memory, Register, Width};

use super::routine::{A, B, RESULT, Routine, T, U, call, variable};
use super::{kernel, state};
use crate::argument::Argument::State;

/// Only this routine uses it, and it survives calls.
const SECTION: Register = Register::general(7);

/// Leaves in `A` the address of a slot: one that it claims, or else number `A`. If that fails, it is of memory to count
/// in, in vain. It changes `B`.
pub fn map(code: &mut Routine<'_>, must_claim: bool) {
    let (header, file) = (code.plan.header, variable(state::FILE));
    let [failed, has_error, done] = std::array::from_fn(|_| code.label());
    code.copy(B, variable(state::ERROR));
    code.copy(T, file);
    code.jump_if(T, Equal, kernel::INVALID_HANDLE, has_error);
    if must_claim {
        claim(code, failed);
    }
    code.update(A, Multiply, header.slot_size as i64);
    code.update(A, Add, header.slots_offset as i64);

    // A mapping makes the file as long as itself.
    code.offset(B, A, header.slot_size as i64);
    high_half(code, SECTION, B);
    call!(code, CreateFileMappingW, file, 0, kernel::PAGE_READWRITE, SECTION, B, 0);
    code.jump_if(RESULT, Equal, 0, failed);
    code.copy(SECTION, RESULT);
    code.copy(B, A);
    code.update(B, And, -kernel::GRANULARITY);
    code.update(A, Subtract, B);
    // A size of 0 means up to the mapping's end.
    high_half(code, U, B);
    call!(code, MapViewOfFile, SECTION, kernel::FILE_MAP_WRITE, U, B, 0);
    code.copy(variable(state::RESULT), RESULT);
    code.last_error(B);
    call!(code, CloseHandle, SECTION);
    code.copy(T, variable(state::RESULT));
    code.jump_if(T, Equal, 0, has_error);
    code.update(A, Add, T);
    code.jump(done);

    code.bind(failed);
    code.last_error(B);
    code.bind(has_error);
    note_lost_thread(code);
    warn(code);
    code.load(A, State(state::SIZE));
    code.bind(done);
}

fn high_half(code: &mut Routine<'_>, to: Register, from: Register) {
    code.copy(to, from);
    code.update(to, Shift(regraft_ir::Shift::Right), 32);
}

/// Leaves a slot's number in `A`. A slot is held by a lock on a byte far past the file's end, since locks keep readers
/// out. Windows lets go of it however the process ends, and the next holder adds to what is there.
fn claim(code: &mut Routine<'_>, failed: BlockId) {
    const FAR: i64 = 1 << 20;
    let (again, is_taken, done) = (code.here(), code.label(), code.label());
    code.copy(A, variable(state::TRIED));
    code.offset(A, A, 1);
    code.copy(variable(state::TRIED), A);
    code.offset(A, A, SHARED_SLOT as i64);
    call!(code, LockFile, variable(state::FILE), A, FAR, 1, 0);
    code.jump_if_false(is_taken);
    code.jump(done);
    code.bind(is_taken);
    code.last_error(T);
    code.jump_if(T, Equal, kernel::ERROR_LOCK_VIOLATION, again);
    code.jump(failed);
    code.bind(done);
}

/// A slot's first word counts them.
fn note_lost_thread(code: &mut Routine<'_>) {
    let done = code.label();
    code.copy(T, variable(state::FIRST_SLOT));
    code.jump_if(T, Equal, 0, done);
    code.copy(U, Memory::at(T, 0));
    code.offset(U, U, 1);
    code.copy(Memory::at(T, 0), U);
    code.bind(done);
}

/// Warns once, of the error in `B`. It changes `A` and `B`.
pub fn warn(code: &mut Routine<'_>) {
    let [described, done] = std::array::from_fn(|_| code.label());
    code.copy(T, variable(state::HAS_WARNED));
    code.jump_if(T, NotEqual, 0, done);
    code.copy(variable(state::HAS_WARNED), 1);
    code.load(A, State(state::WARNING));
    code.append_text(A, "regraft: cannot record counts in ", Width::W8);
    code.load(T, State(state::PATH));
    code.append(A, Width::W8);
    for (number, text) in kernel::ERRORS {
        let text = code.text(&format!(": {text}\r\n"));
        code.address_of(T, text);
        code.jump_if(B, Equal, number, described);
    }
    let other = code.text(": it cannot be written and mapped\r\n");
    code.address_of(T, other);
    code.bind(described);
    code.append(A, Width::W8);
    code.load(T, State(state::WARNING));
    code.update(A, Subtract, T);
    call!(code, GetStdHandle, kernel::STD_ERROR_HANDLE);
    code.copy(B, RESULT);
    call!(code, WriteFile, B, State(state::WARNING), A, State(state::RESULT), 0);
    code.bind(done);
}
