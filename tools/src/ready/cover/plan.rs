//! Where one procedure's flags go, and what each of them shows.

use regraft::code::{EdgeKind, Flow};
use regraft::{Block, Edge};
use rustc_hash::FxHashMap;

use super::{goes_on, is_far};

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

/// What it takes to know whether an edge was followed.
#[derive(Clone, Copy, PartialEq)]
enum Price {
    /// It has the flag of this node.
    Paid(u32),
    /// The flag of the block that it leaves can move to it.
    Moved,
    /// A new flag, which runs instead of the merged block's.
    Added,
}

/// Where ways merge, flags on all of them show the block that they lead to, so it needs none of its own.
/// Takes the flag off each merged block where that saves time. `open` blocks are entered from outside too, and keep it.
pub fn unflag_merges<'p>(plan: &mut Plan<'p>, open: &[Block<'p>]) {
    let mut ways_in: Vec<Vec<Edge<'p>>> = vec![Vec::new(); plan.blocks.len()];
    for edge in plan.blocks.iter().flat_map(|block| block.edges()) {
        plan.node_after(edge).into_iter().for_each(|to| ways_in[to as usize].push(edge));
    }
    open.iter().for_each(|&block| ways_in[plan.node(block) as usize].clear());
    for (edges, merged) in ways_in.iter().zip(0..) {
        // The way on from a trap is no edge.
        let may_follow_trap = || plan.blocks[merged as usize].predecessors().iter().any(|it| it.flow() == Flow::Trap);
        if edges.len() < 2 || !plan.nodes[merged as usize].has_flag || may_follow_trap() {
            continue;
        }
        let Some(prices) = edges.iter().map(|&edge| price(plan, edge)).collect::<Option<Vec<_>>>() else { continue };
        if prices.iter().filter(|&&price| price == Price::Added).count() > 1 {
            continue;
        }
        for (&edge, price) in edges.iter().zip(prices) {
            let from = plan.node(edge.from());
            plan.nodes[from as usize].has_flag &= price != Price::Moved;
            let way = if let Price::Paid(way) = price { way } else { plan.flag_edge(edge) };
            plan.merges.push([way, merged]);
        }
        plan.nodes[merged as usize].has_flag = false;
    }
}

/// `None` if a flag on the edge would cost more than it saves.
fn price<'p>(plan: &Plan<'p>, edge: Edge<'p>) -> Option<Price> {
    let (from, to) = (edge.from(), edge.to()?);
    if let Some(&way) = plan.edge_nodes.get(&edge) {
        return Some(Price::Paid(way));
    }
    let is_inline = edge.kind() == EdgeKind::Next || from.flow() == Flow::Jump;
    let is_branch = from.flow() == Flow::Branch;
    let edges = from.edges();
    let is_last_needed = plan.nodes[plan.node(from) as usize].has_flag
        && from != to
        && goes_on(from, &edges)
        && edges.iter().all(|&other| other == edge || plan.shows_source(other));
    // A branch back closes a loop, so it is mostly taken.
    if is_last_needed && (is_inline || (is_branch && from.address() < to.address())) {
        return Some(Price::Moved);
    }
    (is_inline || (is_branch && is_far(from, to))).then_some(Price::Added)
}
