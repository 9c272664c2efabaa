//! Finding the counter file's path, and opening it.

use regraft_ir::BinaryOperator::Add;
use regraft_ir::Condition::{Equal, LessOrEqual, NotEqual};
use regraft_ir::{BlockId, Memory};

use super::routine::{Registers, Routine, system_call};
use super::{file, linux, state, warning};
use crate::argument::Argument::{Address, State};

/// Fills in the counter file's path. It is made absolute, since the program may change its folder later.
///
/// The caller of a set-uid program chooses its variables and its working folder, so neither is used.
pub fn find_path(code: &mut Routine<'_>, failed: BlockId) {
    let Registers { a: folder, b: end, result, t, .. } = code.registers;
    let [trusted, use_default, chosen, absolute] = std::array::from_fn(|_| code.label());
    let fixed = code.plan.fixed_folder();
    code.jump_if_set(state::TRUSTS_CALLER, trusted);
    code.copy(result, -warning::NO_FIXED_FOLDER);
    code.jump(if fixed.as_ref().is_some_and(|folder| folder.starts_with(b"/")) { use_default } else { failed });

    code.bind(trusted);
    code.load(folder, State(state::FOLDER));
    code.load_byte(t, Memory::at(folder, 0));
    code.jump_if(t, NotEqual, 0, chosen);
    code.bind(use_default);
    let default = fixed.unwrap_or(b"regraft.data".into());
    let default = code.text(&default[..default.len().min(state::LONGEST_FOLDER as usize)]);
    code.address_of(folder, default);
    code.bind(chosen);
    code.load(end, State(state::PATH));
    code.load_byte(t, Memory::at(folder, 0));
    code.jump_if(t, Equal, i64::from(b'/'), absolute);
    system_call!(code, linux::GETCWD, end, state::LONGEST_FOLDER);
    code.jump_if(result, LessOrEqual, 0, absolute);
    code.update(end, Add, result);
    code.offset(end, end, -1);
    code.append_text(end, "/");
    code.bind(absolute);
    code.copy(t, folder);
    code.append(end);
    let name = &code.plan.file_name.as_bytes();
    code.append_text(end, [b"/", &name[..name.len().min(256)]].concat());
}

/// Leaves the descriptor in `file`. A process that has changed its root since must not create anything there.
pub fn open_file(code: &mut Routine<'_>, creates: bool, failed: BlockId) {
    let Registers { file, result, .. } = code.registers;
    let flags = linux::O_RDWR | linux::O_CLOEXEC | linux::O_NONBLOCK | linux::o_nofollow(code.plan.architecture);
    let flags = if creates { flags | linux::O_CREAT } else { flags };
    let [trusted, tried] = std::array::from_fn(|_| code.label());
    code.jump_if_set(state::TRUSTS_CALLER, trusted);
    open_privately(code, flags);
    code.jump(tried);

    code.bind(trusted);
    system_call!(code, linux::OPENAT, linux::AT_FDCWD, State(state::PATH), flags, 0o666);
    if creates {
        code.jump_if(result, NotEqual, -linux::ENOENT, tried);
        create(code);
        system_call!(code, linux::OPENAT, linux::AT_FDCWD, State(state::PATH), flags, 0o666);
    }
    code.bind(tried);
    code.jump_if_failed(failed);
    code.copy(file, result);
}

/// Goes down the path a folder at a time and follows no link, since the caller may have put one anywhere on the way.
/// What it creates is its owner's alone, whatever the caller's umask.
fn open_privately(code: &mut Routine<'_>, flags: i64) {
    let Registers { file: parent, a: name, b: end, result, t, .. } = code.registers;
    let architecture = code.plan.architecture;
    let as_folder =
        linux::O_PATH | linux::O_CLOEXEC | linux::o_directory(architecture) | linux::o_nofollow(architecture);
    let [enter, next_name, character, last, done] = std::array::from_fn(|_| code.label());
    let root = code.text("/");
    code.load(end, State(state::PATH));
    system_call!(code, linux::OPENAT, linux::AT_FDCWD, Address(root), as_folder);
    code.bind(enter);
    code.jump_if_failed(done);
    code.copy(parent, result);
    code.bind(next_name);
    code.offset(name, end, 1);
    code.bind(character);
    code.offset(end, end, 1);
    code.load_byte(t, Memory::at(end, 0));
    code.jump_if(t, Equal, 0, last);
    code.jump_if(t, NotEqual, i64::from(b'/'), character);
    code.jump_if(end, Equal, name, next_name);

    code.copy(t, 0);
    code.store_byte(Memory::at(end, 0), t);
    if flags & linux::O_CREAT != 0 {
        system_call!(code, linux::MKDIRAT, parent, name, 0o700);
    }
    system_call!(code, linux::OPENAT, parent, name, as_folder);
    code.copy(t, i64::from(b'/'));
    code.store_byte(Memory::at(end, 0), t);
    file::close(code);
    code.jump(enter);

    code.bind(last);
    system_call!(code, linux::OPENAT, parent, name, flags, 0o600);
    file::close(code);
    code.bind(done);
}

/// Creates every folder of the counter file's path. Opening the file tells whether that worked.
fn create(code: &mut Routine<'_>) {
    let Registers { a: place, t, .. } = code.registers;
    code.load(place, State(state::PATH));
    let (again, done) = (code.here(), code.label());
    code.offset(place, place, 1);
    code.load_byte(t, Memory::at(place, 0));
    code.jump_if(t, Equal, 0, done);
    code.jump_if(t, NotEqual, i64::from(b'/'), again);
    code.copy(t, 0);
    code.store_byte(Memory::at(place, 0), t);
    system_call!(code, linux::MKDIRAT, linux::AT_FDCWD, State(state::PATH), 0o777);
    code.copy(t, i64::from(b'/'));
    code.store_byte(Memory::at(place, 0), t);
    code.jump(again);
    code.bind(done);
}
