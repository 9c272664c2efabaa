//! Where an increment may stand, and what it costs there. The unit is one plain increment.

use crate::analysis::{FlowGraph, LocalLiveness};
use crate::{BlockId, Body, Register, Target};

use super::placement::Site;

const SAVING_FLAGS: f32 = 5.0;
const EXTRA_JUMP: f32 = 1.5;
/// Breaks ties in favour of blocks that exist.
const EXTRA_BLOCK: f32 = 0.05;

/// A place that some flow passes.
#[derive(Clone, Copy)]
pub enum Passage {
    Block(BlockId),
    /// A new block that `site` puts before `to`. It needs a jump if it cannot be laid out on the way there.
    Between {
        site: Site,
        to: Target,
        needs_jump: bool,
    },
}

pub struct Positions<'a> {
    body: &'a Body,
    flags: LocalLiveness,
    /// No increment may stand where it is live.
    monitor: Option<LocalLiveness>,
}

impl<'a> Positions<'a> {
    pub fn new(body: &'a Body, flow: &FlowGraph) -> Self {
        let monitor = body.uses_monitor.then(|| LocalLiveness::new(body, flow, Register::MONITOR.into()));
        Self { body, flags: LocalLiveness::new(body, flow, body.architecture.increment_clobbers()), monitor }
    }

    pub fn starts_inside_exclusive_pair(&self, block: BlockId) -> bool {
        self.monitor.as_ref().is_some_and(|monitor| monitor.are_live_into(block))
    }

    /// The cheapest site on a passage, and the cost of each run of an increment there. It is infinite if none may run.
    pub fn cheapest(&self, passage: Passage) -> (Site, f32) {
        match passage {
            Passage::Block(block) => {
                let (position, cost) = self.in_block(block);
                (Site::Block { block, position: position as u32 }, cost)
            }
            Passage::Between { site, to: Target::Block(to), .. } if self.starts_inside_exclusive_pair(to) => {
                (site, f32::INFINITY)
            }
            Passage::Between { site, to, needs_jump } => {
                let saves_flags = to.block().is_some_and(|to| self.flags.are_live_into(to));
                (site, increment_cost(saves_flags) + if needs_jump { EXTRA_JUMP } else { EXTRA_BLOCK })
            }
        }
    }

    /// The earliest position is best: a block that crashes has then been counted.
    fn in_block(&self, block: BlockId) -> (usize, f32) {
        let (body, first) = (self.body, self.body.first_position(block));
        let earliest_free = |live: &LocalLiveness| {
            let allowed = first..=body.last_position(block);
            live.free_positions(body, block).filter(|position| allowed.contains(position)).last()
        };
        if let Some(monitor) = &self.monitor {
            return earliest_free(monitor).map_or((first, f32::INFINITY), |position| (position, increment_cost(false)));
        }
        let free = if self.flags.are_live_into(block) { earliest_free(&self.flags) } else { Some(first) };
        (free.unwrap_or(first), increment_cost(free.is_none()))
    }
}

fn increment_cost(saves_flags: bool) -> f32 {
    if saves_flags { 1.0 + SAVING_FLAGS } else { 1.0 }
}
