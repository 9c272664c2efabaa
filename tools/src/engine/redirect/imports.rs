//! Redirecting an import: every instruction and stored pointer that reaches it is changed.

use regraft_injector::ProcessAddress;
use regraft_ir::analysis::paired_uses;
use regraft_ir::{
    Address, Contents, Entry, Exposure, Flow, InstructionId, Memory, Operand, Operation, ProcedureId, RegisterSet,
    Span, Target, Width,
};
use regraft_reader::DynamicTables;
use regraft_writer::glue;

use crate::engine::{ComponentState, Setup, WORD};
use crate::error::{Error, Result, bail};

/// An address that is formed in two steps starts from a page of this size.
const PAGE: u64 = 4096;

impl ComponentState {
    pub fn redirect_import(&mut self, name: &str, to: Target, setup: &Setup) -> Result<()> {
        if let Some(user) = regraft_reader::hidden_user_of(&self.input.component, name) {
            bail!(
                Invalid,
                "cannot redirect import {name:?}: '{}' computes its address from numbers, as code of the large model \
                 does; redirect the procedure in its own library",
                self.name(user)
            );
        }
        let fixed = DynamicTables::parse(&self.input.bytes).and_then(|it| it.fixed_address(name));
        let pointer = fixed.map_or(Ok(to), |stub| self.divert_stub(name, stub, to, setup))?;
        for slot in self.stored_pointers(name, setup)? {
            let patched = self.patch_pointer(slot, pointer);
            patched.map_err(|why| {
                Error::invalid(format!("cannot change the pointer at {slot} to import {name:?}: {why}"))
            })?;
        }

        let component = &self.input.component;
        let ids: Vec<_> = component.procedures.ids().filter(|&id| !component.procedures[id].span.is_empty()).collect();
        component.lift(&ids);
        let uses: Vec<_> = ids.into_iter().map(|id| (id, uses_of_import(component, id, name))).collect();
        let reads_slot = uses.iter().any(|(_, uses)| uses.iter().any(|(_, direct)| direct.is_none()));
        let new_slot = reads_slot.then(|| {
            let contents = Contents::Variable { bytes: vec![0; WORD], pointers: vec![(0, pointer)] };
            let data = regraft_ir::Data { name: format!("{name}.slot").into(), contents, alignment: 8 };
            Target::Data(self.input.component.data.push(data), 0)
        });
        for (id, uses) in uses.into_iter().filter(|(_, uses)| !uses.is_empty()) {
            self.touch(id)?;
            let Ok(body) = self.input.component.procedures[id].edit() else { continue };
            for (instruction, direct) in uses {
                match direct {
                    Some(taking @ Operation::AddressOf { .. }) => body.replace(instruction, taking, Some(pointer)),
                    Some(operation) => body.replace(instruction, operation, Some(to)),
                    None => body.retarget(instruction, new_slot.expect("one was made")),
                }
            }
            self.cache.graphs.remove(&id);
        }
        self.cache.calls = None;
        Ok(())
    }

    /// Where a stub is the import's address, the file states that as a number, which cannot be told from other numbers.
    /// So the stub itself is made to lead on. Gives the stub, which all the component's pointers must still equal.
    fn divert_stub(&mut self, name: &str, stub: Address, to: Target, setup: &Setup) -> Result<Target> {
        /// No linker makes such a stub smaller.
        const STUB_SIZE: u64 = 16;

        let refusal = |cure: &str| {
            Error::invalid(format!(
                "cannot redirect import {name:?}: the file states its address as the number {stub}{cure}"
            ))
        };
        if setup.is_live() {
            return Err(refusal(", which the process's libraries use too; rewrite the file, or retarget its calls"));
        }
        let found = self.input.component.imports.iter().find(|it| it.1.stub == Some(stub)).map(|it| it.0);
        let pointer = self.input.component.original_target(stub);
        let (import, pointer) =
            found.zip(pointer).ok_or_else(|| refusal(", where no stub is known; retarget its calls"))?;
        let slot = Target::Data(self.import_slot("", name), 0);
        let original = self.stub_through(name, slot);
        if self.input.component.changes.diverted_imports.contains(&(import, original)) {
            return Ok(pointer);
        }
        let has_mark = self.source().is_some_and(|source| source.operation(stub) == Operation::BranchTarget);
        let component = &mut self.input.component;
        component.changes.diverted_imports.push((import, original));
        let room = glue::room_in_stub(component, Span::new(stub + if has_mark { 4 } else { 0 }, stub + STUB_SIZE));
        let mut onward = super::jump(component, &format!("{name}.redirected"), to);
        onward.entries.push(Entry { address: stub, exposure: Exposure::Pointer, room, last_resort_end: room.end });
        let id = self.push_procedure(onward);
        self.note_edit(id);
        Ok(pointer)
    }

