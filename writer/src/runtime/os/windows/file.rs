//! Finding the counter file, creating it, and mapping its slots.

use regraft_ir::stored::counter_file::SHARED_SLOT;
use regraft_ir::{Extension, Width};

use super::{Routine, is_true, kernel, state};
use crate::codegen::{Label, Word};
use crate::runtime::routine::{LONGEST_FOLDER, PATH, VARIABLE};

/// Opens the file. It stays open, since closing it would give up the slots that the process holds.
pub fn open(code: &Routine) {
    let (file, result, [opened, failed, done]) = (code.variable(0), code.state(state::RESULT), code.labels());
    let try_opening = || {
        let (path, access, sharing) = (code.state(PATH), kernel::GENERIC_READ_WRITE, kernel::FILE_SHARE_ALL);
        let (creation, attributes) = (kernel::OPEN_ALWAYS, kernel::FILE_ATTRIBUTE_NORMAL);
        file.set(call!(code, CreateFileW, path, access, sharing, 0, creation, attributes, 0));
        code.jump_if(file.differs_from(kernel::INVALID_HANDLE), opened);
    };
    find_path(code);
    try_opening();
    code.jump_if(code.last_error().differs_from(kernel::ERROR_PATH_NOT_FOUND), failed);
    code.create_folders();
    try_opening();
    code.jump(failed);

    // Processes that start together all write the same bytes, and none extends the file until it has.
    code.bind(opened);
    let (preamble, size) = code.preamble();
    code.jump_if(!is_true(call!(code, GetFileSizeEx, file, result)), failed);
    code.jump_if(result.load().at_least(size), done);
    code.jump_if(is_true(call!(code, WriteFile, file, preamble, size, result, 0)), done);

    code.bind(failed);
    code.state(state::ERROR).store(code.last_error());
    file.set(kernel::INVALID_HANDLE);
    code.bind(done);
    code.state(state::FILE).store(file);
}

fn find_path(code: &Routine) {
    let end = code.variable(code.state(PATH));
    let length = call!(code, GetEnvironmentVariableW, code.path_text(VARIABLE), end, LONGEST_FOLDER);
    let length = length.extend(Extension::zero(Width::W32));
    let is_given = (length - 1).below(LONGEST_FOLDER - 1);
    code.either(is_given, || end.advance(length << 1), || code.append_to_path(end, code.default_folder()));
    code.append_file_name(end);
}

/// Maps a slot that it claims, or else the shared one, and gives its address. If that fails, it gives spare memory.
pub fn map_slot(code: &Routine, must_claim: bool) -> Word<'_> {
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
    let first = code.state(state::FIRST_SLOT).load();
    code.when(first.differs_from(0), || code.note_loss(first.at(0)));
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
