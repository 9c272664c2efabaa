//! A slot for each thread, on x86-64 with glibc. A thread's GS base is the distance from the shared slot to its own.
//!
//! The pool is the counter file's further slots, mapped at the start. A thread claims one by an atomic exchange of its
//! id, which glibc keeps beside the thread pointer. It names that word as the *pending* entry of its robust list, so
//! the kernel frees the slot however the thread ends, in any namespace and on any file system. None of that takes a
//! system call.
//!
//! Unchanged code may have done anything, so a check runs wherever control comes from there:
//!
//! | It finds | Because | So |
//! |---|---|---|
//! | Another id in the slot | This is a new thread, or the child of `fork` | It claims a slot. |
//! | No pending entry | It has used a robust mutex | It names its slot again. |
//! | A GS base outside the pool | A library has taken GS | The process falls back. |
//! | The same id after a wipe | It forked behind glibc's back | The process falls back. |
//! | Another stack | A coroutine, a signal's stack, or a bare `clone` | It asks the kernel which, and falls back for the last. |

use regraft_ir::BinaryOperator::{Add, And, Subtract};
use regraft_ir::Condition::{self, Above, AboveOrEqual, Below, BelowOrEqual, Equal, NotEqual};
use regraft_ir::stored::counter_file::{SHARED_SLOT, claim};
use regraft_ir::{Base, BlockId, Comparison, Memory, Operand, Operation, ProcedureId, Register, Target, Test, Width};

use super::routine::{RIGHT, Registers, Routine, system_call};
use super::{Plan, file, linux, state, wiped};
use crate::argument::Argument::State;
use crate::isa::x86_64::GS;

const RAX: Register = Register::general(0);
const RCX: Register = Register::general(1);
const STACK_POINTER: Register = Register::general(4);
const R11: Register = Register::general(11);

/// Places in glibc's record of a thread, from the thread pointer. [`start`] tests them against the kernel's view.
mod glibc {
    pub const ID: i64 = 0x2d0;
    pub const ROBUST_LIST: i64 = 0x2e0;
    /// The distance from an entry of that list to its futex.
    pub const FUTEX_OFFSET: i64 = ROBUST_LIST + 8;
    pub const PENDING: i64 = ROBUST_LIST + 16;
    /// Somewhere in here are the start and the size of the thread's stack.
    pub const STACK_FIELDS: std::ops::Range<i64> = 0x600..0x780;
    /// The record ends the stack, but for its alignment.
    pub const MOST_ABOVE_STACK: i64 = 64 << 10;
}

/// How much of another stack is taken to be around the place where the thread was seen.
const OTHER_STACK: i64 = 32 << 10;
const LARGEST_POOL: i64 = 1 << 32;

/// The size of the first mapping. Each further one is twice as large.
fn first_size(plan: &Plan) -> i64 {
    let (bytes, fewest) = if plan.habits.locks_memory { (256 << 10, 4) } else { (8 << 20, 8) };
    ((bytes / plan.header.slot_size).clamp(fewest, 512) * plan.header.slot_size) as i64
}

/// The offset of one of the words of a [claim] in its slot.
fn field(plan: &Plan, word: u64) -> i64 {
    (plan.header.slot_size - word) as i64
}

fn thread_word(offset: i64) -> Memory {
    Memory { base: Base::Thread, index: None, displacement: offset }
}

fn load_narrow(code: &mut Routine<'_>, to: Register, from: Memory) {
    code.emit(Operation::Move { width: Width::W32, to: to.into(), from: from.into() }, None);
}

/// `rdgsbase` and `wrgsbase`.
fn access_base(code: &mut Routine<'_>, register: Register, writes: bool) {
    let number = register.number();
    code.encoded(&[0xf3, 0x48 | number >> 3, 0x0f, 0xae, if writes { 0xd8 } else { 0xc8 } | number & 7]);
}

