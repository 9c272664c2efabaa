//! A live patch's logger makes no system call, so it is told what it needs, and the clocks are read for it.

use regraft_injector::requests::{DescribeSurroundings, ReadClocks, Reading, Surroundings};
use regraft_writer::{Abilities, LivePatch};

use super::Process;
use crate::Result;

fn surroundings(process: &Process) -> Result<Surroundings> {
    process.ask("read", DescribeSurroundings { process: process.id() })
}

pub fn abilities(process: &Process) -> Result<Abilities> {
    let Surroundings { capabilities_2, has_filter, .. } = surroundings(process)?;
    Ok(Abilities { capabilities_2, has_filter })
}

pub fn introduce(process: &Process, patch: &mut LivePatch) -> Result<()> {
    if patch.has_logger() {
        let Surroundings { own_id, stack_top, .. } = surroundings(process)?;
        patch.introduce(own_id, stack_top);
    }
    Ok(())
}

/// The words of a log's [`READINGS`](regraft_ir::event_log::READINGS).
pub fn readings(process: &Process) -> Result<Vec<u8>> {
    let words = |Reading { ticks, monotonic }| [ticks, monotonic.as_secs(), monotonic.subsec_nanos().into()];
    Ok(process.ask("read the clocks of", ReadClocks)?.into_iter().flat_map(words).flat_map(u64::to_le_bytes).collect())
}
