//! Finding the heap blocks that nothing points to.
//!
//! Memory is read twice, from start to end: once to find the blocks, and once to find the pointers. So the time is
//! linear, and none of the contents is kept.

mod allocator;
mod arenas;
mod blocks;
mod free_lists;
mod groups;
mod growth;
mod mapped;
mod marking;
mod stacks;
mod walk;

use std::collections::BTreeMap;

use regraft_injector::ProcessAddress;

use crate::error::{Result, bail};
use crate::process::live::Process;
use crate::process::reflect::Snapshot;

pub use groups::{BlockGroup, Contents};
pub use growth::Growth;

/// What is in the heap of glibc's `malloc`, and which of it is lost.
///
/// ```no_run
/// let report = regraft::live::System::local().open(4242)?.leaks()?;
/// for group in report.groups.iter().filter(|group| group.lost > 0) {
///     println!("{} blocks of {} bytes: {}", group.lost, group.size, group.contents);
/// }
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HeapReport {
    /// The blocks that no chain of pointers leads to, in the order of their addresses.
    pub leaks: Vec<Leak>,
    /// All blocks in use, by size and contents. Those with the most lost bytes come first.
    pub groups: Vec<BlockGroup>,
    /// Where the allocator's own records make no sense. What follows such a place is not searched for leaks.
    pub damage: Vec<Damage>,
    /// Every part of the heap had a layout that is known, and was searched up to any damage. If not, the warnings say
    /// why, and an empty list of leaks proves nothing.
    pub is_complete: bool,
    /// Other reasons why the report may be incomplete.
    pub warnings: Vec<String>,
    /// The bytes of anonymous memory that are neither in the heap nor stacks, such as other allocators' pools.
    /// Leaks within them are not found.
    pub other_bytes: u64,
    /// The bytes in use outside the heap, by what they are.
    outside: BTreeMap<String, u64>,
    /// How many descriptors lead to each file, and to each kind of thing that has no name, such as a pipe.
    descriptors: BTreeMap<String, u64>,
}

/// A block that is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leak {
    /// What `malloc` returned.
    pub address: ProcessAddress,
    /// The bytes that it can hold, which may be a few more than were asked for.
    pub size: u64,
    /// Its place among the [groups](HeapReport::groups).
    pub group: u32,
    /// Another lost block points to it.
    pub is_indirect: bool,
}

/// A place where the heap has been overwritten or misused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// Of the block whose record is wrong.
    pub address: ProcessAddress,
    /// What is wrong with it.
    pub description: String,
}

impl Damage {
    fn new(address: u64, description: impl Into<String>) -> Self {
        Self { address: ProcessAddress(address), description: description.into() }
    }
}

impl Snapshot {
    /// Walks the heap. Any word that points into a block keeps it, so a leak may be missed; a block that is reached
    /// only through a disguised pointer counts as lost.
    ///
    /// A process that does not use glibc's allocator is an error.
    pub fn leaks(&self) -> Result<HeapReport> {
        let arenas = arenas::find(self)?;
        if let Some(cause) = allocator::why_not_glibc(self, &arenas) {
            bail!(Other, "cannot search {self} for leaks: {cause}, and only glibc's allocator is supported");
        }
        log::debug!("{self} has {} arenas", arenas.len());
        let mut heap = walk::walk(self, &arenas)?;
        free_lists::mark_free(self, &arenas, &mut heap)?;
        let (stacks, dead_stacks) = stacks::find(self, std::mem::take(&mut heap.landmarks));
        let fates = marking::mark(self, &arenas, &heap, &dead_stacks)?;
        if free_lists::has_unknown_cache(self, &heap, |block| fates[block] != marking::Fate::Reached) {
            let cause = "its threads keep free blocks in a layout that regraft does not know";
            bail!(Other, "cannot search {self} for leaks: {cause}");
        }
        let (groups, leaks) = groups::group(self, &heap.blocks, &fates);
        let outside = growth::outside_heap(self.state(), &heap, &stacks);
        let other_bytes = outside.get(growth::ANONYMOUS).copied().unwrap_or(0);
        let (is_complete, mut warnings) = (heap.gaps.is_empty(), heap.gaps);
        let in_use: u64 = groups.iter().map(|group| group.count * group.size).sum();
        if is_complete && other_bytes > (8 * in_use).max(4 << 20) {
            warnings.push("most of its memory is not from glibc's malloc, and no other allocator is supported".into());
        }
        let descriptors = growth::descriptors(self);
        Ok(HeapReport { leaks, groups, damage: heap.damage, is_complete, warnings, other_bytes, outside, descriptors })
    }
}

impl Process {
    /// Takes a snapshot and [walks its heap](Snapshot::leaks). A thread that was caught inside `malloc` makes the
    /// heap look damaged or incomplete, so that is only believed if further snapshots show it too.
    pub fn leaks(&self) -> Result<HeapReport> {
        const MOST_ATTEMPTS: usize = 6;
        let (mut earlier, mut attempt) = (Vec::new(), 1);
        loop {
            let snapshot = self.snapshot()?;
            let mut report = snapshot.leaks()?;
            let is_lasting = attempt > 2 && report.damage == earlier;
            if report.damage.is_empty() && report.is_complete || is_lasting || attempt == MOST_ATTEMPTS {
                report.warnings.extend_from_slice(snapshot.warnings());
                return Ok(report);
            }
            log::debug!("copying {self} again, since its heap looked damaged or incomplete");
            (earlier, attempt) = (report.damage, attempt + 1);
        }
    }
}

/// The words of some memory, each with its address.
fn words(address: ProcessAddress, bytes: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    let words = bytes.as_chunks().0.iter().enumerate();
    words.map(move |(index, word)| (address.0.wrapping_add(8 * index as u64), u64::from_le_bytes(*word)))
}

fn read_words<const N: usize>(snapshot: &Snapshot, address: u64) -> Option<[u64; N]> {
    let bytes = snapshot.read(ProcessAddress(address), 8 * N).ok()?;
    Some(<[[u8; 8]; N]>::try_from(bytes.as_chunks().0).ok()?.map(u64::from_le_bytes))
}
