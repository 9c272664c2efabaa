//! From a procedure's body, and the code that it jumps into, to its graph.

use regraft_ir::{
    Address, Base, BinaryOperator, BlockId, Exposure, Extension, Flags, Flow, Form, InstructionId, Memory, Obstacle,
    Operand, Operation, ProcedureId, Register, RegisterSet, Step, Target, Width,
};
use rustc_hash::FxHashMap;

use super::error::{Reason, Refusal};
use super::graph::{Action, Call, Callee, DESTINATION, Exit, Graph, Item, Place, Rank, result};
use super::image::Image;

const THREAD: Memory = Memory { base: Base::Thread, index: None, displacement: 0 };

pub fn graph(image: &mut Image<'_>, id: ProcedureId) -> Result<Graph, Refusal> {
    let procedure = &image.component.procedures[id];
    let at = procedure.span.start;
    let (graph, nodes, pending) = Default::default();
    let mut this =
        Gatherer { image, id, graph, nodes, pending, current: 0, at, is_vector: false, spares: [DESTINATION; 4] };
    this.graph.add(at, Rank::default());
    let entry = this.block_node(id, *procedure.body().entries.first().ok_or((at, Reason::UnknownCode))?);
    this.graph.nodes[0].exit = Exit::Go(entry);
    while let Some((owner, block, node)) = this.pending.pop() {
        this.current = node;
        this.block(owner, block).map_err(|reason| (this.at, reason))?;
    }
    Ok(this.graph)
}

struct Gatherer<'a, 'b> {
    image: &'a mut Image<'b>,
    id: ProcedureId,
    graph: Graph,
    nodes: FxHashMap<(ProcedureId, BlockId), usize>,
    pending: Vec<(ProcedureId, BlockId, usize)>,
    /// The node that is being filled, and the instruction that is being read.
    current: usize,
    at: Address,
    is_vector: bool,
    /// Temporaries that its expansion leaves free: one for a push or a pop, and three for operands in memory.
    spares: [Register; 4],
}

impl Gatherer<'_, '_> {
    fn block_node(&mut self, owner: ProcedureId, block: BlockId) -> usize {
        *self.nodes.entry((owner, block)).or_insert_with(|| {
            let at = self.image.component.procedures[owner].body().blocks[block].address().unwrap_or(self.at);
            let node = self.graph.add(at, Rank { is_cold: owner != self.id, block: at, step: 0 });
            self.pending.push((owner, block, node));
            node
        })
    }

    fn new_node(&mut self) -> usize {
        self.graph.add(self.at, self.next_rank())
    }

    fn next_rank(&self) -> Rank {
        let rank = self.graph.nodes[self.current].rank;
        Rank { step: rank.step + 1, ..rank }
    }

    fn end(&mut self, exit: Exit) {
        let node = &mut self.graph.nodes[self.current];
        (node.exit, node.at) = (exit, self.at);
    }

    fn push(&mut self, action: Action) {
        self.graph.nodes[self.current].items.push(Item { action, at: self.at, is_vector: self.is_vector });
    }

    /// The node that a jump leads to.
    fn destination(&mut self, owner: ProcedureId, target: Target) -> Result<usize, Reason> {
        match target {
            Target::Block(block) => Ok(self.block_node(owner, block)),
            Target::Procedure(id, entry) if entry != 0 || !self.image.is_function(id) => {
                let entries = &self.image.component.procedures[id].body().entries;
                Ok(self.block_node(id, *entries.get(entry as usize).ok_or(Reason::UnknownCode)?))
            }
            _ => self.tail_call(Some(target)),
        }
    }

    fn tail_call(&mut self, target: Option<Target>) -> Result<usize, Reason> {
        let node = self.new_node();
        let outer = std::mem::replace(&mut self.current, node);
        self.call(target, true)?;
        self.end(Exit::Return);
        Ok(std::mem::replace(&mut self.current, outer))
    }

