//! The `cover` tool: which blocks ran.
//!
//! A block that ran shows that its dominators did. So a block needs no flag if every way on from it leads to a block
//! that it dominates. Where there are source lines, both ways of each branch are recorded too. So are those of a branch
//! inside an exclusive pair, since no flag may stand in the pair itself.

pub mod drcov;
pub mod lcov;
mod note;
mod plan;
pub mod summary;

use regraft::code::{EdgeKind, Flow};
use regraft::profile::BlockLines;
use regraft::{At, Block, Component, Edge, Instrument, Procedure, Result, Tool};

pub use note::{VERSION, read};
use plan::Plan;

pub const NAME: &str = "cover";

pub fn tool() -> Tool<'static> {
    let tool = Tool::new(|program| {
        program.move_procedures();
        program.components().try_for_each(cover_component)
    });
    tool.name(NAME).read_only_chosen()
}

fn cover_component(component: Component<'_>) -> Result<()> {
    let lines = component.block_lines();
    for procedure in component.folded_procedures() {
        procedure.skip("several functions were folded into it, and their runs cannot be told apart");
    }
    let mut note = note::start(component, &lines);
    for procedure in component.procedures() {
        let plan = if procedure.obstacle().is_none() { cover(procedure, &lines)? } else { Plan::default() };
        note::add(&mut note, procedure, &plan);
    }
    component.set_note(note.into_bytes());
    Ok(())
}

/// Adds flags in the order of the nodes. Those of blocks come first.
fn cover<'p>(procedure: Procedure<'p>, lines: &BlockLines) -> Result<Plan<'p>> {
    if procedure.has_exclusive_pairs() {
        procedure.separate_exclusive_paths()?;
    }
    // An exception may come from any instruction, so a landing pad says nothing of the calls that lead to it.
    let pads = procedure.landing_pads();
    // In a running process a thread may start in the middle, so no block shows that another ran.
    let is_running = procedure.component().program().is_running();
    let dominator = |block: Block<'p>| block.immediate_dominator().filter(|_| !is_running && !pads.contains(&block));
    let mut plan = Plan::new(procedure.blocks().collect(), dominator);
    for own in 0..plan.blocks.len() {
        plan.nodes[own].has_flag = !is_shown_by_its_ways(plan.blocks[own], &mut plan, lines);
    }
    if !is_running && !procedure.has_exclusive_pairs() {
        plan::unflag_merges(&mut plan, &[procedure.entries(), pads].concat());
    }

    for (&block, _) in plan.blocks.iter().zip(&plan.nodes).filter(|(_, node)| node.has_flag) {
        flag_block(block)?;
    }
    plan.edges.iter().try_for_each(|edge| edge.add_flag(At::Before).map(drop))?;
    Ok(plan)
}

/// Flags the ways out of a block where that is wanted or cheap, and says whether they then show that it ran.
fn is_shown_by_its_ways<'p>(block: Block<'p>, plan: &mut Plan<'p>, lines: &BlockLines) -> bool {
    let (procedure, edges) = (block.procedure(), block.edges());
    let inner = |edge: Edge<'p>| edge.to().filter(|to| to.procedure() == procedure);
    if let (Flow::Branch, &[a, b]) = (block.flow(), &edges[..]) {
        let has_line = block.address().is_some_and(|address| !lines.runs_in(address).is_empty());
        let joins_pair = |to: Block<'_>| to.is_in_exclusive_pair() && to.predecessors().len() > 1;
        if (has_line || block.is_in_exclusive_pair()) && ![a, b].into_iter().filter_map(inner).any(joins_pair) {
            let mut ways = [0; 2];
            for edge in [a, b] {
                let is_sole_way = |to: &Block<'_>| plan.shows_source(edge) && to.predecessors().len() == 1;
                let end = inner(edge).filter(is_sole_way).filter(|_| a.to() != b.to()).map(|to| plan.node(to));
                ways[usize::from(edge.kind() == EdgeKind::Taken)] = end.unwrap_or_else(|| plan.flag_edge(edge));
            }
            plan.branches.push([plan.node(block), ways[0], ways[1]]);
            return true;
        }
        // Only one way needs a flag if the other is dominated.
        let is_cheap = |way: Edge<'p>| way.kind() == EdgeKind::Next || inner(way).is_none_or(|to| is_far(block, to));
        let is_lone = |&(way, other): &(_, _)| !plan.shows_source(way) && plan.shows_source(other) && is_cheap(way);
        if let Some((way, _)) = [(a, b), (b, a)].into_iter().find(is_lone).filter(|_| !procedure.has_exclusive_pairs())
        {
            plan.flag_edge(way);
            return true;
        }
    }
    goes_on(block, &edges)
        && edges.iter().any(|edge| edge.to() != Some(block))
        && edges.iter().all(|&edge| edge.to() == Some(block) || plan.shows_source(edge))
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
