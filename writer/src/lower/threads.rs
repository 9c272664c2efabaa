//! Which calls may come back in another process or on another thread.
//!
//! With counters for each thread, that is where the thread must be checked again: unchanged code may have forked, taken
//! the GS base, or resumed a coroutine that another thread left. Moved code checks for itself, so calling it needs no
//! check, unless it may jump to unchanged code, which then returns in its place.
//!
//! Most calls through pointers lead from moved code to moved code, which a *cookie* below the stack pointer shows. The
//! caller writes the pointer there, and an entry that finds its own address needs no check. A moved procedure writes a
//! mark there as it returns, and a caller that finds the mark needs none either.

use regraft_ir::analysis::{CallGraph, Returns};
use regraft_ir::{
    Arena, BlockId, Body, Component, Counters, Exposure, Flow, ImportId, Origin, Procedure, ProcedureId, Target,
};

use crate::entries::Moved;
use crate::parallel;

/// Whether an earlier rewrite gave each thread counters of its own. Its runtime may have to make its increments atomic,
/// and could not find our copies of them, so those are atomic from the start.
pub fn has_earlier_slots(component: &Component) -> bool {
    let is_earlier = |procedure: &&Procedure| procedure.origin == Origin::Added && !procedure.span.is_empty();
    let mut earlier = component.procedures.values().iter().filter(is_earlier);
    earlier.any(|procedure| procedure.symbol.as_deref() == Some(Counters::ENTRY_CHECK))
}

/// Whether the cookie may be written before a jump through a pointer. That may be a computed `goto` to another part of a
/// leaf function, which has data below the stack pointer. So the procedure must make a call, or be a whole function that
/// never uses the stack.
pub fn may_name_tail_calls(procedure: &Procedure) -> bool {
    let body = procedure.body();
    let stack = body.architecture.convention().stack_pointer;
    let mut instructions =
        body.code_blocks().flat_map(|block| body.instructions(block)).map(|&id| body.instruction(id));
    let ([entry], Origin::Original) = (&procedure.entries[..], procedure.origin) else { return false };
    body.code_blocks().any(|block| body.flow(block).is_call())
        || (entry.exposure == Exposure::Pointer
            && instructions.all(|it| it.flow == Flow::Return || !it.effects.reads.contains(stack)))
}

pub struct ThreadChecks {
    /// Whether a call of each may return from unchanged code.
    procedures: Arena<ProcedureId, bool>,
    imports: Arena<ImportId, bool>,
    /// Whether a procedure may return to a caller that looks for a cookie.
    pub sets_cookie: Arena<ProcedureId, bool>,
}

impl ThreadChecks {
    pub fn new(component: &Component, moved: &Moved, calls: &CallGraph) -> Self {
        let imports = component.imports.values().iter();
        let imports = imports.map(|import| Returns::of_import(&import.name) == Returns::Unknown).collect();
        let mut this = Self { procedures: Arena::default(), imports, sets_cookie: Arena::default() };
        let ids = Vec::from_iter(moved.ids());
        this.procedures =
            parallel::map(&ids, |&id| !moved[id] || this.jumps_out(component.procedures[id].body())).into();
        calls.spread_to_callers(&mut this.procedures, false);
        let is_awaited = |(id, procedure): (_, &Procedure)| {
            procedure.origin == Origin::Original && (this.procedures[id] || procedure.has_unknown_callers())
        };
        let mut sets_cookie: Arena<_, _> = component.procedures.iter().map(is_awaited).collect();
        let awaited = component.procedures.iter().filter(|&it| is_awaited(it));
        for link in awaited.flat_map(|(_, procedure)| procedure.links.iter()).filter(|link| !link.is_call) {
            sets_cookie[link.procedure] = true;
        }
        this.sets_cookie = sets_cookie;
        this
    }

    fn jumps_out(&self, body: &Body) -> bool {
        body.code_blocks().any(|block| {
            let mut leaves = body.jumps_anywhere(block)
                && self.leaves_moved_code(body.terminator(block).and_then(|jump| body.target(jump)));
            body.for_each_edge(block, |edge| {
                leaves |= !matches!(edge.to, Target::Procedure(..))
                    && !body.is_unexpected(block, edge)
                    && self.leaves_moved_code(Some(edge.to));
            });
            leaves
        })
    }

    fn leaves_moved_code(&self, to: Option<Target>) -> bool {
        match to {
            Some(Target::Block(_)) => false,
            Some(Target::Procedure(id, _)) => self.procedures[id],
            Some(Target::Import(id) | Target::ImportSlot(id)) => self.imports[id],
            Some(Target::Data(..) | Target::Table(_)) | None => true,
        }
    }

    /// An import sets no cookie, and may return again later, when the word is no longer clear.
    pub fn expects_cookie(&self, body: &Body, block: BlockId) -> bool {
        let callee = body.terminator(block).and_then(|call| body.target(call));
        self.may_come_back_changed(body, block) && !matches!(callee, Some(Target::Import(_) | Target::ImportSlot(_)))
    }

    /// Whether a block ends in a call after which the thread must be checked.
    pub fn may_come_back_changed(&self, body: &Body, block: BlockId) -> bool {
        body.flow(block).is_call() && self.leaves_moved_code(body.terminator(block).and_then(|call| body.target(call)))
    }
}
