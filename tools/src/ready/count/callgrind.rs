//! Executed instructions by block and line, for KCachegrind and `callgrind_annotate`.

use std::collections::HashMap;
use std::io::{self, Write};

use regraft::names::printable;
use regraft::profile::{ProcedureProfile, Profile};

use crate::ready::Profiles;

const NO_FILE: &str = "???";

/// Numbers the names of one kind. That shortens the file, and lets a name start with a parenthesis.
#[derive(Default)]
struct Names(HashMap<String, usize>);

impl Names {
    fn write(&mut self, out: &mut impl Write, key: &str, name: &str) -> io::Result<()> {
        if let Some(number) = self.0.get(name) {
            return writeln!(out, "{key}=({number})");
        }
        self.0.insert(name.to_owned(), self.0.len() + 1);
        writeln!(out, "{key}=({}) {}", self.0.len(), printable(name))
    }
}

pub fn write(out: &mut impl Write, profiles: &Profiles) -> io::Result<()> {
    let procedures = profiles.components.iter().flat_map(|component| &component.procedures);
    writeln!(out, "# callgrind format\nversion: 1\ncreator: regraft {}", env!("CARGO_PKG_VERSION"))?;
    profiles.components.iter().take(1).try_for_each(|first| writeln!(out, "cmd: {}", printable(&first.path)))?;
    writeln!(out, "positions: instr line\nevents: Ir")?;
    writeln!(out, "summary: {}", procedures.map(ProcedureProfile::instructions_run).sum::<u128>())?;
    let [mut objects, mut files, mut functions] = <[Names; 3]>::default();
    for component in &profiles.components {
        writeln!(out)?;
        objects.write(out, "ob", &component.path)?;
        for procedure in component.procedures.iter().filter(|procedure| procedure.instructions_run() != 0) {
            write_procedure(out, component, procedure, [&mut files, &mut functions])?;
        }
    }
    Ok(())
}

fn write_procedure(
    out: &mut impl Write,
    component: &Profile,
    procedure: &ProcedureProfile,
    [files, functions]: [&mut Names; 2],
) -> io::Result<()> {
    let home = component.lines.runs_in(procedure.address).first().map_or(NO_FILE, |run| &run.file);
    files.write(out, "fl", home)?;
    functions.write(out, "fn", &procedure.name())?;
    let mut current = home;
    for block in procedure.blocks.iter().filter(|block| block.count.get() != 0) {
        let runs = component.lines.runs_in(block.address).iter().map(|run| (&*run.file, run.line, run.instructions));
        let without_line = runs.clone().fold(block.instructions, |rest, (.., run)| rest.saturating_sub(run));
        for (file, line, instructions) in runs.chain((without_line != 0).then_some((home, 0, without_line))) {
            if std::mem::replace(&mut current, file) != file {
                files.write(out, if file == home { "fe" } else { "fi" }, file)?;
            }
            let cost = u128::from(block.count.get()) * u128::from(instructions);
            writeln!(out, "{} {line} {cost}", block.address)?;
        }
    }
    Ok(())
}
