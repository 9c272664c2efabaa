//! Mapping a slot of the counter file.

use regraft_ir::BinaryOperator::{Add, Multiply, Subtract};
use regraft_ir::Condition::{AboveOrEqual, Below, Equal, GreaterOrEqual, NotEqual};
use regraft_ir::counter_file::{HEADER_SIZE, SHARED_SLOT};
use regraft_ir::event_log::GRAIN;
use regraft_ir::{BlockId, Memory, Sharing, Target};

use super::routine::{Registers, Routine, system_call};
use super::{area, fallback, folder, linux, state};
use crate::argument::Argument::{Address, State};

/// Maps a slot after the private page of `area`. If that fails, the area keeps memory to count in, in vain.
pub fn map(code: &mut Routine<'_>) {
    let Registers { area, file, a, b: offset, result, .. } = code.registers;
    let (page, size) = (code.plan.page, code.plan.header.slot_size as i64);
    let [failed_open, failed, lost_mapping, done] = std::array::from_fn(|_| code.label());
    let is_per_thread = code.plan.sharing == Sharing::PerThread;
    folder::find_path(code);
    open(code, failed_open);
    choose_slot(code, failed);
    prepare_file(code, failed);
    code.copy(a, area);
    code.add_large(a, page);
    system_call!(
        code,
        linux::MMAP,
        a,
        size,
        linux::PROT_READ_WRITE,
        linux::MAP_SHARED | linux::MAP_FIXED,
        file,
        offset
    );
    code.jump_if_failed(lost_mapping);
    if is_per_thread {
        map_shared_slot(code);
    }
    system_call!(code, linux::CLOSE, file);
    code.jump(done);

    // A fixed mapping that fails may have taken away what was there.
    code.bind(lost_mapping);
    code.copy(offset, result);
    system_call!(
        code,
        linux::MMAP,
        a,
        size,
        linux::PROT_READ_WRITE,
        linux::MAP_PRIVATE_ANONYMOUS | linux::MAP_FIXED,
        -1,
        0
    );
    code.copy(result, offset);
    code.bind(failed);
    code.copy(a, result);
    system_call!(code, linux::CLOSE, file);
    code.copy(result, a);
    code.bind(failed_open);
    code.copy(a, result);
    if is_per_thread {
        fallback::share_counters(code, done);
    }
    report_failure(code);
    code.bind(done);
}

/// While the file can still be opened, a process maps the slot that it would fall back on.
fn map_shared_slot(code: &mut Routine<'_>) {
    let Registers { file, result, t, .. } = code.registers;
    let (offset, size) = (code.plan.header.slot_offset(SHARED_SLOT) as i64, code.plan.header.slot_size as i64);
    let (mapping, done) = (code.variable(state::SHARED_SLOT), code.label());
    code.copy(t, mapping);
    code.jump_if(t, NotEqual, 0, done);
    system_call!(code, linux::MMAP, 0, size, linux::PROT_READ_WRITE, linux::MAP_SHARED, file, offset);
    code.jump_if_failed(done);
    code.copy(mapping, result);
    code.bind(done);
}

fn open(code: &mut Routine<'_>, failed: BlockId) {
    let Registers { file, result, .. } = code.registers;
    let flags =
        linux::O_RDWR | linux::O_CREAT | linux::O_CLOEXEC | linux::O_NONBLOCK | linux::o_nofollow(code.architecture);
    let tried = code.label();
    system_call!(code, linux::OPENAT, linux::AT_FDCWD, State(state::PATH), flags, 0o666);
    code.jump_if(result, NotEqual, -linux::ENOENT, tried);
    folder::create(code);
    system_call!(code, linux::OPENAT, linux::AT_FDCWD, State(state::PATH), flags, 0o666);
    code.bind(tried);
    code.jump_if_failed(failed);
    code.copy(file, result);
}

/// Leaves the slot's file offset in `b`.
///
/// A slot is held by a lock on its first byte. The mapping keeps the lock after the descriptor is closed, and the
/// kernel lets go of it however the process ends. The next holder adds to what is there.
fn choose_slot(code: &mut Routine<'_>, failed: BlockId) {
    let Registers { a: first, b: offset, result, t, .. } = code.registers;
    let (header, first_area) = (code.plan.header, Target::Data(code.plan.first_area, 0));
    if code.plan.sharing == Sharing::Atomic {
        code.copy(offset, header.slot_offset(SHARED_SLOT) as i64);
        // A reset cuts a log off, so it must know whether one is in use.
        if !header.log(code.architecture).is_empty() {
            lock_slot(code, linux::F_OFD_SETLKW, linux::F_RDLCK);
        }
        return;
    }
    // Starting past as many slots as this process holds keeps a thousand threads from asking a million times.
    code.address_of(first, first_area);
    code.copy(offset, Memory::at(first, area::COUNT));
    code.offset(t, offset, 1);
    code.copy(Memory::at(first, area::COUNT), t);
    code.update(offset, Multiply, header.slot_size as i64);
    code.add_large(offset, header.slot_offset(SHARED_SLOT + 1) as i64);

    let (again, done) = (code.here(), code.label());
    lock_slot(code, linux::F_OFD_SETLK, linux::F_WRLCK);
    code.jump_if(result, Equal, 0, done);
    code.jump_if(result, NotEqual, -linux::EAGAIN, failed);
    code.add_large(offset, header.slot_size as i64);
    code.jump(again);
    code.bind(done);
}

