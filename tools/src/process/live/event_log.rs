//! The event log of a live patch. The code that writes it makes no system call, so we size the log, tell that code
//! about its process, and read the clocks for it.

use regraft_injector::requests::{DescribeSurroundings, ReadClocks, Reading, Surroundings};
use regraft_ir::Component;
use regraft_writer::{Abilities, CounterStore, Home};

use super::Process;
use crate::error::Result;

pub fn surroundings(process: &Process) -> Result<Surroundings> {
    process.ask("read", DescribeSurroundings { process: process.id() })
}

/// Makes a store one that the injector maps, with a log that leaves the process room.
pub fn fit(store: &mut CounterStore, component: &Component, process: &Process) -> Result<()> {
    const SMALLEST: u64 = 64 << 10;
    /// A process that may lock any amount would lock the whole log.
    const MOST_LOCKED: u64 = 16 << 20;
    // Counters need nothing of the process, and asking takes a round trip.
    if store.log_size == 0 {
        store.home = Home::Injector(Abilities::default());
        return Ok(());
    }
    let Surroundings { capabilities_2, has_filter, room_to_map, room_to_lock, has_locked_memory, .. } =
        surroundings(process)?;
    store.home = Home::Injector(Abilities { capabilities_2, has_filter });
    let may_lock = has_locked_memory || component.process_traits.locks_memory;
    let room_to_lock = may_lock.then(|| room_to_lock.map_or(MOST_LOCKED, |room| room / 8));
    let room = room_to_map.map(|room| room / 8).into_iter().chain(room_to_lock).min();
    // A power of two seldom changes from run to run, and each size needs a file of its own.
    let size = room.map(|room| 1 << room.max(SMALLEST).ilog2()).filter(|&size| size < store.log_size);
    if let (Some(size), Some((stem, extension))) = (size, store.file_name.rsplit_once('.')) {
        (store.file_name, store.log_size) = (format!("{stem}-{size:x}.{extension}"), size);
    }
    Ok(())
}

/// The words of a log's [`READINGS`](regraft_ir::stored::event_log::READINGS).
pub fn readings(process: &Process) -> Result<Vec<u8>> {
    let words = |Reading { ticks, monotonic }| [ticks, monotonic.as_secs(), monotonic.subsec_nanos().into()];
    Ok(process.ask("read the clocks of", ReadClocks)?.into_iter().flat_map(words).flat_map(u64::to_le_bytes).collect())
}
