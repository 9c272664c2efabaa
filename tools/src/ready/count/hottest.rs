//! The text report of counts: the hottest procedures, then what ran and what was skipped in each component.

use std::cmp::Reverse;
use std::io::{self, Write};

use regraft::numbers::grouped;
use regraft::profile::ProcedureProfile;

use crate::ready::profiles::{Profiles, TextOptions, what_ran};
use crate::ready::table;

pub fn write(out: &mut impl Write, profiles: &Profiles, options: &TextOptions) -> io::Result<()> {
    let mut ran = Vec::from_iter(profiles.procedures().map(|(component, it)| (it.instructions_run(), component, it)));
    ran.retain(|&(instructions, ..)| instructions != 0);
    ran.sort_by_key(|&(instructions, ..)| Reverse(instructions));
    let total: u128 = ran.iter().map(|&(instructions, ..)| instructions).sum();
    let row = |instructions: u128, entries: String, name: String| {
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
        rows.push(row(rest.iter().map(|it| it.0).sum(), String::new(), table::others(rest.len())));
    }
    if ran.is_empty() {
        writeln!(out, "No counted code ran.")?;
    } else {
        table::write(out, &rows)?;
    }
    writeln!(out)?;
    profiles.write_totals(out, |component| {
        let instructions: u128 = component.procedures.iter().map(ProcedureProfile::instructions_run).sum();
        format!("{}; instructions run: {}", what_ran(component), grouped(instructions))
    })
}
