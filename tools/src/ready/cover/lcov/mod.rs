//! Lines, functions and branches as a tracefile for `genhtml`.

mod consistency;
mod files;

use std::collections::BTreeMap;
use std::io::{self, Write};

use regraft::names::printable;

use crate::ready::Profiles;
use consistency::FileRules;
use files::File;

pub fn write(out: &mut impl Write, profiles: &Profiles) -> io::Result<()> {
    let components = Vec::from_iter(profiles.components.iter().map(files::of));
    // A reader adds up the records of one file before it checks them.
    let mut records = BTreeMap::<&str, Vec<&File>>::new();
    components.iter().flatten().for_each(|(path, file)| records.entry(path).or_default().push(file));
    let rules = BTreeMap::from_iter(records.into_iter().map(|(path, all)| (path, FileRules::of(path, &all))));
    components.iter().flatten().try_for_each(|(path, file)| write_file(out, path, file, &rules[path.as_str()]))
}

fn write_file(out: &mut impl Write, path: &str, file: &File, rules: &FileRules) -> io::Result<()> {
    let found_and_hit = |out: &mut dyn Write, prefix: &str, counts: Vec<u64>| {
        writeln!(out, "{prefix}F:{}\n{prefix}H:{}", counts.len(), counts.iter().filter(|&&count| count != 0).count())
    };
    writeln!(out, "TN:\nSF:{}", printable(path))?;
    let listed = file.functions.iter().filter_map(|(key, &count)| Some((key.line, rules.listings.get(key)?, count)));
    let mut functions = Vec::from_iter(listed);
    functions.sort_by_key(|(_, listing, _)| &listing.name);
    for (line, listing, _) in &functions {
        let end = listing.last_line.map(|last| format!("{last},")).unwrap_or_default();
        writeln!(out, "FN:{line},{end}{}", listing.name)?;
    }
    functions.iter().try_for_each(|(_, listing, count)| writeln!(out, "FNDA:{count},{}", listing.name))?;
    found_and_hit(out, "FN", functions.iter().map(|&(.., count)| count).collect())?;
    let branches = Vec::from_iter(file.branches.iter().filter(|(line, _)| rules.lines_with_branches.contains(line)));
    for (line, branches) in &branches {
        for (number, ways) in branches.iter().enumerate() {
            for way in 0..2 {
                let count = ways.map_or("-".to_owned(), |ways| ways[way].to_string());
                writeln!(out, "BRDA:{line},{number},{way},{count}")?;
            }
        }
    }
    if !branches.is_empty() {
        let ways = branches.iter().flat_map(|&(_, branches)| branches).flat_map(|ways| ways.unwrap_or_default());
        found_and_hit(out, "BR", ways.collect())?;
    }
    file.lines.iter().try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
    found_and_hit(out, "L", file.lines.values().copied().collect())?;
    writeln!(out, "end_of_record")
}
