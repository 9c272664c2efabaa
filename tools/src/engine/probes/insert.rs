//! Putting the waiting probes into their procedures, in parallel.

use rayon::prelude::*;
use regraft_ir::analysis::Liveness;
use regraft_ir::{
    BlockId, Body, CalleeId, Change, CounterId, Edge, EdgeKind, Flow, Id, Obstacle, Operation, ProbeCall, Register,
    Target,
};
use rustc_hash::FxHashMap;

use super::{Action, Callee, Place};
use crate::engine::ComponentState;

/// Gives an obstacle to the procedures with a probe inside an exclusive pair, and says whether there were any.
pub fn skip_unprobeable(state: &mut ComponentState) -> bool {
    let component = &mut state.input.component;
    component.lift(&component.moved().collect::<Vec<_>>());
    let liveness = Liveness::without_callers(component);
    let mut found = false;
    for (&id, probes) in &state.requests.probes {
        let procedure = &mut component.procedures[id];
        if procedure.change != Change::Moved || !procedure.body().uses_monitor {
            continue;
        }
        let (body, live) = (procedure.body(), liveness.of(id, procedure));
        let is_barred = |&(place, _): &(Place, Action)| {
            let at = match place {
                Place::Edge(_, edge) => edge.to.block().map(|to| (to, 0)),
                _ => position(body, place),
            };
            at.is_some_and(|(block, position)| live.live_at(body, block, position).contains(Register::MONITOR))
        };
        if probes.iter().any(is_barred) {
            log::debug!("skipping '{}': a probe would stand inside an exclusive pair", procedure.raw_name());
            (procedure.obstacle, procedure.change, found) = (Some(Obstacle::ExclusivePair), Change::None, true);
        }
    }
    found
}

pub fn insert_all(state: &mut ComponentState) {
    let mut probes = std::mem::take(&mut state.requests.probes);
    let (first_flag, callees) = (8 * state.requests.counters, &state.requests.callees);
    let procedures = &mut state.input.component.procedures;
    let work = procedures.ids().zip(procedures.values_mut()).filter(|(_, procedure)| procedure.change == Change::Moved);
    let work: Vec<_> = work.filter_map(|(id, procedure)| Some((procedure, probes.remove(&id)?))).collect();
    work.into_par_iter().for_each(|(procedure, probes)| {
        insert(procedure.instrument().expect("a moved procedure has no obstacle"), probes, first_flag, callees);
    });
}

fn insert(body: &mut Body, probes: Vec<(Place, Action)>, first_flag: u32, callees: &[(Callee, Option<CalleeId>)]) {
    let id_of = |callee| callees.iter().find(|it| it.0 == callee).and_then(|it| it.1).expect("it is installed");
    let first_added = body.layout.len();
    let mut splitter = Splitter::default();
    let located = probes.into_iter().filter_map(|(place, action)| {
        let (block, position) = splitter.locate(body, place)?;
        // Only a probe without values can go before a Windows epilogue, where the registers are not yet the caller's.
        let has_values = !matches!(action, Action::Count(_) | Action::Flag(_));
        let position =
            if has_values { position } else { position.min(body.last_position(block)).max(body.first_position(block)) };
        let rank = match place {
            Place::Entry | Place::PartEntry(_) | Place::Start(_) | Place::After(..) => 0,
            Place::Before(..) => 1,
            Place::End(_) => 2,
            Place::Edge(..) => 3,
        };
        Some(((block, position, rank), action))
    });
    let mut located: Vec<_> = located.collect();
    located.sort_by_key(|&(key, _)| key);
    body.reserve(0, located.len());
    let made = located.into_iter().map(|((block, position, _), action)| {
        let frame = body.frame_at(block, position);
        let probe = match action {
            Action::Count(counter) => body.make(Operation::Increment(CounterId::new(counter as usize)), None, frame),
            Action::OwnCall(callee, values) => body.make_probe(ProbeCall { callee, values }, frame),
            Action::Flag(flag) => body.make(Operation::Flag(first_flag + flag), None, frame),
            Action::Call(callee, values) => body.make_probe(ProbeCall { callee: id_of(callee), values }, frame),
        };
        (block, position, probe)
    });
    let made = made.collect();
    body.place_all(made);
    if body.layout.len() != first_added {
        body.place_added_blocks(first_added);
    }
}

/// `None` for an edge, and for an instruction that has been removed.
fn position(body: &Body, place: Place) -> Option<(BlockId, usize)> {
    let (block, position) = match place {
        Place::Entry => (body.entries[0], 0),
        Place::PartEntry(entry) => (body.entries[entry], 0),
        Place::Start(block) => (block, 0),
        Place::End(block) => (block, usize::MAX),
        Place::Before(id, block) => body.find(id, block)?,
        Place::After(id, block) => body.find(id, block).map(|(block, position)| (block, position + 1))?,
        Place::Edge(..) => return None,
    };
    let last = body.instructions(block).len() - usize::from(body.terminator(block).is_some());
    Some((block, position.min(last).max(body.first_position(block))))
}

/// The blocks that were made to hold probes, so that all the probes of one place share one.
#[derive(Default)]
struct Splitter {
    entries: FxHashMap<usize, BlockId>,
    edges: FxHashMap<(BlockId, u8, Target), Option<BlockId>>,
}

impl Splitter {
    fn locate(&mut self, body: &mut Body, place: Place) -> Option<(BlockId, usize)> {
        let block = match place {
            Place::Entry => return self.locate(body, Place::PartEntry(0)),
            Place::PartEntry(entry) => *self.entries.entry(entry).or_insert_with(|| body.split_entry(entry)),
            Place::Edge(from, _) if matches!(body.flow(from), Flow::Next | Flow::Jump) => from,
            Place::Edge(from, edge) => {
                (*self.edges.entry((from, edge.kind as u8, edge.to)).or_insert_with(|| split(body, from, edge)))?
            }
            _ => return position(body, place),
        };
        position(body, Place::End(block))
    }
}

/// Puts a block on any kind of edge. `None` if an edit has taken the edge away.
fn split(body: &mut Body, from: BlockId, edge: Edge) -> Option<BlockId> {
    if matches!(edge.kind, EdgeKind::Next | EdgeKind::Taken) {
        return body.split_edge(from, edge.kind);
    }
    let last = body.terminator(from)?;
    let frame = body.instruction(last).frame;
    let between = body.push_block_before(edge.to, edge.to.block().map_or(frame, |to| body.blocks[to].frame));
    if edge.to.block().is_some_and(|to| body.first_position(to) != 0) {
        body.insert(between, 0, Operation::BranchTarget, None);
    }
    if let Some(Target::Table(table)) = body.target(last).filter(|_| edge.kind == EdgeKind::Table) {
        let entries = body.tables[table].targets.iter_mut().flatten();
        entries.filter(|to| **to == edge.to).for_each(|to| *to = Target::Block(between));
    } else {
        let mut own = body.frames[frame];
        own.call_site.as_mut()?.landing_pad = Some(between);
        let own = body.frames.push(own);
        body.set_frame(last, own);
    }
    Some(between)
}
