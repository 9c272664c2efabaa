//! Which blocks lie on every path to which.

use super::FlowGraph;
use crate::{Arena, BlockId};

pub struct Dominators {
    immediate: Arena<BlockId, Option<BlockId>>,
}

impl Dominators {
    /// The iteration of Cooper, Harvey and Kennedy, on ranks in reverse postorder. Rank 0 stands for the outside,
    /// since there may be several entries.
    pub fn new(flow: &FlowGraph) -> Self {
        const UNKNOWN: usize = usize::MAX;
        let order = flow.reverse_postorder();
        let mut rank = Arena::<BlockId, usize>::filled(flow.block_count(), 0);
        order.iter().zip(1..).for_each(|(&block, position)| rank[block] = position);
        let mut parent = vec![UNKNOWN; order.len() + 1];
        parent[0] = 0;
        flow.roots().iter().for_each(|&root| parent[rank[root]] = 0);
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &block in order {
                let known = flow.predecessors(block).iter().map(|&from| rank[from]).filter(|&it| parent[it] != UNKNOWN);
                let common = known.reduce(|mut a, mut b| {
                    while a != b {
                        if a > b { a = parent[a] } else { b = parent[b] }
                    }
                    a
                });
                if let Some(common) = common.filter(|&common| ![0, common].contains(&parent[rank[block]])) {
                    (parent[rank[block]], has_changed) = (common, true);
                }
            }
        }
        let immediate = |&rank: &usize| order.get(parent[rank].checked_sub(1)?).copied();
        Self { immediate: rank.values().iter().map(immediate).collect() }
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
