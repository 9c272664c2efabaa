//! Reading the files that a command names, and deciding which of their procedures move.

use std::path::PathBuf;

use anyhow::Result;
use regraft_ir::{Change, Id, Origin, ProcedureId};
use regraft_reader::{Input, ReadOptions};

use super::{Phases, console};
use crate::selection::Selection;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Look here for separate debug files, before /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

pub struct Chosen {
    pub input: Input,
    /// Each that is original is now either marked as moved or has an obstacle.
    pub procedures: Vec<ProcedureId>,
}

/// Reads every file before any is worked on, since a pattern need match in only one of them.
pub fn read(files: &[PathBuf], arguments: &Arguments, phases: &mut Phases) -> Result<Vec<Chosen>> {
    let options = ReadOptions { debug_dirs: arguments.debug_dir.clone() };
    for folder in options.debug_dirs.iter().filter(|folder| !folder.is_dir()) {
        console::warn(&format!("--debug-dir {} is not a folder", folder.display()));
    }
    let mut inputs = Vec::new();
    for file in files {
        let input = phases.run("read", || regraft_reader::read_file(file, &options))?;
        input.warnings.iter().for_each(|warning| console::warn(&format!("{}: {warning}", file.display())));
        inputs.push(input);
    }
    phases.run("choose", || {
        let procedures: Vec<_> = inputs.iter().map(|input| input.component.procedures.values()).collect();
        let chosen = arguments.selection.choose(&procedures)?;
        Ok(inputs.into_iter().zip(chosen).map(|(input, indexes)| mark_moved(input, indexes)).collect())
    })
}

fn mark_moved(mut input: Input, indexes: Vec<usize>) -> Chosen {
    let procedures: Vec<_> = indexes.into_iter().map(ProcedureId::new).collect();
    for &id in &procedures {
        let procedure = &mut input.component.procedures[id];
        if procedure.origin == Origin::Original && procedure.obstacle.is_none() {
            procedure.change = Change::Moved;
        }
    }
    regraft_writer::settle(&mut input.component, &input.bytes);
    Chosen { input, procedures }
}
