//! `regraft inspect`.

mod view;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use regraft::internal::cli::hierarchy;
use regraft::internal::{component_name, is_core_file, json, queries};
use regraft::live::Process;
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
    let all = match &arguments.file {
        Some(file) if is_core_file(file) => read_core(&Snapshot::open(file)?, &arguments.inputs, phases)?,
        Some(file) => read_files(std::slice::from_ref(file), &arguments.inputs, phases)?,
        None if !arguments.processes.is_given() => {
            bail!(UsageError("name a file, or a process with -p PID or --process-name GLOB".into()))
        }
        None => {
            let process = arguments.processes.one()?;
            arguments.binaries.register_with(process.system())?;
            read_process(&process, &arguments.inputs, phases)?
        }
    };
    // The process is about to end, which frees the IR much faster.
    let mut views = Vec::new();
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

/// The chosen components, each with its chosen procedures.
type Chosen = Vec<(Input, Vec<ProcedureId>)>;

fn read_files(files: &[PathBuf], arguments: &inputs::Arguments, phases: &mut Phases) -> Result<Chosen> {
    component_name::check_all_match(&arguments.component, files.iter().map(PathBuf::as_path))?;
    let inputs = inputs::read_files(files, &arguments.read_options(), phases)?;
    let skip_unpatchable = |input: &mut Input| regraft_writer::skip_unpatchable(&mut input.component, &input.bytes);
    phases.run("choose", || choose(inputs, arguments, skip_unpatchable))
}

fn read_process(process: &Process, arguments: &inputs::Arguments, phases: &mut Phases) -> Result<Chosen> {
    let options = arguments.read_options();
    let inputs = phases.run("read", || queries::read_components(process, &arguments.component, &options))?;
    phases.run("choose", || choose(inputs, arguments, |it| regraft_writer::skip_unpatchable_live(&mut it.component)))
}

fn read_core(core: &Snapshot, arguments: &inputs::Arguments, phases: &mut Phases) -> Result<Chosen> {
    let mut paths = core.component_paths();
    component_name::check_all_match(&arguments.component, paths.iter().copied())?;
    paths.retain(|path| component_name::is_chosen(&arguments.component, path));
    if arguments.component.is_empty() {
        paths.truncate(1);
    }
    if let Some(path) = paths.iter().find(|path| !queries::has_file(core, path)) {
        bail!("{} is gone, or is no longer the file that {core} had loaded", path.display());
    }
    read_files(&Vec::from_iter(paths.into_iter().map(Path::to_owned)), arguments, phases)
}

/// Also finds the obstacles that a change of the chosen procedures would meet.
fn choose(inputs: Vec<Input>, arguments: &inputs::Arguments, skip_unpatchable: fn(&mut Input)) -> Result<Chosen> {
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