    fn call(&mut self, target: Option<Target>, is_tail: bool) -> Result<(), Reason> {
        self.image.call(target, is_tail).map(|call| self.push(Action::Call(call)))
    }

    fn block(&mut self, owner: ProcedureId, block: BlockId) -> Result<(), Reason> {
        let procedure = &self.image.component.procedures[owner];
        let body = procedure.body();
        for &id in body.instructions(block) {
            let Some(transfer) = self.instruction(owner, id)? else { continue };
            let target = body.target(id).ok_or(Reason::UnknownCode);
            let exit = match transfer {
                Operation::Jump => Exit::Go(self.destination(owner, target?)?),
                Operation::Branch(test) => {
                    let next = body.blocks[block].next.ok_or(Reason::UnknownCode)?;
                    Exit::Branch(test, [self.destination(owner, target?)?, self.destination(owner, next)?])
                }
                Operation::IndirectJump(_) => self.dispatch(owner, id)?,
                Operation::Return => Exit::Return,
                Operation::Trap => Exit::Trap(None),
                _ => {
                    let site = body.frames[body.instruction(id).frame].call_site;
                    if site.is_some_and(|site| site.landing_pad.is_some()) && self.image.probes.is_none() {
                        return Err(Reason::Handler);
                    }
                    let callee = (transfer == Operation::Call).then_some(target).transpose()?;
                    if !self.splice(callee)? {
                        self.call(callee, false)?;
                    }
                    if self.image.returns.after_call(self.image.component, owner, block) {
                        continue;
                    }
                    Exit::Trap(None)
                }
            };
            self.end(exit);
            return Ok(());
        }
        let next = match (body.blocks[block].next, &procedure.obstacle) {
            (Some(Target::Data(..)) | None, Some(Obstacle::UnknownInstruction(at))) => {
                self.at = *at;
                return Err(Reason::NoExpansion);
            }
            (next, _) => self.destination(owner, next.ok_or(Reason::UnknownCode)?)?,
        };
        self.end(Exit::Go(next));
        Ok(())
    }

    /// Inlines a callee that a compiler has outlined: straight code that keeps to no convention. Says whether it did.
    fn splice(&mut self, target: Option<Target>) -> Result<bool, Reason> {
        const LONGEST: usize = 64;
        let Some(Target::Procedure(id, 0)) = target else { return Ok(false) };
        let procedure = &self.image.component.procedures[id];
        let body = procedure.body();
        let instructions: Vec<_> = body.code_blocks().flat_map(|block| body.instructions(block)).copied().collect();
        let Some((&last, before)) = instructions.split_last() else { return Ok(false) };
        let leaves = |id| matches!(body.target(id), Some(Target::Procedure(_, 0) | Target::Import(_)));
        let is_straight = |&id: &InstructionId| matches!(body.instruction(id).flow, Flow::Next | Flow::Call);
        let ends_well = match body.instruction(last).flow {
            Flow::Return | Flow::IndirectJump => true,
            flow => flow == Flow::Jump && leaves(last),
        };
        let is_outlined = self.image.isa.has_outlined_code && !procedure.has_unknown_callers();
        let is_short_run = before.len() <= LONGEST && ends_well && before.iter().all(is_straight);
        if !is_outlined || !is_short_run || self.image.is_cut(id) {
            return Ok(false);
        }
        for instruction in instructions {
            match (self.instruction(id, instruction)?, body.target(instruction)) {
                (Some(Operation::IndirectJump(_)), _) => self.call(None, false)?,
                (Some(Operation::Call | Operation::Jump), target @ Some(_)) => self.call(target, false)?,
                _ => {}
            }
        }
        Ok(true)
    }

