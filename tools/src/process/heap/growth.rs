//! What a process uses beside its heap, and what has grown between two reports on it.

use std::collections::{BTreeMap, HashMap};

use regraft_injector::reflect::{Backing, State};

use super::walk::{Heap, Ranges, is_anonymous_region};
use super::{BlockGroup, Contents, HeapReport};
use crate::process::reflect::Snapshot;

/// What a process has more of than it had.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Growth {
    /// The groups that have more blocks or more lost ones, the most added bytes first. Their `count` and `lost` are
    /// the increases.
    pub groups: Vec<BlockGroup>,
    /// How many more descriptors lead to each file or kind of thing, the most first.
    pub descriptors: Vec<(String, u64)>,
    /// How many more bytes are in use outside the heap, the most first: in anonymous memory, in stacks, and in each
    /// file or shared memory that the process has written to.
    pub memory: Vec<(String, u64)>,
    /// The increase of [`HeapReport::other_bytes`].
    pub other_bytes: u64,
}

impl HeapReport {
    /// Compares with an earlier report. Blocks that pile up while something still points to them show only here.
    pub fn growth_since(&self, earlier: &Self) -> Growth {
        // Groups of text are the same group, whatever their examples say.
        let key = |group: &BlockGroup| match &group.contents {
            Contents::Text(_) => (group.size, Contents::Text(String::new())),
            other => (group.size, other.clone()),
        };
        let before: HashMap<_, _> =
            earlier.groups.iter().map(|group| (key(group), (group.count, group.lost))).collect();
        let increase = |group: &BlockGroup| {
            let (count, lost) = before.get(&key(group)).copied().unwrap_or_default();
            let (count, lost) = (group.count.saturating_sub(count), group.lost.saturating_sub(lost));
            BlockGroup { count, lost, ..group.clone() }
        };
        let mut groups: Vec<_> =
            self.groups.iter().map(increase).filter(|group| group.count + group.lost > 0).collect();
        groups.sort_by_cached_key(|group| u64::MAX - group.count.max(group.lost) * group.size);

        // The kernel's core files list no descriptors, which must not make all of them look new.
        let mut descriptors = increases(&self.descriptors, &earlier.descriptors);
        descriptors.retain(|_| !earlier.descriptors.is_empty());
        let memory = increases(&self.outside, &earlier.outside);
        Growth { groups, descriptors, memory, other_bytes: self.other_bytes.saturating_sub(earlier.other_bytes) }
    }
}

/// The largest first.
fn increases(now: &BTreeMap<String, u64>, before: &BTreeMap<String, u64>) -> Vec<(String, u64)> {
    let increase =
        |(name, amount): (&String, &u64)| (name.clone(), amount.saturating_sub(*before.get(name).unwrap_or(&0)));
    let mut all: Vec<_> = now.iter().map(increase).filter(|&(_, amount)| amount > 0).collect();
    all.sort_by_cached_key(|&(_, amount)| u64::MAX - amount);
    all
}

pub fn descriptors(snapshot: &Snapshot) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for descriptor in &snapshot.state().descriptors {
        let target = String::from_utf8_lossy(&descriptor.target);
        let kind = match target.split_once(':') {
            Some((kind @ ("pipe" | "socket"), _)) => kind,
            Some(("anon_inode", kind)) => kind.trim_matches(['[', ']']),
            _ => &target,
        };
        *counts.entry(kind.to_owned()).or_default() += 1;
    }
    counts
}

pub const ANONYMOUS: &str = "anonymous memory";
const STACKS: &str = "stacks";

/// The memory that is in use outside the heap, in bytes. It is named by what it is: anonymous memory, stacks, or a
/// mapping that the process can write to.
pub fn outside_heap(state: &State, heap: &Heap, stacks: &Ranges) -> BTreeMap<String, u64> {
    let heap = Ranges::new([&heap.walked.0[..], &heap.unwalked.0, &heap.mapped.0].concat());
    let mut sizes = BTreeMap::new();
    for region in state.regions.iter().filter(|it| matches!(it.backing, Backing::Zeros | Backing::ChangedFile)) {
        let name = match &region.mapping.name[..] {
            b"[stack]" => STACKS.into(),
            _ if is_anonymous_region(region) => ANONYMOUS.into(),
            name => String::from_utf8_lossy(name),
        };
        for part in &region.saved {
            let addresses = part.start.0..part.end.0;
            let outside = (part.end - part.start) - heap.overlap(addresses.clone());
            let in_stacks = stacks.overlap(addresses).min(outside);
            *sizes.entry(STACKS.to_owned()).or_default() += in_stacks;
            *sizes.entry(name.to_string()).or_default() += outside - in_stacks;
        }
    }
    sizes
}
