//! Which procedures call, or jump to, which.

use petgraph::Direction;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use rayon::prelude::*;

use crate::{Arena, Body, Component, Flow, Id, Link, ProcedureId, Target};

/// Direct calls and jumps only. It lifts nothing: a procedure that has no body yet gives the links that were read.
pub struct CallGraph {
    /// An edge's weight says whether it is a call.
    graph: DiGraph<(), bool>,
}

fn node(procedure: ProcedureId) -> NodeIndex {
    NodeIndex::new(procedure.index())
}

fn links_of(body: &Body) -> Vec<Link> {
    let mut links = Vec::new();
    let mut add = |target: Option<Target>, is_call| {
        if let Some(Target::Procedure(procedure, entry)) = target {
            links.push(Link { procedure, entry, is_call });
        }
    };
    for block in body.code_blocks() {
        if body.flow(block) == Flow::Call {
            add(body.terminator(block).and_then(|call| body.target(call)), true);
        }
        body.for_each_edge(block, |edge| add(Some(edge.to), false));
    }
    links.sort_unstable();
    links.dedup();
    links
}

impl CallGraph {
    pub fn new(component: &Component) -> Self {
        let procedures = component.procedures.values();
        let current: Vec<_> = procedures.par_iter().map(|procedure| procedure.lifted_body().map(links_of)).collect();
        let mut graph = DiGraph::with_capacity(procedures.len(), 0);
        procedures.iter().for_each(|_| _ = graph.add_node(()));
        for ((from, procedure), current) in component.procedures.iter().zip(&current) {
            for link in current.as_ref().unwrap_or(&procedure.links) {
                graph.add_edge(node(from), node(link.procedure), link.is_call);
            }
        }
        Self { graph }
    }

    fn neighbours(&self, procedure: ProcedureId, direction: Direction) -> impl Iterator<Item = ProcedureId> {
        self.graph.neighbors_directed(node(procedure), direction).map(|node| ProcedureId::new(node.index()))
    }

    /// The procedures that call or jump to this one, some perhaps more than once.
    pub fn callers(&self, procedure: ProcedureId) -> impl Iterator<Item = ProcedureId> {
        self.neighbours(procedure, Direction::Incoming)
    }

    pub fn callees(&self, procedure: ProcedureId) -> impl Iterator<Item = ProcedureId> {
        self.neighbours(procedure, Direction::Outgoing)
    }

    /// Which procedures can be active twice in one thread, through direct calls alone.
    pub fn recursive(&self) -> Arena<ProcedureId, bool> {
        let mut group = vec![0; self.graph.node_count()];
        let groups = kosaraju_scc(&self.graph);
        for (number, members) in groups.iter().enumerate() {
            members.iter().for_each(|member| group[member.index()] = number);
        }
        let mut has_call = vec![false; groups.len()];
        for edge in self.graph.raw_edges().iter().filter(|edge| edge.weight) {
            let from = group[edge.source().index()];
            has_call[from] |= from == group[edge.target().index()];
        }
        group.iter().map(|&number| has_call[number]).collect()
    }

    /// Marks every procedure that leads to a marked one: through jumps, and through calls too if `through_calls`.
    pub fn spread_to_callers(&self, marks: &mut Arena<ProcedureId, bool>, through_calls: bool) {
        use petgraph::visit::EdgeRef;
        let mut pending: Vec<_> = marks.iter().filter(|&(_, &is_marked)| is_marked).map(|(id, _)| id).collect();
        while let Some(callee) = pending.pop() {
            for edge in self.graph.edges_directed(node(callee), Direction::Incoming) {
                let caller = ProcedureId::new(edge.source().index());
                if (through_calls || !edge.weight()) && !std::mem::replace(&mut marks[caller], true) {
                    pending.push(caller);
                }
            }
        }
    }
}
