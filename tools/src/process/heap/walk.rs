//! Going through glibc's chunks.
//!
//! A chunk starts with two words: the size of the chunk before, if that is free, and its own size with three flags.
//! The block follows, and runs on into the next chunk's first word.

use std::collections::HashSet;
use std::ops::Range;

use regraft_injector::ProcessAddress;
use regraft_injector::reflect::{Backing, Region};

use super::arenas::Arena;
use super::blocks::{Block, Blocks};
use super::{Damage, mapped, read_words};
use crate::error::Result;
use crate::process::reflect::Snapshot;

pub const HEADER: u64 = 16;
pub const SMALLEST_CHUNK: u64 = 32;
const PREVIOUS_IN_USE: u64 = 1;
pub const MAPPED: u64 = 2;
pub const FLAGS: u64 = 7;
/// Other arenas than the main one grow by heaps of one size and alignment: the usual one, or four huge pages.
const HEAP_SIZES: [u64; 6] = [64 << 20, 8 << 20, 256 << 10, 128 << 20, 2 << 30, 4 << 30];

#[derive(Default)]
pub struct Heap {
    pub blocks: Blocks,
    /// Whatever is in these and in no block is the allocator's.
    pub walked: Ranges,
    /// The parts of heaps in which no chunk is known.
    pub unwalked: Ranges,
    /// The mappings of large blocks.
    pub mapped: Ranges,
    /// The process's private anonymous memory, in which all of it must lie.
    pub anonymous: Ranges,
    /// The starts of the heaps that any arena has named.
    starts: HashSet<u64>,
    /// What looks like the records of threads.
    pub landmarks: Vec<u64>,
    /// A thread's cache of free blocks was found, and was not empty.
    pub has_cache: bool,
    pub damage: Vec<Damage>,
    /// Why parts of it could not be searched.
    pub gaps: Vec<String>,
}

/// Sorted and apart.
#[derive(Default)]
pub struct Ranges(pub Vec<Range<u64>>);

impl Ranges {
    /// Joins those that overlap.
    pub fn new(mut ranges: Vec<Range<u64>>) -> Self {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_by_cached_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let is_joined = next.start < kept.end;
            kept.end = if is_joined { kept.end.max(next.end) } else { kept.end };
            is_joined
        });
        Self(ranges)
    }

    /// How many bytes of `addresses` they hold.
    pub fn overlap(&self, addresses: Range<u64>) -> u64 {
        let rest = self.0[self.0.partition_point(|range| range.end <= addresses.start)..].iter();
        let inside = rest.take_while(|range| range.start < addresses.end);
        inside.map(|range| range.end.min(addresses.end) - range.start.max(addresses.start)).sum()
    }

    pub fn contains(&self, address: u64) -> bool {
        self.around(address).is_some()
    }

    pub fn around(&self, address: u64) -> Option<&Range<u64>> {
        self.0.get(self.0.partition_point(|range| range.end <= address)).filter(|range| range.start <= address)
    }

    pub fn covers(&self, addresses: Range<u64>) -> bool {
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
    let (mut heap, mut list) = (Heap { anonymous: anonymous_memory(snapshot), ..Heap::default() }, Vec::new());
    let (mut stretches, saved) = (Vec::new(), snapshot.state().saved(&|_| true));
    arenas.iter().for_each(|arena| stretches.extend(stretches_of(snapshot, arena, &mut heap)));
    stretches.sort_by_cached_key(|stretch| stretch.first);
    stretches.dedup_by(|stretch, before| stretch.whole.start < before.whole.end);
    for stretch in &stretches {
        let (list, next) = (&mut list, stretch.first);
        let mut walker = Walker { stretch, list, next, is_done: false, previous: 0, wants_word: false, stop: None };
        // A header is never all zeros, so none is in the pages that were not saved.
        let (start, end) = (ProcessAddress(stretch.first).align_down(4096), ProcessAddress(stretch.last + HEADER));
        let inside =
            saved[saved.partition_point(|part| part.end <= start)..].iter().take_while(|part| part.start < end);
        let parts: Vec<_> = inside.map(|part| part.start.max(start)..part.end.min(end)).collect();
        snapshot.each_piece(&parts, &mut |address, bytes| {
            walker.feed(address.0, bytes);
            Ok(())
        })?;
        walker.conclude(&mut heap);
    }
    let heaps = Ranges::new(stretches.iter().map(|stretch| stretch.whole.clone()).collect());
    list.extend(mapped::find(snapshot, &heaps, &mut heap)?);
    if let [main] = Vec::from_iter(arenas.iter().filter(|arena| arena.is_main && arena.is_contiguous))[..]
        && let Some(stretch) = main.top.and_then(|top| main_stretch(snapshot, main, top))
        && heap.gaps.is_empty()
    {
        let counted = mapped::counted_bytes(snapshot, stretch.whole.start)?;
        if let missing @ 1.. = counted.saturating_sub(heap.mapped.0.iter().map(|it| it.end - it.start).sum()) {
            let cause = "have no header in a layout that regraft knows";
            heap.gaps.push(format!("glibc counts {counted} bytes in large blocks, but {missing} of them {cause}"));
        }
    }
    heap.mapped = Ranges::new(heap.mapped.0);
    heap.blocks = Blocks::new(list);
    Ok(heap)
}

