//! Choosing which of a procedure's blocks and edges get a counter.
//!
//! Each block is an arc from the node before it to the node after it, each edge is an arc between blocks, and one
//! node stands for all that is outside the procedure. Every node passes on what it receives. That stays true when
//! two nodes are merged, so flow that cannot be counted is dealt with by merging its ends. Of the arcs that remain,
//! the costliest spanning tree goes uncounted.

use super::Start;
use super::positions::{Passage, Positions};
use super::returns::Callees;
use super::union_find::UnionFind;
use crate::analysis::{FlowGraph, Frequencies, Loops};
use crate::stored::network::{Arc, BlockArc, Network, Node, OUTSIDE};
use crate::{Arena, BlockId, Body, EdgeKind, Flow, Id, Target};

/// Lets the cost of a site decide where the guessed frequency is zero.
const LEAST_FREQUENCY: f32 = 1e-9;

/// Where an increment goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    Block {
        block: BlockId,
        position: u32,
    },
    Edge {
        from: BlockId,
        kind: EdgeKind,
    },
    /// Between the outside and the main entry's block.
    Entry,
}

/// An arc that could be counted.
struct Candidate {
    from: Node,
    to: Node,
    site: Site,
    cost: f32,
    /// Whether a report shows its count. The others only help to derive those.
    is_reported: bool,
}

fn before(block: BlockId) -> Node {
    2 * block.index() as Node + 1
}

fn after(block: BlockId) -> Node {
    before(block) + 1
}

fn destination(target: Target) -> Node {
    target.block().map_or(OUTSIDE, before)
}

/// A procedure's network, and the site of each of its counted arcs in their order. `None` if it cannot be counted
/// without touching memory inside an exclusive pair.
pub fn place(body: &Body, callees: &Callees, start: Start) -> Option<(Network, Vec<Site>)> {
    let (mut graph, flow) = (Graph::new(body, callees), FlowGraph::new(body));
    let positions = Positions::new(body, &flow);
    if start == Start::Anywhere {
        graph.open(body, &positions);
    }
    let candidates = graph.candidates(body, &flow, &positions);
    let choice = Choice::cheapest(&candidates, graph.merged);
    // The writer adds code at entries.
    let is_entered_in_pair = body.entries.iter().any(|&entry| positions.starts_inside_exclusive_pair(entry));
    (choice.cost.is_finite() && !is_entered_in_pair).then(|| network(body, &candidates, choice))
}

struct Graph {
    merged: UnionFind,
    /// How many ways lead into the node before a block, or out of the node after it.
    ways: Vec<u32>,
    /// Whether some block runs on into this one.
    is_run_into: Arena<BlockId, bool>,
    is_other_entry: Arena<BlockId, bool>,
    direct_edges: Vec<(BlockId, EdgeKind, Target)>,
}

impl Graph {
    fn new(body: &Body, callees: &Callees) -> Self {
        let blocks = body.blocks.len();
        let mut this = Self {
            merged: UnionFind::new(2 * blocks + 1),
            ways: vec![0; 2 * blocks + 1],
            is_run_into: Arena::filled(blocks, false),
            is_other_entry: Arena::filled(blocks, false),
            direct_edges: Vec::with_capacity(2 * blocks),
        };
        body.entries[1..].iter().for_each(|&block| this.is_other_entry[block] = true);
        this.add_way(OUTSIDE, before(body.entries[0]));
        for block in body.entries[1..].iter().copied().chain(body.landing_pads()) {
            this.add_uncountable(OUTSIDE, before(block));
        }
        body.code_blocks().for_each(|block| this.add_exits(body, block, callees));
        this
    }

    /// Lets control come and go between any two blocks, so that each needs a counter of its own. Within an exclusive
    /// pair none can stand, so a thread that starts there may put one count off by one.
    fn open(&mut self, body: &Body, positions: &Positions<'_>) {
        for block in body.code_blocks().filter(|&block| !positions.starts_inside_exclusive_pair(block)) {
            let mut leads_into_pair = false;
            body.for_each_edge(block, |edge| {
                leads_into_pair |= edge.to.block().is_some_and(|to| positions.starts_inside_exclusive_pair(to))
            });
            // The entry's own count is that of the arc from outside.
            if block != body.entries[0] {
                self.add_uncountable(OUTSIDE, before(block));
            }
            if !leads_into_pair {
                self.add_uncountable(after(block), OUTSIDE);
            }
        }
    }

