//! Exact block counts from as few counters as possible.
//!
//! As much control leaves a block as enters it. So only the arcs off a spanning tree of a procedure's flow need a
//! counter, which the IR's `analysis::counting` places. A report derives the other counts from a description of the
//! flow, which is stored with the counters.

#[cfg(test)]
mod tests;

use rayon::prelude::*;
use regraft_ir::analysis::CallGraph;
pub use regraft_ir::analysis::counting::Start;
use regraft_ir::analysis::counting::{Callees, Site, place};
use regraft_ir::{Change, Component, Id, Obstacle, ProcedureId};
use regraft_writer::{CounterStore, Home};

use super::{ComponentState, Setup};
use crate::store::lines::BlockLines;
use crate::store::{count_description, folder};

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

/// Puts in the counters from which block counts are derived, if the component is to have them.
pub fn add_counters(state: &mut ComponentState, setup: &Setup) -> Option<CounterStore> {
    let (lines, build) = (state.counted_lines.take()?, xxhash_rust::xxh3::xxh3_64(&state.input.bytes));
    let start = if setup.is_running { Start::Anywhere } else { Start::AtEntries };
    while leave_uncountable(&mut state.input.component, &state.chosen, start) {
        (setup.skip_unpatchable)(&mut state.input);
    }
    let (component, force_atomic) = (&mut state.input.component, setup.preferences.borrow().atomic_counters);
    let Instrumented { counters, description } =
        instrument(component, &state.chosen, (&setup.tool, build), start, &lines);
    let file_name = folder::counter_file_name(&component.path, &description, force_atomic);
    let home = Home::Folder(setup.folder.clone());
    Some(CounterStore { file_name, home, counters, description, force_atomic, log_size: 0 })
}

/// Gives an obstacle to the procedures that cannot be counted, and says whether there were any.
/// That changes what the others need, so their room must be checked again, and then this must be repeated.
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
        log::debug!("skipping '{}': it needs a counter inside an exclusive pair", procedure.raw_name());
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
    let description = count_description::encode(component, (tool, build), lines, &records);
    Instrumented { counters: counters as u64, description }
}

fn plan(component: &Component, chosen: &[ProcedureId], start: Start) -> Vec<Plan> {
    let callees = Callees::new(component, &CallGraph::new(component));
    let plan_one = |&id: &ProcedureId| {
        let procedure = &component.procedures[id];
        if procedure.change != Change::Moved {
            return Plan { record: count_description::skipped_record(procedure), ..Plan::default() };
        }
        let (network, sites) = place(procedure.body(), &callees, start).expect("what cannot be counted was left alone");
        Plan { sites, record: count_description::counted_record(procedure, &network) }
    };
    chosen.par_iter().map(plan_one).collect()
}
