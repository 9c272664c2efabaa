//! Which blocks lie on every path to which.

use petgraph::algo::dominators::simple_fast;
use petgraph::graph::{DiGraph, NodeIndex};

use super::FlowGraph;
use crate::{Arena, BlockId, Id};

pub struct Dominators {
    immediate: Arena<BlockId, Option<BlockId>>,
}

impl Dominators {
    pub fn new(flow: &FlowGraph) -> Self {
        // One extra node stands for the outside, since there may be several entries.
        let outside = NodeIndex::new(flow.block_count());
        let node = |block: BlockId| NodeIndex::new(block.index());
        let inner = flow
            .reverse_postorder()
            .iter()
            .flat_map(|&from| flow.successors(from).iter().map(move |&to| (node(from), node(to))));
        let graph = DiGraph::<(), ()>::from_edges(inner.chain(flow.roots().iter().map(|&root| (outside, node(root)))));
        if flow.roots().is_empty() {
            return Self { immediate: Arena::filled(flow.block_count(), None) };
        }
        let tree = simple_fast(&graph, outside);
        let immediate = |index| tree.immediate_dominator(NodeIndex::new(index)).filter(|&node| node != outside);
        Self { immediate: (0..flow.block_count()).map(|index| Some(BlockId::new(immediate(index)?.index()))).collect() }
    }

    /// The nearest other block on every path to `block`.
    pub fn immediate(&self, block: BlockId) -> Option<BlockId> {
        self.immediate[block]
    }

    /// Whether every path to `block` passes `dominator`. A block dominates itself.
    pub fn dominates(&self, dominator: BlockId, block: BlockId) -> bool {
        std::iter::successors(Some(block), |&block| self.immediate[block]).any(|other| other == dominator)
    }
}