    fn returns_to_entry(&self, body: &Body, block: BlockId, to: Target) -> bool {
        to.block().is_some_and(|to| self.is_other_entry[to])
            && (body.flow(block).is_call() || body.flow(block) == Flow::SystemCall)
    }

    fn add_way(&mut self, from: Node, to: Node) {
        self.ways[from as usize] += 1;
        self.ways[to as usize] += 1;
    }

    fn add_uncountable(&mut self, from: Node, to: Node) {
        self.add_way(from, to);
        self.merged.union(from, to);
    }

    fn add_exits(&mut self, body: &Body, block: BlockId, callees: &Callees) {
        body.for_each_edge(block, |edge| match edge.kind {
            // In a running process, a return and a jump to a label at the same address cannot be told apart.
            EdgeKind::Next if self.returns_to_entry(body, block, edge.to) => {
                self.add_uncountable(after(block), destination(edge.to))
            }
            EdgeKind::Next | EdgeKind::Taken => {
                self.add_way(after(block), destination(edge.to));
                self.direct_edges.push((block, edge.kind, edge.to));
                if let (EdgeKind::Next, Target::Block(to)) = (edge.kind, edge.to) {
                    self.is_run_into[to] = true;
                }
            }
            EdgeKind::Table => self.add_uncountable(after(block), destination(edge.to)),
            // An exception leaves through a call that does not return, and comes to its landing pad from outside.
            EdgeKind::Exception => {}
        });
        let flow = body.flow(block);
        let may_leave = match flow {
            Flow::Return | Flow::SystemCall | Flow::Trap => true,
            Flow::Call | Flow::IndirectCall => !callees.returns_once(body, block),
            Flow::IndirectJump => body.jumps_anywhere(block),
            Flow::Next | Flow::Jump | Flow::Branch => false,
        };
        if may_leave || self.ways[after(block) as usize] == 0 {
            self.add_uncountable(after(block), OUTSIDE);
        }
        if flow == Flow::Call
            && let Some(Target::Block(called)) = body.terminator(block).and_then(|call| body.target(call))
        {
            self.add_uncountable(OUTSIDE, before(called));
        }
    }

    /// Whether all that passes a node takes one way, and so also passes the node's block.
    fn has_one_way(&self, node: Node) -> bool {
        node != OUTSIDE && self.ways[node as usize] == 1
    }

    /// The entry comes first, then the blocks, then the edges.
    fn candidates(&mut self, body: &Body, flow: &FlowGraph, positions: &Positions<'_>) -> Vec<Candidate> {
        let frequencies = Frequencies::new(body, flow, &Loops::new(flow));
        let mut candidates = Vec::with_capacity(1 + body.blocks.len() + self.direct_edges.len() / 2);
        let mut add = |from, to, frequency: f32, passage| {
            let (site, cost) = positions.cheapest(passage);
            // Only what is forbidden is infinite, so it goes into the tree before all else.
            let cost = if cost.is_finite() { (cost * frequency.max(LEAST_FREQUENCY)).min(f32::MAX) } else { cost };
            let is_reported = match site {
                Site::Block { block, .. } => body.blocks[block].address().is_some(),
                Site::Edge { .. } => false,
                Site::Entry => true,
            };
            candidates.push(Candidate { from, to, site, cost, is_reported });
        };

        let first = body.entries[0];
        let (to, needs_jump) = (Target::Block(first), self.is_run_into[first]);
        let frequency = if self.has_one_way(before(first)) { f32::INFINITY } else { 1.0 };
        add(OUTSIDE, before(first), frequency, Passage::Between { site: Site::Entry, to, needs_jump });
        for block in body.code_blocks() {
            add(before(block), after(block), frequencies.block(block), Passage::Block(block));
        }
        for &(from, kind, to) in &self.direct_edges {
            if self.has_one_way(after(from)) || self.has_one_way(destination(to)) {
                // A counter in that block says the same, and needs no new block.
                self.merged.union(after(from), destination(to));
            } else {
                let has_no_room_before = |to: BlockId| self.is_run_into[to] || to == first;
                let needs_jump = kind == EdgeKind::Taken && to.block().is_none_or(has_no_room_before);
                let passage = Passage::Between { site: Site::Edge { from, kind }, to, needs_jump };
                add(after(from), destination(to), frequencies.edge(body, from, kind), passage);
            }
        }
        candidates
    }
}

