//! Carrying probes into a target of the other instruction set. Their data is carried as usual, and only the code differs.

use regraft_ir::{Component, FloatOperator, Operation, Procedure, RegisterSet, Target};
use regraft_writer::{Binding, Loggers, ProbeRules, Request, Translation};

use super::Payload;
use crate::error::{Error, ErrorKind, Result};
use crate::in_target::builtins::APPEND_EVENT;

const PANIC: &str = "regraft: panic";

impl Payload<'_> {
    /// Translates the procedures, if the target needs that.
    pub fn made_for(mut self, target: &Component) -> Result<Self> {
        let (file, architecture) = (self.file, target.architecture);
        if architecture == file.component.architecture {
            return Ok(self);
        }
        let refused = |why: String| {
            let advice = format!("build this tool for {architecture} too, and name that copy with --probes");
            Error::new(ErrorKind::Probe, format!("cannot translate the probes to {architecture}: {why}; {advice}"))
        };
        if target.os != file.component.os {
            return Err(refused("that is done only for Linux".to_owned()));
        }
        log::debug!("translating the probes from {} to {architecture}", file.component.architecture);
        let rules = ProbeRules {
            cuts: file.routines.get(APPEND_EVENT).map(|&(id, _)| (id, APPEND_EVENT)).into_iter().collect(),
            other_cuts: PANIC,
            stand_ins: file.routines.iter().map(|(name, &(id, _))| (name.as_str().into(), id)).collect(),
        };
        let procedures = self.procedures.iter().copied().collect();
        let request = Request { procedures, probes: Some(rules), ..Request::default() };
        let translation = regraft_writer::translate(&file.component, architecture, &request);
        let translation = translation.map_err(|error| refused(error.to_string()))?;
        let (writes, needs_all_state) = effects(&translation.component);
        for (_, (_, behaviour)) in &mut self.routines {
            (behaviour.writes, behaviour.needs_all_state) = (writes, needs_all_state);
        }
        self.translation.set(Some(translation));
        Ok(self)
    }
}

/// What any of the code may change, and whether that is more than the low half of a vector register.
fn effects(translated: &Component) -> (RegisterSet, bool) {
    let calls = translated.system_calls();
    let (mut writes, mut is_wide) = (calls.clobbers | calls.number, false);
    for procedure in translated.procedures.values() {
        let body = procedure.body();
        for &id in body.code_blocks().flat_map(|block| body.instructions(block)) {
            writes |= body.instruction(id).effects.writes;
            is_wide |= matches!(procedure.operation(id), Operation::Float { operator: FloatOperator::MultiplyAdd, .. });
        }
    }
    (writes, is_wide && translated.architecture.idioms().has_wide_vectors)
}

/// What the imports of translated probes stand for in the target. It adds the stubs that they need.
pub fn bind(
    translation: &Translation,
    component: &mut Component,
    (panic, system_call): (Target, Option<Target>),
    loggers: Option<Loggers>,
) -> Vec<Binding> {
    let bind = |name: &str| match (regraft_writer::system_call_stub(name, component.architecture, system_call), loggers)
    {
        (Some(stub), _) => Target::Procedure(component.procedures.push(Procedure::added(name, stub)), 0),
        (None, Some(loggers)) if name == APPEND_EVENT => Target::Procedure(loggers.with_words.procedure, 0),
        // The payload has all that is used on the way to anything but a panic.
        (None, _) => panic,
    };
    translation.component.imports.values().iter().map(|import| &*import.name).map(bind).map(Binding::At).collect()
}
