//! `regraft rewrite`, which is also the frame of every tool that rewrites files.

use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use regraft_ir::{Component, Origin, ProcedureId};
use regraft_reader::Input;

use super::inputs::{self, Chosen};
use super::{Format, Phases, UsageError, console};
use crate::output_file::{self, Mode};
use crate::view::json::{self, ComponentEntry};
use crate::view::numbers::{grouped, quantity};
use crate::view::skipped::{self, Skipped};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Programs or libraries
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The file to write; with several inputs, the folder to write them into
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// With json, also list the chosen procedures, and why any was skipped, on standard output
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    inputs: inputs::Arguments,
}

/// `tool` edits the chosen procedures of each file, and may give a few words for the summary.
pub fn run(
    arguments: &Arguments,
    phases: &mut Phases,
    tool: impl Fn(&mut Input, &[ProcedureId], &mut Phases) -> Option<String>,
) -> Result<()> {
    let Arguments { files, output, .. } = arguments;
    let is_folder = files.len() > 1 || output.as_os_str().as_bytes().ends_with(b"/") || output.is_dir();
    let destinations = if is_folder { paths_in(output, files)? } else { vec![output.clone()] };
    let inputs = inputs::read(files, &arguments.inputs, phases)?;
    if is_folder {
        fs::create_dir_all(output).with_context(|| format!("cannot make the folder {}", output.display()))?;
    }
    let mut entries = Vec::new();
    for (index, Chosen { mut input, mut procedures }) in inputs.into_iter().enumerate() {
        let (file, destination) = (&files[index], &destinations[index]);
        procedures.retain(|&id| input.component.procedures[id].origin == Origin::Original);
        phases.run("lift", || input.component.lift(&input.component.moved().collect::<Vec<_>>()));
        let remark = tool(&mut input, &procedures, phases);
        write(&input, file, destination, phases)?;
        summarise(&input.component, &procedures, destination, remark);
        if arguments.format == Format::Json {
            entries.push(ComponentEntry::without_blocks(&input.component, &procedures));
        }
        if index + 1 == files.len() {
            // The process is about to end, which frees the IR much faster.
            std::mem::forget(input);
        }
    }
    match arguments.format {
        Format::Text => Ok(()),
        Format::Json => console::results(|out| json::write(out, "rewrite", &entries)),
    }
}

fn paths_in(folder: &Path, files: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let paths: Vec<_> = files.iter().map(|file| folder.join(file.file_name().unwrap_or_default())).collect();
    let mut sources = HashMap::new();
    for (file, path) in files.iter().zip(&paths) {
        if let Some(other) = sources.insert(path, file) {
            let [other, file, path] = [other, file, path].map(|path| path.display());
            bail!(UsageError(format!("{other} and {file} would both be written to {path}")));
        }
    }
    Ok(paths)
}

fn write(input: &Input, file: &Path, destination: &Path, phases: &mut Phases) -> Result<()> {
    let failed = || format!("cannot rewrite {}", file.display());
    let metadata = fs::metadata(file).with_context(failed)?;
    let output = phases.run("link", || regraft_writer::write(&input.component, &input.bytes)).with_context(failed)?;
    let mode = phases
        .run("write", || output_file::write(output, destination, &metadata))
        .with_context(|| format!("cannot write {}", destination.display()))?;
    if mode == Mode::SetIdDropped {
        let destination = destination.display();
        console::warn(&format!("{destination} lost the input's set-uid or set-gid bit: its owner or group differs"));
    }
    Ok(())
}

fn summarise(component: &Component, chosen: &[ProcedureId], destination: &Path, remark: Option<String>) {
    let skipped = chosen.iter().map(|&id| &component.procedures[id]).filter_map(|procedure| {
        let (symbol, address) = (procedure.symbol.as_deref(), procedure.address);
        Some(Skipped { symbol, address, reason: procedure.obstacle.as_ref()?.to_string() })
    });
    let skipped: Vec<_> = skipped.collect();
    console::note(&format!(
        "{}: moved {} of {}{}",
        destination.display(),
        grouped((chosen.len() - skipped.len()) as u64),
        quantity(chosen.len(), "procedure"),
        remark.map_or_else(String::new, |remark| format!(", {remark}")),
    ));
    skipped::lines(&skipped).iter().for_each(|line| console::note(line));
}
