//! Where the log is in memory.
//!
//! It gets all its disk space when the process attaches, and is usually mapped whole. It is made smaller if it would
//! crowd the disk or the process's limit on memory. A program that may lock its memory or lower that limit later starts
//! with a small mapping instead, and makes larger ones as the log fills.

use regraft_ir::BinaryOperator::{Add, And, Or, Subtract};
use regraft_ir::Condition::{Above, AboveOrEqual, BelowOrEqual, Equal, GreaterOrEqual, LessOrEqual, NotEqual};
use regraft_ir::stored::counter_file::SHARED_SLOT;
use regraft_ir::stored::event_log::{GRAIN, LARGEST_LOG, USED};
use regraft_ir::{BlockId, Memory, Operation, Register, Target};
use xxhash_rust::xxh3::xxh3_64;

use crate::argument::Argument::{Address, State};
use crate::runtime::routine::{LEFT, RIGHT, Registers, Routine, system_call};
use crate::runtime::{Home, Plan, file, linux, state, wiped};

/// The bits of [`state::LOG`] that hold the logarithm.
const LOGARITHM: i64 = 63;
const SMALL: i64 = 1 << 20;

/// How much is mapped at first, and whether more may be.
fn first_size(plan: &Plan) -> (i64, bool) {
    let habits = plan.habits;
    match plan.home {
        Home::Folder(_) if habits.filters_system_calls && habits.locks_memory => (2 * SMALL, false),
        Home::Folder(_) if !habits.filters_system_calls && !plan.is_library && habits.limits_memory => (SMALL, true),
        Home::Folder(_) if habits.locks_memory => (SMALL, true),
        Home::Folder(_) | Home::Injector(_) => (LARGEST_LOG as i64, false),
    }
}

/// Lowers `size` to the log's share of the process's limit on memory. A process may have many libraries.
fn fit_to_memory(code: &mut Routine<'_>, size: Register) {
    let (t, share) = (code.registers.t, if code.plan.is_library { 5 } else { 3 });
    code.limit(linux::RLIMIT_AS);
    code.update(t, RIGHT, share);
    code.lower_to(size, t);
}

pub fn map(code: &mut Routine<'_>, failed: BlockId) {
    let Registers { file, a: place, b: end, c: size, d: mapped, result, t, .. } = code.registers;
    let (plan, (first_size, grows)) = (code.plan, first_size(code.plan));
    let offset = plan.header.slot_offset(SHARED_SLOT) as i64 + plan.log().start;
    code.copy(size, (plan.log().end - plan.log().start).min(if grows { i64::MAX } else { first_size }));
    fit_to_memory(code, size);
    // The grain after the log is spare.
    code.copy(end, size);
    code.add_large(end, offset + GRAIN as i64);
    file::fit_to_disk(code, end);
    code.update(end, And, -(GRAIN as i64));
    code.copy(size, end);
    code.add_large(size, -(offset + GRAIN as i64));
    code.copy(result, -linux::ENOSPC);
    code.jump_if(size, LessOrEqual, GRAIN as i64, failed);
    file::extend(code, failed);

    code.copy(mapped, first_size);
    code.lower_to(mapped, size);
    code.copy(t, i64::from(first_size.ilog2()));
    code.set(state::LOG, t);
    if grows {
        map_whole_unless_it_can_grow(code);
    }
    if plan.is_library {
        reuse_place(code, failed);
    } else {
        code.copy(place, 0);
    }
    let flags = linux::MAP_SHARED | if plan.is_library { linux::MAP_FIXED } else { 0 };
    system_call!(code, linux::MMAP, place, mapped, linux::PROT_READ_WRITE, flags, file, offset);
    code.jump_if_failed(failed);
    code.set(state::LOG_LIMIT, size);
    code.get(t, state::LOG);
    code.update(result, Or, t);
    code.set(state::LOG, result);
    system_call!(code, linux::GETPID);
    code.address_of(t, plan.wiped(wiped::PROCESS));
    code.copy(Memory::at(t, 0), result);
}

