//! The text report: the hottest procedures, then what ran and what was skipped in each component.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::numbers::{grouped, quantity};
use super::skipped::{self, Skipped};
use crate::data::profile::{ComponentCounts, ProcedureCounts, Profile};
use crate::names::{printable, procedure_name};

pub struct Options {
    /// How many procedures to list; 0 for all that ran.
    pub top: usize,
    pub shows_blocks: bool,
}

/// Share, instructions, entries, and a name.
type Row = [String; 4];

pub fn write(out: &mut impl Write, profile: &Profile, options: &Options) -> io::Result<()> {
    let mut ran: Vec<(u128, &ComponentCounts, &ProcedureCounts)> = Vec::new();
    for component in &profile.components {
        ran.extend(component.procedures.iter().map(|procedure| (procedure.instructions_run(), component, procedure)));
    }
    ran.retain(|&(instructions, ..)| instructions != 0);
    ran.sort_by_key(|&(instructions, ..)| Reverse(instructions));
    let total: u128 = ran.iter().map(|&(instructions, ..)| instructions).sum();
    let row = |instructions: u128, entries: String, name: String| -> Row {
        [format!("{:.1}%", 100.0 * instructions as f64 / total as f64), grouped(instructions), entries, name]
    };

    let mut rows = vec![["share", "instructions", "entries", "procedure"].map(String::from)];
    let (listed, rest) = ran.split_at(if options.top == 0 { ran.len() } else { options.top.min(ran.len()) });
    for &(instructions, component, procedure) in listed {
        let mut name = procedure_name(procedure.symbol.as_deref(), procedure.address).into_owned();
        if profile.components.len() > 1 {
            name += &format!("  [{}]", title(profile, component));
        }
        rows.push(row(instructions, grouped(procedure.entries.get()), printable(&name)));
        if options.shows_blocks {
            rows.extend(procedure.blocks.iter().map(|block| {
                row(block.instructions_run(), grouped(block.count.get()), format!("  block {}", block.address))
            }));
        }
    }
    if !rest.is_empty() {
        let name = format!("({}; --top 0 lists all)", quantity(rest.len(), "other"));
        rows.push(row(rest.iter().map(|&(instructions, ..)| instructions).sum(), String::new(), name));
    }
    if ran.is_empty() {
        writeln!(out, "No counted code ran.")?;
    } else {
        write_table(out, &rows)?;
    }
    writeln!(out)?;
    profile.components.iter().try_for_each(|component| write_totals(out, &title(profile, component), component))
}

/// The path, and the build too if the path alone is ambiguous.
fn title(profile: &Profile, component: &ComponentCounts) -> String {
    match profile.components.iter().filter(|other| other.path == component.path).count() {
        1 => component.path.clone(),
        _ => format!("{}, build {:08x}", component.path, component.build >> 32),
    }
}

fn write_table(out: &mut impl Write, rows: &[Row]) -> io::Result<()> {
    let [a, b, c] = [0, 1, 2].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    rows.iter().try_for_each(|[share, instructions, entries, name]| {
        writeln!(out, "{share:>a$}  {instructions:>b$}  {entries:>c$}  {name}")
    })
}

fn write_totals(out: &mut impl Write, title: &str, component: &ComponentCounts) -> io::Result<()> {
    let procedures = &component.procedures;
    let skipped = procedures.iter().filter_map(|procedure| {
        let (symbol, address) = (procedure.symbol.as_deref(), procedure.address);
        Some(Skipped { symbol, address, reason: procedure.skipped.clone()? })
    });
    let skipped: Vec<_> = skipped.collect();
    let blocks = || procedures.iter().flat_map(|procedure| &procedure.blocks);
    writeln!(
        out,
        "{}: {} of {} and {} of {} ran; instructions run: {}",
        printable(title),
        grouped(procedures.iter().filter(|procedure| procedure.instructions_run() != 0).count() as u64),
        quantity(procedures.len() - skipped.len(), "procedure"),
        grouped(blocks().filter(|block| block.count.get() != 0).count() as u64),
        quantity(blocks().count(), "block"),
        grouped(procedures.iter().map(ProcedureCounts::instructions_run).sum::<u128>()),
    )?;
    skipped::lines(&skipped).iter().try_for_each(|line| writeln!(out, "{line}"))
}