/// Which candidates are counted.
struct Choice {
    is_counted: Vec<bool>,
    /// The graph without the helpers that are not.
    merged: UnionFind,
    cost: f64,
}

impl Choice {
    fn cheapest(candidates: &[Candidate], mut merged: UnionFind) -> Self {
        // Positive floats are in the order of their bits.
        let key = |(index, candidate): (usize, &Candidate)| u64::from(!candidate.cost.to_bits()) << 32 | index as u64;
        let mut keys: Vec<u64> = candidates.iter().enumerate().map(key).collect();
        keys.sort_unstable();
        let costliest_first = keys.iter().map(|&key| key as u32 as usize);
        let with_helpers = Self::off_the_tree(candidates, costliest_first.clone(), merged.clone());
        let mut helpers =
            candidates.iter().zip(&with_helpers.is_counted).filter(|(candidate, _)| !candidate.is_reported);
        if !helpers.any(|(_, &is_counted)| is_counted) {
            return with_helpers;
        }
        // The tree is the best way to learn every edge's count, but one block's counter can replace several edges'.
        for helper in candidates.iter().filter(|candidate| !candidate.is_reported) {
            merged.union(helper.from, helper.to);
        }
        let without = Self::off_the_tree(candidates, costliest_first, merged);
        if without.cost <= with_helpers.cost { without } else { with_helpers }
    }

    /// Kruskal's algorithm.
    fn off_the_tree(candidates: &[Candidate], order: impl Iterator<Item = usize>, merged: UnionFind) -> Self {
        let mut connected = merged.clone();
        let mut this = Self { is_counted: vec![false; candidates.len()], merged, cost: 0.0 };
        for index in order {
            let Candidate { from, to, cost, is_reported, .. } = candidates[index];
            if connected.union(from, to) {
                if !is_reported {
                    this.merged.union(from, to);
                }
            // A cycle that passes no reported arc changes no count.
            } else if is_reported || this.merged.find(from) != this.merged.find(to) {
                this.is_counted[index] = true;
                this.cost += f64::from(cost);
            }
        }
        this
    }
}

/// Keeps only what a report needs: the entry, the original blocks, and the helpers that are counted.
fn network(body: &Body, candidates: &[Candidate], choice: Choice) -> (Network, Vec<Site>) {
    let Choice { is_counted, mut merged, .. } = choice;
    let mut blocks = Vec::with_capacity(body.blocks.len());
    blocks.extend(candidates.iter().enumerate().filter_map(|(index, candidate)| match candidate.site {
        Site::Block { block, .. } => Some((body.blocks[block].address()?, block, index)),
        Site::Edge { .. } | Site::Entry => None,
    }));
    blocks.sort_unstable();

    let mut numbers: Vec<Option<Node>> = vec![None; 2 * body.blocks.len() + 1];
    numbers[merged.find(OUTSIDE) as usize] = Some(OUTSIDE);
    let mut latest = OUTSIDE;
    let mut sites = Vec::with_capacity(is_counted.iter().filter(|&&is_counted| is_counted).count());
    let mut keep = |index: usize| {
        let Candidate { from, to, site, .. } = candidates[index];
        let [from, to] = [from, to].map(|node| {
            *numbers[merged.find(node) as usize].get_or_insert_with(|| {
                latest += 1;
                latest
            })
        });
        sites.extend(is_counted[index].then_some(site));
        Arc { from, to, is_counted: is_counted[index] }
    };
    let entry = keep(0);
    let blocks = blocks.into_iter().map(|(address, block, index)| BlockArc {
        address,
        size: body.blocks[block].size(),
        instructions: body.instructions(block).len() as u32,
        arc: keep(index),
    });
    let blocks = blocks.collect();
    let helpers = (0..candidates.len()).filter(|&index| is_counted[index] && !candidates[index].is_reported);
    let helpers = helpers.map(keep).collect();
    (Network { entry, blocks, helpers }, sites)
}
