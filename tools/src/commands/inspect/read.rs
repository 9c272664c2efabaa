//! Reading what is to be shown, with the obstacles that a change of the chosen procedures would meet.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use regraft::internal::cli::inputs::{self, Arguments};
use regraft::internal::cli::{Phases, components};
use regraft::internal::queries;
use regraft::live::Process;
use regraft::reflect::Snapshot;
use regraft_ir::{Change, Id, Origin, ProcedureId};
use regraft_reader::Input;

/// The chosen components, each with its chosen procedures.
type Chosen = Vec<(Input, Vec<ProcedureId>)>;

pub fn files(files: &[PathBuf], arguments: &Arguments, phases: &mut Phases) -> Result<Chosen> {
    components::check_all_match(&arguments.component, files.iter().map(PathBuf::as_path))?;
    let inputs = inputs::read_files(files, &arguments.read_options(), phases)?;
    let skip_unpatchable = |input: &mut Input| regraft_writer::skip_unpatchable(&mut input.component, &input.bytes);
    phases.run("choose", || choose(inputs, arguments, skip_unpatchable))
}

pub fn process(process: &Process, arguments: &Arguments, phases: &mut Phases) -> Result<Chosen> {
    let options = arguments.read_options();
    let inputs = phases.run("read", || queries::read_components(process, &arguments.component, &options))?;
    phases.run("choose", || choose(inputs, arguments, |it| regraft_writer::skip_unpatchable_live(&mut it.component)))
}

pub fn core(core: &Snapshot, arguments: &Arguments, phases: &mut Phases) -> Result<Chosen> {
    let mut paths = core.component_paths();
    components::check_all_match(&arguments.component, paths.iter().copied())?;
    paths.retain(|path| components::is_chosen(&arguments.component, path));
    if arguments.component.is_empty() {
        paths.truncate(1);
    }
    if let Some(path) = paths.iter().find(|path| !queries::has_file(core, path)) {
        bail!("{} is gone, or is no longer the file that {core} had loaded", path.display());
    }
    files(&Vec::from_iter(paths.into_iter().map(Path::to_owned)), arguments, phases)
}

fn choose(inputs: Vec<Input>, arguments: &Arguments, skip_unpatchable: fn(&mut Input)) -> Result<Chosen> {
    let procedures = Vec::from_iter(inputs.iter().map(|input| input.component.procedures.values()));
    let chosen = arguments.selection.get().choose(&procedures)?;
    let mark_moved = |(mut input, indexes): (Input, Vec<usize>)| {
        for &index in &indexes {
            let procedure = &mut input.component.procedures.values_mut()[index];
            if procedure.origin == Origin::Original && procedure.obstacle.is_none() {
                procedure.change = Change::Moved;
            }
        }
        skip_unpatchable(&mut input);
        (input, indexes.into_iter().map(ProcedureId::new).collect())
    };
    Ok(inputs.into_iter().zip(chosen).map(mark_moved).collect())
}