    fn dispatch(&mut self, owner: ProcedureId, jump: InstructionId) -> Result<Exit, Reason> {
        let component = self.image.component;
        let (procedure, body) = (&component.procedures[owner], component.procedures[owner].body());
        if let Some(Obstacle::UnknownTargets(_)) = procedure.obstacle {
            return Err(Reason::UnknownTargets);
        }
        let (mut targets, mut base, mut otherwise) = (Vec::new(), None, None);
        if let Some(Target::Table(table)) = body.target(jump) {
            targets.extend(body.tables[table].targets.iter().flatten().filter(|to| !matches!(to, Target::Data(..))));
            base = body.tables[table].format.base;
        } else {
            // A label is no destination if the stack is not as it needs.
            let depth = body.row(body.instruction(jump).frame).map(|row| row.cfa);
            let own = (0..procedure.entries.len() as u32).map(|entry| (owner, entry));
            let linked = procedure.links.iter().filter(|link| !link.is_call).map(|link| (link.procedure, link.entry));
            for (id, entry) in own.chain(linked) {
                let (exposure, other) =
                    (component.procedures[id].entries[entry as usize].exposure, component.procedures[id].body());
                let is_label = exposure == Exposure::Label || (exposure == Exposure::Pointer && entry != 0);
                let Some(&block) = other.entries.get(entry as usize).filter(|_| is_label) else { continue };
                if other.row(other.blocks[block].frame).map(|row| row.cfa) == depth {
                    targets.push(if id == owner { Target::Block(block) } else { Target::Procedure(id, entry) });
                }
            }
            otherwise = Some(self.tail_call(None)?);
        }
        let mut cases = Vec::new();
        for target in targets {
            let address =
                target.block().map_or(component.original_address(target), |block| body.blocks[block].address());
            cases.push((address.ok_or(Reason::UnknownTargets)?, self.destination(owner, target)?));
        }
        cases.sort_unstable();
        cases.dedup_by_key(|&mut (address, _)| address);
        Ok(Exit::Dispatch { cases, base, otherwise })
    }

    /// Adds an instruction, apart from the transfer of control that it may end in.
    fn instruction(&mut self, owner: ProcedureId, id: InstructionId) -> Result<Option<Operation>, Reason> {
        let procedure = &self.image.component.procedures[owner];
        let body = procedure.body();
        let instruction = body.instruction(id);
        self.at = body.original_bytes(id).map_or(self.at, |bytes| bytes.start);
        self.is_vector = (instruction.effects.reads | instruction.effects.writes).intersects(RegisterSet::VECTORS);
        let copied_from = body.encoding(id).and_then(|encoding| encoding.address);
        let steps = match (body.form(id), copied_from) {
            (Form::Lifted { address, .. }, _) | (_, Some(address)) => {
                self.at = address;
                self.image.source.expansion(address).ok_or(Reason::NoExpansion)?
            }
            (Form::Made(_) | Form::Increment(_), None) => vec![Step::Do(procedure.operation(id))],
        };
        let place = body.target(id).and_then(|target| self.image.component.original_address(target));
        let place = place.map(|address| {
            if self.image.source.takes_page_address(self.at) { Place::Page(address) } else { Place::Image(address) }
        });

        let (mut labels, mut transfer, mut free) = (FxHashMap::default(), None, 0);
        for &step in &steps {
            match step {
                Step::Label(label) => _ = labels.insert(label, self.new_node()),
                Step::Do(operation)
                    if let Some((to, _)) = result(operation)
                        && to >= Register::FIRST_TEMPORARY =>
                {
                    free = free.max(to.number() + 1);
                }
                _ => {}
            }
        }
        for (spare, number) in self.spares.iter_mut().zip(free..) {
            *spare = Register::temporary(number).ok_or(Reason::NoExpansion)?;
        }
        for step in steps {
            let (exit, onward) = match step {
                // A probe makes no system call that its tool did not declare.
                Step::Fault(signal) => (Exit::Trap(self.image.probes.is_none().then_some(signal)), self.new_node()),
                Step::Do(operation) => {
                    transfer = self.operation(operation, place)?;
                    continue;
                }
                Step::Label(label) => (Exit::Go(labels[&label]), labels[&label]),
                Step::Skip(test, label) => {
                    let (to, onward) = (labels[&label], self.new_node());
                    (test.map_or(Exit::Go(to), |test| Exit::Branch(test, [to, onward])), onward)
                }
            };
            self.end(exit);
            self.graph.nodes[onward].rank = self.next_rank();
            self.current = onward;
        }
        Ok(if instruction.flow == Flow::Trap { Some(Operation::Trap) } else { transfer })
    }

