//! The target `FILE... -o OUT`.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use regraft_ir::Change;

use super::{Format, Phases, UsageError, console, hierarchy, inputs};
use crate::api::Tool;
use crate::engine::{Finished, rewritten_file};
use crate::store::profile::ProcedureProfile;
use crate::store::skipped;
use crate::text::json;
use crate::text::numbers::{grouped, quantity};

#[derive(clap::Args)]
#[group(skip)]
pub struct Files {
    /// Programs or libraries
    #[arg(value_name = "FILE", required = true, requires = "output")]
    pub(super) files: Vec<PathBuf>,
    /// The file to write; with several inputs, the folder to write them into
    #[arg(short, long, value_name = "OUT", requires = "files")]
    pub(super) output: Option<PathBuf>,
    /// With json, also list the chosen procedures, and why any was skipped, on standard output
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

impl Files {
    /// `folder` is the data folder that the rewritten files remember.
    pub fn rewrite(
        &self,
        inputs: &inputs::Arguments,
        tool: &Tool<'_>,
        folder: Option<PathBuf>,
        phases: &mut Phases,
    ) -> Result<()> {
        let (files, output) = (&self.files, self.output.as_ref().expect("files require an output"));
        let is_folder = files.len() > 1 || output.as_os_str().as_bytes().ends_with(b"/") || output.is_dir();
        let destinations = if is_folder { paths_in(output, files)? } else { vec![output.clone()] };
        let program = inputs.program(files, tool.setup(folder, inputs.read_options_for(tool)), phases)?;
        phases.time("change", || tool.apply(&program))?;
        let finished = phases.run("add probes", || program.finish(&mut rewritten_file::add_store))?;
        if is_folder {
            fs::create_dir_all(output).with_context(|| format!("cannot make the folder {}", output.display()))?;
        }
        let mut entries = Vec::new();
        // Leaked, since exiting frees the IR much faster than dropping it.
        for finished in &*finished.leak() {
            let destination = &destinations[finished.index];
            let output = phases.run("link", || rewritten_file::link(&finished.input))?;
            phases.time("write", || rewritten_file::save(output, &finished.input, destination))?;
            for library in &finished.libraries {
                let copy = rewritten_file::copy_beside(library, destination)?;
                console::note(&format!("{}: keep this beside {}", copy.display(), destination.display()));
            }
            summarise(finished, &destination.to_string_lossy());
            if self.format == Format::Json {
                entries.push(hierarchy::entry(&finished.input.component, &finished.procedures, false));
            }
        }
        match self.format {
            Format::Text => Ok(()),
            Format::Json => console::results(|out| json::write_components(out, "rewrite", &entries)),
        }
    }
}

fn paths_in(folder: &Path, files: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let paths: Vec<_> = files.iter().map(|file| folder.join(file.file_name().unwrap_or_default())).collect();
    for (index, (file, path)) in files.iter().zip(&paths).enumerate() {
        if let Some(other) = paths[..index].iter().position(|other| other == path) {
            let [other, file, path] = [&files[other], file, path].map(|path| path.display());
            bail!(UsageError(format!("{other} and {file} would both be written to {path}")));
        }
    }
    Ok(paths)
}

/// Says what became of a component's procedures, under the heading `name`.
pub(super) fn summarise(finished: &Finished, name: &str) {
    let procedures = finished.procedures.iter().map(|&id| &finished.input.component.procedures[id]);
    let with_change = |change| procedures.clone().filter(move |procedure| procedure.change == change);
    let skipped =
        Vec::from_iter(with_change(Change::None).filter(|it| it.obstacle.is_some()).map(ProcedureProfile::of));
    let (moved, patched) = (with_change(Change::Moved).count(), with_change(Change::Replaced).count());
    let mut remarks = Vec::new();
    if patched == 0 || patched != procedures.len() {
        remarks.push(format!("moved {} of {}", grouped(moved as u64), quantity(procedures.len(), "procedure")));
    }
    remarks.extend((patched != 0).then(|| format!("patched {} in place", quantity(patched, "procedure"))));
    remarks.extend(finished.remark.clone());
    console::note(&format!("{name}: {}", remarks.join(", ")));
    skipped::lines(&skipped).iter().for_each(|line| console::note(line));
}
