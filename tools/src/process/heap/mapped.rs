//! The large blocks, each of which has a mapping of its own.
//!
//! Nothing lists them, and the kernel may have merged a mapping with its neighbours. So each page is tried for a
//! header, and the sum of the sizes is checked against the one that glibc keeps.

use std::ops::Range;

use regraft_injector::ProcessAddress;
use regraft_injector::capture::pthread;

use super::blocks::Block;
use super::walk::{FLAGS, HEADER, MAPPED, Ranges, is_anonymous_region};
use super::{arenas, read_words, words};

use crate::error::Result;
use crate::process::reflect::Snapshot;

/// Since glibc 2.43, this bit of a mapped chunk's first word stands for huge pages.
const HUGE: u64 = 1;

#[derive(Default)]
pub struct Mapped {
    pub blocks: Vec<Block>,
    /// The mapping of each block, in order.
    pub mappings: Vec<Range<u64>>,
    /// What looks like a thread's record. It is noted here since the same pages hold the stacks.
    pub landmarks: Vec<u64>,
}

/// `heaps` are the arenas' own memory.
pub fn find(snapshot: &Snapshot, heaps: &Ranges, anonymous: &Ranges) -> Result<Mapped> {
    let (state, mut found) = (snapshot.state(), Mapped::default());
    let regions = state.regions.iter().filter(|it| is_anonymous_region(it));
    let regions = regions.filter(|it| it.mapping.protection.write && it.mapping.name != b"[stack]");
    let is_one_heap = |part: &Range<ProcessAddress>| {
        heaps.around(part.end.0 - 1).is_some_and(|heap| heap.start <= part.start.0.saturating_add(4095))
    };
    let saved = regions.flat_map(|region| region.saved.iter().cloned());
    let parts: Vec<_> = saved.filter(|part| !part.is_empty() && !is_one_heap(part)).collect();
    let (mut headers, mut resume_at) = (Vec::new(), 0);
    snapshot.each_piece(&parts, &mut |start, bytes| {
        for (index, page) in bytes.chunks(state.page_size as usize).enumerate() {
            let address = start.0 + index as u64 * state.page_size;
            let Some(head) = page.as_chunks::<8>().0.first_chunk::<3>() else { continue };
            if address < resume_at || heaps.contains(address) {
                continue;
            }
            let chunk = Chunk::read(address, address, head.map(u64::from_le_bytes), state.page_size);
            if let Some(chunk) = chunk {
                let inner = aligned_within(address, page, state.page_size);
                // Once an aligned block has been resized, only its own header is right.
                if anonymous.covers(address..inner.as_ref().unwrap_or(&chunk).end) {
                    resume_at = inner.as_ref().unwrap_or(&chunk).end;
                    headers.push((address, inner.unwrap_or(chunk)));
                    continue;
                }
            }
            let landmarks = words(ProcessAddress(address), page).filter(|&(at, word)| pthread::is_landmark(at, word));
            found.landmarks.extend(landmarks.map(|(place, _)| place));
        }
        Ok(())
    })?;
    for (start, chunk) in headers {
        // A block that is aligned to more than a page leaves the first one empty.
        let may_be_further = chunk.block.address == start + HEADER && chunk.block.first_word == 0;
        let further = may_be_further.then(|| aligned_further(snapshot, start..chunk.end, anonymous)).flatten();
        let Chunk { block, end } = further.unwrap_or(chunk);
        found.blocks.push(block);
        found.mappings.push(start..end);
    }
    Ok(found)
}

struct Chunk {
    block: Block,
    /// Where its mapping ends.
    end: u64,
}

impl Chunk {
    /// A header has its distance from the start of the mapping, and a size that reaches the end. Since glibc 2.43 the
    /// size leaves room for another header, of which the block may use the first word as any other does.
    fn read(mapping: u64, address: u64, [distance, field, first_word]: [u64; 3], page_size: u64) -> Option<Self> {
        let size = field & !FLAGS;
        if distance & !HUGE != address - mapping || field & FLAGS != MAPPED || size <= HEADER {
            return None;
        }
        let end = address.checked_add(size)?;
        let (end, size) = match end % page_size {
            0 if distance & HUGE == 0 => (end, size - HEADER),
            rest if rest == page_size - HEADER => (end.checked_add(HEADER)?, size - 8),
            _ => return None,
        };
        Some(Self { block: Block { address: address + HEADER, size, first_word, is_free: false }, end })
    }
}

/// Where `memalign` may have put a second header, for each alignment.
fn aligned_headers(mapping: u64) -> impl Iterator<Item = u64> {
    (5..48).filter_map(move |power| Some((mapping + 3 * HEADER).checked_next_multiple_of(1 << power)? - HEADER))
}

fn aligned_within(mapping: u64, page: &[u8], page_size: u64) -> Option<Chunk> {
    let word = |address: u64| Some(u64::from_le_bytes(*page.get((address - mapping) as usize..)?.first_chunk()?));
    aligned_headers(mapping)
        .take_while(|&at| at - mapping < page_size)
        .find_map(|at| Chunk::read(mapping, at, [word(at)?, word(at + 8)?, word(at + HEADER).unwrap_or(0)], page_size))
}

fn aligned_further(snapshot: &Snapshot, mapping: Range<u64>, anonymous: &Ranges) -> Option<Chunk> {
    let page_size = snapshot.state().page_size;
    let is_saved = |&address: &u64| {
        let saved = snapshot.state().region_at(ProcessAddress(address)).map_or(&[][..], |region| &region.saved);
        saved.get(saved.partition_point(|part| part.end.0 <= address)).is_some_and(|part| part.start.0 <= address)
    };
    let places = aligned_headers(mapping.start).skip_while(|&at| at - mapping.start < page_size);
    let mut places = places.take_while(|&at| at < mapping.end).filter(is_saved);
    let chunk = places.find_map(|at| Chunk::read(mapping.start, at, read_words(snapshot, at)?, page_size))?;
    anonymous.covers(mapping.start..chunk.end).then_some(chunk)
}

/// The bytes that glibc has counted in such mappings, for each place that may be its count. The count and its highest
/// value come just before the address at which the main arena began.
pub fn counted_bytes(snapshot: &Snapshot, heap_start: u64) -> Result<Vec<u64>> {
    let (mut counts, mut before) = (Vec::new(), [1u64; 4]);
    snapshot.each_piece(&arenas::variables(snapshot), &mut |address, bytes| {
        for (_, word) in words(address, bytes) {
            let [limits, _, now, highest] = before;
            let are_sizes = (now | highest).is_multiple_of(4096) && now <= highest && highest < 1 << 48;
            counts.extend((word == heap_start && are_sizes && limits != 0).then_some(now));
            before = [before[1], now, highest, word];
        }
        Ok(())
    })?;
    Ok(counts)
}
