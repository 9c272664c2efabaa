//! The flags that choose components and procedures, and reading the files that a command names.

use std::path::{Path, PathBuf};

use anyhow::Result;
use regraft_reader::{Input, ReadOptions};

use super::{Phases, console};
use crate::api::{Procedure, Program, Tool};
pub use crate::engine::selection::Selection;
use crate::engine::{Member, Setup};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Look here for separate debug files, before /usr/lib/debug; may repeat
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    #[command(flatten)]
    pub selection: Selection,
    /// Choose the components with a matching base name; may repeat [default: the files given, or the main program]
    #[arg(long, value_name = "GLOB")]
    pub component: Vec<String>,
}

impl Arguments {
    pub fn read_options(&self) -> ReadOptions {
        for folder in self.debug_dir.iter().filter(|folder| !folder.is_dir()) {
            console::warn(&format!("--debug-dir {} is not a folder", folder.display()));
        }
        ReadOptions { debug_dirs: self.debug_dir.clone(), focus: None }
    }

    /// The same, with no more work than a tool needs.
    pub fn read_options_for(&self, tool: &Tool<'_>) -> ReadOptions {
        ReadOptions { focus: self.selection.focus().filter(|_| tool.keeps_to_chosen), ..self.read_options() }
    }

    /// Reads the files, and chooses among them and their procedures.
    pub(super) fn program(&self, files: &[PathBuf], setup: Setup, phases: &mut Phases) -> Result<Program> {
        let members = read_files(files, &setup.read_options, phases)?.into_iter().map(Member::main).collect();
        Ok(phases.run("choose", || Program::new(members, &self.component, &self.selection, setup))?)
    }

    /// One file as a program.
    pub fn open(&self, file: &Path, phases: &mut Phases) -> Result<Program> {
        self.program(&[file.to_owned()], Setup { read_options: self.read_options(), ..Setup::default() }, phases)
    }

    /// Whether a procedure is chosen only as a compiler's copy of one that was named.
    pub fn implies(&self, procedure: &Procedure<'_>) -> bool {
        self.selection.implies(&procedure.ir().raw_name())
    }
}

/// Reads every file before any is worked on, since a pattern need match in only one of them.
pub fn read_files(files: &[PathBuf], options: &ReadOptions, phases: &mut Phases) -> Result<Vec<Input>> {
    let read = |file: &PathBuf| {
        let input = phases.run("read", || regraft_reader::read_file(file, options))?;
        input.warnings.iter().for_each(|warning| console::warn(&format!("{}: {warning}", file.display())));
        Ok(input)
    };
    files.iter().map(read).collect()
}
