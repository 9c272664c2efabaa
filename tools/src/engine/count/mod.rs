//! The `count` tool: exact block counts from as few counters as possible.
//!
//! Control is conserved: as much leaves a block as enters it. So only the arcs off a spanning tree of a procedure's
//! flow need a counter (`placement`), and a report derives the others (`network`) from what the rewritten file says
//! about itself (`description`).

mod program;
#[cfg(test)]
mod tests;

use rayon::prelude::*;
use regraft_ir::analysis::CallGraph;
pub use regraft_ir::analysis::counting::Start;
use regraft_ir::analysis::counting::{Callees, Site, place};
use regraft_ir::{Change, Component, Id, Obstacle, ProcedureId};

use crate::store::lines::BlockLines;
pub use program::add_counters;

pub struct Instrumented {
    pub counters: u64,
    pub description: Vec<u8>,
}

#[derive(Default)]
struct Plan {
    /// In the order of their counters.
    sites: Vec<Site>,
    record: Vec<u8>,
}

/// Leaves alone, with an obstacle, the procedures that cannot be counted, and says whether there were any.
/// That changes what the others need, so the writer must settle them again, and this be repeated.
pub fn leave_uncountable(component: &mut Component, chosen: &[ProcedureId], start: Start) -> bool {
    let procedures = &component.procedures;
    let is_at_risk = |id: &ProcedureId| procedures[*id].change == Change::Moved && procedures[*id].body().uses_monitor;
    let mut uncountable: Vec<_> = chosen.iter().copied().filter(is_at_risk).collect();
    if !uncountable.is_empty() {
        let callees = Callees::new(component, &CallGraph::new(component));
        uncountable.retain(|&id| {
            let body = component.procedures[id].edit().expect("a moved procedure has no obstacle");
            place(body, &callees, start).is_none() && {
                body.separate_exclusive_paths();
                place(body, &callees, start).is_none()
            }
        });
    }
    for &id in &uncountable {
        let procedure = &mut component.procedures[id];
        (procedure.obstacle, procedure.change) = (Some(Obstacle::ExclusivePair), Change::None);
    }
    !uncountable.is_empty()
}

/// Puts increments into those of `chosen` that are to be moved, and describes the others as skipped.
/// [`leave_uncountable`] must have found nothing. `build` tells this input from all others.
pub fn instrument(
    component: &mut Component,
    chosen: &[ProcedureId],
    (tool, build): (&str, u64),
    start: Start,
    lines: &BlockLines,
) -> Instrumented {
    let plans = plan(component, chosen, start);
    let mut numbered: Vec<(usize, &[Site])> = vec![(0, &[]); component.procedures.len()];
    let mut counters = 0;
    for (id, plan) in chosen.iter().zip(&plans) {
        numbered[id.index()] = (counters, &plan.sites);
        counters += plan.sites.len();
    }
    component.procedures.values_mut().par_iter_mut().zip(numbered).for_each(|(procedure, (first, sites))| {
        if !sites.is_empty() {
            procedure.instrument().expect("only movable procedures are planned").add_increments(sites, first);
        }
    });
    let records: Vec<&[u8]> = plans.iter().map(|plan| &plan.record[..]).collect();
    Instrumented {
        counters: counters as u64,
        description: crate::store::count_description::encode(component, (tool, build), lines, &records),
    }
}

fn plan(component: &Component, chosen: &[ProcedureId], start: Start) -> Vec<Plan> {
    let callees = Callees::new(component, &CallGraph::new(component));
    let plan_one = |&id: &ProcedureId| {
        let procedure = &component.procedures[id];
        if procedure.change != Change::Moved {
            return Plan { record: crate::store::count_description::skipped_record(procedure), ..Plan::default() };
        }
        let (network, sites) = place(procedure.body(), &callees, start).expect("what cannot be counted was left alone");
        Plan { sites, record: crate::store::count_description::counted_record(procedure, &network) }
    };
    chosen.par_iter().map(plan_one).collect()
}
