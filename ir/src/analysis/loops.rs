//! The forest of a procedure's loops.

use super::FlowGraph;
use crate::{Arena, BlockId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loop {
    pub header: BlockId,
    /// 1 for a loop that is in no other.
    pub depth: u32,
}

/// A cycle with several ways in counts as a loop too, headed by its first block in reverse postorder. It holds those
/// blocks that lead back to the header and come after it in that order.
pub struct Loops {
    /// The header of the innermost loop around each block; for a header, of the loop around its own.
    parent: Arena<BlockId, Option<BlockId>>,
    is_header: Arena<BlockId, bool>,
    depth: Arena<BlockId, u32>,
    rank: Arena<BlockId, u32>,
}

impl Loops {
    pub fn new(flow: &FlowGraph) -> Self {
        let count = flow.block_count();
        let mut rank = Arena::filled(count, 0);
        for (position, &block) in flow.reverse_postorder().iter().enumerate() {
            rank[block] = position as u32;
        }
        let (mut parent, mut is_header) = (Arena::filled(count, None), Arena::filled(count, false));
        // Inner loops are found first, and then stand for all their blocks.
        let mut outermost: Arena<BlockId, BlockId> = rank.ids().collect();
        let mut pending = Vec::new();
        for &header in flow.reverse_postorder().iter().rev() {
            pending.extend(flow.predecessors(header).iter().filter(|&&from| rank[from] >= rank[header]));
            is_header[header] = !pending.is_empty();
            while let Some(mut block) = pending.pop() {
                while outermost[block] != block {
                    outermost[block] = outermost[outermost[block]];
                    block = outermost[block];
                }
                if rank[block] > rank[header] {
                    (outermost[block], parent[block]) = (header, Some(header));
                    pending.extend(flow.predecessors(block));
                }
            }
        }
        let mut depth = Arena::filled(count, 0);
        for &block in flow.reverse_postorder() {
            depth[block] = parent[block].map_or(0, |header| depth[header]) + u32::from(is_header[block]);
        }
        Self { parent, is_header, depth, rank }
    }

    pub fn innermost(&self, block: BlockId) -> Option<Loop> {
        let header = if self.is_header[block] { block } else { self.parent[block]? };
        Some(Loop { header, depth: self.depth[header] })
    }

    pub fn depth(&self, block: BlockId) -> u32 {
        self.depth[block]
    }

    pub fn is_header(&self, block: BlockId) -> bool {
        self.is_header[block]
    }

    /// Whether a block is in the loop that starts at `header`, or in one inside it.
    pub fn contains(&self, header: BlockId, block: BlockId) -> bool {
        std::iter::successors(Some(block), |&inner| self.parent[inner]).any(|outer| outer == header)
    }

    /// Whether an edge goes back to a loop's header.
    pub fn is_back_edge(&self, from: BlockId, to: BlockId) -> bool {
        self.rank[from] >= self.rank[to]
    }
}
