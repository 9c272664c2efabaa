//! Changing a body. Ids stay valid through every edit, and new instructions take the unwind rules of their place.

use crate::{Block, BlockId, BlockKind, Body, EdgeKind, Flow, FrameId, InstructionId, Operation, Target};

impl Body {
    /// Adds an instruction at the end of a block.
    #[inline]
    pub fn append(&mut self, block: BlockId, instruction: InstructionId) {
        self.bring_to_end(block);
        self.order.push(instruction);
        self.blocks[block].order.end += 1;
    }

    /// Inserts an operation before the block's instruction number `position`.
    pub fn insert(
        &mut self,
        block: BlockId,
        position: usize,
        operation: Operation,
        target: Option<Target>,
    ) -> InstructionId {
        let instruction = self.make(operation, target, self.frame_at(block, position));
        self.place(block, position, instruction);
        instruction
    }

    /// Puts an instruction that is in no block before the block's instruction number `position`.
    pub fn place(&mut self, block: BlockId, position: usize, instruction: InstructionId) {
        let start = self.bring_to_end(block);
        self.order.insert(start + position, instruction);
        self.blocks[block].order.end += 1;
    }

    /// Like [`place`](Self::place) for many, with positions as they are now. Those of one position keep their order.
    /// The order is copied once, where placing them one by one would double it.
    pub fn place_all(&mut self, mut additions: Vec<(BlockId, usize, InstructionId)>) {
        additions.sort_by_key(|&(block, position, _)| (block, position));
        let kept: usize = self.blocks.values().iter().map(|block| block.order.len()).sum();
        let mut order = Vec::with_capacity(kept + additions.len());
        let mut additions = additions.into_iter().peekable();
        for block in self.blocks.ids() {
            let (start, old, mut copied) = (order.len() as u32, self.instructions(block), 0);
            while let Some((_, position, instruction)) = additions.next_if(|&(other, ..)| other == block) {
                order.extend_from_slice(&old[std::mem::replace(&mut copied, position)..position]);
                order.push(instruction);
            }
            order.extend_from_slice(&old[copied..]);
            self.blocks[block].order = start..order.len() as u32;
        }
        self.order = order;
    }

    /// Takes the block's instruction number `position` out of it.
    pub fn remove(&mut self, block: BlockId, position: usize) -> InstructionId {
        let range = &mut self.blocks[block].order;
        // The order keeps its length, since an empty block may stand at its end.
        self.order[range.start as usize + position..range.end as usize].rotate_left(1);
        range.end -= 1;
        self.order[range.end as usize]
    }

    /// Gives an instruction another meaning, under the same id.
    pub fn replace(&mut self, instruction: InstructionId, operation: Operation, target: Option<Target>) {
        let (replaces, frame) = (self.original_bytes(instruction), self.instructions[instruction].frame);
        self.instructions[instruction] = self.record(operation, replaces, target, frame).pack();
    }

    /// Gives an instruction another view for the unwinder.
    pub fn set_frame(&mut self, instruction: InstructionId, frame: FrameId) {
        self.instructions[instruction].frame = frame;
    }

    /// An instruction's block and its position there, unless it is in none. `likely` is searched first.
    pub fn find(&self, instruction: InstructionId, likely: BlockId) -> Option<(BlockId, usize)> {
        let search = |block| Some((block, self.instructions(block).iter().position(|&id| id == instruction)?));
        search(likely).or_else(|| self.code_blocks().find_map(search))
    }

    /// Points an instruction that has a target at another.
    pub fn retarget(&mut self, instruction: InstructionId, target: Target) {
        self.instructions[instruction].target = self.keep_target(Some(target));
    }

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
        old.truncate(rest);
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
            let instruction = self.instructions.push(crate::Instruction { target, ..self.instruction(id) }.pack());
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
        let mut is_waiting = crate::Arena::<BlockId, bool>::filled(self.blocks.len(), false);
        let mut leading_to = crate::Arena::<BlockId, Option<BlockId>>::filled(self.blocks.len(), None);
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
        let mut follows = crate::Arena::<BlockId, bool>::filled(self.blocks.len(), false);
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

    /// The unwinder's view just before the block's instruction number `position`, or at the block's end.
    pub fn frame_at(&self, block: BlockId, position: usize) -> FrameId {
        let instructions = self.instructions(block);
        match (instructions.get(position), self.blocks[block].next, instructions.last()) {
            (Some(&following), ..) => self.instructions[following].frame,
            (None, Some(Target::Block(next)), _) if position == instructions.len() => self.blocks[next].frame,
            (None, _, Some(&last)) => self.instructions[last].frame,
            (None, _, None) => self.blocks[block].frame,
        }
    }

    /// Makes the block's range of the order the last one, so that it can grow, and returns its start.
    #[inline]
    fn bring_to_end(&mut self, block: BlockId) -> usize {
        let range = &mut self.blocks[block].order;
        if range.end as usize != self.order.len() {
            let start = self.order.len() as u32;
            self.order.extend_from_within(range.start as usize..range.end as usize);
            *range = start..self.order.len() as u32;
        }
        range.start as usize
    }
}