/// The quick test that the running thread holds the slot which its GS base leads to. A call that has returned is on
/// the stack that it was made on, so only an entry needs to look at that.
pub fn build_check(code: &mut Routine<'_>, attach: ProcedureId, is_entry: bool) {
    const SUBTRACT: u8 = 0x2b;
    const COMPARE: u8 = 0x3b;
    const STORE: u8 = 0x89;
    let plan = code.plan;
    let jump_if_word = |code: &mut Routine<'_>, word, condition, to| {
        let (left, right) = (Memory::TARGET.into(), Operand::Immediate(0));
        code.emit(Operation::Compare { comparison: Comparison::Subtract, width: Width::W64, left, right }, Some(word));
        branch(code, condition, to);
    };
    // It takes `r11` and a word of the slot.
    let with_claim = |code: &mut Routine<'_>, opcode, word| {
        let prefix = if word == claim::HOLDER { 0x44 } else { 0x4c };
        let place = Target::Data(plan.slot, field(plan, word) as i32);
        code.encoded_for(&[GS, prefix, opcode, 0x1d, 0, 0, 0, 0], Some(place));
    };
    let below_top = |code: &mut Routine<'_>, top| {
        code.emit(Operation::ThreadIdentity(R11), None);
        code.update(R11, Subtract, STACK_POINTER);
        with_claim(code, SUBTRACT, top);
    };
    let [elsewhere, passed, failed, unclaimed, slowly] = std::array::from_fn(|_| code.label());
    // `rdgsbase` may be unknown to the kernel until this is set.
    jump_if_word(code, plan.wiped(wiped::BASE_LESS_ENTRY), Equal, unclaimed);
    code.save(R11);
    let with_saved = code.frame();
    access_base(code, R11, false);
    code.update(R11, Subtract, thread_word(glibc::PENDING));
    code.encoded_for(&[0x4c, COMPARE, 0x1d, 0, 0, 0, 0], Some(plan.wiped(wiped::BASE_LESS_ENTRY)));
    branch(code, NotEqual, failed);
    load_narrow(code, R11, thread_word(glibc::ID));
    with_claim(code, COMPARE, claim::HOLDER);
    branch(code, NotEqual, failed);
    if is_entry {
        below_top(code, claim::STACK_TOP);
        with_claim(code, COMPARE, claim::STACK_SIZE);
        branch(code, AboveOrEqual, elsewhere);
    }
    code.bind(passed);
    code.restore(R11);
    code.emit(Operation::Return, None);

    code.set_frame(with_saved);
    if is_entry {
        code.bind(elsewhere);
        below_top(code, claim::OTHER_STACK_TOP);
        code.jump_if(R11, Below, OTHER_STACK, passed);
        // The other stack may be tiny, so this is done here, with few registers.
        [RAX, RCX].into_iter().for_each(|register| code.save(register));
        code.copy(RAX, linux::GETTID.number(plan.architecture));
        code.emit(Operation::SystemCall, None);
        code.copy(R11, RAX);
        [RCX, RAX].into_iter().for_each(|register| code.restore(register));
        with_claim(code, COMPARE, claim::HOLDER);
        branch(code, NotEqual, failed);
        code.emit(Operation::ThreadIdentity(R11), None);
        code.update(R11, Subtract, STACK_POINTER);
        code.offset(R11, R11, -OTHER_STACK / 2);
        with_claim(code, STORE, claim::OTHER_STACK_TOP);
        code.jump(passed);
    }
    code.bind(failed);
    code.restore(R11);
    code.bind(unclaimed);
    jump_if_word(code, plan.variable(state::IS_ATOMIC), Equal, slowly);
    code.emit(Operation::Return, None);
    code.bind(slowly);
    code.emit(Operation::Jump, Some(Target::Procedure(attach, 0)));
}

fn branch(code: &mut Routine<'_>, condition: Condition, to: BlockId) {
    code.emit(Operation::Branch(Test::Flags(condition)), Some(Target::Block(to)));
}

