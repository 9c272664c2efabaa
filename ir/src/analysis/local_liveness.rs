//! Liveness within one procedure, for the flags or the exclusive monitor.
//!
//! It only steers the placement of counters: the writer decides from whole-component liveness whether a probe must
//! save the flags. Those hardly ever cross a call or a return, and ignoring that makes the analysis many times cheaper.

use super::FlowGraph;
use crate::{Arena, BlockId, Body, RegisterSet};

pub struct LocalLiveness {
    registers: RegisterSet,
    live_in: Arena<BlockId, RegisterSet>,
}

/// Those of `registers` that a block reads before it overwrites them, and those that it never overwrites.
fn read_and_kept(body: &Body, block: BlockId, registers: RegisterSet) -> (RegisterSet, RegisterSet) {
    let (mut read, mut kept) = (RegisterSet::NONE, registers);
    for &id in body.instructions(block) {
        let effects = body.instruction(id).effects.get();
        read |= effects.reads & kept;
        kept -= effects.overwrites;
        if kept.is_empty() {
            break;
        }
    }
    (read, kept)
}

impl LocalLiveness {
    pub fn new(body: &Body, flow: &FlowGraph, registers: RegisterSet) -> Self {
        let mut live_in: Arena<BlockId, _> =
            body.blocks.ids().map(|block| read_and_kept(body, block, registers).0).collect();
        let mut pending: Vec<_> = body.blocks.ids().filter(|&block| !live_in[block].is_empty()).collect();
        while let Some(block) = pending.pop() {
            for &earlier in flow.predecessors(block) {
                let new = (live_in[block] & read_and_kept(body, earlier, registers).1) - live_in[earlier];
                if !new.is_empty() {
                    live_in[earlier] |= new;
                    pending.push(earlier);
                }
            }
        }
        Self { registers, live_in }
    }

    pub fn are_live_into(&self, block: BlockId) -> bool {
        !self.live_in[block].is_empty()
    }

    /// The positions of a block before which none is live, from its end back to its start.
    pub fn free_positions(&self, body: &Body, block: BlockId) -> impl Iterator<Item = usize> {
        let mut live = RegisterSet::NONE;
        body.for_each_edge(block, |edge| live |= edge.to.block().map_or(RegisterSet::NONE, |to| self.live_in[to]));
        let instructions = body.instructions(block);
        (0..=instructions.len()).rev().filter(move |&position| {
            if let Some(&id) = instructions.get(position) {
                live = body.instruction(id).effects.live_before(live);
            }
            !live.intersects(self.registers)
        })
    }
}
