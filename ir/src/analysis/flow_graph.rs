//! The control-flow graph of one procedure.

use super::adjacency::Adjacency;
use crate::{Arena, BlockId, Body};

/// Edges between the procedure's own blocks, each once.
pub struct FlowGraph {
    successors: Adjacency<BlockId, BlockId>,
    predecessors: Adjacency<BlockId, BlockId>,
    roots: Vec<BlockId>,
    reverse_postorder: Vec<BlockId>,
}

impl FlowGraph {
    pub fn new(body: &Body) -> Self {
        let count = body.blocks.len();
        let mut successors = Adjacency::<BlockId, BlockId>::with_capacity(count, 2 * count);
        let mut last_source = Arena::<BlockId, Option<BlockId>>::filled(count, None);
        for from in body.blocks.ids() {
            successors.push_node(|blocks| {
                body.for_each_edge(from, |edge| {
                    blocks.extend(edge.to.block().filter(|&to| last_source[to].replace(from) != Some(from)));
                });
            });
        }

        let (mut roots, mut order) = (Vec::new(), Vec::with_capacity(count));
        let mut seen = Arena::<BlockId, bool>::filled(count, false);
        for (position, root) in body.entries.iter().copied().chain(body.code_blocks()).enumerate() {
            if !seen[root] || position < body.entries.len() {
                roots.push(root);
                successors.postorder(root, |to| to, &mut seen, &mut order);
            }
        }
        order.reverse();
        Self { predecessors: successors.reversed(|to| to, |_, from| from), successors, roots, reverse_postorder: order }
    }

    /// One more than the highest block id.
    pub fn block_count(&self) -> usize {
        self.successors.nodes().len()
    }

    pub fn successors(&self, block: BlockId) -> &[BlockId] {
        self.successors.of(block)
    }

    pub fn predecessors(&self, block: BlockId) -> &[BlockId] {
        self.predecessors.of(block)
    }

    /// The entries, and enough other blocks to reach all code.
    pub fn roots(&self) -> &[BlockId] {
        &self.roots
    }

    /// Every code block, each before its successors unless the edge closes a cycle.
    pub fn reverse_postorder(&self) -> &[BlockId] {
        &self.reverse_postorder
    }
}
