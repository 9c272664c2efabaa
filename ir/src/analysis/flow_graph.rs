//! The control-flow graph of one procedure.

use crate::{Arena, BlockId, Body, Id};

/// Lists of blocks by block, in one allocation.
struct Adjacency {
    starts: Vec<u32>,
    blocks: Vec<BlockId>,
}

impl Adjacency {
    fn of(&self, block: BlockId) -> &[BlockId] {
        &self.blocks[self.starts[block.index()] as usize..self.starts[block.index() + 1] as usize]
    }

    fn reversed(&self) -> Self {
        let mut starts = vec![0u32; self.starts.len() + 1];
        for to in &self.blocks {
            starts[to.index() + 2] += 1;
        }
        for index in 2..starts.len() {
            starts[index] += starts[index - 1];
        }
        let mut blocks = vec![BlockId::default(); self.blocks.len()];
        for from in (0..self.starts.len() - 1).map(BlockId::new) {
            for to in self.of(from) {
                let place = &mut starts[to.index() + 1];
                blocks[*place as usize] = from;
                *place += 1;
            }
        }
        starts.pop();
        Self { starts, blocks }
    }
}

/// Edges between the procedure's own blocks, each once.
pub struct FlowGraph {
    successors: Adjacency,
    predecessors: Adjacency,
    roots: Vec<BlockId>,
    reverse_postorder: Vec<BlockId>,
}

impl FlowGraph {
    pub fn new(body: &Body) -> Self {
        let count = body.blocks.len();
        let mut successors = Adjacency { starts: Vec::with_capacity(count + 1), blocks: Vec::with_capacity(2 * count) };
        let mut last_source = Arena::<BlockId, Option<BlockId>>::filled(count, None);
        for from in body.blocks.ids() {
            successors.starts.push(successors.blocks.len() as u32);
            body.for_each_edge(from, |edge| {
                if let Some(to) = edge.to.block()
                    && last_source[to].replace(from) != Some(from)
                {
                    successors.blocks.push(to);
                }
            });
        }
        successors.starts.push(successors.blocks.len() as u32);

        let (mut roots, mut order) = (Vec::new(), Vec::with_capacity(count));
        let mut seen = Arena::<BlockId, bool>::filled(count, false);
        let mut path = Vec::new();
        for (position, root) in body.entries.iter().copied().chain(body.code_blocks()).enumerate() {
            let is_new = !std::mem::replace(&mut seen[root], true);
            if is_new || position < body.entries.len() {
                roots.push(root);
            }
            path.extend(is_new.then(|| (root, successors.of(root))));
            while let Some((block, rest)) = path.last_mut() {
                match rest.split_off_last() {
                    Some(&next) if !std::mem::replace(&mut seen[next], true) => path.push((next, successors.of(next))),
                    Some(_) => {}
                    None => {
                        order.push(*block);
                        path.pop();
                    }
                }
            }
        }
        order.reverse();
        Self { predecessors: successors.reversed(), successors, roots, reverse_postorder: order }
    }

    /// One more than the highest block id.
    pub fn block_count(&self) -> usize {
        self.successors.starts.len() - 1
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