/// Tests all that the pool relies on, and maps it.
pub fn start(code: &mut Routine<'_>, unsuitable: BlockId) {
    let Registers { a: thread, result, t, u, .. } = code.registers;
    code.get(t, state::CAPABILITIES_2);
    code.update(t, And, linux::HWCAP2_FSGSBASE);
    code.jump_if(t, Equal, 0, unsuitable);
    access_base(code, t, false);
    code.jump_if(t, NotEqual, 0, unsuitable);
    system_call!(code, linux::GET_ROBUST_LIST, 0, State(state::ARGUMENT), State(state::ARGUMENT + 8));
    code.jump_if_failed(unsuitable);
    code.emit(Operation::ThreadIdentity(thread), None);
    code.offset(t, thread, glibc::ROBUST_LIST);
    code.get(u, state::ARGUMENT);
    code.jump_if(t, NotEqual, u, unsuitable);
    system_call!(code, linux::GETTID);
    load_narrow(code, t, thread_word(glibc::ID));
    code.jump_if(t, NotEqual, result, unsuitable);

    // Other runs may hold many slots. The lowest are taken first, so a free one in the middle leaves room for threads.
    let (again, done) = (code.here(), code.label());
    let has_none = code.label();
    grow(code, has_none);
    let (slot_size, holder) = (code.plan.header.slot_size as i64, field(code.plan, claim::HOLDER));
    let Registers { a: middle, b: end, .. } = code.registers;
    code.get(t, state::LATEST);
    code.copy(middle, Memory::at(t, 0));
    code.copy(end, Memory::at(t, 8));
    code.update(end, RIGHT, 1);
    code.update(end, Add, middle);
    let step = code.here();
    code.offset(middle, middle, slot_size);
    code.jump_if(middle, Below, end, step);
    load_narrow(code, t, Memory::at(middle, holder));
    code.update(t, And, linux::FUTEX_TID_MASK);
    code.jump_if(t, NotEqual, 0, again);
    code.jump(done);
    code.bind(has_none);
    code.jump_if_set(state::LATEST, done);
    code.jump(unsuitable);
    code.bind(done);
}

/// Maps a larger part of the open file. Threads go on counting in the old mapping, so that stays.
pub fn grow(code: &mut Routine<'_>, failed: BlockId) {
    let Registers { a: start, b: end, c: size, d: record, t, .. } = code.registers;
    let plan = code.plan;
    let offset = plan.header.slot_offset(SHARED_SLOT + 1) as i64;
    let sized = code.label();
    code.copy(size, first_size(plan));
    code.get(t, state::POOL_SIZE);
    code.jump_if(t, Equal, 0, sized);
    code.copy(size, t);
    code.update(size, Add, t);
    code.bind(sized);
    code.copy(t, LARGEST_POOL.min(first_size(plan) << (state::MOST_MAPPINGS - 1)));
    code.jump_if(size, Above, t, failed);
    code.limit(linux::RLIMIT_AS);
    code.update(t, RIGHT, 4);
    code.jump_if(size, Above, t, failed);
    code.copy(end, size);
    code.add_large(end, offset);
    code.copy(record, end);
    file::fit_to_disk(code, record);
    code.jump_if(record, Below, end, failed);
    file::extend(code, failed);
    map_above_image(code, offset, failed);

    let is_first = code.label();
    code.load(record, State(state::MAPPINGS));
    code.get(t, state::LATEST);
    code.jump_if(t, Equal, 0, is_first);
    code.offset(record, t, 16);
    code.bind(is_first);
    code.copy(Memory::at(record, 0), start);
    code.copy(Memory::at(record, 8), size);
    code.set(state::POOL_SIZE, size);
    code.set(state::LATEST, record);
}

