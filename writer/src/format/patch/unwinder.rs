//! The procedure that answers for a patch's code when an unwinder asks glibc's `_dl_find_object`.
//!
//! It is needed where a signal interrupts the new code, and below the calls that a tool added.

use regraft_ir::{Architecture, Change, Component, Contents, DataId, Procedure, ProcedureId, Target};

use super::static_unwinder::LookUp;
use crate::codegen::{Builder, Convention, add_data};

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
    let data = add_data(component, "regraft_unwind", Contents::Zeroed(32), 8);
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
    let code = Builder::new(Convention::clobbering(architecture, architecture.convention().scratch), 2);
    let (address, answer, words) = (code.parameter(0), code.parameter(1), code.place(Target::Data(data, 0)));
    code.mark_as_branch_target();
    code.block(|elsewhere| {
        code.jump_if(address.below(words.at(CODE_START).load()), elsewhere);
        code.jump_if(address.at_least(words.at(CODE_END).load()), elsewhere);
        // The fields of `struct dl_find_object`: no flags, the mapping, no link map, and the index.
        for (field, word) in (0..).zip([None, Some(CODE_START), Some(CODE_END), None, Some(INDEX)]) {
            answer.at(8 * field).store(word.map_or(code.word(0), |word| words.at(word).load()));
        }
        code.return_value(0);
    });
    code.tail_call_through(next.map_or_else(|| words.at(NEXT).load(), |next| code.place(next).address()));
    Procedure::added(if next.is_some() { "regraft_find_own_object" } else { "regraft_find_object" }, code.finish())
}
