//! The free blocks that glibc leaves marked as in use: those in its fast bins, and in each thread's cache.

use std::collections::HashSet;

use regraft_injector::ProcessAddress;

use super::arenas::Arena;
use super::blocks::Block;
use super::walk::{HEADER, Heap, SMALLEST_CHUNK};
use super::{Damage, read_words, words};
use crate::error::Result;
use crate::process::reflect::Snapshot;

/// How a thread's cache is laid out: a number for each bin, and then each bin's first block.
struct Layout {
    block_size: u64,
    bins: usize,
    number_size: usize,
    /// The numbers count the blocks, not the room for more.
    counts_blocks: bool,
}

/// From glibc 2.26, 2.30 and 2.42 on. 2.43 may ask for a larger block than it needs.
const LAYOUTS: [Layout; 4] = [
    Layout { block_size: 584, bins: 64, number_size: 1, counts_blocks: true },
    Layout { block_size: 648, bins: 64, number_size: 2, counts_blocks: true },
    Layout { block_size: 760, bins: 76, number_size: 2, counts_blocks: false },
    Layout { block_size: 776, bins: 76, number_size: 2, counts_blocks: false },
];
/// The bins that each hold one size.
const EXACT_BINS: usize = 64;

pub fn mark_free(snapshot: &Snapshot, arenas: &[Arena], heap: &mut Heap) -> Result<()> {
    let unwalked = &mut HashSet::new();
    for arena in arenas {
        for &chunk in arena.fast_bins.iter().filter(|&&chunk| chunk != 0) {
            follow(snapshot, heap, (arena.addresses.start, chunk), HEADER, unwalked);
        }
    }
    let is_candidate = |size| LAYOUTS.iter().any(|layout| layout.block_size == size);
    let candidates = heap.blocks.list.iter().filter(|block| is_candidate(block.size));
    let parts: Vec<_> = candidates.map(|it| ProcessAddress(it.address)..ProcessAddress(it.address + it.size)).collect();
    let mut lists = Vec::new();
    snapshot.each_piece(&parts, &mut |address, bytes| {
        lists.extend(cached_lists(heap, address, bytes).unwrap_or_default());
        Ok(())
    })?;
    heap.has_cache = !lists.is_empty();
    lists.into_iter().for_each(|start| follow(snapshot, heap, start, 0, unwalked));
    Ok(())
}

/// Whether lost blocks are in truth free, in a cache that was not recognised. Each cached block starts with a link that
/// is mixed with its address, and then has the process's one random key, which `malloc` clears.
pub fn has_unknown_cache(snapshot: &Snapshot, heap: &Heap, is_lost: impl Fn(usize) -> bool) -> bool {
    const MOST_TRIED: usize = 64;
    let blocks = &heap.blocks;
    let is_linked = |block: &&Block| {
        let next = block.first_word ^ block.address >> 12;
        next == 0 || blocks.starting_at(next).is_some_and(|next| blocks.list[next].size == block.size)
    };
    // Where any cache with blocks in it was recognised, the layout is known.
    let lost =
        blocks.list.iter().enumerate().filter(|&(index, block)| !heap.has_cache && !block.is_free && is_lost(index));
    let keys = lost.map(|(_, block)| block).filter(is_linked).take(MOST_TRIED);
    let keys = keys.filter_map(|block| read_words(snapshot, block.address).map(|[_, key]| key));
    let mut seen = HashSet::new();
    keys.filter(|key| (16..=48).contains(&key.count_ones()) && key >> 48 != 0).any(|key| !seen.insert(key))
}

/// Its address with the first block of each list, if this block is a cache. Each of its pointers must lead to the size
/// for its place.
fn cached_lists(heap: &Heap, address: ProcessAddress, bytes: &[u8]) -> Option<Vec<(u64, u64)>> {
    let layout = LAYOUTS.iter().find(|layout| layout.block_size == bytes.len() as u64)?;
    let (numbers, entries) = bytes.split_at(layout.bins * layout.number_size);
    let (mut firsts, mut disagreements) = (Vec::new(), 0);
    let most_room = numbers.chunks(layout.number_size).max_by_key(|number| (number.last(), number[0]))?;
    for (bin, ((_, first), number)) in words(address, entries).zip(numbers.chunks(layout.number_size)).enumerate() {
        let is_counted = number.iter().any(|&byte| byte != 0);
        let says_empty = if layout.counts_blocks { !is_counted } else { number == most_room && is_counted };
        disagreements += usize::from(says_empty != (first == 0));
        let size = heap.blocks.starting_at(first).map(|index| heap.blocks.list[index].size);
        match size {
            _ if first == 0 || heap.unwalked.contains(first) => {}
            Some(size) if size + 8 == SMALLEST_CHUNK + HEADER * bin as u64 => {}
            Some(size) if bin >= EXACT_BINS && size + 8 >= SMALLEST_CHUNK + HEADER * EXACT_BINS as u64 => {}
            _ => return None,
        }
        firsts.extend((first != 0).then_some((address.0, first)));
    }
    // A thread may have been stopped between changing a list and its number.
    (disagreements <= 1 && disagreements < firsts.len()).then_some(firsts)
}

/// Marks a list whose links point `lead` bytes before each block. Since 2.32 a link is mixed with its own address.
/// `start` is what holds the list, and its first link. Where there are no blocks to mark, `unwalked` notes what
/// has been seen.
fn follow(snapshot: &Snapshot, heap: &mut Heap, start: (u64, u64), lead: u64, unwalked: &mut HashSet<u64>) {
    let (mut holder, mut link) = start;
    while link != 0 {
        let address = link.wrapping_add(lead);
        let word = match heap.blocks.starting_at(address) {
            Some(index) if heap.blocks.list[index].is_free => {
                return heap.damage.push(Damage::new(address, "it has been freed twice"));
            }
            Some(index) => {
                heap.blocks.list[index].is_free = true;
                heap.blocks.list[index].first_word
            }
            None if heap.unwalked.contains(address) => match snapshot.word(ProcessAddress(address)) {
                Some(word) if unwalked.insert(address) => word,
                _ => return,
            },
            // An arena that was not walked at all has been reported.
            None if heap.blocks.holding(holder).is_none() && !heap.walked.contains(address) => return,
            None => return heap.damage.push(Damage::new(holder, "it is free, and has been written to since")),
        };
        let is_link = |link: &u64| {
            let address = link.wrapping_add(lead);
            *link == 0
                || heap.blocks.starting_at(address).is_some()
                || heap.unwalked.contains(address) && address.is_multiple_of(HEADER)
        };
        (holder, link) = (address, Some(word ^ address >> 12).filter(is_link).unwrap_or(word));
    }
}
