//! Where ways merge, flags on all of them show the block that they lead to, so it needs none of its own.

use regraft::code::{EdgeKind, Flow};
use regraft::{Block, Edge};

use super::{Plan, goes_on, is_far};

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

/// Takes the flag off each merged block where that saves time. `open` blocks are entered from outside too, and keep it.
pub fn unflag<'p>(plan: &mut Plan<'p>, open: &[Block<'p>]) {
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
