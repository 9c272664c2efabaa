//! Compares reported counts with those of an independent simulator.

pub(crate) mod callgrind;
pub mod qemu;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::document::{BlockKind, Component};

/// What a simulator saw run in the `.text` of one file.
pub struct Executions {
    text: Range<u64>,
    /// By instruction address. `None` ran, but the simulator cannot tell how often.
    counts: BTreeMap<u64, Option<u64>>,
}

impl Executions {
    /// Every instruction of every counted block ran as often as the block says, zero included.
    #[track_caller]
    pub fn assert_exact(&self, component: &Component) {
        let wrong = self.wrong_counts(component);
        assert!(wrong.is_empty(), "{} counts are wrong:\n  {}", wrong.len(), wrong[..wrong.len().min(6)].join("\n  "));
        assert!(self.uncounted(component).len() < self.counts.len(), "nothing that ran was counted");
    }

    /// The same run as coverage sees it: whatever ran, ran once.
    pub fn as_coverage(&self) -> Self {
        Self { text: self.text.clone(), counts: self.counts.keys().map(|&address| (address, Some(1))).collect() }
    }

    /// Every instruction that ran is in a counted block.
    #[track_caller]
    pub fn assert_complete(&self, component: &Component) {
        let missed = self.uncounted(component);
        let skipped: Vec<_> = (component.procedures.iter())
            .filter_map(|procedure| Some((&procedure.name, procedure.skipped.as_ref()?)))
            .take(6)
            .collect();
        assert!(
            missed.is_empty(),
            "{} of {} executed instructions are in no counted block, such as {:x?}; skipped: {skipped:?}",
            missed.len(),
            self.counts.len(),
            &missed[..missed.len().min(6)],
        );
    }

    fn counted_blocks<'a>(&self, component: &'a Component) -> impl Iterator<Item = (&'a str, Range<u64>, u64)> {
        let text = self.text.clone();
        (component.procedures.iter())
            .flat_map(|procedure| procedure.blocks.iter().map(|block| (procedure.name.as_str(), block)))
            .filter(move |(_, block)| block.kind == BlockKind::Code && text.contains(&block.address))
            .filter_map(|(name, block)| Some((name, block.address..block.address + block.size, block.count?)))
    }

    fn wrong_counts(&self, component: &Component) -> Vec<String> {
        let starts: BTreeSet<_> = self.counted_blocks(component).map(|(_, span, _)| span.start).collect();
        let mut wrong = Vec::new();
        for (name, span, reported) in self.counted_blocks(component) {
            let start = span.start;
            if reported > 0 && !self.counts.contains_key(&start) {
                wrong.push(format!("{name}: block {start:#x} says {reported}, but never ran"));
            }
            // Where instructions overlap, the inner one is judged as its own block.
            let disagreeing = (self.counts.range(span))
                .filter(|&(address, _)| *address == start || !starts.contains(address))
                .find(|(_, ran)| ran.map_or(reported == 0, |ran| ran != reported));
            if let Some((address, ran)) = disagreeing {
                let ran = ran.map_or("some".to_owned(), |ran| ran.to_string());
                wrong.push(format!("{name}: block {start:#x} says {reported}, but {address:#x} ran {ran} times"));
            }
        }
        wrong
    }

    fn uncounted(&self, component: &Component) -> Vec<u64> {
        let covered: BTreeSet<_> = (self.counted_blocks(component))
            .flat_map(|(_, span, _)| self.counts.range(span).map(|(address, _)| address))
            .collect();
        self.counts.keys().filter(|address| !covered.contains(address)).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn executions() -> Executions {
        Executions {
            text: 0x10..0x40,
            counts: [(0x10, Some(3)), (0x12, None), (0x14, Some(3)), (0x20, Some(1))].into(),
        }
    }

    /// One procedure, from the address, size and count of each block.
    fn component(blocks: &[(u64, u64, u64)]) -> Component {
        let blocks: Vec<_> = (blocks.iter())
            .map(|(at, size, count)| serde_json::json!({"address": format!("{at:#x}"), "size": size, "kind": "code", "count": count}))
            .collect();
        let procedure = serde_json::json!({"name": "f", "address": "0x10", "origin": "original", "blocks": blocks});
        serde_json::from_value(serde_json::json!({"path": "p", "architecture": "any", "procedures": [procedure]}))
            .unwrap()
    }

    #[test]
    fn right_counts_pass() {
        let right = component(&[(0x10, 8, 3), (0x18, 8, 0), (0x20, 1, 1)]);
        executions().assert_exact(&right);
        executions().assert_complete(&right);
    }

    #[test]
    fn each_kind_of_wrong_count_is_found() {
        for block in [(0x10, 8, 4), (0x10, 8, 0), (0x18, 8, 1), (0x10, 0x11, 3)] {
            assert_eq!(executions().wrong_counts(&component(&[block])).len(), 1, "{block:x?}");
        }
    }

    #[test]
    fn code_outside_every_block_is_found() {
        assert_eq!(executions().uncounted(&component(&[(0x10, 8, 3)])), [0x20]);
    }
}
