//! The open counter file, whose descriptor is in `file`. What fails leaves a negated error number in `result`.
//!
//! A store to a page that the disk cannot hold would kill the program. So the file only ever grows with its disk space,
//! and nothing past its end is touched.

use regraft_ir::BinaryOperator::{Add, Multiply, Subtract};
use regraft_ir::Condition::{AboveOrEqual, Below, Equal, GreaterOrEqual, NotEqual};
use regraft_ir::stored::counter_file::{HEADER_SIZE, SHARED_SLOT};
use regraft_ir::{BlockId, Register, Target};

use super::routine::{RIGHT, Registers, Routine, system_call};
use super::{linux, state};
use crate::argument::Argument::{Address, State};

/// It keeps `result`, and changes `d`.
pub fn close(code: &mut Routine<'_>) {
    let Registers { file, d: kept, result, .. } = code.registers;
    code.copy(kept, result);
    system_call!(code, linux::CLOSE, file);
    code.copy(result, kept);
}

/// `reset` cuts a log off, so it must know whether one is in use. On most file systems a mapping keeps this lock.
pub fn announce_use(code: &mut Routine<'_>) {
    let Registers { file, t, .. } = code.registers;
    let start = code.plan.header.slot_offset(SHARED_SLOT) as i64;
    for (field, value) in [(0, linux::F_RDLCK), (8, start), (16, 1), (24, 0)] {
        code.copy(t, value);
        code.set(state::ARGUMENT + field, t);
    }
    system_call!(code, linux::FCNTL, file, linux::F_OFD_SETLKW, State(state::ARGUMENT));
}

/// Maps the shared slot, without its log, over the counters in the image.
pub fn map_shared_slot(code: &mut Routine<'_>, failed: BlockId) {
    let Registers { file, a: error, b: end, result, .. } = code.registers;
    let (plan, done) = (code.plan, code.label());
    let (place, size) = (Address(Target::Data(plan.slot, 0)), plan.log().start);
    let offset = plan.header.slot_offset(SHARED_SLOT) as i64;
    code.copy(end, offset + size);
    extend(code, failed);
    let (protection, fixed) = (linux::PROT_READ_WRITE, linux::MAP_FIXED);
    system_call!(code, linux::MMAP, place, size, protection, linux::MAP_SHARED | fixed, file, offset);
    code.jump_if(result, GreaterOrEqual, 0, done);
    // A fixed mapping that fails may have taken away what was there.
    code.copy(error, result);
    system_call!(code, linux::MMAP, place, size, protection, linux::MAP_PRIVATE_ANONYMOUS | fixed, -1, 0);
    code.copy(result, error);
    code.jump(failed);
    code.bind(done);
}

/// Lowers `end` to the length that the file may have: the program needs the disk too, so it gets only an eighth of what
/// is free. It changes `a`.
pub fn fit_to_disk(code: &mut Routine<'_>, end: Register) {
    const BLOCK_SIZE: i64 = 8;
    const BLOCKS: i64 = 16;
    const AVAILABLE: i64 = 32;
    let Registers { file, a: length, result, t, u, .. } = code.registers;
    let [unknown, done] = std::array::from_fn(|_| code.label());
    system_call!(code, linux::LSEEK, file, 0, linux::SEEK_END);
    code.jump_if(result, AboveOrEqual, end, done);
    code.copy(length, result);
    system_call!(code, linux::FSTATFS, file, State(state::ARGUMENT));
    code.jump_if_failed(unknown);
    // A file system in memory may have no size.
    code.get(t, state::ARGUMENT + BLOCKS);
    code.jump_if(t, Equal, 0, unknown);
    code.get(t, state::ARGUMENT + AVAILABLE);
    code.get(u, state::ARGUMENT + BLOCK_SIZE);
    code.update(t, RIGHT, 3);
    code.update(t, Multiply, u);
    code.update(t, Add, length);
    code.lower_to(end, t);
    code.bind(unknown);
    code.limit(linux::RLIMIT_FSIZE);
    code.lower_to(end, t);
    code.bind(done);
}

/// Makes sure that the file has its description, and disk space up to `b`. The word before `b` must be spare.
/// It changes `a`.
pub fn extend(code: &mut Routine<'_>, failed: BlockId) {
    let Registers { file, a: length, b: end, result, t, u, .. } = code.registers;
    let first_used = code.plan.header.slot_offset(SHARED_SLOT) as i64;
    let [within_limit, allocate, done] = std::array::from_fn(|_| code.label());
    system_call!(code, linux::LSEEK, file, 0, linux::SEEK_END);
    code.jump_if_failed(failed);
    code.jump_if(result, AboveOrEqual, end, done);
    code.copy(length, result);
    // Growing a file past the program's limit raises a signal.
    code.limit(linux::RLIMIT_FSIZE);
    code.jump_if(t, AboveOrEqual, end, within_limit);
    code.copy(result, -linux::EFBIG);
    code.jump(failed);

    code.bind(within_limit);
    code.copy(t, first_used);
    code.jump_if(length, AboveOrEqual, t, allocate);
    write_preamble(code, failed);
    code.copy(length, first_used);
    code.bind(allocate);
    // `result` is the register of the sixth argument, so loading four leaves it alone.
    code.copy(result, end);
    code.update(result, Subtract, length);
    system_call!(code, linux::FALLOCATE, file, 0, length, result);
    code.jump_if(result, Equal, 0, done);
    code.jump_if(result, Equal, -linux::EINTR, allocate);
    code.jump_if(result, NotEqual, -linux::EOPNOTSUPP, failed);
    code.offset(length, end, -8);
    code.copy(u, 0);
    code.set(state::ARGUMENT, u);
    system_call!(code, linux::PWRITE, file, State(state::ARGUMENT), 8, length);
    code.jump_if_failed(failed);
    code.bind(done);
}

/// Processes that start together all write the same bytes, and none extends the file until it has. So a file that
/// reaches its shared slot is complete.
fn write_preamble(code: &mut Routine<'_>, failed: BlockId) {
    let Registers { file, a: written, result, t, u, .. } = code.registers;
    let (preamble, size) =
        (Target::Data(code.plan.preamble, 0), (HEADER_SIZE + code.plan.header.description_size) as i64);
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
}
