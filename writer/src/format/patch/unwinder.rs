//! The procedure that answers for a patch's code when an unwinder asks glibc's `_dl_find_object`.
//!
//! It is needed where a signal interrupts the new code, and below the calls that a tool added.

use regraft_ir::{
    Architecture, Builder, Change, Component, Condition, Contents, Data, DataId, Memory, Operation, Procedure,
    ProcedureId, Register, Target,
};

use super::static_unwinder::LookUp;

/// The words of its data. The injector fills in the first, which is where all other questions go.
pub const NEXT: i64 = 0;
pub const CODE_START: i64 = 8;
pub const CODE_END: i64 = 16;
pub const INDEX: i64 = 24;

#[derive(Clone, Copy, Debug)]
pub struct UnwinderHook {
    pub(crate) procedure: ProcedureId,
    pub(crate) data: DataId,
    /// A static program's call, and the procedure that answers it in the same way.
    pub(crate) look_up: Option<(LookUp, ProcedureId)>,
}

/// `may_redirect` says that no earlier patch has taken a static program's [`LookUp`].
pub fn add_unwinder_hook(component: &mut Component, may_redirect: bool) -> UnwinderHook {
    let data =
        component.data.push(Data { name: "regraft_unwind".into(), contents: Contents::Zeroed(32), alignment: 8 });
    let stays = |look_up: &LookUp| {
        look_up.caller(component).is_none_or(|caller| component.procedures[caller].change == Change::None)
    };
    let look_up = may_redirect.then(|| LookUp::find(component)).flatten().filter(stays);
    let look_up = look_up.and_then(|look_up| {
        let procedure = answerer(component.architecture, data, Some(component.original_target(look_up.callee)?));
        Some((look_up, component.procedures.push(procedure)))
    });
    let procedure = component.procedures.push(answerer(component.architecture, data, None));
    UnwinderHook { procedure, data, look_up }
}

/// Questions about other code go on to `next`, or else through the word [`NEXT`], with their arguments as they were.
fn answerer(architecture: Architecture, data: DataId, next: Option<Target>) -> Procedure {
    let convention = architecture.convention();
    let [address, answer, words] = std::array::from_fn(|index| convention.arguments[index]);
    // A jump through x16 may land wherever a call may.
    let value = Register::general(if architecture == Architecture::Aarch64 { 16 } else { 11 });

    let mut code = Builder::new(architecture);
    let elsewhere = code.label();
    code.emit(Operation::BranchTarget, None);
    for (bound, condition) in [(CODE_START, Condition::Below), (CODE_END, Condition::AboveOrEqual)] {
        code.address_of(value, Target::Data(data, 0));
        code.copy(value, Memory::at(value, bound));
        code.jump_if(address, condition, value, elsewhere);
    }
    code.address_of(words, Target::Data(data, 0));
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
    code.address_of(value, next.unwrap_or(Target::Data(data, 0)));
    if next.is_none() {
        code.copy(value, Memory::at(value, NEXT));
    }
    code.emit(Operation::IndirectJump(value.into()), None);
    Procedure::added(if next.is_some() { "regraft_find_own_object" } else { "regraft_find_object" }, code.finish())
}
