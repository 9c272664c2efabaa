//! The rules that every body keeps. A writer checks them before it trusts an edit.

use rustc_hash::FxHashSet;

use crate::analysis::StackUse;
use crate::{Arena, BlockId, Body, Component, Flow, Form, Id, Operation, Procedure, ProcedureId, Target, Value};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{block} of {procedure:?} breaks a rule: {rule}")]
pub struct VerifyError {
    pub procedure: String,
    pub block: BlockId,
    pub rule: &'static str,
}

/// Checks one procedure, and its references to the rest of the component.
pub fn verify(component: &Component, id: ProcedureId) -> Result<(), VerifyError> {
    let procedure = &component.procedures[id];
    let body = procedure.body();
    let fail = |block, rule| VerifyError { procedure: procedure.raw_name().into_owned(), block, rule };
    let mut checker = Checker { component, body, is_placed_code: Arena::filled(body.blocks.len(), false) };
    for &block in &body.layout {
        let Some(content) = body.blocks.get(block) else { return Err(fail(block, "a block in the layout exists")) };
        if std::mem::replace(&mut checker.is_placed_code[block], content.is_code()) {
            return Err(fail(block, "a block is in the layout once"));
        }
    }
    if body.entries.len() < procedure.entries.len().max(1) {
        return Err(fail(BlockId::default(), "every entry has a block"));
    }
    if let Some(block) = body.entries.iter().copied().chain(body.landing_pads()).find(|&block| !checker.is_code(block))
    {
        return Err(fail(block, "entries and landing pads are code blocks in the layout"));
    }
    body.layout.iter().try_for_each(|&block| checker.block(block).map_err(|rule| fail(block, rule)))?;
    match after_push_into_red_zone(component, procedure).filter(|_| StackUse::of(component, id).uses_red_zone) {
        Some(block) => Err(fail(block, "a new push spares the data below the stack pointer")),
        None => Ok(()),
    }
}

/// A block where compiled code goes on after a new push has written to the red zone. A call or a return ends its use.
fn after_push_into_red_zone(component: &Component, procedure: &Procedure) -> Option<BlockId> {
    let (body, convention) = (procedure.body(), component.convention());
    if convention.red_zone == 0 || !body.made.iter().any(|made| matches!(made.operation, Operation::Push(_))) {
        return None;
    }
    let was_push = |id| {
        let old = body.original_bytes(id).zip(procedure.source()).map(|(bytes, source)| source.operation(bytes.start));
        body.encoding(id).is_some() || matches!(old, Some(Operation::Push(_)))
    };
    // Each with the bytes that new code has stepped over, and whether the red zone is overwritten.
    let mut pending = Vec::from_iter(body.entries.iter().map(|&block| (block, 0i64, false)));
    let mut seen = FxHashSet::default();
    while let Some((block, mut skipped, mut is_overwritten)) = pending.pop() {
        if !seen.insert((block, is_overwritten)) {
            continue;
        }
        for &id in body.instructions(block) {
            let flow = body.instruction(id).flow;
            match body.form(id) {
                _ if flow.is_call() || flow == Flow::Return => is_overwritten = false,
                Form::Made(Operation::Push(_)) if !was_push(id) => {
                    is_overwritten |= skipped < convention.red_zone.into()
                }
                Form::Made(&Operation::AddressOf { to, of, .. })
                    if to == convention.stack_pointer && !body.is_compiled(id) =>
                {
                    skipped = skipped.saturating_sub(of.displacement).max(0);
                }
                _ if is_overwritten && body.is_compiled(id) => return Some(block),
                _ => {}
            }
        }
        body.for_each_edge(block, |edge| pending.extend(edge.to.block().map(|to| (to, skipped, is_overwritten))));
    }
    None
}

struct Checker<'a> {
    component: &'a Component,
    body: &'a Body,
    is_placed_code: Arena<BlockId, bool>,
}

fn require(holds: bool, rule: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(rule) }
}

impl Checker<'_> {
    fn is_code(&self, block: BlockId) -> bool {
        self.is_placed_code.get(block) == Some(&true)
    }

    fn block(&self, block: BlockId) -> Result<(), &'static str> {
        let (body, content) = (self.body, &self.body.blocks[block]);
        let instructions = body.instructions(block);
        if !content.is_code() {
            return require(instructions.is_empty() && content.next.is_none(), "a data block holds no code");
        }
        for (position, &id) in instructions.iter().enumerate() {
            let (instruction, target) = (body.instruction(id), body.target(id));
            let is_last = position + 1 == instructions.len();
            require(is_last || !instruction.flow.ends_block(), "only a block's last instruction transfers control")?;
            let row = body.frames.get(instruction.frame).ok_or("an instruction's frame exists")?.row as usize;
            require(body.unwind.as_ref().is_none_or(|unwind| row < unwind.rows.len()), "a frame's unwind row exists")?;
            if matches!(instruction.flow, Flow::Jump | Flow::Branch | Flow::Call) {
                require(target.is_some_and(is_destination), "a direct transfer leads to code")?;
            }
            target.map_or(Ok(()), |target| self.target(target))?;
            match body.form(id) {
                Form::Made(_) if body.encoding(id).is_some() => {}
                Form::Made(Operation::Native) => return Err("a native instruction comes from bytes"),
                Form::Made(Operation::BranchTarget) => require(position == 0, "a branch target mark is first")?,
                Form::Made(&Operation::Probe(probe)) => {
                    let call = body.probes.get(probe).ok_or("a probe's call exists")?;
                    require(self.component.changes.callees.get(call.callee).is_some(), "a probe's callee exists")?;
                    call.values.iter().filter_map(Value::target).try_for_each(|target| self.target(target))?;
                }
                Form::Made(Operation::Increment(_) | Operation::Flag(_)) | Form::Increment(_) => {
                    require(self.component.changes.counters.is_some(), "a component that counts has counters")?;
                }
                Form::Made(_) | Form::Lifted { .. } => {}
            }
        }
        match (body.flow(block), content.next) {
            (Flow::Next | Flow::Branch, None) => Err("a block that can run off its end says where to"),
            (flow, Some(_)) if !flow.may_continue() => Err("a block that cannot run off its end has no next"),
            (_, Some(next)) => require(is_destination(next), "a block runs on into code").and(self.target(next)),
            (_, None) => Ok(()),
        }
    }

    fn target(&self, target: Target) -> Result<(), &'static str> {
        let component = self.component;
        match target {
            Target::Block(block) => require(self.is_code(block), "a target block is code in the layout"),
            Target::Procedure(id, entry) => {
                let procedure = component.procedures.get(id).ok_or("a target procedure exists")?;
                let added = procedure.lifted_body().map_or(1, |body| body.entries.len());
                require((entry as usize) < procedure.entries.len().max(added), "a target entry exists")
            }
            Target::Import(id) => {
                require(component.imports.get(id).is_some_and(|i| i.stub.is_some()), "an import has a stub")
            }
            Target::ImportSlot(id) => require(id.index() < component.imports.len(), "a target import exists"),
            Target::Data(id, _) => require(id.index() < component.data.len(), "target data exists"),
            Target::Table(id) => {
                let table = self.body.tables.get(id).ok_or("a target table exists")?;
                table.targets.iter().flatten().try_for_each(|&to| {
                    require(is_destination(to), "a table leads to code")?;
                    self.target(to)
                })
            }
        }
    }
}

fn is_destination(target: Target) -> bool {
    !matches!(target, Target::Table(_) | Target::ImportSlot(_))
}