/// Maps `c` bytes, and leaves their address in `a`. Debuggers cannot restore a negative GS base, so they must lie above
/// the image. They usually do; if not, places ever nearer to the image are suggested.
fn map_above_image(code: &mut Routine<'_>, offset: i64, failed: BlockId) {
    let Registers { file, a: start, b: distance, c: size, d: image, result, .. } = code.registers;
    let shared_slot = Target::Data(code.plan.slot, 0);
    code.address_of(image, shared_slot);
    code.copy(start, 0);
    code.copy(distance, 1i64 << 40);
    let (again, done) = (code.here(), code.label());
    system_call!(code, linux::MMAP, start, size, linux::PROT_READ_WRITE, linux::MAP_SHARED, file, offset);
    code.jump_if_failed(failed);
    code.copy(start, result);
    code.jump_if(start, Above, image, done);
    system_call!(code, linux::MUNMAP, start, size);
    code.jump_if(distance, Below, size, failed);
    code.copy(start, image);
    code.update(start, Add, distance);
    code.update(distance, RIGHT, 1);
    code.jump(again);
    code.bind(done);
}

pub struct Outcomes {
    pub placed: BlockId,
    /// No slot is free in the mapping whose record is in `c`.
    pub is_full: BlockId,
    /// Only atomic increments can be exact.
    pub is_odd: BlockId,
}

/// Gives the running thread the GS base of its own slot. It always jumps to one of the outcomes.
pub fn place_thread(code: &mut Routine<'_>, Outcomes { placed, is_full, is_odd }: Outcomes) {
    let Registers { file: id, a: slot, b: listed, c: latest, d: inherited, t, u, .. } = code.registers;
    let plan = code.plan;
    let (shared_slot, holder) = (Target::Data(plan.slot, 0), field(plan, claim::HOLDER));
    let base_less_entry = plan.wiped(wiped::BASE_LESS_ENTRY);
    let [by_list, by_base, unplaced, holds, has_slot, is_busy] = std::array::from_fn(|_| code.label());
    let jump_if_held = |code: &mut Routine<'_>, place| {
        load_narrow(code, t, Memory::at(place, holder));
        code.copy(slot, place);
        code.jump_if(t, Equal, id, holds);
    };
    code.get(latest, state::LATEST);
    load_narrow(code, id, thread_word(glibc::ID));
    access_base(code, inherited, false);
    code.jump_if(inherited, Equal, 0, by_list);
    code.address_of(t, shared_slot);
    code.update(inherited, Add, t);
    to_latest_mapping(code, inherited, is_odd);

    // The entry may be that of the parent process, or one that the child of a `vfork` made for this thread.
    code.bind(by_list);
    code.copy(listed, thread_word(glibc::PENDING));
    code.update(listed, Add, thread_word(glibc::FUTEX_OFFSET));
    code.offset(listed, listed, -holder);
    to_latest_mapping(code, listed, by_base);
    code.copy(thread_word(glibc::PENDING), 0);
    jump_if_held(code, listed);
    // Each use of a robust mutex clears the entry.
    code.bind(by_base);
    code.jump_if(inherited, Equal, 0, unplaced);
    jump_if_held(code, inherited);

    code.bind(unplaced);
    claim_free_slot(code, is_full);
    code.jump(has_slot);

    code.bind(holds);
    code.address_of(t, base_less_entry);
    code.copy(t, Memory::at(t, 0));
    code.jump_if(t, Equal, 0, is_odd);
    code.bind(has_slot);
    code.offset(listed, slot, holder);
    code.update(listed, Subtract, thread_word(glibc::FUTEX_OFFSET));
    // A handler may have interrupted glibc's own use of the entry.
    code.copy(t, thread_word(glibc::PENDING));
    code.jump_if(t, NotEqual, 0, is_busy);
    code.copy(thread_word(glibc::PENDING), listed);
    code.bind(is_busy);
    code.copy(t, slot);
    code.address_of(u, shared_slot);
    code.update(t, Subtract, u);
    access_base(code, t, true);
    code.update(t, Subtract, listed);
    code.address_of(u, base_less_entry);
    code.copy(Memory::at(u, 0), t);
    check_stack(code, placed, is_odd);
}

