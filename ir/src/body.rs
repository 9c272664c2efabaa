//! A procedure's blocks and instructions. Content lives in arenas, and order is kept apart from it.

use crate::instruction::{Packed, PackedTarget, Storage};
use crate::{
    Address, AddressDependency, Architecture, Arena, Block, BlockId, CounterId, Effects, Encoding, Flow, Form, FrameId,
    FrameState, Id, Instruction, InstructionId, JumpTable, Operation, ProbeCall, ProbeId, Register, SharedEffects,
    Span, TableId, Target, Unwind,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EdgeKind {
    /// Off the block's end.
    Next,
    /// A direct jump, or a branch that is taken.
    Taken,
    Table,
    /// From a call to its landing pad.
    Exception,
}

/// One way out of a block. Calls are not edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub kind: EdgeKind,
    pub to: Target,
}

#[derive(Clone, Debug)]
pub(crate) struct Made {
    pub operation: Operation,
    /// The lifted bytes that this stands in for.
    pub replaces: Option<Span>,
    /// If present, it is written from these bytes.
    pub encoding: Option<Box<Encoding>>,
}

#[derive(Clone, Debug, Default)]
pub struct Body {
    pub architecture: Architecture,
    pub blocks: Arena<BlockId, Block>,
    /// The blocks in the order in which they are written.
    pub layout: Vec<BlockId>,
    /// The block of each of the procedure's entries, and then of those that edits added.
    pub entries: Vec<BlockId>,
    pub tables: Arena<TableId, JumpTable>,
    pub probes: Arena<ProbeId, ProbeCall>,
    /// Never empty: frame 0 serves procedures without unwind information.
    pub frames: Arena<FrameId, FrameState>,
    pub unwind: Option<Unwind>,
    pub address_dependencies: Vec<AddressDependency>,
    /// Whether [`Register::MONITOR`] may be live anywhere.
    pub uses_monitor: bool,
    /// No lifted instruction lies below this address, or 4 GiB above it.
    base: Address,
    pub(crate) instructions: Arena<InstructionId, Packed>,
    /// Each block owns a range of this. An edit copies the range to the end.
    pub(crate) order: Vec<InstructionId>,
    pub(crate) targets: Vec<Target>,
    pub(crate) made: Vec<Made>,
}

impl Body {
    pub fn new(architecture: Architecture, base: Address) -> Self {
        Self { architecture, base, frames: vec![FrameState::default()].into(), ..Self::default() }
    }

    pub fn reserve(&mut self, blocks: usize, instructions: usize) {
        self.blocks.reserve_exact(blocks);
        self.layout.reserve_exact(blocks);
        self.instructions.reserve_exact(instructions);
    }

    /// Makes room for appending this many instructions to blocks.
    pub fn reserve_order(&mut self, instructions: usize) {
        self.order.reserve_exact(instructions);
    }

    /// Adds a block at the end of the layout.
    #[inline]
    pub fn push_block(&mut self, block: Block) -> BlockId {
        let id = self.blocks.push(block);
        self.layout.push(id);
        id
    }

    /// Makes an instruction that is written from its original bytes. It is in no block yet.
    #[inline]
    pub fn lifted(
        &mut self,
        bytes: Span,
        flow: Flow,
        effects: SharedEffects,
        target: Option<Target>,
        frame: FrameId,
    ) -> InstructionId {
        self.uses_monitor |= self.architecture.table().has_exclusive_pairs && effects.reads.contains(Register::MONITOR);
        let (place, length, target) = ((bytes.start - self.base) as u32, bytes.size() as u8, self.keep_target(target));
        self.instructions
            .push(Instruction { effects, flow, frame, storage: Storage::Lifted, place, length, target }.pack())
    }

    /// Notes that a lifted instruction is [`Operation::BranchTarget`].
    pub fn mark_branch_target(&mut self, instruction: InstructionId) {
        self.instructions[instruction] =
            Instruction { storage: Storage::BranchTarget, ..self.instruction(instruction) }.pack();
    }

    /// Makes an instruction from an operation. It is in no block yet.
    pub fn make(&mut self, operation: Operation, target: Option<Target>, frame: FrameId) -> InstructionId {
        let record = self.record(operation, None, target, frame);
        self.instructions.push(record.pack())
    }

    pub(crate) fn record(
        &mut self,
        operation: Operation,
        replaces: Option<Span>,
        target: Option<Target>,
        frame: FrameId,
    ) -> Instruction {
        let (storage, place, effects) = match operation {
            Operation::Increment(counter) if replaces.is_none() => {
                (Storage::Increment, counter.index(), SharedEffects::NONE)
            }
            _ => {
                self.made.push(Made { operation, replaces, encoding: None });
                (Storage::Made, self.made.len() - 1, Effects::of(&operation, self.architecture).intern())
            }
        };
        let (flow, target) = (Flow::of(&operation), self.keep_target(target));
        Instruction { effects, flow, frame, storage, place: place as u32, length: 0, target }
    }

    #[inline]
    pub(crate) fn keep_target(&mut self, target: Option<Target>) -> PackedTarget {
        PackedTarget::new(target, &mut self.targets)
    }

    /// A block's instructions, in order.
    #[inline]
    pub fn instructions(&self, block: BlockId) -> &[InstructionId] {
        let order = &self.blocks[block].order;
        &self.order[order.start as usize..order.end as usize]
    }

    #[inline]
    pub fn instruction(&self, id: InstructionId) -> Instruction {
        self.instructions[id].unpack()
    }

    /// The block's last instruction, if it does more than go on to the next one.
    #[inline]
    pub fn terminator(&self, block: BlockId) -> Option<InstructionId> {
        self.instructions(block).last().copied().filter(|&last| self.instruction(last).flow.ends_block())
    }

