//! The procedure that answers for a patch's code when an unwinder asks glibc's `_dl_find_object`.
//!
//! It is needed where a signal interrupts the new code, and below the calls that a tool added.

use regraft_ir::{
    Architecture, Builder, Component, Condition, Contents, Data, DataId, Memory, Operation, Procedure, ProcedureId,
    Register, Target,
};

/// The words of its data. The injector fills in the first, which is where all other questions go.
pub const NEXT: i64 = 0;
pub const CODE_START: i64 = 8;
pub const CODE_END: i64 = 16;
pub const INDEX: i64 = 24;

#[derive(Clone, Copy, Debug)]
pub struct UnwinderHook {
    pub(crate) procedure: ProcedureId,
    pub(crate) data: DataId,
}

pub fn add_unwinder_hook(component: &mut Component) -> UnwinderHook {
    let architecture = component.architecture;
    let data =
        component.data.push(Data { name: "regraft_unwind".into(), contents: Contents::Zeroed(32), alignment: 8 });
    let convention = architecture.convention();
    let [address, answer, words] = std::array::from_fn(|index| convention.arguments[index]);
    // A jump through x16 may land wherever a call may.
    let value = Register::general(if architecture == Architecture::Aarch64 { 16 } else { 11 });

    let mut code = Builder::new(architecture);
    let elsewhere = code.label();
    code.emit(Operation::BranchTarget, None);
    code.address_of(words, Target::Data(data, 0));
    for (bound, condition) in [(CODE_START, Condition::Below), (CODE_END, Condition::AboveOrEqual)] {
        code.copy(value, Memory::at(words, bound));
        code.jump_if(address, condition, value, elsewhere);
    }
    // The fields of `struct dl_find_object`: no flags, the mapping, no link map, and the index.
    for (field, word) in [None, Some(CODE_START), Some(CODE_END), None, Some(INDEX)].into_iter().enumerate() {
        match word {
            Some(word) => code.copy(value, Memory::at(words, word)),
            None => code.copy(value, 0),
        }
        code.copy(Memory::at(answer, 8 * field as i64), value);
    }
    code.copy(convention.results[0], 0);
    code.emit(Operation::Return, None);
    code.bind(elsewhere);
    code.copy(value, Memory::at(words, NEXT));
    code.emit(Operation::IndirectJump(value.into()), None);
    UnwinderHook { procedure: component.procedures.push(Procedure::added("regraft_find_object", code.finish())), data }
}
