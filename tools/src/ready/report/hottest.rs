//! The text report: the hottest procedures, then what ran and what was skipped in each component.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::skipped;
use crate::store::profile::{ComponentCounts, ProcedureCounts, Profile};
use crate::text::numbers::{grouped, quantity};
use crate::text::table;

pub struct Options {
    /// How many procedures to list; 0 for all that ran.
    pub top: usize,
    pub shows_blocks: bool,
}

impl Options {
    pub const BRIEF: Self = Self { top: 20, shows_blocks: false };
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
    let (listed, rest) = table::split_top(&ran, options.top);
    for &(instructions, component, procedure) in listed {
        rows.push(row(instructions, grouped(procedure.entries.get()), profile.label(component, procedure)));
        if options.shows_blocks {
            rows.extend(procedure.blocks.iter().map(|block| {
                row(block.instructions_run(), grouped(block.count.get()), format!("  block {}", block.address))
            }));
        }
    }
    if !rest.is_empty() {
        let name = table::others(rest.len());
        rows.push(row(rest.iter().map(|&(instructions, ..)| instructions).sum(), String::new(), name));
    }
    if ran.is_empty() {
        writeln!(out, "No counted code ran.")?;
    } else {
        table::write(out, &rows)?;
    }
    writeln!(out)?;
    profile.components.iter().try_for_each(|component| write_totals(out, &profile.title(component), component))
}

fn write_totals(out: &mut impl Write, title: &str, component: &ComponentCounts) -> io::Result<()> {
    let procedures = &component.procedures;
    let (skipped, blocks) = (skipped::among(procedures), || component.blocks());
    writeln!(
        out,
        "{title}: {} of {} and {} of {} ran; instructions run: {}",
        grouped(procedures.iter().filter(|procedure| procedure.instructions_run() != 0).count() as u64),
        quantity(procedures.len() - skipped.len(), "procedure"),
        grouped(blocks().filter(|block| block.count.get() != 0).count() as u64),
        quantity(blocks().count(), "block"),
        grouped(procedures.iter().map(ProcedureCounts::instructions_run).sum::<u128>()),
    )?;
    skipped::lines(&skipped).iter().try_for_each(|line| writeln!(out, "{line}"))
}
