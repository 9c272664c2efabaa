//! Following pointers from the roots: registers, stacks, variables, and all other memory that is not the heap.

use std::collections::HashSet;
use std::ops::Range;

use regraft_injector::reflect::{Backing, State};

use super::arenas::Arena;
use super::walk::{HEADER, Heap, is_anonymous_region};
use super::words;
use crate::{Error, ErrorKind, ProcessAddress, Result, Snapshot};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Reached,
    Lost,
    /// Only lost blocks point to it.
    LostIndirectly,
}

pub struct Marks {
    /// Of each block.
    pub fates: Vec<Fate>,
    pub other_bytes: u64,
}

/// The pointers between blocks. Those of a block follow each other, since memory is read in order.
#[derive(Default)]
struct Graph {
    starts: Vec<usize>,
    targets: Vec<u32>,
}

impl Graph {
    fn add(&mut self, from: usize, to: usize) {
        self.starts.resize(from + 1, self.targets.len());
        self.targets.push(to as u32);
    }

    fn targets_of(&self, block: usize) -> &[u32] {
        let start = |block| self.starts.get(block).copied().unwrap_or(self.targets.len());
        &self.targets[start(block)..start(block + 1)]
    }
}

pub fn mark(snapshot: &Snapshot, arenas: &[Arena], heap: &Heap) -> Result<Marks> {
    let (state, blocks) = (snapshot.state(), &heap.blocks);
    if let Some(region) = state.regions.iter().find(|region| region.backing == Backing::Omitted) {
        let message = format!(
            "{snapshot} lacks the memory at {}, which may point to any block; dump with --all",
            region.mapping.start
        );
        return Err(Error::new(ErrorKind::Read, message));
    }
    let mut dead: Vec<_> = arenas.iter().filter(|arena| arena.is_main).map(|arena| arena.addresses.clone()).collect();
    dead.extend(heap.walked.0.iter().cloned().chain(unused_stacks(state)));
    dead.sort_by_key(|part| part.start);
    let is_dead =
        |place| dead[..dead.partition_point(|part| part.start <= place)].last().is_some_and(|part| place < part.end);

    let (mut fates, mut graph, mut pending) = (vec![Fate::Lost; blocks.list.len()], Graph::default(), Vec::new());
    let mut reach = |block: usize, pending: &mut Vec<u32>| {
        if std::mem::replace(&mut fates[block], Fate::Reached) != Fate::Reached {
            pending.push(block as u32);
        }
    };
    let registers = state.threads.iter().flat_map(|thread| &thread.register_sets);
    for (_, value) in registers.flat_map(|(_, bytes)| words(ProcessAddress(0), bytes)) {
        // The allocator itself knows a block by its header.
        let held = blocks.holding(value).into_iter().chain(blocks.starting_at(value.wrapping_add(HEADER)));
        held.for_each(|block| reach(block, &mut pending));
    }
    let regions = state.regions.iter().filter(|region| matches!(region.backing, Backing::Zeros | Backing::ChangedFile));
    let parts: Vec<_> = regions.flat_map(|region| region.saved.iter().cloned()).collect();
    // The processor may ignore a pointer's top byte, and programs then keep a tag there.
    let mask = if state.is_aarch64 { u64::MAX >> 8 } else { u64::MAX };
    snapshot.each_piece(&parts, |address, bytes| {
        for (place, target) in
            words(address, bytes).filter_map(|(place, value)| Some((place, blocks.holding(value & mask)?)))
        {
            match blocks.holding(place) {
                Some(source) if source != target && !blocks.list[source].is_free => graph.add(source, target),
                None if !is_dead(place) => reach(target, &mut pending),
                _ => {}
            }
        }
        Ok(())
    })?;
    while let Some(block) = pending.pop() {
        graph.targets_of(block as usize).iter().for_each(|&target| reach(target as usize, &mut pending));
    }
    // No block that is reached points to one that is not.
    for &target in &graph.targets {
        if fates[target as usize] == Fate::Lost {
            fates[target as usize] = Fate::LostIndirectly;
        }
    }
    Ok(Marks { fates, other_bytes: other_bytes(state, heap) })
}

/// What lies below a stack pointer is left over from calls that have returned. Only a mapping that is plainly one
/// thread's stack is trimmed so.
fn unused_stacks(state: &State) -> Vec<Range<u64>> {
    let red_zone = u64::from(state.architecture().convention().red_zone);
    let mut pointers: Vec<_> =
        state.threads.iter().filter_map(|thread| thread.stack_pointer(state.architecture())).collect();
    pointers.sort_unstable();
    let unused = |&pointer: &ProcessAddress| {
        let mapping = &state.region_at(pointer)?.mapping;
        let guard = state
            .region_at(mapping.start.offset(-1))
            .filter(|below| !below.mapping.protection.read && below.mapping.size() <= 1 << 20);
        let users =
            pointers.partition_point(|&it| it < mapping.end) - pointers.partition_point(|&it| it < mapping.start);
        (users == 1 && (mapping.name == b"[stack]" || guard.is_some()))
            .then(|| mapping.start.0..pointer.0.saturating_sub(red_zone))
    };
    pointers.iter().filter_map(unused).collect()
}

fn other_bytes(state: &State, heap: &Heap) -> u64 {
    let stacks = state.threads.iter().filter_map(|thread| state.region_at(thread.stack_pointer(state.architecture())?));
    let stacks: HashSet<_> = stacks.map(|region| region.mapping.start).collect();
    let anonymous = state
        .regions
        .iter()
        .filter(|it| is_anonymous_region(it) && !stacks.contains(&it.mapping.start))
        .flat_map(|region| &region.saved);
    let is_heap = |last: u64| heap.blocks.holding(last).is_some() || heap.walked.contains(last);
    anonymous.filter(|part| !is_heap(part.end.0.wrapping_sub(1))).map(|part| part.end - part.start).sum()
}
