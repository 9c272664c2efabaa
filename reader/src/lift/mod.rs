//! From a procedure's outline to its body.

use regraft_ir::{
    Access, Address, AddressDependency, Block, BlockId, BlockKind, Body, DataId, Flow, FrameId, Id, JumpTable,
    Obstacle, Operation, ProcedureId, Source, Span, TableId, Target,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::discover::{Found, FoundProcedure, Outline, RawBlock, RawDependency, Table};
use crate::image::Image;
use crate::isa::{Class, Decoder};
use crate::metadata::unwind::Frames;

pub struct Lifter {
    pub image: Image,
    pub found: Found,
    /// The spans of the component's original data.
    regions: Vec<Span>,
    /// The entries of procedures, and the stubs of imports.
    destinations: FxHashMap<Address, Target>,
}

impl Lifter {
    pub fn new(image: Image, found: Found, regions: Vec<Span>) -> Self {
        let entries = found.procedures.iter().enumerate().flat_map(|(index, procedure)| {
            let numbered = procedure.entries.iter().zip(0..);
            numbered.map(move |(entry, number)| (entry.address, Target::Procedure(ProcedureId::new(index), number)))
        });
        let destinations =
            entries.chain(image.stubs.iter().map(|&(stub, import)| (stub, Target::Import(import)))).collect();
        Self { image, found, regions, destinations }
    }

    /// Where a call or a jump out of a procedure leads.
    #[inline]
    pub fn destination(&self, address: Address) -> Target {
        self.destinations.get(&address).copied().unwrap_or_else(|| self.original(address))
    }

    /// An address as a place in the original image.
    fn original(&self, address: Address) -> Target {
        let index = self.regions.partition_point(|region| region.start <= address).saturating_sub(1);
        Target::Data(DataId::new(index), address.relative_to(self.regions[index].start) as i32)
    }

    fn operand(&self, address: Address) -> Target {
        self.image.import_with_slot(address).map_or_else(|| self.original(address), Target::ImportSlot)
    }
}

impl Source for Lifter {
    fn lift(&self, procedure: ProcedureId) -> Body {
        lift_body(self, &self.found.procedures[procedure.index()])
    }

    fn bytes(&self, address: Address) -> &[u8] {
        self.image.bytes_at(address)
    }

    fn operation(&self, address: Address) -> Operation {
        self.image.decoder(address).operation(address)
    }

    fn expansion(&self, address: Address) -> Option<Vec<regraft_ir::Step>> {
        self.image.decoder(address).expansion(address)
    }

    fn linkage(&self) -> Option<regraft_ir::Linkage> {
        (self.image.format().linkage)(&self.image)
    }

    fn accesses(&self, address: Address) -> Option<Vec<Access>> {
        self.image.decoder(address).accesses(address)
    }

    fn takes_page_address(&self, address: Address) -> bool {
        self.image.has_class_at(address, crate::isa::Class::TakesPage)
    }

    fn is_stack_probe(&self, address: Address) -> bool {
        (self.image.isa().patterns.is_stack_probe)(self.bytes(address))
    }

    fn pointers(&self, slots: Span) -> Vec<(Address, Address)> {
        let all = &self.image.relocated;
        let from_start = all[all.partition_point(|pointer| pointer.slot < slots.start)..].iter();
        from_start.take_while(|pointer| pointer.slot < slots.end).map(|pointer| (pointer.slot, pointer.value)).collect()
    }

    fn disassemble(&self, address: Address) -> String {
        self.image.decoder(address).disassemble(address)
    }
}

/// Compilers align branch targets to at most this, unless asked.
const HIGHEST_ALIGNMENT: u64 = 16;

/// A code block's id is its index in the outline. Then come those that lead to distant landing pads, and data blocks.
fn lift_body(lifter: &Lifter, procedure: &FoundProcedure) -> Body {
    assert_ne!(procedure.obstacle, Some(Obstacle::OutOfFocus), "a procedure outside the focus is never lifted");
    let outline = &*procedure.outline;
    let mut body = Body::new(lifter.image.architecture, outline.span.start);
    body.reserve(outline.blocks.len(), outline.instruction_count);
    body.reserve_order(outline.instruction_count);
    let frames = lifter.image.unwind.format.frames(&lifter.image, outline);
    let table_users =
        outline.dispatches.iter().flat_map(|it| [it.load, it.jump].map(|at| (at, TableId::new(it.table as usize))));
    let extension = |&dependency| if let RawDependency::StackExtension(call) = dependency { Some(call) } else { None };
    let points = &lifter.image.probe_points;
    let points = &points[points.partition_point(|&point| point < outline.span.start)..];
    let mut lifting = Lifting {
        probe_points: &points[..points.partition_point(|&point| point < outline.span.end)],
        lifter,
        procedure,
        outline,
        decoder: lifter.image.decoder(outline.entry),
        frames,
        table_users: table_users.collect(),
        extensions: outline.dependencies.iter().filter_map(extension).collect(),
        body,
    };

    let mut follows_filler = false;
    for (index, block) in outline.blocks.iter().enumerate() {
        let follows_gap = index > 0 && outline.blocks[index - 1].end() < block.offset;
        follows_filler = lifting.block(index, block, follows_filler || follows_gap);
    }
    lifting.add_ways_to_distant_pads();
    lifting.add_data_blocks();
    lifting.add_dependencies();
    let tables = outline.tables.iter().map(|table| lifting.table(table)).collect();
    let Lifting { mut body, frames, .. } = lifting;
    for entry in &procedure.entries {
        // One that starts with no known instruction cannot move, but a tool may still look at it.
        let block = outline.block_at(entry.address).map(BlockId::new);
        let block = block.unwrap_or_else(|| body.push_block(Block::added(FrameId::new(0))));
        body.entries.push(block);
    }
    (body.tables, body.frames, body.unwind) = (tables, frames.frames.into(), frames.unwind);
    body
}

struct Lifting<'a> {
    lifter: &'a Lifter,
    procedure: &'a FoundProcedure,
    outline: &'a Outline,
    decoder: Box<dyn Decoder + 'a>,
    frames: Frames,
    /// The instructions that load from or jump through a table.
    table_users: FxHashMap<Address, TableId>,
    /// The calls that take in the return after them.
    extensions: FxHashSet<Address>,
    /// Sorted.
    probe_points: &'a [Address],
    body: Body,
}

