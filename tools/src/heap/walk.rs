//! Going through glibc's chunks.
//!
//! A chunk starts with two words: the size of the chunk before, if that is free, and its own size with three flags.
//! The block follows, and runs on into the next chunk's first word.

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
    pub walked: Vec<Range<u64>>,
    /// The parts of heaps in which no chunk is known.
    pub unwalked: Vec<Range<u64>>,
    pub damage: Vec<Damage>,
    pub warnings: Vec<String>,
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
    let mut stretches: Vec<_> = arenas.iter().flat_map(|arena| stretches(snapshot, arena, &mut heap)).collect();
    stretches.sort_by_key(|stretch| stretch.first);
    stretches.dedup_by(|stretch, before| stretch.whole.start < before.whole.end);
    for stretch in &stretches {
        let mut walker =
            Walker { stretch, list: &mut list, next: stretch.first, previous: 0, wants_word: false, trouble: None };
        let pages = ProcessAddress(stretch.first).align_down(4096)..ProcessAddress(stretch.last + HEADER);
        snapshot.each_piece(&[pages], |address, bytes| {
            walker.feed(address.0, bytes);
            Ok(())
        })?;
        walker.conclude(&mut heap);
    }
    mapped_chunks(snapshot, &stretches, &mut list)?;
    heap.blocks = Blocks::new(list);
    Ok(heap)
}

fn stretches(snapshot: &Snapshot, arena: &Arena, heap: &mut Heap) -> Vec<Stretch> {
    let Some(top) = arena.top else { return Vec::new() };
    if arena.is_main && !arena.is_contiguous {
        heap.warnings.push("its main arena could not grow by sbrk and lies in pieces, which were not searched".into());
        return Vec::new();
    }
    let found =
        if arena.is_main { main_stretch(snapshot, arena, top).map(|it| vec![it]) } else { heaps(snapshot, arena, top) };
    let is_sound = |stretch: &Stretch| {
        stretch.first <= stretch.last
            && stretch.last.is_multiple_of(HEADER)
            && stretch.last < stretch.whole.end
            && is_anonymous(snapshot, stretch.first..stretch.last + HEADER)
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
fn heaps(snapshot: &Snapshot, arena: &Arena, top: u64) -> Option<Vec<Stretch>> {
    const MOST_HEAPS: usize = 1 << 20;
    let (mut stretches, mut start) = (Vec::new(), top & !(HEAP_SIZE - 1));
    while start != 0 {
        let [owner, before, size] = read_words(snapshot, start)?;
        if owner != arena.addresses.start || size > HEAP_SIZE || stretches.len() == MOST_HEAPS {
            return None;
        }
        let first = if before == 0 { arena.addresses.end } else { start + arena.addresses.start % HEAP_SIZE };
        let last = if stretches.is_empty() { top } else { (start + size).checked_sub(HEADER)? };
        stretches.push(Stretch {
            first: first.next_multiple_of(HEADER),
            last,
            whole: start..start.checked_add(HEAP_SIZE)?,
        });
        start = before;
    }
    Some(stretches)
}

pub fn is_anonymous_region(region: &Region) -> bool {
    region.backing == Backing::Zeros && region.mapping.inode == 0 && !region.mapping.is_shared
}

fn is_anonymous(snapshot: &Snapshot, mut addresses: Range<u64>) -> bool {
    while !addresses.is_empty() {
        match snapshot.state().region_at(ProcessAddress(addresses.start)) {
            Some(region) if is_anonymous_region(region) => addresses.start = region.mapping.end.0,
            _ => return false,
        }
    }
    true
}

enum Trouble {
    Damage(&'static str),
    /// Two small chunks mark where someone else has called `sbrk`.
    ForeignBreak,
}

struct Walker<'a> {
    stretch: &'a Stretch,
    list: &'a mut Vec<Block>,
    next: u64,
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
        while let (None, Some(before), Some(field)) = (&self.trouble, word(self.next), word(self.next + 8)) {
            let (chunk, size, room) = (self.next, field & !FLAGS, self.stretch.last - self.next);
            let is_end_mark = room == 0 && size == 0;
            self.trouble = match size {
                HEADER if room > HEADER => Some(Trouble::ForeignBreak),
                _ if room != 0 && (size == 0 || size > room || size % HEADER != 0 || field & MAPPED != 0) => {
                    Some(Trouble::Damage("its size has been overwritten, perhaps from the block before it"))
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
                self.next = u64::MAX - HEADER;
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
        let Some(trouble) = self.trouble else { return heap.walked.push(self.stretch.whole.clone()) };
        match trouble {
            Trouble::Damage(description) => heap.damage.push(Damage::new(self.next + HEADER, description)),
            Trouble::ForeignBreak => heap
                .warnings
                .push(format!("something else called sbrk, so the heap after {:#x} was not searched", self.next)),
        }
        heap.walked.push(self.stretch.whole.start..self.next);
        heap.unwalked.push(self.next..self.stretch.whole.end);
    }
}

/// A large block has a mapping of its own, which the kernel may have merged with its neighbours.
fn mapped_chunks(snapshot: &Snapshot, stretches: &[Stretch], list: &mut Vec<Block>) -> Result<()> {
    let (state, mut resume_at) = (snapshot.state(), 0);
    let heap_at = |address| {
        stretches.get(stretches.partition_point(|it| it.whole.end <= address)).filter(|it| it.whole.start <= address)
    };
    let regions = state
        .regions
        .iter()
        .filter(|it| is_anonymous_region(it) && it.mapping.protection.write && it.mapping.name != b"[stack]");
    let is_one_heap =
        |part: &Range<ProcessAddress>| heap_at(part.end.0 - 1).is_some_and(|it| it.whole.start <= part.start.0 + 4095);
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
                && address.checked_add(size).is_some_and(|end| is_anonymous(snapshot, address..end))
            {
                list.push(Block { address: address + HEADER, size: size - HEADER, first_word, is_free: false });
                resume_at = address + size;
            }
        }
        Ok(())
    })
}
