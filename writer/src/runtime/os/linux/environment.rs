//! What the kernel told the process at its start: the auxiliary vector, and the value of `REGRAFT_DATA`.

use regraft_ir::Width::W8;

use super::{Routine, kernel, state};
use crate::codegen::{Input, Variable, Word};
use crate::runtime::routine::{LONGEST_FOLDER, VARIABLE};

const READ_SIZE: i64 = 2048;

pub fn read(code: &Routine) {
    let stack = code.state(state::STACK).load();
    code.either(stack.differs_from(0), || read_stack(code, stack), || read_proc(code));
}

/// The initial stack has the argument count, the arguments, the environment and the auxiliary vector.
fn read_stack(code: &Routine, stack: Word<'_>) {
    let place = code.variable(stack + 8);
    code.repeat_while(|| place.at(0).load().differs_from(0), || place.advance(8));
    code.repeat(|next_string, done| {
        place.advance(8);
        let (text, matched) = (code.variable(place.at(0).load()), code.variable(0));
        code.jump_if(text.equals(0), done);
        code.repeat(|_, _| {
            let character = text.at(0).load_low(W8);
            take_character(code, matched, character);
            code.jump_if(character.equals(0), next_string);
            text.advance(1);
        });
    });
    read_auxiliary_vector(code, place + 8);
}

/// A library has no entry point.
fn read_proc(code: &Routine) {
    let buffer = code.state(state::BUFFER);
    code.block(|unreadable| {
        let open = |path| {
            let file = system_call!(code, OPENAT, kernel::AT_FDCWD, code.string(path), kernel::O_CLOEXEC);
            code.check(file, unreadable)
        };
        let file = open("/proc/self/auxv");
        system_call!(code, READ, file, buffer, READ_SIZE);
        system_call!(code, CLOSE, file);
        read_auxiliary_vector(code, buffer);

        let (file, matched) = (open("/proc/self/environ"), code.variable(0));
        code.repeat(|_, done| {
            let length = system_call!(code, READ, file, buffer, READ_SIZE);
            code.jump_if(!length.greater_than(0), done);
            let (place, end) = (code.variable(buffer), length + buffer);
            code.repeat(|_, is_taken| {
                code.jump_if(place.at_least(end), is_taken);
                take_character(code, matched, place.at(0).load_low(W8));
                place.advance(1);
            });
        });
        system_call!(code, CLOSE, file);
    });
    // Under qemu-user the vector is garbled if the loader was the command. A process that gained a privilege at its
    // start cannot be dumped.
    code.when(!code.is_set(state::KNOWS_PRIVILEGE), || {
        let is_dumpable = system_call!(code, PRCTL, kernel::PR_GET_DUMPABLE, 0, 0, 0, 0).equals(1);
        code.when(is_dumpable, || code.state(state::TRUSTS_CALLER).store(1));
    });
}

/// Takes the next character of the environment. `matched` counts those before it in its string, or is -1 if that is
/// another variable's.
fn take_character(code: &Routine, matched: Variable<'_>, character: Word<'_>) {
    let name = format!("{VARIABLE}=");
    let length = name.len() as i64;
    let compare = || {
        let expected = (matched + code.string(&name)).at(0).load_low(W8);
        matched.set(code.choose(expected.equals(character), matched + 1, -1));
    };
    let keep = || {
        (matched + code.state(state::FOLDER - length)).at(0).store_low(W8, character);
        matched.advance(1);
    };
    code.when(matched.below(length + LONGEST_FOLDER), || code.either(matched.below(length), compare, keep));
    matched.set(code.choose(character.equals(0), 0, matched));
}

fn read_auxiliary_vector(code: &Routine, start: impl Input) {
    let pair = code.variable(start);
    code.repeat(|_, done| {
        let (key, value) = (pair.at(0).load(), pair.at(8).load());
        code.jump_if(key.equals(0), done);
        pair.advance(16);
        for (wanted, variable) in [
            // The random bytes lie near the top of the initial stack.
            (kernel::AT_RANDOM, state::STACK_TOP),
            (kernel::AT_SYSINFO_EHDR, state::VDSO),
            (kernel::AT_HWCAP2, state::CAPABILITIES_2),
        ] {
            code.when(key.equals(wanted), || code.state(variable).store(value));
        }
        code.when(key.equals(kernel::AT_SECURE), || {
            code.state(state::KNOWS_PRIVILEGE).store(1);
            code.when(value.equals(0), || code.state(state::TRUSTS_CALLER).store(1));
        });
    });
}
