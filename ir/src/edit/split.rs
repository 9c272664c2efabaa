//! Splitting blocks, edges and entries, and laying out the blocks that this adds.

use crate::analysis::counting::Site;
use crate::analysis::{FlowGraph, LocalLiveness};
use crate::{
    Arena, Block, BlockId, BlockKind, Body, CounterId, EdgeKind, Flow, FrameId, Id, Instruction, InstructionId,
    Operation, Register, Target,
};

impl Body {
    /// Moves the instructions from `position` on into a new block, which the old one runs on into.
    pub fn split_block(&mut self, block: BlockId, position: usize) -> BlockId {
        let frame = self.frame_at(block, position);
        let old = &self.blocks[block];
        let start_of = |instructions: &[InstructionId]| instructions.iter().find_map(|&id| self.original_bytes(id));
        let (head, tail) = self.instructions(block).split_at(position);
        let head_size = start_of(head).zip(start_of(tail)).map(|(head, tail)| (tail.start - head.start) as u32);
        let mut new = match (old.address(), head_size) {
            (Some(address), Some(size)) if size < old.size() => {
                Block::original(BlockKind::Code, address + size.into(), old.size() - size, frame)
            }
            _ => Block::added(frame),
        };
        let middle = old.order.start + position as u32;
        (new.next, new.order) = (old.next, middle..old.order.end);
        let rest = old.size() - new.size();
        let new = self.blocks.push(new);
        let old = &mut self.blocks[block];
        old.size = rest;
        (old.next, old.order.end) = (Some(Target::Block(new)), middle);
        let place = self.layout.iter().position(|&other| other == block).map_or(self.layout.len(), |place| place + 1);
        self.layout.insert(place, new);
        new
    }

    /// Adds a copy of a block at the end of the layout. It stands for the same original code, and nothing leads to it.
    pub fn duplicate_block(&mut self, block: BlockId) -> BlockId {
        let copy = self.push_block(self.blocks[block].clone());
        self.blocks[copy].order = 0..0;
        for id in self.instructions(block).to_vec() {
            let target = self.keep_target(self.target(id));
            let instruction = self.instructions.push(Instruction { target, ..self.instruction(id) }.pack());
            self.append(copy, instruction);
        }
        copy
    }

    /// Puts an empty block on a `Next` or `Taken` edge, at the end of the layout. Other edges cannot be split.
    pub fn split_edge(&mut self, from: BlockId, kind: EdgeKind) -> Option<BlockId> {
        let last = self.terminator(from);
        let to = match kind {
            EdgeKind::Next => self.blocks[from].next?,
            EdgeKind::Taken if matches!(self.flow(from), Flow::Jump | Flow::Branch) => self.target(last?)?,
            EdgeKind::Taken | EdgeKind::Table | EdgeKind::Exception => return None,
        };
        let frame = to.block().map_or_else(|| self.frame_at(from, usize::MAX), |to| self.blocks[to].frame);
        let between = self.push_block_before(to, frame);
        match kind {
            EdgeKind::Taken => self.retarget(last?, Target::Block(between)),
            _ => self.blocks[from].next = Some(Target::Block(between)),
        }
        Some(between)
    }

    /// Gives an entry an empty block of its own, which the procedure's own branches do not pass through.
    pub fn split_entry(&mut self, entry: usize) -> BlockId {
        let old = self.entries[entry];
        self.entries[entry] = self.push_block_before(Target::Block(old), self.blocks[old].frame);
        self.entries[entry]
    }

