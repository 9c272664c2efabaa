//! Finding the counter file's path, and opening it.

use regraft_ir::Sharing;
use regraft_ir::Width::W8;

use super::{Routine, kernel, state};
use crate::codegen::{Label, Variable, Word};
use crate::runtime::routine::LONGEST_FOLDER;

/// Fills in the counter file's path. A pool grows by opening it again, perhaps from another working folder, so there
/// it is made absolute.
///
/// The caller of a set-uid program chooses its variables and its working folder, so neither is used.
pub fn find_path(code: &Routine, failed: Label) {
    let (folder, chosen) = (code.variable(code.default_folder()), code.state(state::FOLDER));
    let trusts_caller = code.is_set(state::TRUSTS_CALLER);
    if !code.storage().folder.as_ref().is_some_and(|folder| folder.is_absolute()) {
        code.fail_if(!trusts_caller, -kernel::NO_FIXED_FOLDER, failed);
    }
    code.when(trusts_caller, || code.when(chosen.load_low(W8).differs_from(0), || folder.set(chosen)));
    let end = code.variable(code.state(state::PATH));
    if code.plan.sharing == Sharing::PerThread {
        code.when(folder.at(0).load_low(W8).differs_from(b'/'), || {
            let size = system_call!(code, GETCWD, end, LONGEST_FOLDER);
            code.when(size.greater_than(0), || {
                end.advance(size);
                end.at(-1).store_low(W8, b'/');
            });
        });
    }
    code.append_to_path(end, folder);
    code.append_file_name(end);
}

/// Gives the descriptor. A process that has changed its root since must not create anything there.
pub fn open_file(code: &Routine, creates: bool, failed: Label) -> Word<'_> {
    let [_, no_follow] = kernel::open_flags(code.architecture());
    let flags = kernel::O_RDWR | kernel::O_CLOEXEC | kernel::O_NONBLOCK | no_follow;
    let flags = if creates { flags | kernel::O_CREAT } else { flags };
    let file = code.variable(0);
    let open = || file.set(system_call!(code, OPENAT, kernel::AT_FDCWD, code.state(state::PATH), flags, 0o666));
    let open_as_asked = || {
        open();
        if creates {
            code.when(file.equals(-kernel::ENOENT), || {
                code.create_folders();
                open();
            });
        }
    };
    code.either(code.is_set(state::TRUSTS_CALLER), open_as_asked, || open_privately(code, file, flags));
    code.check(file.get(), failed)
}

/// Goes down the path a folder at a time and follows no link, since the caller may have put one anywhere on the way.
/// What it creates is its owner's alone, whatever the caller's umask.
fn open_privately(code: &Routine, file: Variable<'_>, flags: i64) {
    let [directory, no_follow] = kernel::open_flags(code.architecture());
    let as_folder = kernel::O_PATH | kernel::O_CLOEXEC | directory | no_follow;
    let end = code.variable(code.state(state::PATH));
    file.set(system_call!(code, OPENAT, kernel::AT_FDCWD, code.string("/"), as_folder));
    code.repeat(|next_name, done| {
        code.jump_if(file.less_than(0), done);
        let (parent, name) = (file.get(), end + 1);
        code.repeat(|_, is_folder| {
            end.advance(1);
            let character = end.at(0).load_low(W8);
            code.jump_if(character.equals(b'/'), is_folder);
            code.when(character.equals(0), || {
                file.set(system_call!(code, OPENAT, parent, name, flags, 0o600));
                system_call!(code, CLOSE, parent);
                code.jump(done);
            });
        });
        code.jump_if(end.equals(name), next_name);
        end.at(0).store_low(W8, 0);
        if flags & kernel::O_CREAT != 0 {
            system_call!(code, MKDIRAT, parent, name, 0o700);
        }
        file.set(system_call!(code, OPENAT, parent, name, as_folder));
        end.at(0).store_low(W8, b'/');
        system_call!(code, CLOSE, parent);
    });
}