/// Changes an address in any mapping of the pool to the same place in the one whose record is in `c`.
fn to_latest_mapping(code: &mut Routine<'_>, address: Register, outside: BlockId) {
    let Registers { c: latest, t: offset, u: record, .. } = code.registers;
    code.load(record, State(state::MAPPINGS - 16));
    let next = code.here();
    code.offset(record, record, 16);
    code.jump_if(record, Above, latest, outside);
    code.copy(offset, address);
    code.update(offset, Subtract, Memory::at(record, 0));
    code.jump_if(offset, AboveOrEqual, Memory::at(record, 8), next);
    code.copy(address, Memory::at(latest, 0));
    code.update(address, Add, offset);
}

/// Leaves the slot in `a`.
fn claim_free_slot(code: &mut Routine<'_>, is_full: BlockId) {
    let Registers { file: id, a: slot, b: end, c: latest, t, u, .. } = code.registers;
    let (slot_size, holder) = (code.plan.header.slot_size as i64, field(code.plan, claim::HOLDER));
    code.copy(slot, Memory::at(latest, 0));
    code.copy(end, slot);
    code.update(end, Add, Memory::at(latest, 8));
    code.offset(slot, slot, -slot_size);
    let next = code.here();
    code.offset(slot, slot, slot_size);
    code.jump_if(slot, AboveOrEqual, end, is_full);
    let memory = Memory::at(slot, holder);
    load_narrow(code, RAX, memory);
    code.copy(u, RAX);
    code.copy(t, RAX);
    code.update(t, And, linux::FUTEX_TID_MASK);
    code.jump_if(t, NotEqual, 0, next);
    code.emit(Operation::CompareExchange { width: Width::W32, old: RAX, memory, expected: RAX, new: id }, None);
    code.jump_if(RAX, NotEqual, u, next);
    record_stack(code);
}

/// Stores the bounds of the thread's own stack in its slot. They are distances, so the file gives no address away.
fn record_stack(code: &mut Routine<'_>) {
    let Registers { a: slot, b: thread, d: place, result: size, t: top, u, .. } = code.registers;
    let plan = code.plan;
    code.emit(Operation::ThreadIdentity(thread), None);
    code.offset(place, thread, glibc::STACK_FIELDS.start - 8);
    let (next, [is_initial, found]) = (code.here(), std::array::from_fn(|_| code.label()));
    code.offset(place, place, 8);
    code.offset(u, thread, glibc::STACK_FIELDS.end);
    code.jump_if(place, AboveOrEqual, u, is_initial);
    code.copy(top, Memory::at(place, 0));
    code.copy(size, Memory::at(place, 8));
    code.jump_if(top, AboveOrEqual, thread, next);
    code.jump_if(top, Equal, 0, next);
    code.update(top, Add, size);
    code.jump_if(top, BelowOrEqual, place, next);
    code.offset(u, thread, glibc::MOST_ABOVE_STACK);
    code.jump_if(top, Above, u, next);
    code.jump(found);
    code.bind(is_initial);
    code.get(top, state::STACK_TOP);
    code.copy(size, linux::INITIAL_STACK);
    code.bind(found);
    code.update(thread, Subtract, top);
    code.copy(Memory::at(slot, field(plan, claim::STACK_TOP)), thread);
    code.copy(Memory::at(slot, field(plan, claim::STACK_SIZE)), size);
    code.copy(Memory::at(slot, field(plan, claim::OTHER_STACK_TOP)), thread);
}

fn check_stack(code: &mut Routine<'_>, placed: BlockId, is_odd: BlockId) {
    let Registers { file: id, a: slot, b: depth, result, .. } = code.registers;
    let plan = code.plan;
    code.emit(Operation::ThreadIdentity(depth), None);
    code.update(depth, Subtract, STACK_POINTER);
    code.update(depth, Subtract, Memory::at(slot, field(plan, claim::STACK_TOP)));
    code.jump_if(depth, Below, Memory::at(slot, field(plan, claim::STACK_SIZE)), placed);
    system_call!(code, linux::GETTID);
    code.jump_if(result, NotEqual, id, is_odd);
    code.jump(placed);
}