    /// Lays each added block from `first_added` on out where it costs the fewest jumps.
    pub fn place_added_blocks(&mut self, first_added: usize) {
        let added = self.layout.split_off(first_added);
        let mut is_waiting = Arena::<BlockId, bool>::filled(self.blocks.len(), false);
        let mut leading_to = Arena::<BlockId, Option<BlockId>>::filled(self.blocks.len(), None);
        let mut is_entry = is_waiting.clone();
        self.entries.iter().for_each(|&block| is_entry[block] = true);
        for &block in &added {
            is_waiting[block] = true;
            if let Some(Target::Block(to)) = self.blocks[block].next
                && (leading_to[to].is_none() || is_entry[block])
            {
                leading_to[to] = Some(block);
            }
        }
        // A block that something runs on into belongs after that, wherever it leads.
        let mut follows = Arena::<BlockId, bool>::filled(self.blocks.len(), false);
        for next in self.layout.iter().filter_map(|&block| self.blocks[block].next?.block()) {
            follows[next] = true;
        }
        let mut layout: Vec<BlockId> = Vec::with_capacity(first_added + added.len());
        let mut place = |layout: &mut Vec<BlockId>, block: BlockId| {
            if std::mem::take(&mut is_waiting[block]) {
                layout.push(block);
            }
        };
        for &block in &self.layout {
            let is_run_into = layout.last().is_some_and(|&last| self.blocks[last].next == Some(Target::Block(block)));
            if let Some(before) = leading_to[block].filter(|&before| !is_run_into && !follows[before]) {
                place(&mut layout, before);
            }
            layout.push(block);
            if let Some(Target::Block(next)) = self.blocks[block].next {
                place(&mut layout, next);
            }
        }
        added.iter().for_each(|&block| place(&mut layout, block));
        self.layout = layout;
    }

    /// Adds an empty block that runs on into `to`, at the end of the layout.
    pub fn push_block_before(&mut self, to: Target, frame: FrameId) -> BlockId {
        let mut block = Block::added(frame);
        block.next = Some(to);
        self.push_block(block)
    }

    /// Puts an increment at each site, with consecutive counters.
    pub fn add_increments(&mut self, sites: &[Site], first_counter: usize) {
        let first_added = self.layout.len();
        let splits = sites.iter().filter(|site| !matches!(site, Site::Block { .. })).count();
        // Growing by doubling would waste as much memory as the whole IR takes.
        self.reserve(splits, sites.len());
        let increments = (first_counter..).zip(sites).map(|(counter, &site)| {
            let (block, position) = match site {
                Site::Block { block, position } => (block, position as usize),
                Site::Edge { from, kind } => (self.split_edge(from, kind).expect("only direct edges are sites"), 0),
                Site::Entry => (self.split_entry(0), 0),
            };
            let frame = self.frame_at(block, position);
            (block, position, self.make(Operation::Increment(CounterId::new(counter)), None, frame))
        });
        let increments = increments.collect();
        self.place_all(increments);
        if splits != 0 {
            self.place_added_blocks(first_added);
        }
    }
}

/// A loop inside a pair would be copied for ever.
const MOST_COPIES: usize = 32;

impl Body {
    /// Makes the paths through an exclusive pair visible after its end.
    ///
    /// No probe may stand between an exclusive load and its store. Where paths part and meet again in there, nothing
    /// outside tells them apart, so each gets its own copy of the rest of the pair. A report adds the copies up.
    pub fn separate_exclusive_paths(&mut self) {
        for _ in 0..MOST_COPIES {
            let Some((from, kind, join)) = second_way_into_a_pairs_block(self) else { return };
            let copy = Target::Block(self.duplicate_block(join));
            match self.terminator(from).filter(|_| kind == EdgeKind::Taken) {
                Some(branch) => self.retarget(branch, copy),
                None => self.blocks[from].next = Some(copy),
            }
        }
    }
}

fn second_way_into_a_pairs_block(body: &Body) -> Option<(BlockId, EdgeKind, BlockId)> {
    let monitor = LocalLiveness::new(body, &FlowGraph::new(body), Register::MONITOR.into());
    let mut ways = Vec::new();
    for from in body.code_blocks() {
        body.for_each_edge(from, |edge| {
            let to = edge.to.block().filter(|&to| monitor.are_live_into(to));
            ways.extend(
                to.filter(|_| matches!(edge.kind, EdgeKind::Next | EdgeKind::Taken)).map(|to| (from, edge.kind, to)),
            );
        });
    }
    // The way that runs on keeps the original, which follows it in the layout.
    ways.sort_by_key(|&(_, kind, to)| (to, kind != EdgeKind::Next));
    ways.windows(2).find(|pair| pair[0].2 == pair[1].2).map(|pair| pair[1])
}
