//! The large blocks, each of which has a mapping of its own.
//!
//! Nothing lists them, and the kernel may have merged a mapping with its neighbours. So each page is tried for a
//! header, and the sum of the sizes is checked against the one that glibc keeps.

use std::ops::Range;

use regraft_injector::ProcessAddress;
use regraft_injector::capture::pthread;

use super::blocks::Block;
use super::walk::{FLAGS, HEADER, Heap, MAPPED, Ranges, is_anonymous_region};
use super::{arenas, read_words, words};
use crate::error::Result;
use crate::process::reflect::Snapshot;

/// Since glibc 2.43, this bit of a mapped chunk's first word stands for huge pages.
const HUGE: u64 = 1;

/// Gives the blocks, and adds their mappings to `heap`. It adds what looks like threads' records too, since the same
/// pages hold the stacks. `heaps` are the arenas' own memory.
pub fn find(snapshot: &Snapshot, heaps: &Ranges, heap: &mut Heap) -> Result<Vec<Block>> {
    let (state, anonymous) = (snapshot.state(), &heap.anonymous);
    let mut parts =
        state.saved(&|it| is_anonymous_region(it) && it.mapping.protection.write && it.mapping.name != b"[stack]");
    let is_one_heap = |part: &Range<ProcessAddress>| {
        heaps.around(part.end.0 - 1).is_some_and(|heap| heap.start <= part.start.0.saturating_add(4095))
    };
    parts.retain(|part| !part.is_empty() && !is_one_heap(part));
    let (mut headers, mut resume_at) = (Vec::new(), 0);
    snapshot.each_piece(&parts, &mut |start, bytes| {
        for (index, page) in bytes.chunks(state.page_size as usize).enumerate() {
            let address = start.0 + index as u64 * state.page_size;
            let Some(head) = page.as_chunks::<8>().0.first_chunk::<3>() else { continue };
            if address < resume_at || heaps.contains(address) {
                continue;
            }
            // Once an aligned block has been resized, only its own header is right.
            let chunk = Chunk::read(address, address, head.map(u64::from_le_bytes), state.page_size);
            let chunk = chunk.map(|outer| aligned_within(address, page, state.page_size).unwrap_or(outer));
            if let Some(chunk) = chunk.filter(|chunk| anonymous.covers(address..chunk.end)) {
                resume_at = chunk.end;
                headers.push((address, chunk));
                continue;
            }
            let landmarks = words(ProcessAddress(address), page).filter(|&(at, word)| pthread::is_landmark(at, word));
            heap.landmarks.extend(landmarks.map(|(place, _)| place));
        }
        Ok(())
    })?;
    let block = |(start, chunk): (u64, Chunk)| {
        // A block that is aligned to more than a page leaves the first one empty.
        let may_be_further = chunk.block.address == start + HEADER && chunk.block.first_word == 0;
        let further = may_be_further.then(|| aligned_further(snapshot, start..chunk.end, anonymous)).flatten();
        let Chunk { block, end } = further.unwrap_or(chunk);
        heap.mapped.0.push(start..end);
        block
    };
    Ok(headers.into_iter().map(block).collect())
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

/// The bytes that glibc has counted in such mappings, or the least of the words that may be its count. The count and
/// its highest value come just before the address at which the main arena began.
pub fn counted_bytes(snapshot: &Snapshot, heap_start: u64) -> Result<u64> {
    let (mut counts, mut before) = (Vec::new(), [1u64; 4]);
    arenas::each_variable(snapshot, |_, word| {
        let [limits, _, now, highest] = before;
        let are_sizes = (now | highest).is_multiple_of(4096) && now <= highest && highest < 1 << 48;
        counts.extend((word == heap_start && are_sizes && limits != 0).then_some(now));
        before = [before[1], now, highest, word];
    })?;
    Ok(counts.into_iter().min().unwrap_or(0))
}
