//! Going through glibc's chunks.
//!
//! A chunk starts with two words: the size of the chunk before, if that is free, and its own size with three flags.
//! The block follows, and runs on into the next chunk's first word.

use std::collections::HashSet;
use std::ops::Range;

use regraft_injector::reflect::{Backing, Region};

use super::arenas::Arena;
use super::blocks::{Block, Blocks};
use super::{Damage, read_words};
use crate::{ProcessAddress, Result, Snapshot};

pub const HEADER: u64 = 16;
pub const SMALLEST_CHUNK: u64 = 32;
const PREVIOUS_IN_USE: u64 = 1;
const MAPPED: u64 = 2;
const FLAGS: u64 = 7;
/// Other arenas than the main one grow by heaps of this size and alignment.
const HEAP_SIZE: u64 = 64 << 20;

#[derive(Default)]
pub struct Heap {
    pub blocks: Blocks,
    /// Whatever is in these and in no block is the allocator's.
    pub walked: Ranges,
    /// The parts of heaps in which no chunk is known.
    pub unwalked: Ranges,
    pub damage: Vec<Damage>,
    pub warnings: Vec<String>,
}

/// Sorted and apart.
#[derive(Default)]
pub struct Ranges(pub Vec<Range<u64>>);

impl Ranges {
    pub fn contains(&self, address: u64) -> bool {
        self.around(address).is_some()
    }

    fn around(&self, address: u64) -> Option<&Range<u64>> {
        self.0.get(self.0.partition_point(|range| range.end <= address)).filter(|range| range.start <= address)
    }

    fn covers(&self, addresses: Range<u64>) -> bool {
        self.around(addresses.start).is_some_and(|range| addresses.end <= range.end)
    }
}

/// Chunks that follow each other, from the first to a last header: the top chunk's, or an end mark.
struct Stretch {
    first: u64,
    last: u64,
    /// With the allocator's own records, and the free space at its end.
    whole: Range<u64>,
}

pub fn walk(snapshot: &Snapshot, arenas: &[Arena]) -> Result<Heap> {
    let (mut heap, mut list) = (Heap::default(), Vec::new());
    let (anonymous, mut seen) = (anonymous_memory(snapshot), HashSet::new());
    let mut stretches: Vec<_> =
        arenas.iter().flat_map(|arena| stretches(snapshot, arena, &anonymous, &mut seen, &mut heap)).collect();
    let saved: Vec<_> = snapshot.state().regions.iter().flat_map(|region| &region.saved).collect();
    stretches.sort_by_key(|stretch| stretch.first);
    stretches.dedup_by(|stretch, before| stretch.whole.start < before.whole.end);
    for stretch in &stretches {
        let mut walker = Walker {
            stretch,
            list: &mut list,
            next: stretch.first,
            is_done: false,
            previous: 0,
            wants_word: false,
            trouble: None,
        };
        // A header is never all zeros, so none is in the pages that were not saved.
        let (start, end) = (ProcessAddress(stretch.first).align_down(4096), ProcessAddress(stretch.last + HEADER));
        let inside =
            saved[saved.partition_point(|part| part.end <= start)..].iter().take_while(|part| part.start < end);
        let parts: Vec<_> = inside.map(|part| part.start.max(start)..part.end.min(end)).collect();
        snapshot.each_piece(&parts, |address, bytes| {
            walker.feed(address.0, bytes);
            Ok(())
        })?;
        walker.conclude(&mut heap);
    }
    mapped_chunks(snapshot, &stretches, &anonymous, &mut list)?;
    heap.blocks = Blocks::new(list);
    Ok(heap)
}