    fn operation(&mut self, operation: Operation, place: Option<Place>) -> Result<Option<Operation>, Reason> {
        let convention = self.image.convention;
        let (stack, slot) = (convention.stack_pointer, i64::from(convention.stack_slot));
        let copy = |to, from| Operation::Move { width: Width::W64, to, from };
        let step = |bytes: i64| {
            let (operator, to) = (BinaryOperator::Add, stack.into());
            Operation::Binary { operator, width: Width::W64, to, left: to, right: bytes.into(), flags: Flags::Keep }
        };
        let (top, held) = (Operand::from(Memory::at(stack, 0)), Operand::from(self.spares[0]));
        let (parts, transfer) = match operation {
            Operation::Nothing | Operation::BranchTarget => (Vec::new(), None),
            Operation::Push(from) => (vec![copy(held, from), step(-slot), copy(top, held)], None),
            Operation::Pop(to) => (vec![copy(held, top), step(slot), copy(to, held)], None),
            Operation::IndirectJump(to) | Operation::IndirectCall(to) => {
                (vec![copy(DESTINATION.into(), to)], Some(operation))
            }
            Operation::SystemCall if self.image.probes.is_some() => {
                let clobbers = self.image.component.system_calls().clobbers;
                self.push(Action::Call(Call { callee: Callee::Kernel, clobbers, ..Call::default() }));
                return Ok(None);
            }
            Operation::SystemCall => return Err(Reason::SystemCall),
            // A thread's control block starts with its own address.
            Operation::Move { width: Width::W64, to: Operand::Register(to), from: Operand::Memory(THREAD) } => {
                return self.operation(Operation::ThreadIdentity(to), None);
            }
            Operation::ThreadIdentity(_) if self.image.probes.is_none() => {
                return Err(Reason::Uses("thread-local storage"));
            }
            Operation::Link => return Err(Reason::Uses("its own address")),
            Operation::Exchange { .. } | Operation::Native => return Err(Reason::NoExpansion),
            Operation::Increment(_) | Operation::Flag(_) | Operation::Probe(_) => return Err(Reason::NoExpansion),
            _ if Flow::of(&operation).ends_block() => (Vec::new(), Some(operation)),
            _ => {
                self.with_memory_in_registers(operation, place);
                return Ok(None);
            }
        };
        for part in parts {
            self.operation(part, place)?;
        }
        Ok(transfer)
    }

    /// Adds an operation, with its loads before it and its store after it.
    fn with_memory_in_registers(&mut self, mut operation: Operation, place: Option<Place>) {
        let (width, to) = match operation {
            Operation::Extend { .. } | Operation::Move { to: Operand::Memory(_), .. } => {
                return self.push(Action::Do(operation, place));
            }
            Operation::Move { width, to, .. }
            | Operation::Binary { width, to, .. }
            | Operation::Unary { width, to, .. }
            | Operation::Select { width, to, .. } => (width, Some(to)),
            Operation::Compare { width, .. } => (width, None),
            _ => (Width::W64, None),
        };
        let mut accesses = Vec::new();
        operation.visit_memory(|operand| {
            let held = self.spares[1 + accesses.len()];
            accesses.push((held, std::mem::replace(operand, held.into())));
        });
        let store = accesses.pop_if(|_| matches!(to, Some(Operand::Memory(_))));
        for (to, from) in accesses {
            let extension = Extension::zero(width);
            self.push(Action::Do(Operation::Extend { width: Width::W64, to, from, extension }, place));
        }
        self.push(Action::Do(operation, place));
        if let Some((from, to)) = store {
            self.push(Action::Do(Operation::Move { width, to, from: from.into() }, place));
        }
    }
}
