//! Changing a body. Ids stay valid through every edit, and new instructions take the unwind rules of their place.

pub mod exits;
mod move_blocks;
mod splice;
mod split;
mod transplant;

pub use move_blocks::move_blocks;
pub use splice::{
    NewInstruction, check_arrival, check_stack, frame_size, goes_below_stack, hides_register, splice,
    step_over_red_zone,
};
pub use transplant::Encoding;

use crate::{BlockId, Body, FrameId, InstructionId, Operation, Target};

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
