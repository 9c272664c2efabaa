//! The instructions of one procedure that have been reached so far, and how each is reached.

use regraft_ir::{Address, Span};
use smallvec::SmallVec;

use super::RawBlock;

const LENGTH: u8 = 0x0f;
const STARTS_BLOCK: u8 = 0x10;
const IS_TARGET: u8 = 0x20;
const ENDS_BLOCK: u8 = 0x40;
const CONTINUES: u8 = 0x80;
const LONGEST_INSTRUCTION: usize = LENGTH as usize;

/// An instruction that can run just before another.
#[derive(Clone, Copy)]
pub struct Predecessor {
    pub address: Address,
    /// Whether it gets there by branching rather than by running on.
    pub is_taken: bool,
}

pub struct Reached {
    pub limit: Span,
    /// One for each byte, as far as code has been found, in whole words.
    marks: Vec<u8>,
    /// Branches, as `(to, from)`. Sorted by `index_edges`.
    edges: Vec<(u32, u32)>,
    /// Where control comes in from outside, with unknown registers.
    pub roots: SmallVec<[Address; 2]>,
    pub instruction_count: usize,
}

impl Reached {
    pub fn new(limit: Span, expected_size: usize) -> Self {
        let (marks, edges) = (vec![0; expected_size.next_multiple_of(8)], Vec::with_capacity(expected_size / 16));
        Self { limit, marks, edges, roots: SmallVec::new(), instruction_count: 0 }
    }

    #[inline]
    fn offset(&self, address: Address) -> usize {
        (address - self.limit.start) as usize
    }

    #[inline]
    fn mark(&self, address: Address) -> u8 {
        self.marks.get(self.offset(address)).copied().unwrap_or(0)
    }

    #[inline]
    fn add_marks(&mut self, address: Address, marks: u8) {
        let offset = self.offset(address);
        if offset >= self.marks.len() {
            self.marks.resize((offset + 256).next_multiple_of(8), 0);
        }
        self.marks[offset] |= marks;
    }

    #[inline]
    pub fn has_instruction(&self, address: Address) -> bool {
        self.mark(address) & LENGTH != 0
    }

    pub fn starts_block(&self, address: Address) -> bool {
        self.mark(address) & STARTS_BLOCK != 0
    }

    pub fn is_target(&self, address: Address) -> bool {
        self.mark(address) & IS_TARGET != 0
    }

    /// The reached instructions that start shortly before `address`, with their marks and where they end.
    fn just_before(&self, address: Address) -> impl Iterator<Item = (Address, u8, Address)> {
        let starts =
            (1..=LONGEST_INSTRUCTION.min(self.offset(address))).map(move |back| address.offset(-(back as i64)));
        starts.map(|start| (start, self.mark(start), start + (self.mark(start) & LENGTH).into()))
    }

    pub fn is_inside_instruction(&self, address: Address) -> bool {
        self.just_before(address).any(|(_, _, end)| end > address)
    }

    #[inline]
    pub fn add_instruction(&mut self, address: Address, length: u8, ends_block: bool, continues: bool) {
        self.add_marks(address, length | (u8::from(ends_block) * ENDS_BLOCK) | (u8::from(continues) * CONTINUES));
        self.instruction_count += 1;
    }

    /// Makes the byte at `end` the last of the instruction before it, if nothing else leads there.
    pub fn lengthen(&mut self, instruction: Address, end: Address) -> bool {
        let can_grow = !self.is_target(end) && self.mark(instruction) & LENGTH < LENGTH;
        if can_grow {
            let (instruction, end) = (self.offset(instruction), self.offset(end));
            (self.marks[instruction], self.marks[end]) = (self.marks[instruction] + 1, 0);
        }
        can_grow
    }

    #[inline]
    pub fn start_block(&mut self, address: Address) {
        self.add_marks(address, STARTS_BLOCK);
    }

    /// Notes that control ran on into an instruction that was reached before.
    #[inline]
    pub fn join(&mut self, address: Address) {
        if self.mark(address) & STARTS_BLOCK == 0 {
            self.add_marks(address, STARTS_BLOCK | IS_TARGET);
        }
    }

    #[inline]
    pub fn add_edge(&mut self, from: Address, to: Address) {
        self.add_marks(to, STARTS_BLOCK | IS_TARGET);
        self.edges.push((self.offset(to) as u32, self.offset(from) as u32));
    }

    pub fn add_root(&mut self, address: Address) {
        self.add_marks(address, STARTS_BLOCK | IS_TARGET);
        self.roots.push(address);
    }

    /// Prepares for `predecessors` and `is_root`, and returns the number of distinct edges.
    pub fn index_edges(&mut self) -> usize {
        self.edges.sort_by_key(|&(to, from)| u64::from(to) << 32 | u64::from(from));
        self.edges.dedup();
        self.roots.sort_unstable();
        self.edges.len()
    }

    pub fn is_root(&self, address: Address) -> bool {
        self.is_target(address) && self.roots.binary_search(&address).is_ok()
    }

    /// The instructions that run on into the one at `address`.
    pub fn running_into(&self, address: Address) -> impl Iterator<Item = Address> {
        let ending_here =
            self.just_before(address).filter(move |&(_, mark, end)| end == address && mark & CONTINUES != 0);
        ending_here.map(|(start, ..)| start)
    }

    pub fn predecessors(&self, address: Address) -> SmallVec<[Predecessor; 4]> {
        let mut found: SmallVec<_> =
            self.running_into(address).map(|address| Predecessor { address, is_taken: false }).collect();
        if self.is_target(address) {
            let offset = self.offset(address) as u32;
            let edges = self.edges[self.edges.partition_point(|&(to, _)| to < offset)..].iter();
            let sources = edges.take_while(|&&(to, _)| to == offset).map(|&(_, from)| self.limit.start + from.into());
            found.extend(sources.map(|address| Predecessor { address, is_taken: true }));
        }
        found
    }

    /// A target that holds no instruction gives no block.
    pub fn blocks(&self) -> Vec<RawBlock> {
        let starts_in = |&word| u64::from_le_bytes(word) & u64::from_le_bytes([STARTS_BLOCK; 8]);
        let words = self.marks.as_chunks().0.iter().map(starts_in);
        let mut blocks = Vec::with_capacity(words.clone().map(|starts| starts.count_ones() as usize).sum());
        for (mut starts, offset) in words.zip((0..).step_by(8)) {
            while starts != 0 {
                blocks.extend(self.block_from(offset + starts.trailing_zeros() as usize / 8));
                starts &= starts - 1;
            }
        }
        blocks
    }

    #[inline]
    fn block_from(&self, start: usize) -> Option<RawBlock> {
        let mark = |offset: usize| self.marks.get(offset).copied().unwrap_or(0);
        let first = Some(mark(start)).filter(|first| first & LENGTH != 0)?;
        let (mut end, mut last) = (start + usize::from(first & LENGTH), first);
        while (last & ENDS_BLOCK | mark(end) & STARTS_BLOCK == 0) & (mark(end) & LENGTH != 0) {
            last = mark(end);
            end += usize::from(last & LENGTH);
        }
        let (continues, is_target) = (last & CONTINUES != 0, first & IS_TARGET != 0);
        Some(RawBlock::new(start as u32, (end - start) as u32, continues, is_target))
    }
}
