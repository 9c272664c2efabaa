//! The places where translated code meets other code without a signature.
//!
//! There, argument registers are passed on in order, which is right only for scalars. Machine code does not show that
//! its values are scalars: a structure of three floats arrives just as two doubles do. Integers are no safer: x86-64
//! passes a 128-bit one in any two registers and AArch64 in an even pair, and only AArch64 passes a large structure by
//! its address. So each such place is listed, and the caller refuses it unless the user vouches for scalars. A place
//! that is seen to use more than 64 bits of a vector register is refused at once.

use std::collections::BTreeSet;

use regraft_ir::{ProcedureId, Register, RegisterSet};

use super::convention::FLOAT_ARGUMENTS;
use super::demand::Demands;
use super::error::Reason;
use super::graph::{Action, Call, Callee, Graph};
use super::interfaces::Interfaces;
use super::library::{self, SCALAR_FUNCTIONS, VARIABLES, lists};
use super::{Failure, Translator};

#[derive(Default)]
pub struct Guesses {
    /// The procedures that other code may call.
    pub entered: BTreeSet<ProcedureId>,
    pub imports: BTreeSet<Box<str>>,
    /// The procedures that call through pointers.
    pub pointer_callers: BTreeSet<ProcedureId>,
}

impl Guesses {
    pub(super) fn find(translator: &Translator<'_>, interfaces: &Interfaces) -> Result<Self, Failure> {
        let Translator { graphs, image, request, .. } = translator;
        let mut this = Self::default();
        for &id in interfaces.glue.keys().filter(|id| !request.signatures.contains_key(id)) {
            if takes_vectors(interfaces.own[&id].inputs) {
                return Err(translator.refuse(id, Reason::Wide("it takes")));
            }
            this.entered.insert(id);
        }
        for (&id, graph) in graphs {
            let view = interfaces.view(id);
            for (item, after) in Demands::solve(graph, &view).all_needed() {
                let name = match item.action {
                    Action::Call(Call { callee: Callee::Import(import), .. }) => &image.imports[import],
                    Action::Call(Call { callee: Callee::Pointer, .. }) => {
                        this.pointer_callers.insert(id);
                        continue;
                    }
                    _ => continue,
                };
                if !request.import_signatures.contains_key(name) && library::signature(name).is_none() {
                    if after.of(Register::upper_half(0)).is_some() {
                        return Err((id, (item.at, Reason::Wide("the import that it calls gives"))));
                    }
                    this.imports.extend((!lists(SCALAR_FUNCTIONS, name)).then(|| name.clone()));
                }
            }
        }
        Ok(this)
    }
}

/// An import that is not known to be a function, or to be the same on both instruction sets.
pub(super) fn imported_variable<'a>(Translator { graphs, image, request, .. }: &'a Translator<'_>) -> Option<&'a str> {
    let is_called = |import| graphs.values().flat_map(Graph::calls).any(|it| it.1.callee == Callee::Import(import));
    let is_known = |name: &str| {
        request.import_signatures.contains_key(name)
            || library::signature(name).is_some()
            || lists(SCALAR_FUNCTIONS, name)
            || lists(VARIABLES, name)
    };
    image.imports.iter().zip(0..).find(|&(name, import)| !is_known(name) && !is_called(import)).map(|it| &**it.0)
}

/// A variadic procedure saves the registers whole, up to the last, whatever is in them.
fn takes_vectors(inputs: RegisterSet) -> bool {
    let is_wide = |number| inputs.contains(Register::upper_half(number));
    (0..FLOAT_ARGUMENTS).any(is_wide) && !is_wide(FLOAT_ARGUMENTS - 1)
}
