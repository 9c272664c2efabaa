//! Lines, functions and branches as a tracefile for `genhtml`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use regraft_ir::Procedure;

use crate::data::profile::{ComponentCounts, Kind, ProcedureCounts, Profile};
use crate::names::printable;

#[derive(Default)]
struct File {
    /// The first line and the count, by symbol.
    functions: BTreeMap<String, (u32, u64)>,
    lines: BTreeMap<u32, u64>,
    /// By line: how often each of its branches went either way, if it ran.
    branches: BTreeMap<u32, Vec<Option<[u64; 2]>>>,
}

pub fn write(out: &mut impl Write, profile: &Profile) -> io::Result<()> {
    for component in &profile.components {
        let mut files = BTreeMap::new();
        component.procedures.iter().for_each(|procedure| add(&mut files, component, procedure));
        files.iter().try_for_each(|(path, file)| write_file(out, path, file))?;
    }
    Ok(())
}

fn add<'a>(files: &mut BTreeMap<&'a str, File>, component: &'a ComponentCounts, procedure: &ProcedureCounts) {
    let add = |total: &mut u64, count: u64| {
        *total = if component.kind == Kind::Cover { count.max(*total) } else { total.saturating_add(count) };
    };
    // A line ran as often as its busiest block, in each procedure that has a copy of it.
    let mut lines: BTreeMap<(&str, u32), u64> = BTreeMap::new();
    for block in &procedure.blocks {
        for run in component.lines.of_block(block.address) {
            let count = lines.entry((&run.file, run.line)).or_default();
            *count = block.count.get().max(*count);
        }
    }
    for ((path, line), count) in lines {
        add(files.entry(path).or_default().lines.entry(line).or_default(), count);
    }
    if let Some(first) = component.lines.of_block(procedure.address).first().filter(|_| procedure.skipped.is_none()) {
        // A comma would end the name.
        let name = printable(&Procedure::name_from(procedure.symbol.as_deref(), procedure.address)).replace(',', "_");
        let function = files.entry(&first.file).or_default().functions.entry(name).or_insert((first.line, 0));
        add(&mut function.1, procedure.entries.get());
    }
    for branch in &procedure.branches {
        if let Some(last) = component.lines.of_block(branch.block).last() {
            let ways = Some(branch.ways.map(|way| way.get())).filter(|&ways| ways != [0, 0]);
            files.entry(&last.file).or_default().branches.entry(last.line).or_default().push(ways);
        }
    }
}

fn write_file(out: &mut impl Write, path: &str, file: &File) -> io::Result<()> {
    let found_and_hit = |out: &mut dyn Write, prefix: &str, counts: Vec<u64>| {
        writeln!(out, "{prefix}F:{}\n{prefix}H:{}", counts.len(), counts.iter().filter(|&&count| count != 0).count())
    };
    writeln!(out, "TN:\nSF:{}", printable(path))?;
    file.functions.iter().try_for_each(|(name, (line, _))| writeln!(out, "FN:{line},{name}"))?;
    file.functions.iter().try_for_each(|(name, (_, count))| writeln!(out, "FNDA:{count},{name}"))?;
    found_and_hit(out, "FN", file.functions.values().map(|&(_, count)| count).collect())?;
    for (line, branches) in &file.branches {
        for (number, ways) in branches.iter().enumerate() {
            for way in 0..2 {
                let count = ways.map_or("-".to_owned(), |ways| ways[way].to_string());
                writeln!(out, "BRDA:{line},{number},{way},{count}")?;
            }
        }
    }
    if !file.branches.is_empty() {
        found_and_hit(out, "BR", file.branches.values().flatten().flat_map(|ways| ways.unwrap_or_default()).collect())?;
    }
    file.lines.iter().try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
    found_and_hit(out, "L", file.lines.values().copied().collect())?;
    writeln!(out, "end_of_record")
}
