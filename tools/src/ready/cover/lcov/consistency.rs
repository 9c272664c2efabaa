//! Writing what ran in a way that lcov 2 finds consistent.
//!
//! It takes a function to end where the next one starts, unless its last line is stated, and wants a function to have
//! run exactly if one of its lines has. It wants the same of a line and its branches. lcov 1 misreads a last line, so
//! one is stated only where nothing else will do. No count is ever changed to suit either.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use regraft::names::{demangle, printable};

use super::files::{File, FunctionKey};

/// lcov knows a lambda by this, in files with one of these endings, and does not check its lines.
const LAMBDA: &str = "{lambda(";
const C_ENDINGS: [&str; 13] = ["c", "h", "i", "C", "H", "I", "icc", "cpp", "cc", "cxx", "hh", "hpp", "hxx"];

pub struct Listing {
    pub name: String,
    pub last_line: Option<u32>,
}

/// Which functions and branches the records of one source file list, so that their sum is consistent.
pub struct FileRules {
    pub listings: BTreeMap<FunctionKey, Listing>,
    /// A line's branches are left out if it ran and none of them was reached, as when they serve only exceptions.
    pub lines_with_branches: BTreeSet<u32>,
}

impl FileRules {
    pub fn of(path: &str, records: &[&File]) -> Self {
        let (mut lines, mut evaluated) = (BTreeMap::<u32, bool>::new(), BTreeMap::<u32, bool>::new());
        // Functions that start on one line are checked as one.
        let mut starts = BTreeMap::<u32, (bool, BTreeSet<&FunctionKey>)>::new();
        for file in records {
            file.lines.iter().for_each(|(&line, &count)| *lines.entry(line).or_default() |= count != 0);
            for (&line, branches) in &file.branches {
                *evaluated.entry(line).or_default() |= branches.iter().any(Option::is_some);
            }
            for (key, &count) in &file.functions {
                let (has_run, keys) = starts.entry(key.line).or_default();
                *has_run |= count != 0;
                keys.insert(key);
            }
        }
        evaluated.retain(|line, is_evaluated| lines.get(line) == Some(is_evaluated));

        let is_c = path.rsplit_once('.').is_some_and(|(_, ending)| C_ENDINGS.contains(&ending));
        let (mut listings, mut next_start) = (BTreeMap::new(), u32::MAX);
        for (&start, (has_run, keys)) in starts.iter().rev() {
            let inferred = || lines.range(start..next_start);
            let is_doubted = !has_run && inferred().any(|(_, &has_run)| has_run);
            let are_lambdas = is_doubted && is_c && keys.iter().all(|key| lambda_name(&key.name).is_some());
            let last_line = inferred().take_while(|&(_, &has_run)| !has_run).last().map(|(&line, _)| line);
            if is_doubted && !are_lambdas && last_line.is_none() {
                // It never ran, but shares its first line with code that did. The format cannot say that.
                continue;
            }
            for &key in keys {
                let name = are_lambdas.then(|| lambda_name(&key.name)).flatten().unwrap_or_else(|| key.name.clone());
                // A comma would end the name.
                let name = printable(&name).replace(',', "_");
                listings
                    .insert(key.clone(), Listing { name, last_line: last_line.filter(|_| is_doubted && !are_lambdas) });
            }
            next_start = if are_lambdas { next_start } else { start };
        }
        let mut names = HashSet::new();
        for (key, listing) in &mut listings {
            while !names.insert(listing.name.clone()) {
                listing.name = format!("{}:{}", listing.name, key.line);
            }
        }
        Self { listings, lines_with_branches: evaluated.into_keys().collect() }
    }
}

/// Clang calls a lambda's class `$_0`, and GCC gives no symbol to a lambda that it has inlined everywhere.
fn lambda_name(symbol: &str) -> Option<String> {
    let name = demangle(symbol);
    if name.contains(LAMBDA) {
        return Some(name.into_owned());
    }
    (name.starts_with("operator()") || name.contains("::$_")).then(|| format!("{LAMBDA})}} {name}"))
}
