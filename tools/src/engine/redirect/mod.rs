//! Sending the calls of a procedure or an import to something else.
//!
//! A procedure gets a new entry block that jumps on, so every call is caught. An import has no code here, so each
//! use of it is changed (`imports`). The new callee may change registers that callers count on (`thunks`).

mod imports;
mod thunks;

use regraft_ir::analysis::Clobbers;
use regraft_ir::{Builder, OperatingSystem, Operation, Procedure, ProcedureId, Register, Scalar, Target, Type};
use regraft_writer::glue;

use super::probes::ReplacementStub;
use super::{ComponentState, Setup};
use crate::error::Result;
use crate::in_target::Replacement;
pub use thunks::{Redirected, Redirections};

impl ComponentState {
    /// Adds a procedure that goes to the code of `id`, even after that has been redirected.
    pub fn way_to_original(&mut self, id: ProcedureId) -> Result<ProcedureId> {
        let name = format!("{}.original", self.procedure(id).raw_name());
        let known_entries = self.procedure(id).entries.len();
        let body = self.edit(id)?;
        let original = Target::Procedure(id, body.entry_to(body.entries[0], known_entries));
        Ok(self.push_procedure(jump(&self.input.component, &name, original)))
    }

    pub fn redirect_procedure(&mut self, id: ProcedureId, to: Target) -> Result<()> {
        let changed = Clobbers::of(&self.input.component, Target::Procedure(id, 0)).certain;
        let body = self.edit(id)?;
        let entry = body.split_entry(0);
        body.blocks[entry].next = Some(to);
        body.layout.rotate_right(1);
        self.note_redirection(id, Redirected::Entry(entry), id, changed);
        Ok(())
    }

    /// Adds the procedure that will call a replacement. Until that is carried in, it looks as if it may do anything.
    pub fn add_replacement(&mut self, replacement: Replacement, original: Target) -> Target {
        let Replacement { routine, floats, result_size } = replacement;
        let add_stub = |state: &mut Self, original| {
            let mut code = Builder::new(state.input.component.architecture);
            code.emit(Operation::IndirectJump(Register::general(0).into()), None);
            let stub = state.add_procedure(routine.name, code.finish());
            state.requests.replacements.push(ReplacementStub { routine, stub, original });
            stub
        };
        // A replacement follows Linux's convention.
        let entry = match self.input.component.os {
            OperatingSystem::Linux => add_stub(self, original),
            OperatingSystem::Windows => {
                let body = glue::windows::to_windows(floats, original);
                let original = self.add_procedure(&format!("{}.original", routine.name), body);
                let stub = Target::Procedure(add_stub(self, Target::Procedure(original, 0)), 0);
                self.add_procedure(&format!("{}.windows", routine.name), glue::windows::from_windows(floats, stub))
            }
        };
        self.redirections.replacements.insert(entry, result_size);
        Target::Procedure(entry, 0)
    }

    /// Whether the debug information contradicts a replacement. A structure may stand for any number of parameters.
    pub fn has_other_parameters(&self, id: ProcedureId, replacement: Replacement, setup: &Setup) -> bool {
        let known = self.signatures(&setup.read_options).get(&id);
        let known = known.filter(|it| !matches!(it.result, Some(Type::Aggregate { .. } | Type::Unportable(_))));
        let are_floats = known.map_or(&[][..], |it| &it.parameters).iter().map_while(|kind| match kind {
            Type::Scalar(scalar) => Some(matches!(scalar, Scalar::Float(_))),
            _ => None,
        });
        !replacement.floats.starts_with(&Vec::from_iter(are_floats))
    }
}

/// A procedure that only jumps, and may be called through a pointer.
pub fn jump(component: &regraft_ir::Component, name: &str, to: Target) -> Procedure {
    let mut code = Builder::new(component.architecture);
    code.emit(Operation::BranchTarget, None);
    code.emit(Operation::Jump, Some(to));
    Procedure::added(name, code.finish())
}
