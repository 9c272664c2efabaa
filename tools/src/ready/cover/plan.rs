//! Where one procedure's flags go, and what each of them shows.

use regraft::{Block, Edge};
use rustc_hash::FxHashMap;

/// A block, or a way out of one.
pub struct Node {
    /// Another node, which ran if this one did.
    pub implies: Option<u32>,
    pub has_flag: bool,
}

#[derive(Default)]
pub struct Plan<'p> {
    pub nodes: Vec<Node>,
    /// The blocks, whose nodes come first and in this order.
    pub blocks: Vec<Block<'p>>,
    /// The edges that have a flag, whose nodes follow those of the blocks.
    pub edges: Vec<Edge<'p>>,
    pub edge_nodes: FxHashMap<Edge<'p>, u32>,
    /// For each branch, the nodes of its block, of its not being taken, and of its being taken.
    pub branches: Vec<[u32; 3]>,
    /// The nodes of an edge, and of the block that it shows to have been reached.
    pub merges: Vec<[u32; 2]>,
    /// Each block's node, by the block's index.
    block_nodes: Vec<u32>,
}

impl<'p> Plan<'p> {
    /// Starts with a flag in every block.
    pub fn new(blocks: Vec<Block<'p>>, dominator: impl Fn(Block<'p>) -> Option<Block<'p>>) -> Self {
        let mut block_nodes = vec![0; blocks.iter().map(|block| block.index() + 1).max().unwrap_or(0)];
        blocks.iter().zip(0..).for_each(|(block, node)| block_nodes[block.index()] = node);
        let node = |&block| Node { implies: dominator(block).map(|it| block_nodes[it.index()]), has_flag: true };
        Self { nodes: blocks.iter().map(node).collect(), blocks, block_nodes, ..Self::default() }
    }

    pub fn node(&self, block: Block<'p>) -> u32 {
        self.block_nodes[block.index()]
    }

    /// The node of the block which an edge leads to, if that is in the same procedure.
    pub fn node_after(&self, edge: Edge<'p>) -> Option<u32> {
        edge.to().filter(|to| to.procedure() == edge.from().procedure()).map(|to| self.node(to))
    }

    /// Whether the block that an edge leads to implies the one that it leaves.
    pub fn shows_source(&self, edge: Edge<'p>) -> bool {
        self.node_after(edge).is_some_and(|to| self.nodes[to as usize].implies == Some(self.node(edge.from())))
    }

    /// Puts a flag on an edge, and gives its new node.
    pub fn flag_edge(&mut self, edge: Edge<'p>) -> u32 {
        let node = self.nodes.len() as u32;
        self.nodes.push(Node { implies: Some(self.node(edge.from())), has_flag: true });
        self.edges.push(edge);
        self.edge_nodes.insert(edge, node);
        node
    }
}
