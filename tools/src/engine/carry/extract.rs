//! Lifting one procedure of a probe file into code that stands on its own.

use regraft_ir::{
    Access, Address, Base, BlockId, Body, DataId, Flow, Id, ImportId, InstructionId, Memory, Obstacle, Operand,
    Operation, Procedure, ProcedureId, Register, RegisterSet, Target, UnaryOperator, Width,
};

use super::{ProbeFile, Refusal, references, switch};
use crate::in_target::builtins::APPEND_EVENT;

/// The numbers of the two imports of extracted code.
pub const PANIC_IMPORT: usize = 0;
const LOGGER_IMPORT: usize = 1;

pub struct Extract {
    /// Its targets are the probe file's procedures, the two imports, and data whose offset is its address in that file.
    pub body: Body,
    pub procedures: Vec<ProcedureId>,
    pub addresses: Vec<Address>,
    /// The instructions that read the thread pointer, each with its register.
    pub thread_reads: Vec<(InstructionId, Register)>,
    pub behaviour: Behaviour,
}

/// What some code may do.
#[derive(Clone, Copy, Default)]
pub struct Behaviour {
    pub writes: RegisterSet,
    /// Whether it changes more of a vector register than its low 128 bits, or uses state beside the registers.
    pub needs_all_state: bool,
    pub panics: bool,
    pub emits: bool,
    pub calls_pointers: bool,
}

pub fn open(procedure: &mut Procedure) -> &mut Body {
    procedure.edit().expect("a copy has no obstacle")
}

pub fn extract(file: &ProbeFile, id: ProcedureId) -> Result<Extract, Refusal> {
    let original = &file.component.procedures[id];
    if let Some(obstacle @ (Obstacle::UnknownInstruction(_) | Obstacle::UnmovableInstruction(_))) = &original.obstacle {
        return Err(format!("has an {obstacle}"));
    }
    let mut copy = original.copy("");
    switch::to_comparisons(file, original, &mut copy)?;
    references::make_direct(file, &mut copy);
    let body = open(&mut copy);
    // Nothing unwinds: a panic goes straight back to the probe's stub.
    body.frames.values_mut().iter_mut().for_each(|frame| frame.call_site = None);
    body.unwind.iter_mut().for_each(|unwind| (unwind.personality, unwind.exceptions) = (None, None));

    let (mut reached, mut pending) = (vec![false; body.blocks.len()], body.entries.clone());
    while let Some(block) = pending.pop() {
        if !std::mem::replace(&mut reached[block.index()], true) {
            simplify_ending(file, &mut copy, block);
            copy.body().for_each_edge(block, |edge| pending.extend(edge.to.block()));
        }
    }
    open(&mut copy).layout.retain(|block| reached[block.index()]);

    let (procedures, addresses, thread_reads, behaviour) = Default::default();
    let mut extract = Extract { body: copy.body().clone(), procedures, addresses, thread_reads, behaviour };
    for block in copy.body().blocks.ids().filter(|block| reached[block.index()]) {
        if let Some(next) = extract.body.blocks[block].next {
            extract.body.blocks[block].next = Some(extract.take_target(file, next)?);
        }
        let instructions = copy.body().instructions(block);
        for (position, &id) in instructions.iter().enumerate() {
            extract.take_instruction(file, &copy, id, instructions.get(position + 1).copied())?;
        }
    }
    Ok(extract)
}

/// Makes a call through a register direct where the block shows its target, and cuts the block at a panic.
fn simplify_ending(file: &ProbeFile, copy: &mut Procedure, block: BlockId) {
    let Some(last) = copy.body().terminator(block) else { return };
    if let operation @ (Operation::IndirectCall(Operand::Register(register))
    | Operation::IndirectJump(Operand::Register(register))) = copy.operation(last)
    {
        let body = copy.body();
        let mut earlier = body.instructions(block).iter().rev().skip(1);
        let writer = earlier.find(|&&id| body.instruction(id).effects.writes.contains(register));
        let known = writer
            .filter(|&&id| matches!(copy.operation(id), Operation::AddressOf { .. }))
            .and_then(|&id| body.target(id));
        if matches!(known, Some(Target::Procedure(..) | Target::Import(_))) {
            let direct = if Flow::of(&operation).is_call() { Operation::Call } else { Operation::Jump };
            open(copy).replace(last, direct, known);
        }
    }
    let (body, flow) = (copy.body(), copy.body().flow(block));
    let panics =
        flow == Flow::Call && matches!(body.target(last), Some(Target::Procedure(id, _)) if file.never_returns(id));
    // What only prepares the panic's message would bring in the code that formats it.
    let is_seen_outside = |&id: &InstructionId| {
        let (effects, stack) = (body.instruction(id).effects, body.architecture.convention().stack_pointer);
        let base = copy.operation(id).accessed_memory().map(|memory| memory.base);
        effects.writes.contains(stack)
            || effects.writes_memory
                && base.map_or(!effects.reads.contains(stack), |base| base != Base::Register(stack))
    };
    let before = &body.instructions(block)[..body.last_position(block)];
    let unneeded =
        if panics { before.iter().rposition(is_seen_outside).map_or(0, |at| at + 1)..before.len() } else { 0..0 };
    let body = open(copy);
    unneeded.rev().for_each(|position| _ = body.remove(block, position));
    let leaves = body.blocks[block].next.is_some_and(|next| next.block().is_none());
    if panics || flow == Flow::Trap || (flow.is_call() && leaves) {
        body.blocks[block].next = None;
    }
}

