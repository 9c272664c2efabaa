//! A component and its procedures as text.

use std::io::{self, Write};

use rayon::prelude::*;
use regraft::names::{demangle, printable};
use regraft::numbers::quantity;
use regraft::profile::Profile;
use regraft_ir::text::Printer;
use regraft_ir::{Component, ProcedureId};

use super::heat::Heat;

/// Enough to keep every core busy, and few enough that output starts at once.
const PROCEDURES_PER_BATCH: usize = 256;

pub fn shown_name(symbol: &str) -> String {
    printable(&demangle(symbol))
}

/// Renders procedures in parallel, and writes them in order.
pub fn write_each(
    out: &mut impl Write,
    procedures: &[ProcedureId],
    render: impl Fn(ProcedureId) -> String + Sync,
) -> io::Result<()> {
    procedures.chunks(PROCEDURES_PER_BATCH).try_for_each(|batch| {
        let texts: Vec<_> = batch.par_iter().map(|&id| render(id)).collect();
        texts.iter().try_for_each(|text| out.write_all(text.as_bytes()))
    })
}

pub fn write(
    out: &mut impl Write,
    component: &Component,
    chosen: &[ProcedureId],
    recorded: Option<&Profile>,
) -> io::Result<()> {
    writeln!(
        out,
        "component {}: {}, {}, {}, {}",
        printable(&component.path.to_string_lossy()),
        component.architecture,
        quantity(component.procedures.len(), "procedure"),
        quantity(component.imports.len(), "import"),
        quantity(component.exports.len(), "export"),
    )?;
    if chosen.len() == component.procedures.len() {
        for import in component.imports.values() {
            writeln!(out, "import {} through {}", shown_name(&import.name), import.slot)?;
        }
        for export in &component.exports {
            writeln!(out, "export {} at {}", shown_name(&export.name), export.address)?;
        }
    }
    write_each(out, chosen, |id| {
        let remarks = Heat::of(&component.procedures[id], recorded).remarks();
        format!("\n{}", Printer::new(component, id, &shown_name).with_remarks(remarks))
    })
}
