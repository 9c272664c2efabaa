//! Finding the data folder, and creating it.

use regraft_ir::BinaryOperator::Add;
use regraft_ir::Condition::{AboveOrEqual, Below, Equal, LessOrEqual, NotEqual};
use regraft_ir::{BlockId, Memory, Register};

use super::routine::{Registers, Routine, system_call};
use super::{linux, state};
use crate::argument::Argument::{Address, State};

const VARIABLE: &str = "REGRAFT_DATA=";
const READ_SIZE: i64 = 2048;

/// Fills in the counter file's path, once. It is made absolute, since the program may change its folder later.
pub fn find_path(code: &mut Routine<'_>) {
    let Registers { a: folder, b: end, result, t, .. } = code.registers;
    let [without_stack, read, use_default, chosen, absolute, done] = std::array::from_fn(|_| code.label());
    code.load(end, State(state::PATH));
    code.load_byte(t, Memory::at(end, 0));
    code.jump_if(t, NotEqual, 0, done);
    let stack = code.variable(state::STACK);
    code.copy(folder, stack);
    code.jump_if(folder, Equal, 0, without_stack);
    read_variable_from_stack(code, use_default);
    code.jump(read);
    code.bind(without_stack);
    read_variable_from_proc(code, use_default);

    code.bind(read);
    code.load(folder, State(state::FOLDER));
    code.load_byte(t, Memory::at(folder, 0));
    code.jump_if(t, NotEqual, 0, chosen);
    code.bind(use_default);
    let default = &code.plan.default_folder;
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
    code.bind(done);
}

/// `a` is the initial stack: the argument count, the arguments, the environment and the auxiliary vector.
fn read_variable_from_stack(code: &mut Routine<'_>, is_secure: BlockId) {
    let Registers { a: place, b: matched, c: text, t, .. } = code.registers;
    let argument = code.here();
    code.offset(place, place, 8);
    code.copy(t, Memory::at(place, 0));
    code.jump_if(t, NotEqual, 0, argument);

    let (variable, [character, done]) = (code.here(), std::array::from_fn(|_| code.label()));
    code.offset(place, place, 8);
    code.copy(text, Memory::at(place, 0));
    code.jump_if(text, Equal, 0, done);
    code.copy(matched, 0);
    code.bind(character);
    code.load_byte(t, Memory::at(text, 0));
    code.offset(text, text, 1);
    take_character(code, matched, variable, character);

    code.bind(done);
    code.offset(place, place, 8);
    check_auxiliary_vector(code, place, is_secure);
}

/// A library has no entry point. If it cannot tell that it is not set-uid, it takes it that it is.
fn read_variable_from_proc(code: &mut Routine<'_>, is_secure: BlockId) {
    let Registers { file, a: place, b: matched, c: end, result, t, .. } = code.registers;
    let open = |code: &mut Routine<'_>, path: &str| {
        let path = code.text(path);
        system_call!(code, linux::OPENAT, linux::AT_FDCWD, Address(path), linux::O_CLOEXEC);
        code.jump_if_failed(is_secure);
        code.copy(file, result);
    };
    open(code, "/proc/self/auxv");
    code.load(place, State(state::BUFFER));
    system_call!(code, linux::READ, file, place, READ_SIZE);
    system_call!(code, linux::CLOSE, file);
    check_auxiliary_vector(code, place, is_secure);

    open(code, "/proc/self/environ");
    let [variable, character, more, done] = std::array::from_fn(|_| code.label());
    code.copy(end, place);
    code.bind(variable);
    code.copy(matched, 0);
    code.bind(character);
    code.jump_if(place, Below, end, more);
    code.load(place, State(state::BUFFER));
    system_call!(code, linux::READ, file, place, READ_SIZE);
    code.jump_if(result, LessOrEqual, 0, done);
    code.copy(end, place);
    code.update(end, Add, result);
    code.bind(more);
    code.load_byte(t, Memory::at(place, 0));
    code.offset(place, place, 1);
    take_character(code, matched, variable, character);
    code.bind(done);
    system_call!(code, linux::CLOSE, file);
}

/// Takes the character in `t` as the next of an environment string. `matched` counts those before it, or is -1 if it
/// is another variable's. Goes to `next_string` after the terminator, and to `next_character` otherwise.
fn take_character(code: &mut Routine<'_>, matched: Register, next_string: BlockId, next_character: BlockId) {
    let Registers { t: character, u, .. } = code.registers;
    let (name, length) = (code.text(VARIABLE), VARIABLE.len() as i64);
    let [value, advance, ignore, taken] = std::array::from_fn(|_| code.label());
    code.copy(u, length + state::LONGEST_FOLDER);
    code.jump_if(matched, AboveOrEqual, u, taken);
    code.jump_if(matched, AboveOrEqual, length, value);
    code.address_of(u, name);
    code.update(u, Add, matched);
    code.load_byte(u, Memory::at(u, 0));
    code.jump_if(u, Equal, character, advance);
    code.bind(ignore);
    code.copy(matched, -1);
    code.jump(taken);
    code.bind(value);
    code.load(u, State(state::FOLDER - length));
    code.update(u, Add, matched);
    code.store_byte(Memory::at(u, 0), character);
    code.bind(advance);
    code.offset(matched, matched, 1);
    code.bind(taken);
    code.jump_if(character, Equal, 0, next_string);
    code.jump(next_character);
}

/// Goes on only if the vector at `place` says that the process has no more privilege than whoever started it.
fn check_auxiliary_vector(code: &mut Routine<'_>, place: Register, is_secure: BlockId) {
    let t = code.registers.t;
    let again = code.here();
    code.copy(t, Memory::at(place, 0));
    code.offset(place, place, 16);
    code.jump_if(t, Equal, 0, is_secure);
    code.jump_if(t, NotEqual, linux::AT_SECURE, again);
    code.copy(t, Memory::at(place, -8));
    code.jump_if(t, NotEqual, 0, is_secure);
}

/// Creates every folder of the counter file's path. Opening the file tells whether that worked.
pub fn create(code: &mut Routine<'_>) {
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