fn lock_slot(code: &mut Routine<'_>, command: i64, lock: i64) {
    let Registers { file, b: offset, .. } = code.registers;
    let [kind, start, length, process] = [0, 8, 16, 24].map(|field| code.variable(state::ARGUMENT + field));
    code.store(kind, lock);
    code.copy(start, offset);
    code.store(length, 1);
    code.store(process, 0);
    system_call!(code, linux::FCNTL, file, command, State(state::ARGUMENT));
}

/// Makes sure that the file has its description, and disk space for the slot at `b`: a store to a page that the disk
/// cannot hold would kill the program.
fn prepare_file(code: &mut Routine<'_>, failed: BlockId) {
    let Registers { file, a: end, b: offset, result, t, .. } = code.registers;
    let size = code.plan.header.slot_size as i64;
    let [within_limit, done] = std::array::from_fn(|_| code.label());
    // So would growing the file past the program's limit.
    let limit = code.variable(state::ARGUMENT);
    code.store(limit, -1);
    system_call!(code, linux::PRLIMIT, 0, linux::RLIMIT_FSIZE, 0, State(state::ARGUMENT));
    code.copy(end, offset);
    code.add_large(end, size);
    code.copy(t, limit);
    code.jump_if(t, AboveOrEqual, end, within_limit);
    code.copy(result, -linux::EFBIG);
    code.jump(failed);
    code.bind(within_limit);

    write_preamble(code, failed);
    // A log gets its space chunk by chunk, so the file must then be extended past it.
    let (log, extend) = (code.plan.header.log(code.architecture), code.label());
    system_call!(code, linux::FALLOCATE, file, 0, offset, size.min((log.start + GRAIN) as i64));
    code.jump_if(result, Equal, 0, if log.is_empty() { done } else { extend });
    code.jump_if(result, NotEqual, -linux::EOPNOTSUPP, failed);
    code.bind(extend);
    code.copy(end, offset);
    code.add_large(end, size - 8);
    code.store(limit, 0);
    system_call!(code, linux::PWRITE, file, State(state::ARGUMENT), 8, end);
    code.jump_if_failed(failed);
    code.bind(done);
}

/// Processes that start together all write the same bytes, and none extends the file until it has. So a file that is
/// long enough is complete.
fn write_preamble(code: &mut Routine<'_>, failed: BlockId) {
    let Registers { file, a: written, result, t, u, .. } = code.registers;
    let (preamble, size) =
        (Target::Data(code.plan.preamble, 0), (HEADER_SIZE + code.plan.header.description_size) as i64);
    let done = code.label();
    system_call!(code, linux::LSEEK, file, 0, linux::SEEK_END);
    code.jump_if_failed(failed);
    code.copy(t, size);
    code.jump_if(result, GreaterOrEqual, t, done);
    code.copy(written, 0);
    let again = code.here();
    // These are the registers of the second and the third argument.
    code.load(t, Address(preamble));
    code.update(t, Add, written);
    code.copy(u, size);
    code.update(u, Subtract, written);
    system_call!(code, linux::PWRITE, file, t, u, written);
    code.jump_if_failed(failed);
    code.update(written, Add, result);
    code.copy(t, size);
    code.jump_if(written, Below, t, again);
    code.bind(done);
}

/// Notes in the first area's slot that counts are lost, and warns once. `a` is the negated error number.
pub fn report_failure(code: &mut Routine<'_>) {
    let Registers { a: error, b: end, c: start, t, .. } = code.registers;
    let lost_threads = Target::Data(code.plan.first_area, code.plan.page as i32);
    let [described, done] = std::array::from_fn(|_| code.label());
    code.address_of(start, lost_threads);
    code.copy(t, Memory::at(start, 0));
    code.offset(t, t, 1);
    code.copy(Memory::at(start, 0), t);
    let has_warned = code.variable(state::HAS_WARNED);
    code.copy(t, has_warned);
    code.jump_if(t, NotEqual, 0, done);
    code.store(has_warned, 1);

    code.load(start, State(state::BUFFER));
    code.copy(end, start);
    code.append_text(end, "regraft: cannot record counts in ");
    code.load(t, State(state::PATH));
    code.append(end);
    code.append_text(end, ": ");
    for (number, text) in linux::ERRORS {
        let text = code.text(text);
        code.address_of(t, text);
        code.jump_if(error, Equal, -number, described);
    }
    let other = code.text("it cannot be written and mapped");
    code.address_of(t, other);
    code.bind(described);
    code.append(end);
    code.append_text(end, "\n");
    code.update(end, Subtract, start);
    system_call!(code, linux::WRITE, 2, start, end);
    code.bind(done);
}
