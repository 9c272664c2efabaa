//! Unwinders that the loader cannot tell of new code.
//!
//! A static program calls its own copy of `_dl_find_object` directly, so that call is sent to the patch. With any other
//! C library, code that counts on throwing from the handler of a fault stays where the unwinder knows it.

use regraft_ir::{Address, Body, Change, Component, Flow, Obstacle, Origin, ProcedureId, Span};

use crate::isa::{self, NEAR};

/// A static program's call of `_dl_find_object`.
#[derive(Clone, Copy, Debug)]
pub struct LookUp {
    pub call: Address,
    pub callee: Address,
}

impl LookUp {
    /// Without symbols it is known by the instructions around it. A wrong match is harmless: the patch passes on every
    /// call that is not about its own code.
    pub fn find(component: &Component) -> Option<Self> {
        let procedures = component.procedures.values();
        let first = procedures.iter().find(|procedure| procedure.source().is_some())?;
        if component.entry.is_none() || component.is_dynamic_program {
            return None;
        }
        let (start, code) = (first.span.start, first.source()?.bytes(first.span.start));
        let named = procedures.iter().find(|procedure| {
            procedure.symbol.iter().chain(&procedure.aliases).any(|name| &**name == "_dl_find_object")
        });
        let recognise = isa::machine(component.architecture).constants().recognise_find_object;
        let alignment = component.architecture.instruction_alignment() as usize;
        (NEAR..code.len().saturating_sub(2 * NEAR)).step_by(alignment).find_map(|offset| {
            let found = recognise(&code[offset - NEAR..offset], &code[offset..offset + 2 * NEAR])?;
            let call = start + offset as u64;
            let callee = call.offset(found.distance);
            let is_known = match named {
                Some(named) => named.span.start == callee,
                None => found.is_typical && procedures.iter().any(|procedure| procedure.span.start == callee),
            };
            is_known.then_some(Self { call, callee })
        })
    }

    /// The procedure that makes the call.
    pub(super) fn caller(self, component: &Component) -> Option<ProcedureId> {
        component.procedures.iter().find(|(_, procedure)| procedure.span.contains(self.call)).map(|(id, _)| id)
    }
}

/// Keeps tools away from the procedure whose call a patch will change.
pub fn reserve_look_up(component: &mut Component) {
    if let Some(caller) = LookUp::find(component).and_then(|look_up| look_up.caller(component)) {
        component.procedures[caller].obstacle.get_or_insert(Obstacle::UnwinderLookUp);
    }
}

/// For a process whose loader cannot help. Leaves everything in place if some procedure catches what a fault's handler
/// throws, since the fault may be in any callee. `may_redirect` says that no earlier patch has the [`LookUp`].
pub fn spare_throwing_faults(component: &mut Component, may_redirect: bool) {
    let moved: Vec<_> = component.moved().filter(|&id| component.procedures[id].origin == Origin::Original).collect();
    let is_built_so = component.procedures.values().iter().any(|it| it.obstacle == Some(Obstacle::FaultsThrow))
        || moved.iter().any(|&id| catches_faults(component.procedures[id].body()));
    if is_built_so && !(may_redirect && LookUp::find(component).is_some()) {
        log::debug!("no procedure moves: the program throws from faults, and its unwinder cannot learn of new code");
        for id in moved {
            let procedure = &mut component.procedures[id];
            (procedure.obstacle, procedure.change) = (Some(Obstacle::FaultsThrow), Change::None);
        }
    }
}

/// Whether a range of the table of call sites has a landing pad and no call, as with `-fnon-call-exceptions`.
fn catches_faults(body: &Body) -> bool {
    if body.landing_pads().next().is_none() {
        return false;
    }
    let describe = |&id: &_| {
        let (bytes, instruction): (Span, _) = (body.original_bytes(id)?, body.instruction(id));
        let pad = body.frames[instruction.frame].call_site.and_then(|site| site.landing_pad);
        Some((bytes.start, pad, instruction.flow.is_call() || instruction.flow == Flow::SystemCall))
    };
    let mut all: Vec<_> = body.code_blocks().flat_map(|block| body.instructions(block)).filter_map(describe).collect();
    all.sort_by_cached_key(|&(address, ..)| address);
    all.chunk_by(|one, next| one.1 == next.1).any(|range| range[0].1.is_some() && !range.iter().any(|it| it.2))
}