/// `seen` has the starts of the heaps that any arena has named.
fn stretches(
    snapshot: &Snapshot,
    arena: &Arena,
    anonymous: &Ranges,
    seen: &mut HashSet<u64>,
    heap: &mut Heap,
) -> Vec<Stretch> {
    let Some(top) = arena.top else { return Vec::new() };
    if arena.is_main && !arena.is_contiguous {
        heap.warnings.push("its main arena could not grow by sbrk and lies in pieces, which were not searched".into());
        return Vec::new();
    }
    let found = if arena.is_main {
        main_stretch(snapshot, arena, top).map(|it| vec![it])
    } else {
        heaps(snapshot, arena, top, seen)
    };
    let is_sound = |stretch: &Stretch| {
        (stretch.whole.start..=stretch.last).contains(&stretch.first)
            && stretch.last.is_multiple_of(HEADER)
            && stretch.last < stretch.whole.end
            && stretch.last.checked_add(HEADER).is_some_and(|end| anonymous.covers(stretch.first..end))
    };
    found.filter(|found| found.iter().all(is_sound)).unwrap_or_else(|| {
        heap.damage
            .push(Damage::new(top.wrapping_add(HEADER), "the free space at an arena's end has an impossible size"));
        Vec::new()
    })
}

/// The arena has counted all that it took since its first chunk.
fn main_stretch(snapshot: &Snapshot, arena: &Arena, top: u64) -> Option<Stretch> {
    let [_, size] = read_words(snapshot, top)?;
    let end = top.checked_add(size & !FLAGS)?;
    let start = end.checked_sub(arena.system_bytes)?;
    Some(Stretch { first: start.checked_next_multiple_of(HEADER)?, last: top, whole: start..end })
}

/// Each heap starts with its arena, the heap before it, and its size. The first one then holds the arena.
fn heaps(snapshot: &Snapshot, arena: &Arena, top: u64, seen: &mut HashSet<u64>) -> Option<Vec<Stretch>> {
    let (mut stretches, mut start) = (Vec::new(), top & !(HEAP_SIZE - 1));
    while start != 0 {
        let [owner, before, size] = read_words(snapshot, start)?;
        if owner != arena.addresses.start || size > HEAP_SIZE || !start.is_multiple_of(HEAP_SIZE) || !seen.insert(start)
        {
            return None;
        }
        let end = start.checked_add(HEAP_SIZE)?;
        let first = if before == 0 { arena.addresses.end } else { start + arena.addresses.start % HEAP_SIZE };
        let last = if stretches.is_empty() { top } else { (start + size).checked_sub(HEADER)? };
        stretches.push(Stretch { first: first.checked_next_multiple_of(HEADER)?, last, whole: start..end });
        start = before;
    }
    Some(stretches)
}

pub fn is_anonymous_region(region: &Region) -> bool {
    region.backing == Backing::Zeros && region.mapping.inode == 0 && !region.mapping.is_shared
}

fn anonymous_memory(snapshot: &Snapshot) -> Ranges {
    let regions = snapshot.state().regions.iter().filter(|region| is_anonymous_region(region));
    let mappings: Vec<_> = regions.map(|region| &region.mapping).collect();
    let runs = mappings.chunk_by(|one, next| one.end == next.start);
    Ranges(runs.map(|run| run[0].start.0..run[run.len() - 1].end.0).collect())
}

const OVERWRITTEN: &str = "its size has been overwritten, perhaps from the block before it";

enum Trouble {
    Damage(&'static str),
    /// Two small chunks mark where someone else has called `sbrk`.
    ForeignBreak,
}

struct Walker<'a> {
    stretch: &'a Stretch,
    list: &'a mut Vec<Block>,
    next: u64,
    is_done: bool,
    /// The size of the chunk before, which is the last block in the list.
    previous: u64,
    /// That block starts with the next piece.
    wants_word: bool,
    trouble: Option<Trouble>,
}

