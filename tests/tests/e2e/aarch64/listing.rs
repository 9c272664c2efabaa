//! Rules that real cores enforce and QEMU does not, so objdump's listing is read instead.

use std::collections::{BTreeMap, BTreeSet};

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::packages::arm64;

use super::{AARCH64, compile};

claims![
    nothing_touches_memory_inside_an_exclusive_pair: TOOLS,
    nothing_touches_memory_inside_the_exclusive_pairs_of_libc,
    a_probe_inside_a_pair_would_be_found,
    nothing_comes_between_the_three_instructions_of_a_mops_copy,
    no_sequence_of_erratum_843419_ends_a_page: ["rewrite", "count"],
];

const TOOLS: [&str; 3] = ["rewrite", "count", "count --atomic-counters"];

fn nothing_touches_memory_inside_an_exclusive_pair(folder: &Folder, tool: &str) {
    compile(folder, "gcc", "aarch64/exclusive_pairs_are_counted_exactly.S", &["exercise.c"]);
    assert_pairs_stay_clean(folder, tool);
}

fn nothing_touches_memory_inside_the_exclusive_pairs_of_libc(folder: &Folder) {
    folder.copy(arm64("libc.so.6"), "program");
    assert_pairs_stay_clean(folder, "count");
}

fn assert_pairs_stay_clean(folder: &Folder, tool: &str) {
    let before = Listing::of(folder, "program");
    let pairs: BTreeSet<_> = before
        .0
        .iter()
        .filter(|(_, text)| is_exclusive(text, "ld"))
        .flat_map(|(&load, text)| {
            let stores = before.paths_from(load, |text| is_exclusive(text, "st"));
            stores.into_iter().map(|(store, _)| (text.as_str(), before.0[&store].as_str())).collect::<Vec<_>>()
        })
        .collect();
    assert!(pairs.len() >= 5, "the input has only {pairs:?}");

    let after = rewritten(folder, tool);
    for (load, store) in pairs {
        let copies = after.new_addresses_of(load, &before);
        let paths: Vec<_> = copies.flat_map(|copy| after.paths_from(copy, |text| text == store)).collect();
        assert!(!paths.is_empty(), "no new code leads from `{load}` to `{store}`");
        for (end, intruder) in paths {
            assert!(intruder.is_none(), "{intruder:x?} touches memory between `{load}` and `{store}` at {end:#x}");
        }
    }
}

/// The control: the probe is out of line, and is an exclusive pair itself.
fn a_probe_inside_a_pair_would_be_found(_: &Folder) {
    let listing = Listing::parse(
        "0:\tldxr\tx2, [x1]\n4:\ttbz\tw0, #0, 10 <f+0x10>\n8:\tstxr\tw3, x2, [x1]\nc:\tret\n\
         10:\tldxr\tx9, [x8]\n14:\tstxr\tw7, x9, [x8]\n18:\tb\t8 <f+0x8>",
    );
    assert_eq!(listing.paths_from(0, |text| text == "stxr w3, x2, [x1]"), [(8, None), (8, Some(0x10))].into());
}

fn nothing_comes_between_the_three_instructions_of_a_mops_copy(folder: &Folder) {
    compile(folder, "gcc", "aarch64/sve_and_mops_procedures_are_moved_and_probed.S", &["exercise.c"]);
    let (before, after) = (Listing::of(folder, "program"), rewritten(folder, "count"));
    for stem in ["cpyf", "set"] {
        let (&start, first) = before.0.iter().find(|(_, text)| text.starts_with(&format!("{stem}p "))).unwrap();
        let copy = after.new_addresses_of(first, &before).next().unwrap_or_else(|| panic!("`{first}` was not moved"));
        assert_eq!([&after.0[&(copy + 4)], &after.0[&(copy + 8)]], [&before.0[&(start + 4)], &before.0[&(start + 8)]]);
    }
}

