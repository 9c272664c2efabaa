//! What follows from a procedure's flow graph. Each analysis is made when first asked for, and an edit drops it.

use std::cell::OnceCell;
use std::rc::Rc;

use regraft_ir::analysis::{BlockLiveness, Dominators, FlowGraph, Liveness, Loops};
use regraft_ir::{BlockId, ProcedureId, RegisterSet};

use super::ComponentState;

/// How many procedures' analyses are kept. Tools mostly finish with one before they turn to the next.
const MOST_KEPT: usize = 256;

pub struct Graphs {
    pub flow: FlowGraph,
    dominators: OnceCell<Dominators>,
    loops: OnceCell<Loops>,
    liveness: OnceCell<BlockLiveness>,
}

impl Graphs {
    pub fn dominators(&self) -> &Dominators {
        self.dominators.get_or_init(|| Dominators::new(&self.flow))
    }

    pub fn loops(&self) -> &Loops {
        self.loops.get_or_init(|| Loops::new(&self.flow))
    }
}

impl ComponentState {
    pub fn graphs_of(&mut self, id: ProcedureId) -> Rc<Graphs> {
        if let Some(graphs) = self.cache.graphs.get(&id) {
            return Rc::clone(graphs);
        }
        if self.cache.graphs.len() == MOST_KEPT {
            self.cache.graphs.clear();
        }
        let flow = FlowGraph::new(self.body(id));
        let graphs = Graphs { flow, dominators: OnceCell::new(), loops: OnceCell::new(), liveness: OnceCell::new() };
        Rc::clone(self.cache.graphs.entry(id).or_insert(Rc::new(graphs)))
    }

    pub fn live_at(&mut self, id: ProcedureId, block: BlockId, position: usize) -> RegisterSet {
        let graphs = self.graphs_of(id);
        let solve = || Liveness::without_callers(&self.input.component).of(id, self.procedure(id));
        graphs.liveness.get_or_init(solve).live_at(self.body(id), block, position)
    }
}