    /// How control leaves a block.
    #[inline]
    pub fn flow(&self, block: BlockId) -> Flow {
        self.instructions(block).last().map_or(Flow::Next, |&last| self.instruction(last).flow)
    }

    #[inline]
    pub fn target(&self, instruction: InstructionId) -> Option<Target> {
        self.instructions[instruction].target.get(&self.targets)
    }

    #[inline]
    pub fn form(&self, id: InstructionId) -> Form<'_> {
        let Instruction { storage, place, length, .. } = self.instruction(id);
        match storage {
            Storage::Lifted | Storage::BranchTarget => Form::Lifted { address: self.base + place.into(), length },
            Storage::Made => Form::Made(&self.made[place as usize].operation),
            Storage::Increment => Form::Increment(CounterId::new(place as usize)),
        }
    }

    /// The bytes that an instruction was lifted from, or that it replaces.
    #[inline]
    pub fn original_bytes(&self, id: InstructionId) -> Option<Span> {
        match self.form(id) {
            Form::Lifted { address, length } => Some(Span::sized(address, length.into())),
            Form::Made(_) => self.made[self.instruction(id).place as usize].replaces,
            Form::Increment(_) => None,
        }
    }

    /// Whether an instruction came from a file, or stands in for one that did.
    pub fn is_compiled(&self, id: InstructionId) -> bool {
        self.original_bytes(id).is_some() || self.encoding(id).is_some()
    }

    /// The first position in a block where an instruction may be inserted: a branch target mark stays first.
    #[inline]
    pub fn first_position(&self, block: BlockId) -> usize {
        let is_mark = |&first: &InstructionId| {
            self.instruction(first).storage == Storage::BranchTarget
                || self.form(first) == Form::Made(&Operation::BranchTarget)
        };
        self.instructions(block).first().is_some_and(is_mark).into()
    }

    /// The last position in a block where an instruction may be inserted: an epilogue of fixed shape stays whole.
    pub fn last_position(&self, block: BlockId) -> usize {
        let instructions = self.instructions(block);
        let is_epilogue = |&&id: &&InstructionId| {
            let Instruction { storage, frame, .. } = self.instruction(id);
            let row = self.unwind.as_ref().and_then(|unwind| unwind.rows.get(self.frames[frame].row as usize));
            storage == Storage::Lifted && row.is_some_and(|row| row.is_epilogue)
        };
        let epilogue = instructions.iter().rev().take_while(is_epilogue).count();
        instructions.len() - epilogue.max(self.terminator(block).is_some().into())
    }

    /// The blocks that hold code, in layout order.
    pub fn code_blocks(&self) -> impl DoubleEndedIterator<Item = BlockId> {
        self.layout.iter().copied().filter(|&block| self.blocks[block].is_code())
    }

    /// The targets of the made instructions that transfer no control. Only those can take the address of new code.
    pub fn addresses_taken(&self) -> impl Iterator<Item = Target> {
        let blocks = if self.made.is_empty() { &[][..] } else { &self.layout };
        let is_made = |it: Instruction| it.storage == Storage::Made && it.flow == Flow::Next;
        let instructions = blocks.iter().flat_map(|&block| self.instructions(block));
        instructions.filter(move |&&id| is_made(self.instruction(id))).filter_map(|&id| self.target(id))
    }

    /// The blocks where exceptions land. A block may be listed more than once.
    pub fn landing_pads(&self) -> impl Iterator<Item = BlockId> {
        let handler = self.unwind.as_ref().and_then(|unwind| unwind.handler.as_ref());
        let of_handler = handler.into_iter().flat_map(|handler| &handler.landing_pads).copied();
        self.frames.values().iter().filter_map(|frame| frame.call_site?.landing_pad).chain(of_handler)
    }

    /// Visits the known ways out of a block. A table gives one edge for each of its entries.
    #[inline]
    pub fn for_each_edge(&self, block: BlockId, mut visit: impl FnMut(Edge)) {
        if let Some(to) = self.blocks[block].next {
            visit(Edge { kind: EdgeKind::Next, to });
        }
        let Some(last) = self.terminator(block) else { return };
        let Instruction { flow, frame, .. } = self.instruction(last);
        match (flow, self.target(last)) {
            (Flow::Jump | Flow::Branch, Some(to)) => visit(Edge { kind: EdgeKind::Taken, to }),
            (Flow::IndirectJump, Some(Target::Table(table))) => {
                self.tables[table].targets.iter().flatten().for_each(|&to| visit(Edge { kind: EdgeKind::Table, to }));
            }
            (Flow::Call | Flow::IndirectCall, _) => {
                if let Some(pad) = self.frames[frame].call_site.and_then(|site| site.landing_pad) {
                    visit(Edge { kind: EdgeKind::Exception, to: Target::Block(pad) });
                }
            }
            _ => {}
        }
    }

    /// Whether an edge only says where the old code goes on after a trap, or after a call that should not return.
    #[inline]
    pub fn is_unexpected(&self, from: BlockId, edge: Edge) -> bool {
        let flow = self.flow(from);
        edge.kind == EdgeKind::Next && (flow == Flow::Trap || (flow.is_call() && matches!(edge.to, Target::Data(..))))
    }

    /// Whether a block ends in a jump whose destinations are not listed.
    #[inline]
    pub fn jumps_anywhere(&self, block: BlockId) -> bool {
        self.terminator(block).is_some_and(|last| {
            self.instruction(last).flow == Flow::IndirectJump && !matches!(self.target(last), Some(Target::Table(_)))
        })
    }
}