fn no_sequence_of_erratum_843419_ends_a_page(folder: &Folder, tool: &str) {
    compile(folder, "gcc", "subjects/page_ends.S", &["exercise.c"]);
    let (before, after) = (Listing::of(folder, "program"), rewritten(folder, tool));
    let starts_sequence = |address: u64| {
        let text = |step: u64| after.0.get(&(address + 4 * step)).map_or("", String::as_str);
        let Some((register, _)) = text(0).strip_prefix("adrp ").and_then(|rest| rest.split_once(',')) else {
            return false;
        };
        let is_access = |step| text(step).starts_with("ld") || text(step).starts_with("st");
        is_access(1) && [2, 3].into_iter().any(|step| is_access(step) && text(step).contains(&format!("[{register}")))
    };
    let new = after.0.keys().copied().filter(|address| !before.0.contains_key(address));
    let sequences: Vec<u64> = new.filter(|&address| starts_sequence(address)).collect();
    assert!(sequences.len() > 1000, "only {} sequences were moved", sequences.len());
    assert_eq!(sequences.iter().find(|&address| address % 4096 >= 4088), None);
    AARCH64.run(folder, "output").attempt().assert_same_as(&AARCH64.run(folder, "program").succeed());
}

fn rewritten(folder: &Folder, tool: &str) -> Listing {
    folder.run(&format!("regraft {tool} program -o output")).succeed();
    Listing::of(folder, "output")
}

/// `direction` is `ld` or `st`.
fn is_exclusive(text: &str, direction: &str) -> bool {
    let rest = text.strip_prefix(direction).map(|rest| rest.trim_start_matches(['a', 'l']));
    rest.is_some_and(|rest| rest.starts_with("xr") || rest.starts_with("xp"))
}

/// The text of each instruction, by address.
struct Listing(BTreeMap<u64, String>);

impl Listing {
    fn of(folder: &Folder, file: &str) -> Self {
        Self::parse(&folder.run(&AARCH64.tool("objdump --disassemble --no-show-raw-insn")).arg(file).text())
    }

    fn parse(text: &str) -> Self {
        let instruction = |line: &str| {
            let (address, text) = line.split_once(":\t")?;
            let text = text.split(['<', '/']).next()?.trim().replace('\t', " ");
            Some((u64::from_str_radix(address.trim(), 16).ok()?, text))
        };
        Self(text.lines().filter_map(instruction).collect())
    }

    fn new_addresses_of(&self, wanted: &str, before: &Self) -> impl Iterator<Item = u64> {
        let found = self.0.iter().filter(move |(address, text)| *text == wanted && !before.0.contains_key(address));
        found.map(|(&address, _)| address)
    }

    /// Follows every path from an exclusive load until it is repeated or given up. For each that
    /// comes to a store, gives that store and the first instruction on the way that touches memory.
    fn paths_from(&self, load: u64, is_store: impl Fn(&str) -> bool) -> BTreeSet<(u64, Option<u64>)> {
        let (mut found, mut seen, mut pending) = (BTreeSet::new(), BTreeSet::new(), vec![(load + 4, None)]);
        while let Some((address, intruder)) = pending.pop() {
            let Some(text) = self.0.get(&address) else { continue };
            if *text == self.0[&load] || !seen.insert((address, intruder.is_some())) {
                continue;
            }
            if is_store(text) {
                found.insert((address, intruder));
                continue;
            }
            let mnemonic = text.split(' ').next().unwrap_or_default();
            let touches = ["ld", "st", "swp", "cas", "prf", "bl", "svc"].iter().any(|stem| mnemonic.starts_with(stem));
            let intruder = intruder.or(touches.then_some(address));
            if mnemonic == "b" || ["b.", "cb", "tbz", "tbnz"].iter().any(|stem| mnemonic.starts_with(stem)) {
                let target = text.rsplit(' ').next().unwrap_or_default().trim_start_matches("0x");
                pending.push((u64::from_str_radix(target, 16).expect("a branch has a target"), intruder));
            }
            if !["b", "br", "ret", "clrex", "brk", "udf"].contains(&mnemonic) {
                pending.push((address + 4, intruder));
            }
        }
        found
    }
}
