//! Finding glibc's arenas without symbols.
//!
//! Every version has the same fields from the top chunk's address on, so places are counted from that one. An empty
//! bin points 16 bytes before itself, which nothing else does a hundred times in a row.

use std::collections::HashSet;
use std::ops::Range;

use regraft_injector::ProcessAddress;

use super::{read_words, words};
use crate::error::Result;
use crate::process::reflect::Snapshot;

/// A bound on the arenas of all candidate rings together, against damaged links.
const MOST_ARENAS: usize = 1 << 14;
const BINS: usize = 127;
/// In words from the top chunk's address.
const FIRST_BIN: usize = 2;
const NEXT_ARENA: usize = FIRST_BIN + 2 * BINS + 2;
const SYSTEM_MEMORY: usize = NEXT_ARENA + 3;
const END: usize = SYSTEM_MEMORY + 2;

const FAST_BINS: u64 = 10;
/// The bytes before the top chunk's address: since 2.27, before that, and without fast bins.
const HEAD_SIZES: [u64; 3] = [96, 88, 8];
const NOT_CONTIGUOUS: u64 = 2 << 32;

#[derive(Clone)]
pub struct Arena {
    /// Where its own structure is.
    pub addresses: Range<u64>,
    pub is_main: bool,
    /// It has grown by `sbrk` alone.
    pub is_contiguous: bool,
    /// The chunk at its end, if it has any memory.
    pub top: Option<u64>,
    pub system_bytes: u64,
    /// The first chunk of each fast bin.
    pub fast_bins: Vec<u64>,
    next: u64,
}

/// Gives `take` each word of the components' initialised variables, after its address. Those are in their private,
/// writable mappings of files.
pub fn each_variable(snapshot: &Snapshot, mut take: impl FnMut(u64, u64)) -> Result<()> {
    let parts =
        snapshot.state().saved(&|it| it.mapping.protection.write && !it.mapping.is_shared && it.mapping.inode != 0);
    snapshot.each_piece(&parts, &mut |address, bytes| {
        words(address, bytes).for_each(|(place, word)| take(place, word));
        Ok(())
    })
}

/// The main arena is among a component's variables, and the others follow it in a ring.
pub fn find(snapshot: &Snapshot) -> Result<Vec<Arena>> {
    let (mut tops, mut empty_bin) = (Vec::new(), None);
    each_variable(snapshot, |place, word| match empty_bin {
        _ if word == place.wrapping_sub(16) => empty_bin = Some(word),
        // The last bin is never used, and the map of bins follows it.
        Some(last) if word != last => {
            tops.extend((place == last.wrapping_add(32)).then(|| last.wrapping_sub(16 * (BINS as u64 - 1))));
            empty_bin = None;
        }
        _ => {}
    })?;
    let tries = &mut (0..MOST_ARENAS);
    let ring_at =
        |top: u64| HEAD_SIZES.into_iter().find_map(|head| ring(snapshot, top.wrapping_sub(head), head, tries));
    Ok(Vec::from_iter(tops.into_iter().filter_map(ring_at)).concat())
}

fn ring(snapshot: &Snapshot, main: u64, head: u64, tries: &mut Range<usize>) -> Option<Vec<Arena>> {
    let (mut arenas, mut seen) = (vec![Arena { is_main: true, ..read(snapshot, main, head)? }], HashSet::new());
    while let Some(next) = arenas.last().map(|arena| arena.next).filter(|&next| next != main) {
        tries.next().filter(|_| seen.insert(next))?;
        arenas.push(read(snapshot, next, head)?);
    }
    Some(arenas)
}

fn read(snapshot: &Snapshot, start: u64, head: u64) -> Option<Arena> {
    let top = start.checked_add(head)?;
    let fields: [u64; END] = read_words(snapshot, top)?;
    let bins = fields[FIRST_BIN..][..2 * BINS].as_chunks::<2>().0;
    if bins.iter().any(|bin| bin.contains(&0)) || bins[BINS - 1] != [top + 16 * (BINS as u64 - 1); 2] {
        return None;
    }
    let fast_bins =
        if head > 8 * FAST_BINS { read_words::<10>(snapshot, top - 8 * FAST_BINS)?.to_vec() } else { Vec::new() };
    Some(Arena {
        addresses: start..top + 8 * END as u64,
        is_main: false,
        is_contiguous: snapshot.word(ProcessAddress(start))? & NOT_CONTIGUOUS == 0,
        top: Some(fields[0]).filter(|&chunk| chunk != top),
        system_bytes: fields[SYSTEM_MEMORY],
        fast_bins,
        next: fields[NEXT_ARENA],
    })
}
