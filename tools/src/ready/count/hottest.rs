//! The text report of counts: the hottest procedures, then what ran and what was skipped in each component.

use std::cmp::Reverse;
use std::io::{self, Write};

use regraft::numbers::{grouped, quantity};
use regraft::profile::{ProcedureProfile, Profile};

use crate::ready::profiles::{Profiles, TextOptions, measured_procedures, write_skipped};
use crate::ready::table;

/// Share, instructions, entries, and a name.
type Row = [String; 4];

pub fn write(out: &mut impl Write, profiles: &Profiles, options: &TextOptions) -> io::Result<()> {
    let mut ran: Vec<(u128, &Profile, &ProcedureProfile)> = Vec::new();
    for component in &profiles.components {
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
        rows.push(row(instructions, grouped(procedure.entries.get()), profiles.label(component, procedure)));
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
    profiles.components.iter().try_for_each(|component| write_totals(out, &profiles.title(component), component))
}

fn write_totals(out: &mut impl Write, title: &str, component: &Profile) -> io::Result<()> {
    let procedures = &component.procedures;
    writeln!(
        out,
        "{title}: {} of {} and {} of {} ran; instructions run: {}",
        grouped(procedures.iter().filter(|procedure| procedure.instructions_run() != 0).count() as u64),
        quantity(measured_procedures(component), "procedure"),
        grouped(component.blocks().filter(|block| block.count.get() != 0).count() as u64),
        quantity(component.blocks().count(), "block"),
        grouped(procedures.iter().map(ProcedureProfile::instructions_run).sum::<u128>()),
    )?;
    write_skipped(out, component)
}
