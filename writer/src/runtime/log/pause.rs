//! The logger's slow path: after a pause, or at the end of a chunk.

use regraft_ir::BinaryOperator::{Add, Or, Subtract};
use regraft_ir::Condition::{Above, AboveOrEqual, BelowOrEqual, Equal, NotEqual};
use regraft_ir::event_log::{COUNT_BITS, GRAIN, LARGEST_CHUNK, TIME_MARK, USED, chunk};
use regraft_ir::{BlockId, Memory, Register, RegisterSet, Target};

use super::native::{self, Rivals};
use super::{FULL, LEFT, Logger, OFFSET_SHIFT, Registers, entry, linux};

/// Registers that survive system calls.
#[derive(Clone, Copy)]
struct Kept {
    entry: Register,
    thread: Register,
    chunk: Register,
    size: Register,
    /// An address for a system call.
    pointer: Register,
}

fn field(chunk: Register, offset: u64) -> Memory {
    Memory::at(chunk, offset as i64)
}

/// Marks the time, and leaves that in `now` and the event's place in `u`. That is 0 if the log is full.
pub fn resume(logger: &mut Logger) {
    let preserved = &logger.architecture.convention().preserved[..6];
    let [head, entry, thread, chunk, size, pointer] = std::array::from_fn(|index| preserved[index]);
    let kept = Kept { entry, thread, chunk, size, pointer };
    let Registers { t, u, .. } = logger.registers;
    logger.keeping(RegisterSet::of(preserved), |logger| {
        let [reserve, renew, no_room, done] = std::array::from_fn(|_| logger.code.label());
        logger.code.copy(head, logger.registers.head);
        logger.code.copy(entry, logger.registers.entry);
        let result = logger.system_call(linux::GETTID, &[]);
        logger.code.copy(thread, result);
        logger.code.copy(t, Memory::at(entry, entry::THREAD));
        logger.code.jump_if(t, NotEqual, thread, renew);

        logger.code.bind(reserve);
        logger.code.copy(logger.registers.head, head);
        logger.reserve(entry, 2, renew);
        mark_time(logger, kept);
        logger.code.jump(done);

        logger.code.bind(renew);
        new_chunk(logger, kept, no_room);
        logger.code.jump(reserve);

        logger.code.bind(no_room);
        logger.code.copy(t, FULL);
        logger.code.copy(Memory::at(entry, entry::CURSOR), t);
        logger.code.copy(u, 0);
        logger.code.bind(done);
    });
}

/// Writes the time at `u`, and steps past it.
fn mark_time(logger: &mut Logger, Kept { entry, chunk, size: span, pointer, .. }: Kept) {
    let (Registers { now, t, u, .. }, code) = (logger.registers, &mut logger.code);
    let is_recent = code.label();
    // The clocks are read again each time that the chunk's age has doubled.
    native::ticks(code, logger.architecture);
    code.copy(chunk, Memory::at(entry, entry::CHUNK));
    code.copy(span, field(chunk, chunk::LAST_READING));
    code.update(now, Subtract, span);
    code.copy(t, field(chunk, chunk::FIRST_READING));
    code.update(span, Subtract, t);
    code.jump_if(now, BelowOrEqual, span, is_recent);
    read_clocks(logger, chunk, chunk::LAST_READING, pointer);

    let code = &mut logger.code;
    code.bind(is_recent);
    native::longest_pause(code, logger.architecture, t);
    code.copy(Memory::at(entry, entry::LONGEST_PAUSE), t);
    native::ticks(code, logger.architecture);
    code.copy(Memory::at(entry, entry::LAST_TICKS), now);
    code.copy(t, now);
    code.update(t, LEFT, i64::from(COUNT_BITS));
    code.update(t, Or, TIME_MARK as i64);
    code.copy(Memory::at(u, 0), t);
    code.offset(u, u, 8);
}

fn read_clocks(logger: &mut Logger, chunk: Register, reading: u64, pointer: Register) {
    native::ticks(&mut logger.code, logger.architecture);
    logger.code.copy(field(chunk, reading), logger.registers.now);
    logger.code.offset(pointer, chunk, reading as i64 + 8);
    logger.system_call(linux::CLOCK_GETTIME, &[linux::CLOCK_MONOTONIC.into(), pointer.into()]);
}