/// Emulators make no second view of a mapping. Then `d` becomes the log's whole size, which is in `c`.
fn map_whole_unless_it_can_grow(code: &mut Routine<'_>) {
    let Registers { c: size, d: mapped, result, t, a: view, .. } = code.registers;
    let (shared_slot, page) = (Address(Target::Data(code.plan.slot, 0)), code.plan.page);
    let [cannot, done] = std::array::from_fn(|_| code.label());
    system_call!(code, linux::MREMAP, shared_slot, 0, page, linux::MREMAP_MAYMOVE);
    code.jump_if_failed(cannot);
    code.copy(view, result);
    system_call!(code, linux::MUNMAP, view, page);
    code.jump(done);
    code.bind(cannot);
    code.copy(mapped, size);
    code.copy(t, i64::from(LARGEST_LOG.ilog2()));
    code.set(state::LOG, t);
    code.bind(done);
}

/// Leaves in `a` the address of `d` bytes that are ours.
///
/// Nothing unmaps the log when a library is unloaded: its destructors also run at exit, while other threads go on
/// logging. So it asks for an address that depends only on the process and the file, and leaves a signature on the page
/// before the log. When it is loaded again, it finds that and takes the same place.
fn reuse_place(code: &mut Routine<'_>, failed: BlockId) {
    let Registers { a: place, b: signature, d: mapped, result, t, .. } = code.registers;
    let (page, hash) = (code.plan.page, xxh3_64(code.plan.file_name.as_bytes()));
    let [has_hint, is_new, done] = std::array::from_fn(|_| code.label());
    code.get(place, state::STACK_TOP);
    code.add_large(place, -(((hash >> 56) as i64 + 8) << 31));
    code.update(place, And, -page);
    code.jump_if(place, GreaterOrEqual, 0, has_hint);
    code.copy(place, 0);
    code.bind(has_hint);
    code.copy(signature, (hash as u32 >> 2) as i64 + 1);
    code.update(signature, Add, mapped);
    // A wait of no length compares a word, and fails safely if there is none.
    code.set(state::ARGUMENT, 0);
    code.set(state::ARGUMENT + 8, 0);
    system_call!(code, linux::FUTEX, place, linux::FUTEX_WAIT_PRIVATE, signature, State(state::ARGUMENT));
    code.jump_if(result, NotEqual, -linux::ETIMEDOUT, is_new);
    code.copy(t, Memory::at(place, 8));
    code.jump_if(t, Equal, mapped, done);

    code.bind(is_new);
    code.add_large(mapped, page);
    system_call!(code, linux::MMAP, place, mapped, 0, linux::MAP_PRIVATE_ANONYMOUS, -1, 0);
    code.add_large(mapped, -page);
    code.jump_if_failed(failed);
    code.copy(place, result);
    system_call!(code, linux::MPROTECT, place, page, linux::PROT_READ_WRITE);
    code.jump_if_failed(failed);
    code.copy(Memory::at(place, 0), signature);
    code.copy(Memory::at(place, 8), mapped);
    code.bind(done);
    code.add_large(place, page);
}

/// Loads the log's address, without the help of `state`.
pub fn address(code: &mut Routine<'_>, to: Register, is_missing: BlockId) {
    let plan = code.plan;
    match plan.home {
        Home::Injector(_) => code.address_of(to, Target::Data(plan.slot, plan.log().start as i32)),
        Home::Folder(_) => {
            code.address_of(to, plan.variable(state::LOG));
            code.copy(to, Memory::at(to, 0));
            code.update(to, And, !LOGARITHM);
            code.jump_if(to, Equal, 0, is_missing);
        }
    }
}

/// Loads how much of the log this process may use.
pub fn limit(code: &mut Routine<'_>, to: Register) {
    let log = code.plan.log();
    match code.plan.home {
        Home::Injector(_) => code.copy(to, log.end - log.start),
        Home::Folder(_) => code.get(to, state::LOG_LIMIT),
    }
}

/// Loads the size of the mapping that a value of [`state::LOG`] describes. It changes `u`.
fn mapped(code: &mut Routine<'_>, to: Register, log: Register) {
    let u = code.registers.u;
    // x86-64 shifts only by one register, so this doubles instead.
    code.copy(u, log);
    code.update(u, And, LOGARITHM);
    code.copy(to, 1);
    let double = code.here();
    code.update(to, LEFT, 1);
    code.offset(u, u, -1);
    code.jump_if(u, NotEqual, 0, double);
}

