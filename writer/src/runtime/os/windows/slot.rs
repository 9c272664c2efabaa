//! Mapping a slot of the counter file.

use regraft_ir::stored::counter_file::SHARED_SLOT;

use super::{Routine, is_true, kernel, state};
use crate::codegen::{Label, Word};

/// The address of a slot: one that it claims, or else the shared one. If that fails, it is of memory to count in, in vain.
pub fn map(code: &Routine, must_claim: bool) -> Word<'_> {
    let (header, file) = (code.storage().header, code.state(state::FILE).load());
    let (slot, error) = (code.variable(0), code.variable(code.state(state::ERROR).load()));
    let [failed, has_error, done] = code.labels();
    code.jump_if(file.equals(kernel::INVALID_HANDLE), has_error);
    let number = if must_claim { claim(code, file, failed) } else { code.word(SHARED_SLOT) };
    let offset = number * header.slot_size + header.slots_offset;
    let (start, end) = (offset & -kernel::GRANULARITY, offset + header.slot_size);

    // A mapping makes the file as long as itself, and a view of size 0 reaches the mapping's end.
    let section = call!(code, CreateFileMappingW, file, 0, kernel::PAGE_READWRITE, end >> 32, end, 0);
    code.jump_if(section.equals(0), failed);
    let view = call!(code, MapViewOfFile, section, kernel::FILE_MAP_WRITE, start >> 32, start, 0);
    error.set(code.last_error());
    call!(code, CloseHandle, section);
    code.jump_if(view.equals(0), has_error);
    slot.set(view + (offset - start));
    code.jump(done);

    code.bind(failed);
    error.set(code.last_error());
    code.bind(has_error);
    // A slot's first word counts the threads whose counts are lost.
    let first = code.state(state::FIRST_SLOT).load();
    code.when(first.differs_from(0), || first.at(0).store(first.at(0).load() + 1));
    code.warn_of_lost_counts(error.get());
    // Lowering would lead a direct reference to this place into the mapping.
    slot.set(code.state(0).at(state::SIZE));
    code.bind(done);
    slot.get()
}

/// Gives a slot's number. A slot is held by a lock on a byte far past the file's end, since locks keep readers out.
/// Windows lets go of it however the process ends, and the next holder adds to what is there.
fn claim<'b>(code: &'b Routine, file: Word<'b>, failed: Label) -> Word<'b> {
    const FAR: i64 = 1 << 20;
    let tried = code.state(state::TRIED);
    code.repeat(|_, is_locked| {
        tried.store(tried.load() + 1);
        code.jump_if(is_true(call!(code, LockFile, file, tried.load() + SHARED_SLOT, FAR, 1, 0)), is_locked);
        code.jump_if(code.last_error().differs_from(kernel::ERROR_LOCK_VIOLATION), failed);
    });
    tried.load() + SHARED_SLOT
}
