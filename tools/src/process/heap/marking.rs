//! Following pointers from the roots: registers, what the kernel keeps, and all memory that is not the heap.

use regraft_injector::ProcessAddress;
use regraft_injector::reflect::Backing;
use regraft_ir::Architecture;

use super::arenas::Arena;
use super::walk::{HEADER, Heap, Ranges};
use super::words;
use crate::error::{Result, bail};
use crate::process::reflect::Snapshot;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Reached,
    Lost,
    /// Only lost blocks point to it.
    LostIndirectly,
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

/// Gives the fate of each block. What is in `dead_stacks` keeps none.
pub fn mark(snapshot: &Snapshot, arenas: &[Arena], heap: &Heap, dead_stacks: &Ranges) -> Result<Vec<Fate>> {
    let (state, blocks) = (snapshot.state(), &heap.blocks);
    if let Some(region) = state.regions.iter().find(|region| region.backing == Backing::Omitted) {
        let start = region.mapping.start;
        bail!(Read, "{snapshot} lacks the memory at {start}, which may point to any block; dump with --all");
    }
    let main = arenas.iter().filter(|arena| arena.is_main).map(|arena| arena.addresses.clone());
    let dead = Ranges::new([&Vec::from_iter(main)[..], &heap.walked.0, &heap.mapped.0, &dead_stacks.0].concat());
    let has_stack_in_heap = dead_stacks.0.iter().any(|stack| blocks.holding(stack.start).is_some());

    let (mut fates, mut graph, mut pending) = (vec![Fate::Lost; blocks.list.len()], Graph::default(), Vec::new());
    let mut reach = |block: usize, pending: &mut Vec<u32>| {
        if std::mem::replace(&mut fates[block], Fate::Reached) != Fate::Reached {
            pending.push(block as u32);
        }
    };
    state.words_in_kernel().into_iter().filter_map(|it| blocks.holding(it)).for_each(|it| reach(it, &mut pending));
    for (_, bytes) in state.threads.iter().flat_map(|thread| &thread.register_sets) {
        for (_, value) in words(ProcessAddress(0), bytes) {
            // The allocator itself knows a block by its header.
            let by_header = blocks.starting_at(value.wrapping_add(HEADER));
            blocks.holding(value).into_iter().chain(by_header).for_each(|block| reach(block, &mut pending));
        }
    }
    let parts = state.saved(&|region| matches!(region.backing, Backing::Zeros | Backing::ChangedFile));
    // The processor may ignore a pointer's top byte, and programs then keep a tag there.
    let mask = match state.architecture() {
        Architecture::X86_64 => u64::MAX,
        Architecture::Aarch64 => u64::MAX >> 8,
    };
    snapshot.each_piece(&parts, &mut |address, bytes| {
        for (place, value) in words(address, bytes) {
            let Some(target) = blocks.holding(value & mask) else { continue };
            match blocks.holding(place) {
                Some(_) if has_stack_in_heap && dead_stacks.contains(place) => {}
                Some(source) if source != target && !blocks.list[source].is_free => graph.add(source, target),
                None if !dead.contains(place) => reach(target, &mut pending),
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
    Ok(fates)
}
