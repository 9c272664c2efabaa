//! Reading the files that a command names, and deciding which of their procedures move.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use regraft_ir::{Change, Id, Origin, ProcedureId};
use regraft_reader::{Input, ReadOptions};

use super::{Phases, components, console};
use crate::api::{Procedure, Program, Tool};
pub use crate::engine::selection::Selection;
use crate::engine::{Member, Setup};
use crate::process::live::{Examination, LoadedComponent, Process};
use crate::process::reflect::Snapshot;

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
    pub(super) fn program(
        &self,
        files: &[PathBuf],
        options: ReadOptions,
        setup: Setup,
        phases: &mut Phases,
    ) -> Result<Program> {
        let members = read_files(files, &options, phases)?.into_iter().map(Member::main).collect();
        let setup = Setup { read_options: ReadOptions { focus: None, ..options }, ..setup };
        Ok(phases.run("choose", || Program::new(members, &self.component, &self.selection, setup))?)
    }

    /// One file as a program.
    pub fn open(&self, file: &Path, phases: &mut Phases) -> Result<Program> {
        self.program(&[file.to_owned()], self.read_options(), Setup::default(), phases)
    }

    /// Whether a procedure is chosen only as a compiler's copy of one that was named.
    pub fn implies(&self, procedure: &Procedure<'_>) -> bool {
        self.selection.implies(&procedure.ir().raw_name())
    }

    /// The chosen components of a process.
    pub fn read_process(&self, process: &Process, phases: &mut Phases) -> Result<Vec<Chosen>> {
        let (examination, options) = (Examination::of(process)?, self.read_options());
        examination.check_main_is_known()?;
        process.check_local_copies(&examination.components)?;
        components::check_all_match(&self.component, examination.components.iter().map(LoadedComponent::path))?;
        let chosen = examination.components.iter().filter(|component| component.is_chosen_by(&self.component));
        let inputs = phases
            .run("read", || chosen.map(|component| examination.read(component, &options)).collect::<Result<_, _>>())?;
        self.choose(inputs, |input| regraft_writer::skip_unpatchable_live(&mut input.component), phases)
    }

    /// The chosen components of a process that is gone.
    pub fn read_core(&self, core: &Snapshot, phases: &mut Phases) -> Result<Vec<Chosen>> {
        let mut paths = core.component_paths();
        components::check_all_match(&self.component, paths.iter().copied())?;
        paths.retain(|path| components::is_chosen(&self.component, path));
        if self.component.is_empty() {
            paths.truncate(1);
        }
        if let Some(path) = paths.iter().find(|path| !core.has_file(path)) {
            bail!("{} is gone, or is no longer the file that {core} had loaded", path.display());
        }
        read(&paths.into_iter().map(Path::to_owned).collect::<Vec<_>>(), self, phases)
    }

    fn choose(&self, inputs: Vec<Input>, settle: fn(&mut Input), phases: &mut Phases) -> Result<Vec<Chosen>> {
        phases.run("choose", || {
            let procedures: Vec<_> = inputs.iter().map(|input| input.component.procedures.values()).collect();
            let chosen = self.selection.choose(&procedures)?;
            Ok(inputs.into_iter().zip(chosen).map(|(input, indexes)| mark_moved(input, indexes, settle)).collect())
        })
    }
}

/// Reads every file before any is worked on, since a pattern need match in only one of them.
fn read_files(files: &[PathBuf], options: &ReadOptions, phases: &mut Phases) -> Result<Vec<Input>> {
    let read = |file: &PathBuf| {
        let input = phases.run("read", || regraft_reader::read_file(file, options))?;
        input.warnings.iter().for_each(|warning| console::warn(&format!("{}: {warning}", file.display())));
        Ok(input)
    };
    files.iter().map(read).collect()
}

pub struct Chosen {
    pub input: Input,
    /// Each that is original is now either marked as moved or has an obstacle.
    pub procedures: Vec<ProcedureId>,
}

pub fn read(files: &[PathBuf], arguments: &Arguments, phases: &mut Phases) -> Result<Vec<Chosen>> {
    components::check_all_match(&arguments.component, files.iter().map(PathBuf::as_path))?;
    arguments.choose(read_files(files, &arguments.read_options(), phases)?, Setup::default().skip_unpatchable, phases)
}

fn mark_moved(mut input: Input, indexes: Vec<usize>, settle: fn(&mut Input)) -> Chosen {
    let procedures: Vec<_> = indexes.into_iter().map(ProcedureId::new).collect();
    for &id in &procedures {
        let procedure = &mut input.component.procedures[id];
        if procedure.origin == Origin::Original && procedure.obstacle.is_none() {
            procedure.change = Change::Moved;
        }
    }
    settle(&mut input);
    Chosen { input, procedures }
}
