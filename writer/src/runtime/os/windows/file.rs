//! Finding the counter file, and creating it.

use regraft_ir::BinaryOperator::Add;
use regraft_ir::Condition::{AboveOrEqual, Equal, GreaterOrEqual, NotEqual};
use regraft_ir::stored::counter_file::HEADER_SIZE;
use regraft_ir::{BlockId, Extension, Memory, Target, Width};

use super::routine::{A, B, RESULT, Routine, T, call, variable};
use super::{kernel, state};
use crate::argument::Argument::{Address, State};

/// Opens the file once. It stays open, since closing it would give up the slots that the process holds.
pub fn open(code: &mut Routine<'_>) {
    let [opened, failed, done] = std::array::from_fn(|_| code.label());
    code.copy(T, variable(state::FILE));
    code.jump_if(T, NotEqual, 0, done);
    find_path(code);
    try_opening(code, opened);
    code.last_error(T);
    code.jump_if(T, NotEqual, kernel::ERROR_PATH_NOT_FOUND, failed);
    create_folders(code);
    try_opening(code, opened);
    code.bind(failed);
    code.last_error(T);
    code.copy(variable(state::ERROR), T);
    code.copy(variable(state::FILE), kernel::INVALID_HANDLE);
    code.jump(done);

    // Processes that start together all write the same bytes, and none extends the file until it has.
    code.bind(opened);
    let (preamble, size) =
        (Target::Data(code.plan.preamble, 0), (HEADER_SIZE + code.plan.header.description_size) as i64);
    code.copy(variable(state::FILE), RESULT);
    call!(code, GetFileSizeEx, variable(state::FILE), State(state::RESULT));
    code.jump_if_false(failed);
    code.copy(T, variable(state::RESULT));
    code.jump_if(T, GreaterOrEqual, size, done);
    call!(code, WriteFile, variable(state::FILE), Address(preamble), size, State(state::RESULT), 0);
    code.jump_if_false(failed);
    code.bind(done);
}

fn try_opening(code: &mut Routine<'_>, opened: BlockId) {
    let (access, sharing) = (kernel::GENERIC_READ_WRITE, kernel::FILE_SHARE_ALL);
    call!(
        code,
        CreateFileW,
        State(state::PATH),
        access,
        sharing,
        0,
        kernel::OPEN_ALWAYS,
        kernel::FILE_ATTRIBUTE_NORMAL,
        0
    );
    code.jump_if(RESULT, NotEqual, kernel::INVALID_HANDLE, opened);
}

fn find_path(code: &mut Routine<'_>) {
    let [use_default, chosen] = std::array::from_fn(|_| code.label());
    let name = code.text("REGRAFT_DATA");
    code.load(A, State(state::PATH));
    call!(code, GetEnvironmentVariableW, Address(name), A, state::LONGEST_FOLDER);
    code.jump_if_false(use_default);
    code.jump_if(RESULT, AboveOrEqual, state::LONGEST_FOLDER, use_default);
    code.update(A, Add, RESULT);
    code.update(A, Add, RESULT);
    code.jump(chosen);

    code.bind(use_default);
    let plan = code.plan;
    let folder = &plan.default_folder;
    code.append_text(A, &folder[..folder.floor_char_boundary(state::LONGEST_FOLDER as usize)], Width::W16);
    code.bind(chosen);
    code.append_text(A, &format!("\\{}", &plan.file_name[..plan.file_name.floor_char_boundary(256)]), Width::W16);
}

/// Creates every folder of the path. Opening the file tells whether that worked.
fn create_folders(code: &mut Routine<'_>) {
    code.load(A, State(state::PATH));
    let (again, is_separator, done) = (code.here(), code.label(), code.label());
    code.offset(A, A, 2);
    code.load_narrow(B, Memory::at(A, 0), Extension::zero(Width::W16));
    code.jump_if(B, Equal, 0, done);
    code.jump_if(B, Equal, i64::from(b'/'), is_separator);
    code.jump_if(B, NotEqual, i64::from(b'\\'), again);
    code.bind(is_separator);
    code.store_narrow(Memory::at(A, 0), 0, Width::W16);
    call!(code, CreateDirectoryW, State(state::PATH), 0);
    code.store_narrow(Memory::at(A, 0), B, Width::W16);
    code.jump(again);
    code.bind(done);
}
