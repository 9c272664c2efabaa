//! Sending the calls of one thing to another.

use regraft_ir::analysis::{Clobbers, paired_uses};
use regraft_ir::{
    Address, Architecture, Builder, Contents, Entry, Exposure, Flow, InstructionId, Memory, Operand, Operation,
    ProcedureId, RegisterSet, Span, Target as Lowered, Width,
};
use regraft_reader::DynamicTables;

use super::Code;
use super::thunks::Turn;
use crate::api::WORD;
use crate::{Error, Export, Import, Procedure, Result, Target};

impl<'p> Procedure<'p> {
    /// Makes every call of it go to something else, and returns a procedure that does what this one did.
    ///
    /// ```
    /// use regraft::prelude::*;
    ///
    /// let program = Program::open("/usr/bin/bash")?;
    /// let bash = program.main_component();
    /// let roomy = bash.add_procedure("roomy_xmalloc", Code::new().add(bash.argument_registers()[0], 64).ret())?;
    /// let original = bash.procedure("xmalloc")?.redirect(roomy)?;
    /// roomy.entry().terminator().unwrap().replace(Code::new().jump(original))?;
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn redirect(self, to: impl Into<Target<'p>>) -> Result<Self> {
        let to = self.component.destination(to.into())?;
        if to == Lowered::Procedure(self.id, 0) {
            return Err(Error::invalid(format!("'{self:?}' cannot be redirected to itself")));
        }
        let original = self.detour()?;
        self.lead_to(to).map(|()| original)
    }

    /// A procedure that goes to this one's code, wherever its entry leads later.
    pub(crate) fn detour(self) -> Result<Self> {
        let (name, known) = (format!("{}.original", self.ir().raw_name()), self.ir().entries.len());
        let mut unit = self.component.unit_mut();
        let body = unit.edit(self.id)?;
        let mut code = Builder::new(body.architecture);
        code.emit(Operation::BranchTarget, None);
        code.emit(Operation::Jump, Some(Lowered::Procedure(self.id, body.entry_to(body.entries[0], known))));
        Ok(self.component.handle(unit.add_procedure(&name, code.finish())))
    }

    pub(crate) fn lead_to(self, to: Lowered) -> Result<()> {
        let mut unit = self.component.unit_mut();
        let changed = Clobbers::of(&unit.input.component, Lowered::Procedure(self.id, 0)).certain;
        let body = unit.edit(self.id)?;
        let entry = body.split_entry(0);
        body.blocks[entry].next = Some(to);
        body.layout.rotate_right(1);
        unit.note_redirection(self.id, Turn::Entry(entry), self.id, changed);
        Ok(())
    }
}

impl<'p> crate::Component<'p> {
    fn destination(self, to: Target<'p>) -> Result<Lowered> {
        match to {
            Target::Data(..) | Target::Block(_) => Err(Error::invalid(format!("{to:?} cannot be called"))),
            _ => self.lower(to, None),
        }
    }
}

impl<'p> Import<'p> {
    /// Makes the component call, and take the address of, something else. The pointers to it that the loader stores in
    /// the component's data change too. Code that tools add still reaches the import itself.
    ///
    /// In a process, it fails if the linker has made the import's address a constant, as it does where code that is not
    /// position-independent takes that address. [`retarget`](crate::Instruction::retarget) still changes its calls.
    ///
    /// ```
    /// let program = regraft::Program::open("/usr/bin/bash")?;
    /// let bash = program.main_component();
    /// bash.import("getpid")?.redirect(bash.import("getppid")?)?;
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn redirect(self, to: impl Into<Target<'p>>) -> Result<()> {
        self.lead_to(self.component.destination(to.into())?)
    }

    pub(crate) fn lead_to(self, to: Lowered) -> Result<()> {
        let name = self.name();
        if let Some(user) = super::large_model::user_of(&self.component.unit().input.component, &name) {
            return Err(Error::invalid(format!(
                "cannot redirect {self:?}: '{}' computes its address from numbers, as code of the large model does; \
                 redirect the procedure in its own library",
                self.component.unit().name(user)
            )));
        }
        let fixed = DynamicTables::parse(&self.component.unit().input.bytes).and_then(|it| it.fixed_address(&name));
        let pointer = fixed.map_or(Ok(to), |stub| self.divert_stub(stub, to))?;
        for slot in self.stored_pointers()? {
            let patched = self.component.unit_mut().patch_pointer(slot, pointer);
            patched.map_err(|why| Error::invalid(format!("cannot change the pointer at {slot} to {self:?}: {why}")))?;
        }
        let mut unit = self.component.unit_mut();
        let component = &unit.input.component;
        let ids: Vec<_> = component.procedures.ids().filter(|&id| !component.procedures[id].span.is_empty()).collect();
        component.lift(&ids);
        let uses: Vec<_> = ids.into_iter().map(|id| (id, uses_of_import(component, id, &name))).collect();
        let reads_slot = uses.iter().flat_map(|(_, uses)| uses).any(|(_, direct)| direct.is_none());
        let new_slot = reads_slot.then(|| {
            let contents = Contents::Variable { bytes: vec![0; WORD], pointers: vec![(0, pointer)] };
            let data = regraft_ir::Data { name: format!("{name}.slot").into(), contents, alignment: 8 };
            Lowered::Data(unit.input.component.data.push(data), 0)
        });
        for (id, uses) in uses.into_iter().filter(|(_, uses)| !uses.is_empty()) {
            unit.touch(id)?;
            let Ok(body) = unit.input.component.procedures[id].edit() else { continue };
            for (instruction, direct) in uses {
                match direct {
                    Some(operation @ Operation::AddressOf { .. }) => {
                        body.replace(instruction, operation, Some(pointer))
                    }
                    Some(operation) => body.replace(instruction, operation, Some(to)),
                    None => body.retarget(instruction, new_slot.expect("one was made")),
                }
            }
            unit.graphs.remove(&id);
        }
        unit.calls = None;
        Ok(())
    }

