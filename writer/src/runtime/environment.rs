//! What the kernel told the process at its start: the auxiliary vector, and the value of `REGRAFT_DATA`.

use regraft_ir::BinaryOperator::Add;
use regraft_ir::Condition::{AboveOrEqual, Below, Equal, LessOrEqual, NotEqual};
use regraft_ir::{BlockId, Memory, Register};

use super::routine::{Registers, Routine, system_call};
use super::{linux, state};
use crate::argument::Argument::{Address, State};

const VARIABLE: &str = "REGRAFT_DATA=";
const READ_SIZE: i64 = 2048;

pub fn read(code: &mut Routine<'_>) {
    let place = code.registers.a;
    let [without_stack, done] = std::array::from_fn(|_| code.label());
    code.get(place, state::STACK);
    code.jump_if(place, Equal, 0, without_stack);
    read_stack(code);
    code.jump(done);
    code.bind(without_stack);
    read_proc(code);
    code.bind(done);
}

/// `a` is the initial stack: the argument count, the arguments, the environment and the auxiliary vector.
fn read_stack(code: &mut Routine<'_>) {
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
    read_auxiliary_vector(code, place);
}

/// A library has no entry point.
fn read_proc(code: &mut Routine<'_>) {
    let Registers { file, a: place, b: matched, c: end, result, t, .. } = code.registers;
    let [variable, character, more, read, unreadable, done] = std::array::from_fn(|_| code.label());
    let open = |code: &mut Routine<'_>, path: &str, failed| {
        let path = code.text(path);
        system_call!(code, linux::OPENAT, linux::AT_FDCWD, Address(path), linux::O_CLOEXEC);
        code.jump_if_failed(failed);
        code.copy(file, result);
    };
    open(code, "/proc/self/auxv", unreadable);
    code.load(place, State(state::BUFFER));
    system_call!(code, linux::READ, file, place, READ_SIZE);
    system_call!(code, linux::CLOSE, file);
    read_auxiliary_vector(code, place);

    open(code, "/proc/self/environ", unreadable);
    code.copy(end, place);
    code.bind(variable);
    code.copy(matched, 0);
    code.bind(character);
    code.jump_if(place, Below, end, more);
    code.load(place, State(state::BUFFER));
    system_call!(code, linux::READ, file, place, READ_SIZE);
    code.jump_if(result, LessOrEqual, 0, read);
    code.copy(end, place);
    code.update(end, Add, result);
    code.bind(more);
    code.load_byte(t, Memory::at(place, 0));
    code.offset(place, place, 1);
    take_character(code, matched, variable, character);
    code.bind(read);
    system_call!(code, linux::CLOSE, file);

    // Under qemu-user the vector is garbled if the loader was the command. A process that gained a privilege at its
    // start cannot be dumped.
    code.bind(unreadable);
    code.jump_if_set(state::KNOWS_PRIVILEGE, done);
    system_call!(code, linux::PRCTL, linux::PR_GET_DUMPABLE, 0, 0, 0, 0);
    code.jump_if(result, NotEqual, 1, done);
    code.set(state::TRUSTS_CALLER, result);
    code.bind(done);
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

fn read_auxiliary_vector(code: &mut Routine<'_>, place: Register) {
    let Registers { t: key, u: value, .. } = code.registers;
    let again = code.here();
    code.copy(key, Memory::at(place, 0));
    code.copy(value, Memory::at(place, 8));
    code.offset(place, place, 16);
    let mut on = |wanted, take: &dyn Fn(&mut Routine<'_>)| {
        let other = code.label();
        code.jump_if(key, NotEqual, wanted, other);
        take(code);
        code.jump(again);
        code.bind(other);
    };
    // The random bytes lie near the top of the initial stack.
    on(linux::AT_RANDOM, &|code| code.set(state::STACK_TOP, value));
    on(linux::AT_SYSINFO_EHDR, &|code| code.set(state::VDSO, value));
    on(linux::AT_HWCAP2, &|code| code.set(state::CAPABILITIES_2, value));
    on(linux::AT_SECURE, &|code| {
        code.set(state::KNOWS_PRIVILEGE, key);
        code.jump_if(value, NotEqual, 0, again);
        code.set(state::TRUSTS_CALLER, key);
    });
    code.jump_if(key, NotEqual, 0, again);
}
