//! Saying that counts are lost.

use regraft_ir::BinaryOperator::Subtract;
use regraft_ir::Condition::Equal;
use regraft_ir::{Memory, Register, Target};

use super::routine::{Registers, Routine, system_call};
use super::{linux, state};
use crate::argument::Argument::State;

/// Causes that are no error of the kernel's.
pub const NO_FIXED_FOLDER: i64 = 4000;
pub const NOT_ATOMIC: i64 = 4001;

const OWN_CAUSES: [(i64, &str); 2] = [
    (NO_FIXED_FOLDER, "a set-uid program records only in a folder that --data gave when it was rewritten"),
    (NOT_ATOMIC, "its threads cannot have counters of their own here; rewrite it with --atomic-counters"),
];

/// Notes the loss in the shared slot, and warns once. `cause` holds a negated error number.
pub fn counts_are_lost(code: &mut Routine<'_>, cause: Register) {
    let Registers { a: error, b: end, c: start, t, .. } = code.registers;
    let lost_threads = Target::Data(code.plan.slot, 0);
    let [without_path, described, done] = std::array::from_fn(|_| code.label());
    code.copy(error, cause);
    code.address_of(start, lost_threads);
    code.copy(t, Memory::at(start, 0));
    code.offset(t, t, 1);
    code.copy(Memory::at(start, 0), t);
    code.jump_if_set(state::HAS_WARNED, done);
    code.set(state::HAS_WARNED, start);

    code.load(start, State(state::BUFFER));
    code.copy(end, start);
    code.append_text(end, "regraft: cannot record counts");
    code.jump_if(error, Equal, -NO_FIXED_FOLDER, without_path);
    code.append_text(end, " in ");
    code.load(t, State(state::PATH));
    code.append(end);
    code.bind(without_path);
    code.append_text(end, ": ");
    for (number, text) in linux::ERRORS.into_iter().chain(OWN_CAUSES) {
        let text = code.text(text);
        code.address_of(t, text);
        code.jump_if(error, Equal, -number, described);
    }
    let other = code.text("it cannot be written and mapped");
    code.address_of(t, other);
    code.bind(described);
    code.append(end);
    code.append_text(end, "\n");
    code.update(end, Subtract, start);
    system_call!(code, linux::WRITE, 2, start, end);
    code.bind(done);
}
