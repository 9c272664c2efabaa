//! Reading the files that a command names, and deciding which of their procedures move.

use std::path::PathBuf;

use anyhow::Result;
use regraft_ir::{Change, Id, Origin, ProcedureId};
use regraft_reader::{Input, ReadOptions};

use super::{Phases, console};
use crate::Program;
use crate::api::{Member, Setup};
use crate::selection::Selection;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Look here for separate debug files, before /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    /// Choose the components with a matching base name [default: the files given, or the main program]
    #[arg(long, value_name = "GLOB")]
    component: Vec<String>,
}

impl Arguments {
    pub fn read_options(&self) -> ReadOptions {
        for folder in self.debug_dir.iter().filter(|folder| !folder.is_dir()) {
            console::warn(&format!("--debug-dir {} is not a folder", folder.display()));
        }
        ReadOptions { debug_dirs: self.debug_dir.clone() }
    }

    /// Reads every file before any is worked on, since a pattern need match in only one of them.
    pub fn read_files(&self, files: &[PathBuf], phases: &mut Phases) -> Result<Vec<Input>> {
        let options = self.read_options();
        let read = |file: &PathBuf| {
            let input = phases.run("read", || regraft_reader::read_file(file, &options))?;
            input.warnings.iter().for_each(|warning| console::warn(&format!("{}: {warning}", file.display())));
            Ok(input)
        };
        files.iter().map(read).collect()
    }

    /// Chooses among the components and their procedures.
    pub fn program(&self, members: Vec<Member>, setup: Setup, phases: &mut Phases) -> Result<Program> {
        let setup = Setup { read_options: ReadOptions { debug_dirs: self.debug_dir.clone() }, ..setup };
        Ok(phases.run("choose", || Program::new(members, &self.component, &self.selection, setup))?)
    }
}

pub struct Chosen {
    pub input: Input,
    /// Each that is original is now either marked as moved or has an obstacle.
    pub procedures: Vec<ProcedureId>,
}

pub fn read(files: &[PathBuf], arguments: &Arguments, phases: &mut Phases) -> Result<Vec<Chosen>> {
    let inputs = arguments.read_files(files, phases)?;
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
