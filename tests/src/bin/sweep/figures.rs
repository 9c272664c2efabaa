//! The summary of one system.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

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
    for (reason, count) in by_frequency(skipped.iter().map(|(reason, _)| reason)) {
        let files = skipped.iter().filter(|(other, _)| other == reason).filter_map(|(_, one)| one.file.file_name());
        let worst: Vec<_> =
            by_frequency(files).iter().take(3).map(|(name, count)| format!("{} {count}", name.display())).collect();
        println!("{count:>10}  {reason} ({})", worst.join(", "));
    }

    let changed = verdicts.iter().filter(|verdict| verdict.is_fault).count();
    let failing = verdicts.iter().filter(|verdict| !verdict.is_fault && !verdict.is_success).count();
    let ran: BTreeSet<_> = verdicts.iter().flat_map(|verdict| &verdict.components).collect();
    println!("trials      {} alike ({failing} of them failures), {changed} faults", verdicts.len() - changed);
    println!("{:>10}  files ran new code\n", ran.len());
}

/// A reason without the addresses in it.
fn kind(reason: &str) -> String {
    let words: Vec<_> = reason.split(' ').map(|word| if word.starts_with("0x") { "…" } else { word }).collect();
    words.join(" ")
}

fn by_frequency<T: Ord>(items: impl Iterator<Item = T>) -> Vec<(T, usize)> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}
