//! `regraft inspect`.

mod view;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use regraft::internal::cli::hierarchy;
use regraft::internal::{component_name, is_core_file, json, queries};
use regraft::reflect::Snapshot;
use regraft_ir::{Change, Id, Origin, ProcedureId};
use regraft_reader::Input;
use xxhash_rust::xxh3::xxh3_64;

use super::place::{Binaries, ProcessChoice};
use super::{FormatOrGraph, Phases, UsageError, console, inputs};
use crate::ready::Recorded;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A program, a library or a core file
    #[arg(conflicts_with_all = ["pid", "process_name", "host", "via", "binary"])]
    file: Option<PathBuf>,
    /// The IR as text, the hierarchy as JSON, or control-flow graphs for Graphviz
    #[arg(long, value_enum, default_value = "text")]
    format: FormatOrGraph,
    /// Show this folder's counts or coverage on the IR, and as heat on the graph; may repeat
    #[arg(long, value_name = "DIR")]
    data: Vec<PathBuf>,
    #[command(flatten)]
    inputs: inputs::Arguments,
    #[command(flatten)]
    processes: ProcessChoice,
    #[command(flatten)]
    binaries: Binaries,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<()> {
    if arguments.format == FormatOrGraph::Json && !arguments.data.is_empty() {
        bail!(UsageError("--data suits the text and the graph: `report --format json` has the counts".to_owned()));
    }
    let recorded = (!arguments.data.is_empty()).then(|| Recorded::read(&arguments.data)).transpose()?;
    let patterns = &arguments.inputs.component;
    let inputs = match &arguments.file {
        Some(file) if is_core_file(file) => {
            read_files(&files_of_core(&Snapshot::open(file)?, patterns)?, &arguments.inputs, phases)?
        }
        Some(file) => read_files(std::slice::from_ref(file), &arguments.inputs, phases)?,
        None if !arguments.processes.is_given() => {
            bail!(UsageError("name a file, or a process with -p PID or --process-name GLOB".into()))
        }
        None => {
            let process = arguments.processes.one()?;
            arguments.binaries.register_with(process.system())?;
            let options = arguments.inputs.read_options();
            phases.run("read", || queries::read_components(&process, patterns, &options))?
        }
    };
    let all = phases.run("choose", || choose(inputs, arguments))?;
    let mut views = Vec::new();
    // Leaked, since exiting frees the IR much faster than dropping it.
    for (Input { component, bytes, .. }, chosen) in &*all.leak() {
        let recorded = recorded.as_ref().map(|it| it.profile_of(xxh3_64(bytes), &component.path, true)).transpose()?;
        views.push(view::View { component, chosen, recorded });
    }
    let write = match arguments.format {
        FormatOrGraph::Text => view::View::write_text,
        FormatOrGraph::Dot => view::View::write_graph,
        FormatOrGraph::Json => {
            let entries = views.iter().map(|view| hierarchy::entry(view.component, view.chosen, true));
            let entries = phases.run("lift", || Vec::from_iter(entries));
            return phases.time("print", || console::results(|out| json::write_components(out, "inspect", &entries)));
        }
    };
    phases.time("print", || console::results(|out| views.iter().try_for_each(|view| write(view, out))))
}

fn read_files(files: &[PathBuf], arguments: &inputs::Arguments, phases: &mut Phases) -> Result<Vec<Input>> {
    component_name::check_all_match(&arguments.component, files.iter().map(PathBuf::as_path))?;
    inputs::read_files(files, &arguments.read_options(), phases)
}

/// The files of a core's chosen components.
fn files_of_core(core: &Snapshot, patterns: &[String]) -> Result<Vec<PathBuf>> {
    let mut paths = core.component_paths();
    component_name::check_all_match(patterns, paths.iter().copied())?;
    paths.retain(|path| component_name::is_chosen(patterns, path));
    if patterns.is_empty() {
        paths.truncate(1);
    }
    if let Some(path) = paths.iter().find(|path| !queries::has_file(core, path)) {
        bail!("{} is gone, or is no longer the file that {core} had loaded", path.display());
    }
    Ok(paths.into_iter().map(Path::to_owned).collect())
}

/// Gives each component its chosen procedures, and finds the obstacles that a change of those would meet.
fn choose(inputs: Vec<Input>, arguments: &Arguments) -> Result<Vec<(Input, Vec<ProcedureId>)>> {
    let procedures = Vec::from_iter(inputs.iter().map(|input| input.component.procedures.values()));
    let chosen = arguments.inputs.selection.choose(&procedures)?;
    let mark_moved = |(mut input, indexes): (Input, Vec<usize>)| {
        for &index in &indexes {
            let procedure = &mut input.component.procedures.values_mut()[index];
            if procedure.origin == Origin::Original && procedure.obstacle.is_none() {
                procedure.change = Change::Moved;
            }
        }
        match arguments.file {
            Some(_) => regraft_writer::skip_unpatchable(&mut input.component, &input.bytes),
            None => regraft_writer::skip_unpatchable_live(&mut input.component),
        }
        (input, indexes.into_iter().map(ProcedureId::new).collect())
    };
    Ok(inputs.into_iter().zip(chosen).map(mark_moved).collect())
}
