//! Where an increment may stand, and what it costs there. The unit is one plain increment.

use regraft_ir::{BlockId, Body, Target};

use super::flags::LiveFlags;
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

/// The cheapest site on a passage, and the cost of each run of an increment there.
pub fn cheapest_site(body: &Body, flags: &LiveFlags, passage: Passage) -> (Site, f32) {
    match passage {
        Passage::Block(block) => {
            let first = body.first_position(block);
            // The earliest position is best: a block that crashes has then been counted.
            let free = if flags.are_live_into(block) {
                let allowed = first..=body.last_position(block);
                flags.free_positions(body, block).filter(|position| allowed.contains(position)).last()
            } else {
                Some(first)
            };
            (Site::Block { block, position: free.unwrap_or(first) as u32 }, increment_cost(free.is_none()))
        }
        Passage::Between { site, to, needs_jump } => {
            let saves_flags = to.block().is_some_and(|to| flags.are_live_into(to));
            (site, increment_cost(saves_flags) + if needs_jump { EXTRA_JUMP } else { EXTRA_BLOCK })
        }
    }
}

fn increment_cost(saves_flags: bool) -> f32 {
    if saves_flags { 1.0 + SAVING_FLAGS } else { 1.0 }
}
