//! Growing and mapping the open counter file.
//!
//! A store to a page that the disk cannot hold would kill the program. So the file only ever grows with its disk space,
//! and nothing past its end is touched.

use regraft_ir::stored::counter_file::SHARED_SLOT;

use super::{Routine, kernel, state};
use crate::codegen::{Label, Word};

/// Where the shared slot is in the file.
pub fn first_slot(code: &Routine) -> i64 {
    code.storage().header.slot_offset(SHARED_SLOT) as i64
}

/// `reset` cuts a log off, so it must know whether one is in use. On most file systems a mapping keeps this lock.
pub fn announce_use(code: &Routine, file: Word<'_>) {
    let lock = code.state(state::ARGUMENT);
    for (field, value) in [(0, kernel::F_RDLCK), (8, first_slot(code)), (16, 1), (24, 0)] {
        lock.at(field).store(value);
    }
    system_call!(code, FCNTL, file, kernel::F_OFD_SETLKW, lock);
}

/// Maps the shared slot, without its log, over the counters in the image.
pub fn map_shared_slot(code: &Routine, file: Word<'_>, failed: Label) {
    let (place, size, offset) = (code.shared_slot(), code.plan.log().start, first_slot(code));
    extend(code, file, code.word(offset + size), failed);
    let (protection, fixed) = (kernel::PROT_READ_WRITE, kernel::MAP_FIXED);
    let result = system_call!(code, MMAP, place, size, protection, kernel::MAP_SHARED | fixed, file, offset);
    // A fixed mapping that fails may have taken away what was there.
    code.when(result.less_than(0), || {
        system_call!(code, MMAP, place, size, protection, kernel::MAP_PRIVATE_ANONYMOUS | fixed, -1, 0);
    });
    code.check(result, failed);
}

/// As much of a length as the file may have. The program needs the disk too, so it gets an eighth of what is free.
pub fn fit_to_disk<'b>(code: &'b Routine, file: Word<'b>, wanted: Word<'b>) -> Word<'b> {
    const BLOCK_SIZE: i64 = 8;
    const BLOCKS: i64 = 16;
    const AVAILABLE: i64 = 32;
    let (end, status) = (code.variable(wanted), code.state(state::ARGUMENT));
    let length = system_call!(code, LSEEK, file, 0, kernel::SEEK_END);
    code.when(length.below(wanted), || {
        code.block(|unknown| {
            code.jump_if(system_call!(code, FSTATFS, file, status).less_than(0), unknown);
            // A file system in memory may have no size.
            code.jump_if(status.at(BLOCKS).load().equals(0), unknown);
            end.set(end.min((status.at(AVAILABLE).load() >> 3) * status.at(BLOCK_SIZE).load() + length));
        });
        end.set(end.min(code.limit(kernel::RLIMIT_FSIZE)));
    });
    end.get()
}

/// Makes sure that the file has its description, and disk space up to `end`. The word before `end` must be spare.
pub fn extend(code: &Routine, file: Word<'_>, end: Word<'_>, failed: Label) {
    let length = code.variable(code.check(system_call!(code, LSEEK, file, 0, kernel::SEEK_END), failed));
    code.when(length.below(end), || {
        // Growing a file past the process's limit raises a signal.
        code.fail_if(code.limit(kernel::RLIMIT_FSIZE).below(end), -kernel::EFBIG, failed);
        code.when(length.below(first_slot(code)), || {
            write_preamble(code, file, failed);
            length.set(first_slot(code));
        });
        code.repeat(|again, done| {
            let result = system_call!(code, FALLOCATE, file, 0, length, end - length);
            code.jump_if(result.equals(0), done);
            code.jump_if(result.equals(-kernel::EINTR), again);
            code.fail_if(result.differs_from(-kernel::EOPNOTSUPP), result, failed);
            code.check(system_call!(code, PWRITE, file, code.constant(&[0; 8]), 8, end - 8), failed);
            code.jump(done);
        });
    });
}

/// Processes that start together all write the same bytes, and none extends the file until it has. So a file that
/// reaches its shared slot is complete.
fn write_preamble(code: &Routine, file: Word<'_>, failed: Label) {
    let ((preamble, size), written) = (code.preamble(), code.variable(0));
    let write_rest = || system_call!(code, PWRITE, file, written + preamble, code.word(size) - written, written);
    code.repeat_while(|| written.below(size), || written.advance(code.check(write_rest(), failed)));
}