impl Lifting<'_> {
    /// Where a jump from this procedure leads.
    #[inline]
    fn jump_target(&self, address: Address) -> Target {
        let own = self.outline.span.contains(address).then(|| self.outline.block_at(address)).flatten();
        own.map_or_else(|| self.lifter.destination(address), |index| Target::Block(BlockId::new(index)))
    }

    /// A block as the original file had it.
    fn identity(&self, kind: BlockKind, span: Span, frame: FrameId) -> Block {
        let Some(mapped) = self.procedure.seed.mapped(&self.lifter.image) else {
            return Block::original(kind, span.start, span.size() as u32, frame);
        };
        let offset = (span.start - self.outline.span.start) as u32;
        match mapped.blocks.binary_search_by_key(&offset, |block| block.new_offset) {
            Ok(index) => Block::original(kind, mapped.blocks[index].address, mapped.blocks[index].size, frame),
            Err(_) => Block::added(frame),
        }
    }

    /// Lifts a block, and says whether it ends in filler.
    fn block(&mut self, index: usize, raw: &RawBlock, follows_filler: bool) -> bool {
        let span = self.outline.block_span(raw);
        let frame = self.frames.at(span.start);
        let mut block = self.identity(BlockKind::Code, span, frame);
        if follows_filler && raw.is_target() {
            block.alignment = (1 << span.start.0.trailing_zeros().min(HIGHEST_ALIGNMENT.ilog2())) as u8;
        }
        let id = self.body.push_block(block);

        let (mut at, mut last, mut filler) = (span.start, None, 0);
        while let Some((decoded, effects)) = (at < span.end).then(|| self.decoder.decode_with_effects(at)).flatten() {
            let length = decoded.length + u8::from(!self.extensions.is_empty() && self.extensions.contains(&at));
            let (bytes, frame) = (Span::sized(at, length.into()), self.frames.at(at));
            let table = if self.table_users.is_empty() { None } else { self.table_users.get(&at) };
            let is_link = decoded.flow == Flow::Call && self.outline.own_address_calls.contains(&at);
            let target =
                table.map(|&table| Target::Table(table)).or(decoded.reference.map(|address| match decoded.flow {
                    Flow::Jump | Flow::Branch => self.jump_target(address),
                    Flow::Call if !is_link => self.lifter.destination(address),
                    _ => self.lifter.operand(address),
                }));
            let instruction = self.body.lifted(bytes, decoded.flow, effects, target, frame);
            match decoded.class {
                Class::BranchTarget if at == span.start => self.body.mark_branch_target(instruction),
                _ if is_link => self.body.replace(instruction, Operation::Link, target),
                _ => {}
            }
            let is_filler = decoded.class == Class::Filler && self.probe_points.binary_search(&at).is_err();
            filler = if is_filler { filler + 1 } else { 0 };
            self.body.append(id, instruction);
            (at, last) = (bytes.end, Some(decoded).filter(|_| !is_link));
        }

        let flow = last.map_or(Flow::Next, |last| last.flow);
        let never_returns = flow.is_call()
            && last.and_then(|last| last.reference).is_some_and(|to| self.lifter.found.never_return.contains(&to));
        let following =
            self.outline.blocks.get(index + 1).filter(|next| self.outline.block_span(next).start == span.end);
        let is_known =
            || self.outline.block_at(span.end).is_some() || self.outline.jumps.binary_search(&span.end).is_ok();
        self.body.blocks[id].next = match following {
            _ if !flow.may_continue() => None,
            Some(_) if !never_returns => Some(Target::Block(BlockId::new(index + 1))),
            None if !never_returns && is_known() => Some(self.jump_target(span.end)),
            // Control is not expected to get here. If it does, it carries on in the old code.
            _ => Some(self.lifter.original(span.end)),
        };

        // The linker aligns the next block afresh. A block keeps one instruction, and so an address of its own.
        if following.is_some_and(|next| next.is_target() && span.end.0.is_multiple_of(8)) {
            for _ in 0..filler.min(self.body.instructions(id).len() - 1) {
                self.body.remove(id, self.body.instructions(id).len() - 1);
            }
        }
        filler != 0
    }

    /// A procedure's new exception table lands in its own code, from where a jump leads on.
    fn add_ways_to_distant_pads(&mut self) {
        for &(pad, call) in &self.outline.distant_pads {
            let frame = self.frames.at(call);
            let block = self.body.push_block_before(self.lifter.destination(pad), frame);
            if self.lifter.image.has_class_at(pad, Class::BranchTarget) {
                let mark = self.body.make(Operation::BranchTarget, None, frame);
                self.body.append(block, mark);
            }
        }
    }

    fn add_dependencies(&mut self) {
        if self.outline.dependencies.is_empty() && self.probe_points.is_empty() {
            return;
        }
        let body = &self.body;
        let instructions = body.code_blocks().flat_map(|block| body.instructions(block));
        let ids: FxHashMap<_, _> = instructions.filter_map(|&id| Some((body.original_bytes(id)?.start, id))).collect();
        let id = |address: Address| ids.get(&address).copied();
        let dependency = |dependency| {
            Some(match dependency {
                RawDependency::ReturnAddress { user, call } => {
                    AddressDependency::ReturnAddress { user: id(user)?, call: id(call)? }
                }
                RawDependency::Signature { user, signer } => {
                    AddressDependency::Signature { user: id(user)?, signer: id(signer)? }
                }
                RawDependency::StackExtension(call) => AddressDependency::StackExtension(id(call)?),
                RawDependency::ProbePoint(at) => AddressDependency::ProbePoint(id(at)?),
            })
        };
        let points = self.probe_points.iter().copied().map(RawDependency::ProbePoint);
        let all = self.outline.dependencies.iter().copied().chain(points);
        self.body.address_dependencies = all.filter_map(dependency).collect();
    }

    fn add_data_blocks(&mut self) {
        let outline = self.outline;
        let before = self.body.blocks.len();
        for (gap, filler_end) in outline.gaps.iter().copied().filter(|_| self.procedure.seed.mapped.is_none()) {
            if filler_end != gap.end {
                self.body.push_block(Block::original(BlockKind::Data, gap.start, gap.size() as u32, FrameId::new(0)));
            }
        }
        if self.body.blocks.len() != before {
            let Body { layout, blocks, .. } = &mut self.body;
            layout.sort_by_cached_key(|&block| blocks[block].address().unwrap_or(Address(u64::MAX)));
        }
    }

    fn table(&self, table: &Table) -> JumpTable {
        let target = |(index, address): (usize, &Option<Address>)| {
            let is_used = table.used.contains(&index);
            address.map(|address| if is_used { self.jump_target(address) } else { self.lifter.original(address) })
        };
        let targets = table.targets.iter().enumerate().map(target).collect();
        JumpTable { address: table.address, format: table.format, anchor: table.anchor, targets }
    }
}
