//! Making the running thread ready to count, without changing anything that it can see but the flags.

use regraft_ir::BinaryOperator::{Add, And, Multiply, Subtract};
use regraft_ir::Condition::{AboveOrEqual, Below, Equal, NotEqual};
use regraft_ir::stored::counter_file::SHARED_SLOT;
use regraft_ir::{Architecture, BlockId, Cfa, Extension, Memory, Operation, Register, Sharing, Shift, Target, Width};

use super::kernel::{self, thread};
use super::routine::{A, B, C, RESULT, Routine, STACK, STATE, T, THREAD, U, call, variable};
use super::{file, slot, state};
use crate::argument::Argument::State;
use crate::isa::x86_64::{GS, LOCK};

const FRAME_POINTER: Register = Register::general(5);
const KEPT_ERROR: Register = Register::general(15);
/// The frame has room for seven arguments, and then for the vector registers. It is smaller than a guard page.
const VECTORS: i64 = 64;
const FRAME_SIZE: i64 = VECTORS + 2752;

pub fn build(code: &mut Routine<'_>) {
    let saved: Vec<_> = Architecture::X86_64.general_registers().collect();
    saved.iter().for_each(|&register| code.save(register));
    let without_pointer = code.frame();
    code.copy(FRAME_POINTER, STACK);
    let depth = 8 + 8 * saved.len() as i32;
    code.change_row(|row| row.cfa = Cfa::Offset(Architecture::X86_64.column(FRAME_POINTER), depth));
    code.update(STACK, Subtract, FRAME_SIZE);
    code.update(STACK, And, -64);
    transfer_vectors(code, true);
    let variables = Target::Data(code.plan.state, 0);
    code.address_of(STATE, variables);
    code.encoded(&[GS, 0x48, 0x8b, 0x34, 0x25, thread::SELF as u8, 0, 0, 0]); // mov rsi, gs:[SELF]
    code.last_error(KEPT_ERROR);

    lock(code);
    file::open(code);
    match code.plan.sharing {
        Sharing::Atomic => attach_process(code),
        Sharing::PerThread => attach_thread(code),
    }
    code.copy(variable(state::LOCK), 0);

    code.store_narrow(Memory::at(THREAD, thread::LAST_ERROR), KEPT_ERROR, Width::W32);
    transfer_vectors(code, false);
    code.copy(STACK, FRAME_POINTER);
    code.set_frame(without_pointer);
    saved.iter().rev().for_each(|&register| code.restore(register));
    code.emit(Operation::Return, None);
}

/// Windows' own code may change any part of a vector register that an argument is in.
fn transfer_vectors(code: &mut Routine<'_>, is_saving: bool) {
    /// x87, SSE, AVX and AVX-512.
    const COMPONENTS: i64 = 0xe7;
    const HEADER: std::ops::Range<i64> = 512..576;
    // `fxsave64`, `xsave64`, or those that restore, with the operand `[rsp + VECTORS]`.
    let instruction =
        |operation: u8| [0x48, 0x0f, 0xae, 0x44 | (operation + u8::from(!is_saving)) << 3, 0x24, VECTORS as u8];
    let [legacy, done] = std::array::from_fn(|_| code.label());
    code.copy(T, kernel::HAS_XSAVE);
    code.load_byte(T, Memory::at(T, 0));
    code.jump_if(T, Equal, 0, legacy);
    if is_saving {
        HEADER.step_by(8).for_each(|offset| code.copy(Memory::at(STACK, VECTORS + offset), 0));
    }
    code.copy(Register::general(0), COMPONENTS);
    code.copy(Register::general(2), 0);
    code.encoded(&instruction(4));
    code.jump(done);
    code.bind(legacy);
    code.encoded(&instruction(0));
    code.bind(done);
}

fn lock(code: &mut Routine<'_>) {
    let (again, locked) = (code.here(), code.label());
    code.copy(T, 1);
    code.emit(Operation::Exchange { register: T, memory: variable(state::LOCK) }, None);
    code.jump_if(T, Equal, 0, locked);
    call!(code, SwitchToThread);
    code.jump(again);
    code.bind(locked);
}

fn attach_process(code: &mut Routine<'_>) {
    let done = code.label();
    code.copy(T, variable(state::OWNER));
    code.jump_if(T, NotEqual, 0, done);
    share_one_slot(code);
    let_all_threads_in(code);
    code.bind(done);
}

fn share_one_slot(code: &mut Routine<'_>) {
    code.copy(A, SHARED_SLOT as i64);
    slot::map(code, false);
    set_first_slot(code);
}

/// Makes the slot in `A` the one for all but increments, and points the variables that lead into the mapping there.
fn set_first_slot(code: &mut Routine<'_>) {
    let anchor = Target::Data(code.plan.anchor, 0);
    code.copy(variable(state::FIRST_SLOT), A);
    code.address_of(B, anchor);
    code.update(A, Subtract, Memory::at(B, 0));
    code.copy(C, Memory::at(B, 8));
    code.update(C, Add, B);
    let again = code.here();
    code.copy(T, Memory::at(C, 0));
    code.update(T, Add, B);
    code.copy(U, Memory::at(T, 0));
    code.update(U, Add, A);
    code.copy(Memory::at(T, 0), U);
    code.offset(C, C, 8);
    code.jump_if(T, NotEqual, B, again);
}

/// No thread's pointer to its own environment block is 0.
fn let_all_threads_in(code: &mut Routine<'_>) {
    code.copy(variable(state::OWNER), thread::SELF);
}