const USES_THREAD_STORAGE: &str = "uses thread-local storage";

/// The register that an instruction puts the thread pointer in. Any other use of the thread's storage is refused.
fn thread_read(file: &ProbeFile, copy: &Procedure, id: InstructionId) -> Result<Option<Register>, Refusal> {
    let (body, source) = (copy.body(), file.source());
    if let Operation::ThreadIdentity(register) = copy.operation(id) {
        return Ok(Some(register));
    }
    let effects = body.instruction(id).effects;
    let address = body.encoding(id).and_then(|encoding| encoding.address);
    let Some(address) = address.filter(|_| effects.reads_memory || effects.writes_memory) else { return Ok(None) };
    let segment = body.architecture.idioms().thread_segment;
    let pointer = Memory { base: Base::Thread, index: None, displacement: 0 };
    match source.accesses(address).as_deref() {
        Some(&[Access { memory, bytes: 8, writes: false, .. }])
            if memory == pointer
                && effects.overwrites == effects.writes
                && !effects.reads.intersects(RegisterSet::GENERAL) =>
        {
            effects.writes.iter().next().map(Some).ok_or_else(|| USES_THREAD_STORAGE.to_owned())
        }
        Some(accesses) if accesses.iter().all(|access| access.memory.base != Base::Thread) => Ok(None),
        None if segment.is_none_or(|it| !source.disassemble(address).contains(it)) => Ok(None),
        _ => Err(USES_THREAD_STORAGE.to_owned()),
    }
}

impl Extract {
    fn take_instruction(
        &mut self,
        file: &ProbeFile,
        copy: &Procedure,
        id: InstructionId,
        following: Option<InstructionId>,
    ) -> Result<(), Refusal> {
        let instruction = self.body.instruction(id);
        let effects = instruction.effects;
        if let Some(register) = thread_read(file, copy, id)? {
            // The guard against re-entry inverts the pointer at once, so it cannot reach thread-local storage through it.
            match following.map(|id| copy.operation(id)) {
                Some(Operation::Unary { operator: UnaryOperator::Not, width: Width::W64, to, from, .. })
                    if to == register.into() && from == to =>
                {
                    self.thread_reads.push((id, register));
                }
                _ => return Err(USES_THREAD_STORAGE.to_owned()),
            }
        }
        let has_wide_vectors = self.body.architecture.idioms().has_wide_vectors;
        let uses_wide_state = effects.overwrites.intersects(RegisterSet::VECTORS)
            || (effects.reads | effects.writes).intersects(RegisterSet::MASKS | Register::OTHER);
        self.behaviour.writes |= effects.writes;
        self.behaviour.needs_all_state |= has_wide_vectors && uses_wide_state && instruction.flow == Flow::Next;
        self.behaviour.calls_pointers |= matches!(instruction.flow, Flow::IndirectCall | Flow::IndirectJump);
        if let Some(target) = self.body.target(id) {
            let target = self.take_target(file, target)?;
            self.body.retarget(id, target);
        }
        Ok(())
    }

    fn take_target(&mut self, file: &ProbeFile, target: Target) -> Result<Target, Refusal> {
        let component = &file.component;
        Ok(match target {
            Target::Block(_) => target,
            Target::Procedure(id, 0) if file.routines.get(APPEND_EVENT).is_some_and(|known| known.0 == id) => {
                self.behaviour.emits = true;
                Target::Import(ImportId::new(LOGGER_IMPORT))
            }
            Target::Procedure(id, 0) if file.never_returns(id) => {
                self.behaviour.panics = true;
                Target::Import(ImportId::new(PANIC_IMPORT))
            }
            Target::Procedure(id, 0) => {
                self.procedures.push(id);
                target
            }
            Target::Import(id) | Target::ImportSlot(id) => {
                let name = &component.imports[id].name;
                let stand_in = file.routines.get(&**name).filter(|_| matches!(target, Target::Import(_)));
                let &(stand_in, _) = stand_in.ok_or_else(|| format!("uses the import `{name}`"))?;
                self.take_target(file, Target::Procedure(stand_in, 0))?
            }
            Target::Data(section, _) => {
                let address = component.original_address(target).filter(|&address| file.owner(address).is_some());
                let address =
                    address.ok_or_else(|| format!("refers to the section {}", component.data[section].name))?;
                self.addresses.push(address);
                Target::Data(DataId::new(0), address.0 as i32)
            }
            Target::Procedure(..) | Target::Table(_) => return Err("jumps into the middle of other code".to_owned()),
        })
    }
}