    /// Where a stub is the import's address, the file states that as a number, which cannot be told from other numbers.
    /// So the stub itself is made to lead on. Gives the stub, which all the component's pointers must still equal.
    fn divert_stub(self, stub: Address, to: Lowered) -> Result<Lowered> {
        /// No linker makes such a stub smaller.
        const STUB_SIZE: u64 = 16;
        let (name, end) = (self.name(), stub + STUB_SIZE);
        let refusal = |cure: &str| {
            Error::invalid(format!("cannot redirect {self:?}: the file states its address as the number {stub}{cure}"))
        };
        if self.component.program.setup.is_live {
            return Err(refusal(", which the process's libraries use too; rewrite the file, or retarget its calls"));
        }
        let found =
            self.component.unit().input.component.imports.iter().find(|it| it.1.stub == Some(stub)).map(|it| it.0);
        let pointer = self.component.unit().input.component.original_target(stub);
        let (import, pointer) =
            found.zip(pointer).ok_or_else(|| refusal(", where no stub is known; retarget its calls"))?;
        let original = self.component.lower(self.component.add_unversioned_import("", &name).into(), None)?;
        let unit = &mut *self.component.unit_mut();
        if unit.input.component.diverted_imports.contains(&(import, original)) {
            return Ok(pointer);
        }
        let has_mark = unit.source().is_some_and(|source| source.operation(stub) == Operation::BranchTarget);
        let mut room = Span::new(stub + if has_mark { 4 } else { 0 }, end);
        let component = &mut unit.input.component;
        component.diverted_imports.push((import, original));
        if component.architecture == Architecture::X86_64 {
            // Half an instruction after the jump would hide the next stubs from a later rewrite.
            room.end = room.start + 5;
            component.changes.data_patches.push((room.end, vec![0xcc; (end - room.end) as usize]));
        }
        let mut code = Builder::new(component.architecture);
        code.emit(Operation::BranchTarget, None);
        code.emit(Operation::Jump, Some(to));
        let mut onward = regraft_ir::Procedure::added(&format!("{name}.redirected"), code.finish());
        onward.entries.push(Entry { address: stub, exposure: Exposure::Pointer, room, last_resort_end: room.end });
        let id = unit.push_procedure(onward);
        unit.note_edit(id);
        Ok(pointer)
    }

    /// The words of the data that point at it. A running program may have stored something else in some since.
    fn stored_pointers(self) -> Result<Vec<Address>> {
        let (name, setup) = (self.name(), &self.component.program.setup);
        let slots = self.component.unit().pointers_to_import(&name);
        let is_copied = |tables: DynamicTables<'_>| slots.iter().any(|&slot| tables.is_thread_local(slot));
        if setup.process.is_some() && DynamicTables::parse(&self.component.unit().input.bytes).is_some_and(is_copied) {
            return Err(Error::invalid(format!(
                "cannot redirect {self:?} in a process: a thread-local variable starts as its address, and each thread \
                 has its own copy; rewrite the file, or redirect the procedure in its own library"
            )));
        }
        let Some(examination) = setup.process.as_ref().filter(|_| setup.is_running && !slots.is_empty()) else {
            return Ok(slots);
        };
        let (process, loaded) = (&examination.process, &examination.components[self.component.index()]);
        let expected = process.export(&name).map(|address| address.0.to_le_bytes());
        let mut unchanged = Vec::new();
        for slot in slots {
            let word = process.read(loaded.address_of(slot), WORD)?;
            unchanged.extend(expected.as_ref().is_ok_and(|expected| word == expected).then_some(slot));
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
        _ => (body.architecture == Architecture::X86_64 && body.instruction(id).effects.reads_memory)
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
                (Lowered::Import(import) | Lowered::ImportSlot(import), _)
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

/// AArch64 forms an address from its page and the rest.
const PAGE: u64 = 4096;

impl<'p> Export<'p> {
    /// Makes other components, and calls through pointers, reach something else. The component's own direct calls
    /// still reach the original, which is returned.
    pub fn redirect(self, to: impl Into<Target<'p>>) -> Result<Procedure<'p>> {
        let procedure = self.try_procedure()?;
        let calls =
            procedure.callers().into_iter().filter(|caller| !caller.is_added()).flat_map(Procedure::instructions);
        let calls: Vec<_> =
            calls.filter(|it| it.ir_flow().ends_block() && it.target() == Some(procedure.into())).collect();
        let (to, original) = (self.component.destination(to.into())?, procedure.detour()?);
        for call in calls {
            call.replace(Code::new().operation_on(call.operation(), original))?;
        }
        procedure.lead_to(to).map(|()| original)
    }
}