fn attach_thread(code: &mut Routine<'_>) {
    let [has_word, has_locator, is_far, is_frozen, search, is_new, found, done] = std::array::from_fn(|_| code.label());
    code.copy(T, variable(state::OWNER));
    code.jump_if(T, Equal, thread::SELF, done);
    code.jump_if(T, NotEqual, 0, has_locator);
    call!(code, TlsAlloc);
    code.load_narrow(T, RESULT, Extension::sign(Width::W32));
    code.jump_if(T, AboveOrEqual, thread::DIRECT_TLS_SLOTS, is_far);
    code.update(T, Multiply, 8);
    code.update(T, Add, thread::TLS_SLOTS);
    code.bind(has_word);
    code.copy(variable(state::LOCATOR), T);
    code.copy(variable(state::OWNER), T);

    // The last pair is used again and again.
    code.bind(has_locator);
    code.load(C, State(state::THREADS - 16));
    code.bind(search);
    code.offset(C, C, 16);
    code.copy(A, Memory::at(C, 8));
    code.jump_if(A, Equal, 0, is_new);
    code.jump_if(THREAD, Equal, Memory::at(C, 0), found);
    code.load(T, State(state::THREADS + 16 * (state::MOST_THREADS - 1)));
    code.jump_if(C, Below, T, search);
    code.bind(is_new);
    slot::map(code, true);
    code.copy(Memory::at(C, 0), THREAD);
    code.copy(Memory::at(C, 8), A);
    code.bind(found);
    code.copy(T, variable(state::LOCATOR));
    code.update(T, Add, THREAD);
    code.copy(Memory::at(T, 0), A);
    code.copy(T, variable(state::FIRST_SLOT));
    code.jump_if(T, NotEqual, 0, done);
    set_first_slot(code);
    code.jump(done);

    code.bind(is_frozen);
    claim_spare_word(code, has_word);

    code.bind(is_far);
    lock_increments(code, is_frozen);
    share_one_slot(code);
    code.load(T, State(state::FIRST_SLOT));
    code.copy(variable(state::LOCATOR), T);
    let_all_threads_in(code);
    code.bind(done);
}

/// Without a TLS slot that GS reaches, all threads share the counters. Each increment's `mov r, gs:[r]` becomes
/// `mov r, [r]` and a `lock` prefix, before any has run.
fn lock_increments(code: &mut Routine<'_>, failed: BlockId) {
    let [start, end] = code.plan.code_bounds.map(|bound| Target::Data(bound, 0));
    let [again, next] = std::array::from_fn(|_| code.label());
    code.address_of(A, start);
    code.update(A, And, -4096);
    code.address_of(B, end);
    code.update(B, Subtract, A);
    call!(code, VirtualProtect, A, B, kernel::PAGE_EXECUTE_READWRITE, State(state::RESULT));
    code.jump_if_false(failed);

    // `C` is just after a displacement that may be the locator's.
    code.offset(C, A, 4);
    code.bind(again);
    code.load_narrow(T, Memory::at(C, -4), Extension::sign(Width::W32));
    code.update(T, Add, C);
    code.load(U, State(state::LOCATOR));
    code.jump_if(T, NotEqual, U, next);
    code.load_byte(T, Memory::at(C, 0));
    code.jump_if(T, NotEqual, i64::from(GS), next);
    code.copy(T, Memory::at(C, 0));
    code.update(T, regraft_ir::BinaryOperator::Shift(Shift::Right), 8);
    code.store_narrow(Memory::at(C, 0), T, Width::W32);
    code.copy(T, i64::from(LOCK));
    code.store_byte(Memory::at(C, 3), T);
    code.bind(next);
    code.offset(C, C, 1);
    code.address_of(T, end);
    code.offset(T, T, -8);
    code.jump_if(C, Below, T, again);
    call!(code, VirtualProtect, A, B, kernel::PAGE_EXECUTE_READ, State(state::RESULT));
}

/// Where code may not be changed either, a word past the end of each thread's environment block serves as a TLS slot.
/// A file claims it by putting its key in the same place past the process's block. It leaves the offset in `T`.
fn claim_spare_word(code: &mut Routine<'_>, claimed: BlockId) {
    // A file that is loaded again at the same address finds its key, and its threads their slots.
    let hash = xxhash_rust::xxh3::xxh3_64(code.plan.file_name.as_bytes());
    code.copy(B, hash as i64);
    code.update(B, Add, STATE);
    code.copy(A, Memory::at(THREAD, thread::PROCESS));
    code.copy(T, thread::SPARE.start - 8);
    let (next, is_full) = (code.here(), code.label());
    code.offset(T, T, 8);
    code.jump_if(T, AboveOrEqual, thread::SPARE.end, is_full);
    code.copy(U, A);
    code.update(U, Add, T);
    code.copy(RESULT, 0);
    // The process's block has one page, and a thread's has two.
    let memory = Memory::at(U, -4096);
    code.emit(Operation::CompareExchange { width: Width::W64, old: RESULT, memory, expected: RESULT, new: B }, None);
    code.jump_if(RESULT, Equal, 0, claimed);
    code.jump_if(RESULT, Equal, B, claimed);
    code.jump(next);

    // The first increment would write through whatever it found.
    code.bind(is_full);
    code.last_error(B);
    slot::warn(code);
    code.emit(Operation::Trap, None);
}
