//! Finding where a procedure is left for good. A jump to another procedure may be a tail call, or lead to a part of
//! the same source function, which runs in its frame.

use std::collections::BTreeSet;

use crate::{
    BlockId, Body, Component, Edge, Exposure, Flow, FrameId, Memory, Operand, Operation, Procedure, ProcedureId, Row,
    Target,
};

pub struct Exit {
    pub procedure: ProcedureId,
    pub block: BlockId,
    /// `None` if the block's last instruction leaves, whatever comes.
    pub edge: Option<Edge>,
    pub is_return: bool,
}

/// Whether the stack is as a call leaves it, as far as unwind rules tell.
fn has_no_frame(body: &Body, frame: FrameId) -> bool {
    body.row(frame).is_none_or(|row| row.cfa == Row::at_entry(body.architecture).cfa)
}

/// Whether it is a piece, such as the cold one, that a compiler split off a source function.
pub fn is_part(procedure: &Procedure) -> bool {
    let body = procedure.body();
    let is_named_so = procedure.symbol.as_deref().is_some_and(|symbol| symbol.split('.').skip(1).any(|s| s == "cold"));
    is_named_so || body.entries.first().is_some_and(|&entry| !has_no_frame(body, body.blocks[entry].frame))
}

/// Whether a block returns to an address that it has just stored, and so is really a jump through a pointer.
fn replaces_return_address(procedure: &Procedure, block: BlockId) -> bool {
    let body = procedure.body();
    let top = Operand::Memory(Memory::at(body.architecture.convention().stack_pointer, 0));
    let &[store, _] = body.instructions(block) else { return false };
    matches!(procedure.operation(store), Operation::Move { to, .. } if to == top)
}

/// What a jump to a retpoline stands for: a return, or a jump through a pointer. It starts with a call of its own end.
pub fn retpoline(component: &Component, id: ProcedureId) -> Option<Flow> {
    let procedure = &component.procedures[id];
    let body = procedure.body();
    let &[start, end] = &body.entries[..] else { return None };
    let calls_end = body.flow(start) == Flow::Call && body.target(body.terminator(start)?)? == Target::Procedure(id, 1);
    (calls_end && body.flow(end) == Flow::Return && body.instructions(end).len() == 2)
        .then(|| if replaces_return_address(procedure, end) { Flow::IndirectJump } else { Flow::Return })
}

/// The exits of a procedure, and of the parts that it jumps to.
pub fn of(component: &Component, id: ProcedureId) -> Vec<Exit> {
    let mut pending: Vec<(ProcedureId, BlockId)> =
        component.procedures[id].body().code_blocks().rev().map(|block| (id, block)).collect();
    let mut seen_in_parts = BTreeSet::new();
    let mut exits = Vec::new();
    while let Some((current, block)) = pending.pop() {
        let (procedure, body) = (&component.procedures[current], component.procedures[current].body());
        let mut exit = |edge, is_return| exits.push(Exit { procedure: current, block, edge, is_return });
        let mut visit = |to: ProcedureId, block| {
            pending.extend((to != id && seen_in_parts.insert((to, block))).then_some((to, block)));
        };
        let (flow, last) = (body.flow(block), body.terminator(block));
        let is_frameless =
            has_no_frame(body, body.frame_at(block, body.instructions(block).len() - usize::from(last.is_some())));
        let has_labels = || procedure.entries.iter().any(|entry| entry.exposure == Exposure::Label);
        // A label that only retpolines jump to looks like any other address that is taken.
        let is_tail_call =
            || is_frameless && procedure.entries.iter().skip(1).all(|it| it.exposure == Exposure::Linked);
        if flow == Flow::Return {
            let is_jump = replaces_return_address(procedure, block);
            if !is_jump || is_tail_call() || retpoline(component, current).is_some() {
                exit(None, !is_jump);
            }
        } else if body.jumps_anywhere(block) {
            let is_to_import = matches!(last.and_then(|jump| body.target(jump)), Some(Target::ImportSlot(_)));
            if is_to_import || (is_frameless && !has_labels()) {
                exit(None, false);
            }
        }
        let mut left_to = Vec::new();
        body.for_each_edge(block, |edge| match edge.to {
            Target::Block(to) => visit(current, to),
            // Only the end of the procedure follows such a call, so it does not return.
            _ if flow.is_call() || flow == Flow::Trap => {}
            Target::Procedure(other, 0) if let Some(meant) = retpoline(component, other) => {
                let is_return = meant == Flow::Return;
                if is_return || is_tail_call() {
                    exit(Some(edge), is_return);
                }
            }
            Target::Procedure(other, entry) if entry != 0 || !is_frameless || is_part(&component.procedures[other]) => {
                if let Some(&to) = component.procedures[other].body().entries.get(entry as usize) {
                    visit(other, to);
                }
            }
            _ if is_frameless && !left_to.contains(&edge) => {
                left_to.push(edge);
                exit(Some(edge), false);
            }
            _ => {}
        });
    }
    exits
}