    /// The words of the data that point at an import, without those that a running program has changed.
    fn stored_pointers(&self, name: &str, setup: &Setup) -> Result<Vec<Address>> {
        let slots = self.pointers_to_import(name);
        let is_copied = |tables: DynamicTables<'_>| slots.iter().any(|&slot| tables.is_thread_local(slot));
        if setup.is_live() && DynamicTables::parse(&self.input.bytes).is_some_and(is_copied) {
            bail!(
                Invalid,
                "cannot redirect import {name:?} in a process: a thread-local variable starts as its address, and each thread \
                 has its own copy; rewrite the file, or redirect the procedure in its own library"
            );
        }
        let Some(process) = setup.process.as_ref().filter(|_| setup.is_running && !slots.is_empty()) else {
            return Ok(slots);
        };
        let (expected, mut unchanged) = (process.export(name).ok(), Vec::new());
        for slot in slots {
            let word = process.read_word(ProcessAddress::of(slot, process.bias(self.index)))?;
            unchanged.extend((Some(ProcessAddress(word)) == expected).then_some(slot));
        }
        Ok(unchanged)
    }
}

/// The instructions that reach an import, each with the operation that would reach a target directly. One that has none
/// needs another slot to read.
fn uses_of_import(
    component: &regraft_ir::Component,
    id: ProcedureId,
    name: &str,
) -> Vec<(InstructionId, Option<Operation>)> {
    let (procedure, body) = (&component.procedures[id], component.procedures[id].body());
    let slots = || component.imports.values().iter().filter(|import| &*import.name == name).map(|import| import.slot);
    let direct = |id| match procedure.operation(id) {
        Operation::IndirectCall(_) => Some((id, Some(Operation::Call))),
        Operation::IndirectJump(_) => Some((id, Some(Operation::Jump))),
        Operation::Move { width: width @ Width::W64, to: Operand::Register(to), from: Operand::Memory(_) }
            if RegisterSet::GENERAL.contains(to) =>
        {
            Some((id, Some(Operation::AddressOf { width, to, of: Memory::TARGET })))
        }
        // It asks whether a weak import is there.
        Operation::Compare { right: Operand::Immediate(0), .. } => None,
        operation if matches!(Flow::of(&operation), Flow::Call | Flow::Jump | Flow::Branch) => {
            Some((id, Some(operation)))
        }
        _ => (body.architecture.idioms().has_memory_operands && body.instruction(id).effects.reads_memory)
            .then_some((id, None)),
    };
    let mut uses = Vec::new();
    for block in body.code_blocks() {
        for (position, &id) in body.instructions(block).iter().enumerate() {
            let Some(target) = body.target(id) else { continue };
            let page = component.original_address(target).filter(|page| page.0.is_multiple_of(PAGE));
            match (target, page.filter(|&page| slots().any(|slot| slot - page < PAGE))) {
                (_, Some(page)) if let Some(paired) = paired_uses(procedure, block, position) => {
                    let is_slot =
                        |offset: Option<i64>| slots().any(|slot| Some(slot) == offset.map(|it| page.offset(it)));
                    uses.extend(
                        paired.into_iter().filter(|&(_, offset)| is_slot(offset)).filter_map(|(id, _)| direct(id)),
                    );
                }
                (Target::Import(import) | Target::ImportSlot(import), _)
                    if &*component.imports[import].name == name =>
                {
                    uses.extend(direct(id));
                }
                _ => {}
            }
        }
    }
    uses
}
