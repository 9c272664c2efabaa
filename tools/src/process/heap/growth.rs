//! What has changed between two reports on one process.

use std::collections::{BTreeMap, HashMap};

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
        let descriptors = if earlier.descriptors.is_empty() {
            Vec::new()
        } else {
            increases(&self.descriptors, &earlier.descriptors)
        };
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
    let kind = |target: &[u8]| {
        let target = String::from_utf8_lossy(target);
        match target.split_once(':') {
            Some((kind @ ("pipe" | "socket"), _)) => kind.to_owned(),
            Some(("anon_inode", kind)) => kind.trim_matches(['[', ']']).to_owned(),
            _ => target.into_owned(),
        }
    };
    let mut counts = BTreeMap::new();
    for descriptor in &snapshot.state().descriptors {
        *counts.entry(kind(&descriptor.target)).or_default() += 1;
    }
    counts
}
