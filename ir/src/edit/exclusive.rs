//! Making the paths through an exclusive pair visible after its end.
//!
//! No probe may stand between an exclusive load and its store. Where paths part and meet again in there, nothing
//! outside tells them apart, so each gets its own copy of the rest of the pair. A report adds the copies up.

use crate::analysis::{FlowGraph, LocalLiveness};
use crate::{BlockId, Body, EdgeKind, Register, Target};

/// A loop inside a pair would be copied for ever.
const MOST_COPIES: usize = 32;

impl Body {
    pub fn separate_exclusive_paths(&mut self) {
        for _ in 0..MOST_COPIES {
            let Some((from, kind, join)) = second_way_into_a_pairs_block(self) else { return };
            let copy = Target::Block(self.duplicate_block(join));
            match self.terminator(from).filter(|_| kind == EdgeKind::Taken) {
                Some(branch) => self.retarget(branch, copy),
                None => self.blocks[from].next = Some(copy),
            }
        }
    }
}

fn second_way_into_a_pairs_block(body: &Body) -> Option<(BlockId, EdgeKind, BlockId)> {
    let monitor = LocalLiveness::new(body, &FlowGraph::new(body), Register::MONITOR.into());
    let mut ways = Vec::new();
    for from in body.code_blocks() {
        body.for_each_edge(from, |edge| {
            let to = edge.to.block().filter(|&to| monitor.are_live_into(to));
            ways.extend(
                to.filter(|_| matches!(edge.kind, EdgeKind::Next | EdgeKind::Taken)).map(|to| (from, edge.kind, to)),
            );
        });
    }
    // The way that runs on keeps the original, which follows it in the layout.
    ways.sort_by_key(|&(_, kind, to)| (to, kind != EdgeKind::Next));
    ways.windows(2).find(|pair| pair[0].2 == pair[1].2).map(|pair| pair[1])
}
