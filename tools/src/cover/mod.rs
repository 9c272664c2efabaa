//! The `cover` tool: which blocks ran.
//!
//! A block that ran shows that its dominators did. So a block needs no flag if every way on from it leads to a block
//! that it dominates. Where there are source lines, both ways of each branch are covered too, and so
//! they are inside an exclusive pair, where no flag may stand.

mod note;

use crate::code::{EdgeKind, Flow};
use crate::data::lines::BlockLines;
use crate::{At, Block, Component, Edge, Instrument, Procedure, Result, Tool};
use note::{Node, Plan};
pub use note::{VERSION, read};

pub const NAME: &str = "cover";

pub fn tool() -> Tool<'static> {
    let tool = Tool::new(|program| {
        program.move_procedures();
        program.components().try_for_each(cover_component)
    });
    tool.name(NAME).keeping_to_chosen()
}

fn cover_component(component: Component<'_>) -> Result<()> {
    let lines = BlockLines::of(component);
    let mut note = note::start(component, &lines);
    for procedure in component.procedures() {
        let plan = if procedure.obstacle().is_none() { cover(procedure, &lines)? } else { Plan::default() };
        note::add(&mut note, procedure, &plan);
    }
    component.set_note(note);
    Ok(())
}

/// Adds flags in the order of the nodes. Those of blocks come first.
fn cover<'p>(procedure: Procedure<'p>, lines: &BlockLines) -> Result<Plan<'p>> {
    if procedure.has_exclusive_pairs() {
        procedure.separate_exclusive_paths()?;
    }
    let blocks = Vec::from_iter(procedure.blocks());
    let mut node_of = vec![0; blocks.iter().map(|block| block.index() + 1).max().unwrap_or(0)];
    blocks.iter().zip(0..).for_each(|(block, node)| node_of[block.index()] = node);
    let node = |block: Block<'_>| node_of[block.index()];

    // An exception may come from any instruction, so a landing pad says nothing of the calls that lead to it.
    let pads = procedure.landing_pads();
    // Nor does any block if a thread may have started in the middle.
    let is_running = procedure.component().program().is_running();
    let dominator = |block: Block<'p>| block.immediate_dominator().filter(|_| !is_running && !pads.contains(&block));
    let nodes = blocks.iter().map(|&block| Node { implies: dominator(block).map(node), has_flag: true }).collect();
    let mut plan = Plan { nodes, blocks, branches: Vec::new() };

    let mut flagged_edges = Vec::new();
    for &block in &plan.blocks {
        let (own, edges) = (node(block), block.edges());
        let inner = |edge: &Edge<'p>| edge.to().filter(|to| to.procedure() == procedure);
        let is_dominated = |to: Block<'p>| plan.nodes[node(to) as usize].implies == Some(own);
        let has_line = block.address().is_some_and(|address| !lines.of_block(address).is_empty());
        let covers_both_ways = (has_line || block.is_in_exclusive_pair())
            && block.flow() == Flow::Branch
            && edges.len() == 2
            && !edges.iter().filter_map(inner).any(|to| to.is_in_exclusive_pair() && to.predecessors().len() > 1);
        // Only one way needs a flag if the other is dominated.
        let shows_block = |edge| inner(edge).is_some_and(is_dominated);
        let is_cheap =
            |edge: &Edge<'p>| edge.kind() == EdgeKind::Next || inner(edge).is_none_or(|to| is_far(block, to));
        let lone_way = match &edges[..] {
            [a, b] if block.flow() == Flow::Branch && !covers_both_ways && !procedure.has_exclusive_pairs() => {
                let lone = |(way, other)| (!shows_block(way) && shows_block(other) && is_cheap(way)).then_some(*way);
                [(a, b), (b, a)].into_iter().find_map(lone)
            }
            _ => None,
        };
        let is_implied = covers_both_ways
            || lone_way.is_some()
            || goes_on(block, &edges)
                && edges.iter().any(|edge| inner(edge) != Some(block))
                && edges.iter().all(|edge| inner(edge).is_some_and(|to| to == block || is_dominated(to)));
        if covers_both_ways {
            let sole_way_to = |edge| inner(edge).filter(|&to| is_dominated(to) && to.predecessors().len() == 1);
            let are_apart = edges[0].to() != edges[1].to();
            let ends = [&edges[0], &edges[1]].map(|edge| sole_way_to(edge).filter(|_| are_apart).map(node));
            let mut ways = [0; 2];
            for (&edge, end) in edges.iter().zip(ends) {
                ways[usize::from(edge.kind() == EdgeKind::Taken)] = end.unwrap_or_else(|| {
                    flagged_edges.push(edge);
                    plan.nodes.push(Node { implies: Some(own), has_flag: true });
                    plan.nodes.len() as u32 - 1
                });
            }
            plan.branches.push((own, ways));
        }
        if let Some(edge) = lone_way {
            flagged_edges.push(edge);
            plan.nodes.push(Node { implies: Some(own), has_flag: true });
        }
        plan.nodes[own as usize].has_flag = !is_implied;
    }

    for (&block, _) in plan.blocks.iter().zip(&plan.nodes).filter(|(_, node)| node.has_flag) {
        flag_block(block)?;
    }
    flagged_edges.into_iter().try_for_each(|edge| edge.add_flag(At::Before).map(drop))?;
    Ok(plan)
}

/// A flag on a taken branch costs a jump, so that must be rare. Compilers put what is rare far ahead.
fn is_far(from: Block<'_>, to: Block<'_>) -> bool {
    const NEAR: u64 = 160;
    from.address().zip(to.address()).is_some_and(|(from, to)| to > from + NEAR)
}

/// Whether control is sure to leave a block by one of its edges, unless the thread dies there.
fn goes_on(block: Block<'_>, edges: &[Edge<'_>]) -> bool {
    match block.flow() {
        Flow::Next | Flow::Jump | Flow::IndirectJump => !edges.is_empty(),
        Flow::Branch => edges.len() == 2,
        _ => false,
    }
}

/// A flag goes as early as it may, so that a block which crashes has been seen.
fn flag_block(block: Block<'_>) -> Result<()> {
    if !block.is_in_exclusive_pair() {
        return block.add_flag(At::Before).map(drop);
    }
    match block.instructions().find(|instruction| !instruction.is_in_exclusive_pair()) {
        Some(after_pair) => after_pair.add_flag(At::Before),
        None => block.add_flag(At::After),
    }
    .map(drop)
}
