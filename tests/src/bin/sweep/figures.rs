//! The summary of one system.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::rewriting::Rewrite;
use crate::trials::Verdict;

pub fn print(rewrites: &[Rewrite], verdicts: &[Verdict]) {
    let refusals = by_frequency(rewrites.iter().filter_map(|rewrite| rewrite.refusal.as_deref()));
    let faults = rewrites.iter().filter(|rewrite| rewrite.fault.is_some()).count();
    let done = rewrites.iter().filter(|rewrite| rewrite.refusal.is_none()).count() - faults;
    let mebibytes = rewrites.iter().map(|rewrite| rewrite.bytes).sum::<u64>() >> 20;
    println!("files       {done} rewritten ({mebibytes} MiB), {faults} faults");
    refusals.iter().for_each(|(refusal, count)| println!("{count:>10}  refused: {refusal}"));

    let procedures: usize = rewrites.iter().map(|rewrite| rewrite.procedures).sum();
    let skipped: Vec<_> = rewrites
        .iter()
        .flat_map(|rewrite| rewrite.skipped.iter().map(move |one| (kind(&one.reason), rewrite)))
        .collect();
    let moved = procedures - skipped.len();
    println!("procedures  {moved} of {procedures} moved ({:.3}%)", 100.0 * moved as f64 / procedures.max(1) as f64);
    for (reason, count) in by_frequency(skipped.iter().map(|&(reason, _)| reason)) {
        let files = skipped.iter().filter(|&&(other, _)| other == reason).filter_map(|(_, one)| one.file.file_name());
        let worst: Vec<_> =
            by_frequency(files).iter().take(3).map(|(name, count)| format!("{} {count}", name.display())).collect();
        println!("{count:>10}  {reason} ({})", worst.join(", "));
    }

    let (mut alike, mut void, mut faults, mut ran) = (0, 0, 0, BTreeSet::<&PathBuf>::new());
    for verdict in verdicts {
        match verdict {
            Verdict::Void => void += 1,
            Verdict::Fault(_) => faults += 1,
            Verdict::Alike(files) => {
                alike += 1;
                ran.extend(files);
            }
        }
    }
    println!("trials      {alike} alike, in which {} files ran new code; {void} void, {faults} faults\n", ran.len());
}

/// A reason without its details.
fn kind(reason: &str) -> &str {
    reason.split_once(" (").map_or(reason, |(kind, _)| kind)
}

fn by_frequency<T: Ord>(items: impl Iterator<Item = T>) -> Vec<(T, usize)> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}