/// Signals are blocked meanwhile, so that a thread's chunks lie in the order in which it fills them.
fn new_chunk(logger: &mut Logger, kept: Kept, no_room: BlockId) {
    let (Registers { t, u, .. }, Kept { chunk, pointer, .. }) = (logger.registers, kept);
    let (used, place) = (logger.log(USED), logger.place);
    let (stack_pointer, code) = (logger.architecture.convention().stack_pointer, &mut logger.code);
    code.address_of(t, Target::Data(place.data, place.is_lost));
    code.copy(t, Memory::at(t, 0));
    code.jump_if(t, NotEqual, 0, no_room);
    code.address_of(t, used);
    code.copy(t, Memory::at(t, 0));
    code.copy(u, (place.size - GRAIN) as i64);
    code.jump_if(t, AboveOrEqual, u, no_room);
    choose_size(logger, kept);

    let [failed, done] = std::array::from_fn(|_| logger.code.label());
    logger.code.copy(t, -1);
    logger.code.push(t);
    logger.code.offset(pointer, stack_pointer, 0);
    logger.system_call(linux::SIGPROCMASK, &[linux::SIG_SETMASK.into(), pointer.into(), pointer.into(), 8.into()]);
    allocate(logger, kept, failed);
    start_chunk(logger, kept);
    logger.code.jump(done);
    logger.code.bind(failed);
    logger.code.copy(chunk, 0);
    logger.code.bind(done);
    logger.code.offset(pointer, stack_pointer, 0);
    logger.system_call(linux::SIGPROCMASK, &[linux::SIG_SETMASK.into(), pointer.into(), 0.into(), 8.into()]);
    logger.code.pop(t);
    logger.code.jump_if(chunk, Equal, 0, no_room);
}

fn choose_size(logger: &mut Logger, Kept { entry, thread, size, .. }: Kept) {
    let (Registers { t, .. }, code) = (logger.registers, &mut logger.code);
    let [goes_on, done] = std::array::from_fn(|_| code.label());
    code.copy(size, GRAIN as i64);
    code.copy(t, Memory::at(entry, entry::THREAD));
    code.jump_if(t, Equal, thread, goes_on);
    code.copy(t, Memory::at(entry, entry::EARLIER_THREAD));
    code.jump_if(t, NotEqual, thread, done);
    code.bind(goes_on);
    code.copy(size, Memory::at(entry, entry::CHUNK));
    code.copy(size, field(size, chunk::SIZE));
    code.copy(t, LARGEST_CHUNK as i64);
    code.jump_if(size, AboveOrEqual, t, done);
    code.update(size, LEFT, 1);
    code.bind(done);
}

/// Leaves the chunk's address in `chunk`, and its offset in `u`.
fn allocate(logger: &mut Logger, Kept { chunk, size, pointer, .. }: Kept, failed: BlockId) {
    let Registers { t, u, .. } = logger.registers;
    let (log, used, log_size) = (logger.log(0), logger.log(USED), logger.place.size as i64);
    logger.code.address_of(pointer, used);
    logger.code.copy(u, size);
    logger.fetch_add(u, pointer, Rivals::Threads);
    let code = &mut logger.code;
    code.update(u, Add, GRAIN as i64);
    code.copy(t, log_size);
    code.update(t, Subtract, size);
    code.jump_if(u, Above, t, failed);
    code.address_of(chunk, log);
    code.update(chunk, Add, u);

    // A store to a page that the disk cannot hold would kill the program. Kernels before 5.14 refuse to be asked.
    let has_room = code.label();
    let result = logger.system_call(linux::MADVISE, &[chunk.into(), size.into(), linux::MADV_POPULATE_WRITE.into()]);
    logger.code.jump_if(result, NotEqual, -linux::EFAULT, has_room);
    logger.code.copy(u, log_size);
    logger.fetch_add(u, pointer, Rivals::Threads);
    logger.code.jump(failed);
    logger.code.bind(has_room);
}

fn start_chunk(logger: &mut Logger, Kept { entry, thread, chunk, size, pointer, .. }: Kept) {
    let Registers { t, u, .. } = logger.registers;
    let process = logger.system_call(linux::GETPID, &[]);
    logger.code.copy(field(chunk, chunk::PROCESS), process);
    logger.code.copy(field(chunk, chunk::THREAD), thread);
    read_clocks(logger, chunk, chunk::FIRST_READING, pointer);
    read_clocks(logger, chunk, chunk::LAST_READING, pointer);

    let code = &mut logger.code;
    let is_same = code.label();
    code.copy(field(chunk, chunk::SIZE), size);
    code.copy(t, Memory::at(entry, entry::THREAD));
    code.jump_if(t, Equal, thread, is_same);
    code.copy(Memory::at(entry, entry::EARLIER_THREAD), t);
    code.copy(Memory::at(entry, entry::THREAD), thread);
    code.bind(is_same);
    code.copy(Memory::at(entry, entry::CHUNK), chunk);
    code.offset(u, u, chunk::EVENTS as i64);
    code.update(u, LEFT, OFFSET_SHIFT);
    code.copy(t, FULL - 1 + chunk::EVENTS as i64);
    code.update(t, Subtract, size);
    code.update(u, Or, t);
    code.copy(Memory::at(entry, entry::CURSOR), u);
}
