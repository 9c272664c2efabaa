//! What has changed between two reports on one process.

use std::collections::{BTreeMap, HashMap};

use super::{BlockGroup, Contents, HeapReport};
use crate::Snapshot;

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
        // The examples of text differ.
        let key = |group: &BlockGroup| match &group.contents {
            Contents::Text(_) => (group.size, Contents::Text(String::new())),
            other => (group.size, other.clone()),
        };
        let before: HashMap<_, _> =
            earlier.groups.iter().map(|group| (key(group), (group.count, group.lost))).collect();
        let increase = |group: &BlockGroup| {
            let (count, lost) = before.get(&key(group)).copied().unwrap_or_default();
            BlockGroup {
                count: group.count.saturating_sub(count),
                lost: group.lost.saturating_sub(lost),
                ..group.clone()
            }
        };
        let mut groups: Vec<_> =
            self.groups.iter().map(increase).filter(|group| group.count + group.lost > 0).collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.count.max(group.lost) * group.size));

        let mut changes = BTreeMap::<&str, i64>::new();
        for (report, step) in [(self, 1), (earlier, -1)] {
            report.descriptors.iter().for_each(|target| *changes.entry(target).or_default() += step);
        }
        // The kernel's cores list none.
        let more = changes.into_iter().filter(|&(_, change)| change > 0 && !earlier.descriptors.is_empty());
        let mut descriptors: Vec<_> = more.map(|(target, change)| (target.to_owned(), change as u64)).collect();
        descriptors.sort_by_key(|&(_, change)| std::cmp::Reverse(change));

        let increase = |(name, bytes): (&String, &u64)| {
            (name.clone(), bytes.saturating_sub(earlier.outside.get(name).copied().unwrap_or(0)))
        };
        let mut memory: Vec<_> = self.outside.iter().map(increase).filter(|&(_, bytes)| bytes > 0).collect();
        memory.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
        Growth { groups, descriptors, memory, other_bytes: self.other_bytes.saturating_sub(earlier.other_bytes) }
    }
}

pub fn descriptors(snapshot: &Snapshot) -> Vec<String> {
    let kind = |target: &[u8]| {
        let target = String::from_utf8_lossy(target);
        match target.split_once(':') {
            Some((kind @ ("pipe" | "socket"), _)) => kind.to_owned(),
            Some(("anon_inode", kind)) => kind.trim_matches(['[', ']']).to_owned(),
            _ => target.into_owned(),
        }
    };
    snapshot.state().descriptors.iter().map(|descriptor| kind(&descriptor.target)).collect()
}