/// Gives the mapping its final size: all that it may have, or little more than is used if `may_lock` is not 0.
/// It keeps only `d`.
pub fn settle(code: &mut Routine<'_>, may_lock: Register) {
    let Registers { file: start, a: size, b: kept, t, .. } = code.registers;
    let [grown, done] = std::array::from_fn(|_| code.label());
    address(code, start, done);
    if !code.plan.habits.locks_memory {
        code.jump_if(may_lock, NotEqual, 0, grown);
        // Mappings double, and the limit is often just over a power of two.
        limit(code, size);
        code.copy(t, size);
        code.update(t, RIGHT, 6);
        code.update(size, Subtract, t);
        locate(code, size, kept, grown);
    }
    code.bind(grown);
    code.get(start, state::LOG);
    mapped(code, t, start);
    limit(code, size);
    code.lower_to(size, t);
    code.set(state::LOG_LIMIT, size);
    code.jump_if(may_lock, Equal, 0, done);

    let (used, page) = (Memory::at(start, USED as i64), code.plan.page);
    code.update(start, And, !LOGARITHM);
    code.copy(kept, used);
    code.jump_if(kept, AboveOrEqual, size, done);
    code.add_large(kept, 2 * SMALL);
    code.update(kept, And, -page);
    code.jump_if(kept, AboveOrEqual, size, done);
    code.load(may_lock, State(state::LOG_LIMIT));
    code.copy(t, kept);
    code.emit(Operation::Exchange { register: t, memory: Memory::at(may_lock, 0) }, None);
    // Other threads may have taken chunks under the old limit.
    code.copy(t, used);
    code.jump_if(t, AboveOrEqual, kept, done);
    code.update(start, Add, kept);
    code.update(size, Subtract, kept);
    system_call!(code, linux::MUNMAP, start, size);
    code.bind(done);
}

/// Changes `end`, an offset within the limit, to its address in a mapping. `spare` is changed too.
pub fn locate(code: &mut Routine<'_>, end: Register, spare: Register, failed: BlockId) {
    let Registers { result, t, u, .. } = code.registers;
    if !first_size(code.plan).1 {
        address(code, t, failed);
        return code.update(end, Add, t);
    }
    let (again, fits) = (code.here(), code.label());
    code.get(spare, state::LOG);
    mapped(code, t, spare);
    code.jump_if(end, BelowOrEqual, t, fits);

    // Other threads have chunks in the old mapping, so it stays, and the new one is a second view of the same file.
    let double = code.here();
    code.offset(spare, spare, 1);
    if !code.plan.habits.locks_memory {
        mapped(code, t, spare);
        code.jump_if(end, Above, t, double);
    }
    let arguments = regraft_ir::abi::linux::system_calls(code.plan.architecture).arguments;
    code.limit(linux::RLIMIT_AS);
    code.update(t, RIGHT, 3);
    mapped(code, result, spare);
    code.jump_if(result, Above, t, failed);
    code.copy(arguments[0], spare);
    code.update(arguments[0], And, !LOGARITHM);
    // A second view of a locked mapping would be locked, and count against the program's limit on that.
    if code.plan.habits.locks_memory {
        code.push(result);
        code.push(arguments[0]);
        code.copy(t, result);
        code.update(t, RIGHT, 1);
        code.get(u, state::LOG_LIMIT);
        code.lower_to(t, u);
        system_call!(code, linux::MUNLOCK);
        code.pop(arguments[0]);
        code.pop(result);
    }
    system_call!(code, linux::MREMAP, arguments[0], 0, result, linux::MREMAP_MAYMOVE);
    code.jump_if_failed(failed);
    code.update(spare, And, LOGARITHM);
    code.update(spare, Or, result);
    code.set(state::LOG, spare);
    code.jump(again);

    code.bind(fits);
    code.update(spare, And, !LOGARITHM);
    code.update(end, Add, spare);
}