fn stretches_of(snapshot: &Snapshot, arena: &Arena, heap: &mut Heap) -> Vec<Stretch> {
    let anonymous = &heap.anonymous;
    let Some(top) = arena.top else { return Vec::new() };
    if arena.is_main && !arena.is_contiguous {
        heap.gaps.push("its main arena could not grow by sbrk and lies in pieces, which were not searched".into());
        return Vec::new();
    }
    let found = match arena.is_main {
        true => main_stretch(snapshot, arena, top).map(|it| vec![it]),
        false => HEAP_SIZES.into_iter().find_map(|size| heaps(snapshot, arena, size, &mut heap.starts)),
    };
    let is_sound = |stretch: &Stretch| {
        (stretch.whole.start..=stretch.last).contains(&stretch.first)
            && stretch.last.is_multiple_of(HEADER)
            && stretch.last < stretch.whole.end
            && stretch.last.checked_add(HEADER).is_some_and(|end| anonymous.covers(stretch.first..end))
    };
    found.filter(|found| found.iter().all(is_sound)).unwrap_or_else(|| {
        // In every layout, the top chunk ends with a page of the heap.
        let end = read_words(snapshot, top).map(|[_, size]| top.wrapping_add(size & !FLAGS));
        let is_possible = |end: u64| top < end && end.is_multiple_of(4096) && anonymous.covers(top..end);
        if arena.is_main && anonymous.contains(top) && !end.is_some_and(is_possible) {
            let description = "the free space at an arena's end has an impossible size";
            heap.damage.push(Damage::new(top.wrapping_add(HEADER), description));
        } else {
            heap.gaps.push(unknown_layout(top));
        }
        Vec::new()
    })
}

fn unknown_layout(address: u64) -> String {
    format!("the heap at {address:#x} is not laid out in a way that regraft knows, and was not searched")
}

/// The main arena ends with its top chunk, and has counted every byte that it took, which gives its start.
fn main_stretch(snapshot: &Snapshot, arena: &Arena, top: u64) -> Option<Stretch> {
    let [_, size] = read_words(snapshot, top)?;
    let end = top.checked_add(size & !FLAGS)?;
    let start = end.checked_sub(arena.system_bytes)?;
    Some(Stretch { first: start.checked_next_multiple_of(HEADER)?, last: top, whole: start..end })
}

/// Each heap starts with its arena, the heap before it, and its size. The first one then holds the arena.
fn heaps(snapshot: &Snapshot, arena: &Arena, heap_size: u64, seen: &mut HashSet<u64>) -> Option<Vec<Stretch>> {
    let top = arena.top?;
    let (mut stretches, mut start, mut own) = (Vec::new(), top & !(heap_size - 1), HashSet::new());
    while start != 0 {
        let [owner, before, size, usable] = read_words(snapshot, start)?;
        let is_new = !seen.contains(&start) && own.insert(start) && start.is_multiple_of(heap_size);
        let lacks_top = stretches.is_empty() && top - start >= size;
        if owner != arena.addresses.start || size > heap_size || lacks_top || !is_new {
            return None;
        }
        // A heap that has shrunk keeps its pages.
        let end = start.checked_add(usable.clamp(size, heap_size))?;
        let first = if before == 0 { arena.addresses.end } else { start + arena.addresses.start % heap_size };
        let last = if stretches.is_empty() { top } else { (start + size).checked_sub(HEADER)? };
        stretches.push(Stretch { first: first.checked_next_multiple_of(HEADER)?, last, whole: start..end });
        start = before;
    }
    seen.extend(own);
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

enum Stop {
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
    stop: Option<Stop>,
}

impl Walker<'_> {
    fn feed(&mut self, start: u64, bytes: &[u8]) {
        let word =
            |address: u64| Some(u64::from_le_bytes(*bytes.get(address.checked_sub(start)? as usize..)?.first_chunk()?));
        if let Some(block) = self.list.last_mut().filter(|_| std::mem::take(&mut self.wants_word)) {
            block.first_word = word(block.address).unwrap_or(0);
        }
        while let (false, None, Some(before), Some(field)) =
            (self.is_done, &self.stop, word(self.next), word(self.next + 8))
        {
            let (chunk, size, room) = (self.next, field & !FLAGS, self.stretch.last - self.next);
            let is_end_mark = room == 0 && size == 0;
            self.stop = match size {
                HEADER if room > HEADER => Some(Stop::ForeignBreak),
                _ if room != 0 && (size == 0 || size > room || size % HEADER != 0 || field & MAPPED != 0) => {
                    Some(Stop::Damage(OVERWRITTEN))
                }
                _ if field & PREVIOUS_IN_USE == 0 && before != self.previous => {
                    Some(Stop::Damage("it disagrees with the block before it about that one's size"))
                }
                _ => None,
            };
            if matches!(self.stop, Some(Stop::Damage(_))) {
                return;
            }
            // The chunk before an end mark is only a fence.
            if self.previous != 0 && (field & PREVIOUS_IN_USE == 0 || is_end_mark) {
                self.list.pop();
            }
            if room == 0 {
                self.is_done = true;
            } else if self.stop.is_none() {
                let first_word = word(chunk + HEADER);
                let (address, known) = (chunk + HEADER, first_word.unwrap_or(0));
                self.list.push(Block { address, size: size - 8, first_word: known, is_free: false });
                (self.next, self.previous, self.wants_word) = (chunk + size, size, first_word.is_none());
            }
        }
    }

    fn conclude(self, heap: &mut Heap) {
        let (next, Range { start, end }) = (self.next, self.stretch.whole.clone());
        let foreign = || format!("something else called sbrk, so the heap after {next:#x} was not searched");
        match self.stop.unwrap_or(Stop::Damage(OVERWRITTEN)) {
            _ if self.is_done => return heap.walked.0.push(start..end),
            // No block comes before the first, from which it could have been overwritten.
            Stop::Damage(_) if next == self.stretch.first => heap.gaps.push(unknown_layout(next)),
            Stop::Damage(description) => heap.damage.push(Damage::new(next + HEADER, description)),
            Stop::ForeignBreak => heap.gaps.push(foreign()),
        }
        heap.walked.0.push(start..next);
        heap.unwalked.0.push(next..end);
    }
}
