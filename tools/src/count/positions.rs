//! Where an increment may stand, and what it costs there. The unit is one plain increment.

use regraft_ir::analysis::BlockLiveness;
use regraft_ir::{BlockId, Body, RegisterSet, Target};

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
        from: Option<BlockId>,
        to: Target,
        needs_jump: bool,
    },
}

/// The cheapest site on a passage, and the cost of each run of an increment there.
pub fn cheapest_site(body: &Body, live: &BlockLiveness, passage: Passage) -> (Site, f32) {
    let cost = |live: RegisterSet| if live.intersects(RegisterSet::FLAGS) { 1.0 + SAVING_FLAGS } else { 1.0 };
    match passage {
        Passage::Block(block) => {
            let first = body.first_position(block);
            let is_free = |live: RegisterSet| !live.intersects(RegisterSet::FLAGS);
            // The earliest position is best: a block that crashes has then been counted.
            let free = if is_free(live.live_in(block)) {
                Some((first, RegisterSet::NONE))
            } else {
                let allowed = first..=body.last_position(block);
                live.positions(body, block).filter(|&(at, live)| allowed.contains(&at) && is_free(live)).last()
            };
            let (position, live) = free.unwrap_or((first, RegisterSet::FLAGS));
            (Site::Block { block, position: position as u32 }, cost(live))
        }
        Passage::Between { site, from, to, needs_jump } => {
            let leaving = || from.map_or(RegisterSet::ALL, |from| live.live_out(from));
            let live = to.block().map_or_else(leaving, |to| live.live_in(to));
            (site, cost(live) + if needs_jump { EXTRA_JUMP } else { EXTRA_BLOCK })
        }
    }
}
