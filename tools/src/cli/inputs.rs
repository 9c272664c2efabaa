//! Reading the files that a command names, and deciding which of their procedures move.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use regraft_ir::{Change, Id, Origin, ProcedureId};
use regraft_reader::{Input, ReadOptions};

use wildmatch::WildMatch;

use super::{Phases, console};
use crate::api::{Member, Setup};
use crate::live::Examination;
use crate::selection::Selection;
use crate::{LoadedComponent, Process, Program, Snapshot, System};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Look here for separate debug files, before /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// Read a running component's code and names from this local copy of its file
    #[arg(long, value_name = "FILE")]
    binary: Vec<PathBuf>,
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
        phases.run("choose", || self.program_of(members, &self.component, setup))
    }

    /// With other patterns than those of `--component`.
    pub fn program_of(&self, members: Vec<Member>, components: &[String], setup: Setup) -> Result<Program> {
        let setup = Setup { read_options: ReadOptions { debug_dirs: self.debug_dir.clone() }, ..setup };
        Ok(Program::new(members, components, &self.selection, setup)?)
    }

    pub fn components(&self) -> &[String] {
        &self.component
    }

    pub fn chooses(&self, component: &LoadedComponent) -> bool {
        match &self.component[..] {
            [] => component.is_main(),
            patterns => patterns.iter().any(|pattern| component.matches(pattern)),
        }
    }

    pub fn lend_binaries(&self, system: &System) -> Result<()> {
        Ok(self.binary.iter().try_for_each(|path| system.use_local_copy(path))?)
    }

    /// Fails if a local copy is of nothing that the process has loaded.
    pub fn check_binaries(&self, process: &Process, components: &[LoadedComponent]) -> Result<()> {
        match process.system().files().unused_copy(components) {
            Some(path) => bail!("{} is another build than any that {process} has loaded", path.display()),
            None => Ok(()),
        }
    }

    /// The chosen components of a process.
    pub fn read_process(&self, process: &Process, phases: &mut Phases) -> Result<Vec<Chosen>> {
        self.lend_binaries(process.system())?;
        let (examination, options) = (Examination::of(process)?, self.read_options());
        self.check_binaries(process, &examination.components)?;
        let names: Vec<_> = examination.components.iter().map(LoadedComponent::name).collect();
        if let Some(pattern) = self
            .component
            .iter()
            .find(|pattern| !examination.components.iter().any(|component| component.matches(pattern)))
        {
            bail!("'{pattern}' matches no component; there are {}", names.join(", "));
        }
        let chosen = examination.components.iter().filter(|component| self.chooses(component));
        let inputs = phases
            .run("read", || chosen.map(|component| examination.read(component, &options)).collect::<Result<_, _>>())?;
        self.choose(inputs, |input| regraft_writer::settle_live(&mut input.component), phases)
    }

    /// The chosen components of a process that is gone.
    pub fn read_core(&self, core: &Snapshot, phases: &mut Phases) -> Result<Vec<Chosen>> {
        let mut paths = core.component_paths();
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let matches = |pattern: &String, path: &Path| WildMatch::new(pattern).matches(&name(path));
        if let Some(pattern) = self.component.iter().find(|pattern| !paths.iter().any(|path| matches(pattern, path))) {
            bail!(
                "'{pattern}' matches no component; there are {}",
                paths.into_iter().map(name).collect::<Vec<_>>().join(", ")
            );
        }
        match &self.component[..] {
            [] => paths.truncate(1),
            patterns => paths.retain(|path| patterns.iter().any(|pattern| matches(pattern, path))),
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

pub struct Chosen {
    pub input: Input,
    /// Each that is original is now either marked as moved or has an obstacle.
    pub procedures: Vec<ProcedureId>,
}

pub fn read(files: &[PathBuf], arguments: &Arguments, phases: &mut Phases) -> Result<Vec<Chosen>> {
    arguments.choose(arguments.read_files(files, phases)?, Setup::default().settle, phases)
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
