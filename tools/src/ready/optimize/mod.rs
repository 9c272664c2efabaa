//! The `optimize` tool: laying code out by its counts, so that what runs shares cache lines and pages.

mod blocks;
mod procedures;

use std::collections::HashMap;

use regraft::code::{EdgeKind, Flow};
use regraft::profile::{ProcedureProfile, Profile};
use regraft::{Block, Component, Procedure, Result, Target};

use blocks::{Edge, Graph};
use procedures::Node;

/// Moves only the procedures that ran.
pub fn lay_out(component: Component<'_>, counts: &Profile) -> Result<()> {
    let with_counts =
        |procedure: Procedure<'_>| counts.procedure_at(procedure.address()?).filter(|it| it.instructions_run() != 0);
    let hot = Vec::from_iter(component.procedures().filter_map(|procedure| Some((procedure, with_counts(procedure)?))));
    component.move_procedures(hot.iter().map(|&(procedure, _)| procedure))?;
    let hot = Vec::from_iter(hot.into_iter().filter(|(procedure, _)| procedure.obstacle().is_none()));

    let order = procedures::order(&call_graph(&hot));
    component.order_procedures(order.into_iter().map(|index| hot[index].0))?;
    hot.iter().try_for_each(|&(procedure, counts)| lay_out_blocks(procedure, counts))
}

/// A block that was not counted may well run.
fn count(block: Block<'_>, counts: &ProcedureProfile) -> u64 {
    block.address().and_then(|address| counts.count_at(address)).unwrap_or(counts.entries.get())
}

fn call_graph(hot: &[(Procedure<'_>, &ProcedureProfile)]) -> Vec<Node> {
    let indexes: HashMap<_, _> = hot.iter().map(|(procedure, _)| procedure.address()).zip(0..).collect();
    let mut calls: HashMap<(usize, usize), u64> = HashMap::new();
    for (caller, &(procedure, counts)) in hot.iter().enumerate() {
        for block in procedure.blocks().filter(|block| matches!(block.flow(), Flow::Call | Flow::Jump)) {
            if let Some(Target::Procedure(callee)) = block.terminator().and_then(|last| last.target())
                && let Some(&callee) = indexes.get(&callee.address()).filter(|&&callee| callee != caller)
            {
                let total = calls.entry((callee, caller)).or_default();
                *total = total.saturating_add(count(block, counts));
            }
        }
    }
    let mut commonest = vec![None; hot.len()];
    for ((callee, caller), count) in calls.into_iter().filter(|&(_, count)| count != 0) {
        commonest[callee] = commonest[callee].max(Some((count, caller)));
    }
    let node = |(&(_, counts), commonest): (&(_, &ProcedureProfile), Option<(u64, usize)>)| Node {
        bytes: counts.blocks.iter().filter(|block| block.count.get() != 0).map(|block| u64::from(block.size)).sum(),
        instructions_run: counts.instructions_run() as f64,
        commonest_caller: commonest.map(|(_, caller)| caller),
    };
    hot.iter().zip(commonest).map(node).collect()
}

fn lay_out_blocks(procedure: Procedure<'_>, counts: &ProcedureProfile) -> Result<()> {
    let blocks = Vec::from_iter(procedure.blocks());
    let graph = flow_graph(procedure, &blocks, counts);
    procedure.order_blocks(graph.hot_order().into_iter().map(|index| blocks[index]))?;

    let cold = (0..blocks.len()).filter(|&index| graph.counts[index] == 0 && index != graph.entry);
    let mut cold = Vec::from_iter(cold.map(|index| blocks[index]));
    cold.iter().try_for_each(|block| block.set_alignment(1))?;
    // An exception table covers one stretch of code.
    if procedure.landing_pads().is_empty() {
        cold.retain(|block| block.is_movable());
        if !cold.is_empty() {
            let name = procedure.symbols().into_iter().next().unwrap_or_else(|| procedure.name());
            procedure.split_off(&format!("{name}.cold"), &cold)?;
        }
    }
    Ok(())
}

fn flow_graph<'p>(procedure: Procedure<'p>, blocks: &[Block<'p>], counts: &ProcedureProfile) -> Graph {
    let indexes: HashMap<_, usize> = blocks.iter().map(|block| block.index()).zip(0..).collect();
    let (mut edges, mut is_closed) = (Vec::new(), vec![[true; 2]; blocks.len()]);
    for (from, block) in blocks.iter().enumerate() {
        for edge in block.edges().into_iter().filter(|edge| edge.kind() != EdgeKind::Exception) {
            match edge.to().filter(|to| to.procedure() == procedure).and_then(|to| indexes.get(&to.index())) {
                Some(&to) => edges.push(Edge { from, to, may_run_on: edge.kind() != EdgeKind::Table }),
                None => is_closed[from][1] = false,
            }
        }
    }
    for entry in procedure.entries().into_iter().chain(procedure.landing_pads()) {
        is_closed[indexes[&entry.index()]][0] = false;
    }
    let counts = blocks.iter().map(|&block| count(block, counts)).collect();
    Graph { counts, edges, entry: indexes[&procedure.entry().index()], is_closed }
}