impl Walker<'_> {
    fn feed(&mut self, start: u64, bytes: &[u8]) {
        let word =
            |address: u64| Some(u64::from_le_bytes(*bytes.get(address.checked_sub(start)? as usize..)?.first_chunk()?));
        if let Some(block) = self.list.last_mut().filter(|_| std::mem::take(&mut self.wants_word)) {
            block.first_word = word(block.address).unwrap_or(0);
        }
        while let (false, None, Some(before), Some(field)) =
            (self.is_done, &self.trouble, word(self.next), word(self.next + 8))
        {
            let (chunk, size, room) = (self.next, field & !FLAGS, self.stretch.last - self.next);
            let is_end_mark = room == 0 && size == 0;
            self.trouble = match size {
                HEADER if room > HEADER => Some(Trouble::ForeignBreak),
                _ if room != 0 && (size == 0 || size > room || size % HEADER != 0 || field & MAPPED != 0) => {
                    Some(Trouble::Damage(OVERWRITTEN))
                }
                _ if field & PREVIOUS_IN_USE == 0 && before != self.previous => {
                    Some(Trouble::Damage("it disagrees with the block before it about that one's size"))
                }
                _ => None,
            };
            if matches!(self.trouble, Some(Trouble::Damage(_))) {
                return;
            }
            // The chunk before an end mark is only a fence.
            if self.previous != 0 && (field & PREVIOUS_IN_USE == 0 || is_end_mark) {
                self.list.pop();
            }
            if room == 0 {
                self.is_done = true;
            } else if self.trouble.is_none() {
                let first_word = word(chunk + HEADER);
                self.list.push(Block {
                    address: chunk + HEADER,
                    size: size - 8,
                    first_word: first_word.unwrap_or(0),
                    is_free: false,
                });
                (self.next, self.previous, self.wants_word) = (chunk + size, size, first_word.is_none());
            }
        }
    }

    fn conclude(self, heap: &mut Heap) {
        if self.is_done {
            return heap.walked.0.push(self.stretch.whole.clone());
        }
        match self.trouble.unwrap_or(Trouble::Damage(OVERWRITTEN)) {
            Trouble::Damage(description) => heap.damage.push(Damage::new(self.next + HEADER, description)),
            Trouble::ForeignBreak => heap
                .warnings
                .push(format!("something else called sbrk, so the heap after {:#x} was not searched", self.next)),
        }
        heap.walked.0.push(self.stretch.whole.start..self.next);
        heap.unwalked.0.push(self.next..self.stretch.whole.end);
    }
}

/// A large block has a mapping of its own, which the kernel may have merged with its neighbours.
fn mapped_chunks(snapshot: &Snapshot, stretches: &[Stretch], anonymous: &Ranges, list: &mut Vec<Block>) -> Result<()> {
    let (state, mut resume_at) = (snapshot.state(), 0);
    let heap_at = |address| {
        stretches.get(stretches.partition_point(|it| it.whole.end <= address)).filter(|it| it.whole.start <= address)
    };
    let regions = state
        .regions
        .iter()
        .filter(|it| is_anonymous_region(it) && it.mapping.protection.write && it.mapping.name != b"[stack]");
    let is_one_heap = |part: &Range<ProcessAddress>| {
        heap_at(part.end.0 - 1).is_some_and(|it| it.whole.start <= part.start.0.saturating_add(4095))
    };
    let parts: Vec<_> = regions
        .flat_map(|region| region.saved.iter().cloned())
        .filter(|part| !part.is_empty() && !is_one_heap(part))
        .collect();
    snapshot.each_piece(&parts, |start, bytes| {
        for (index, page) in bytes.chunks(state.page_size as usize).enumerate() {
            let address = start.0 + index as u64 * state.page_size;
            let Some(&[0, field, first_word]) =
                page.as_chunks::<8>().0.first_chunk::<3>().map(|it| it.map(u64::from_le_bytes)).as_ref()
            else {
                continue;
            };
            let size = field & !FLAGS;
            let is_chunk =
                field & FLAGS == MAPPED && size != 0 && size.is_multiple_of(state.page_size) && address >= resume_at;
            if is_chunk
                && heap_at(address).is_none()
                && address.checked_add(size).is_some_and(|end| anonymous.covers(address..end))
            {
                list.push(Block { address: address + HEADER, size: size - HEADER, first_word, is_free: false });
                resume_at = address + size;
            }
        }
        Ok(())
    })
}
