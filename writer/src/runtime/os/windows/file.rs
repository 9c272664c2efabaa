//! Finding the counter file, and creating it.

use regraft_ir::{Extension, Width};

use super::{Routine, is_true, kernel, state};
use crate::runtime::path::{LONGEST_FOLDER, VARIABLE};

/// Opens the file. It stays open, since closing it would give up the slots that the process holds.
pub fn open(code: &Routine) {
    let (file, result, [opened, failed, done]) = (code.variable(0), code.state(state::RESULT), code.labels());
    let try_opening = || {
        let (path, access, sharing) = (code.state(state::PATH), kernel::GENERIC_READ_WRITE, kernel::FILE_SHARE_ALL);
        file.set(call!(
            code,
            CreateFileW,
            path,
            access,
            sharing,
            0,
            kernel::OPEN_ALWAYS,
            kernel::FILE_ATTRIBUTE_NORMAL,
            0
        ));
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
    let end = code.variable(code.state(state::PATH));
    let length = call!(code, GetEnvironmentVariableW, code.path_text(VARIABLE), end, LONGEST_FOLDER);
    let length = length.extend(Extension::zero(Width::W32));
    let is_given = (length - 1).below(LONGEST_FOLDER - 1);
    code.either(is_given, || end.advance(length << 1), || code.append_to_path(end, code.default_folder()));
    code.append_file_name(end);
}
