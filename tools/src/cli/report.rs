//! `regraft report`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Format, Phases, console};
use crate::data::counter_file::{CounterFile, CounterFileError};
use crate::data::folder;
use crate::data::profile::{ComponentCounts, Profile};
use crate::selection::Selection;
use crate::view::hottest;
use crate::view::json::{self, ComponentEntry};
use crate::view::numbers::quantity;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Data folders to add up [default: $REGRAFT_DATA, else ./regraft.data]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Take away the counts in this folder
    #[arg(long, value_name = "DIR")]
    minus: Vec<PathBuf>,
    /// The hottest procedures as text, or every procedure and block as JSON
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// How many procedures the text lists; 0 for all that ran
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// List each procedure's blocks in the text too
    #[arg(long)]
    blocks: bool,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<()> {
    let mut warnings = Vec::new();
    let profile = phases.run("read", || gather(arguments, &mut warnings));
    warnings.iter().for_each(|warning| console::warn(warning));
    let mut profile = profile?;
    phases.run("choose", || keep_chosen(&mut profile, &arguments.selection))?;
    phases.time("print", || match arguments.format {
        Format::Text => {
            let options = hottest::Options { top: arguments.top, shows_blocks: arguments.blocks };
            console::results(|out| hottest::write(out, &profile, &options))
        }
        Format::Json => {
            let entries: Vec<_> = profile.components.into_iter().map(ComponentEntry::with_counts).collect();
            console::results(|out| json::write(out, "report", &entries))
        }
    })
}

fn gather(arguments: &Arguments, warnings: &mut Vec<String>) -> Result<Profile> {
    let default = [folder::default()];
    let mut profile = load(if arguments.folders.is_empty() { &default } else { &arguments.folders }, warnings)?;
    if !arguments.minus.is_empty() {
        for counts in load(&arguments.minus, warnings)?.components {
            if !profile.subtract(&counts) {
                warnings.push(format!("--minus has counts of a build of {} that the report lacks", counts.path));
            }
        }
    }
    Ok(profile)
}

fn load(folders: &[PathBuf], warnings: &mut Vec<String>) -> Result<Profile> {
    let mut profile = Profile::default();
    for folder in folders {
        let files = folder::counter_files(folder)?;
        if files.is_empty() && folders.len() > 1 {
            warnings.push(format!("{} holds no counts", folder.display()));
        }
        for path in files {
            match read(&path) {
                Err(error @ CounterFileError::Incomplete) => {
                    warnings.push(format!("passing over {}: {error}", path.display()));
                }
                counts => profile.add(counts.with_context(|| format!("cannot read {}", path.display()))?),
            }
        }
    }
    if profile.components.is_empty() {
        let names: Vec<_> = folders.iter().map(|folder| folder.to_string_lossy()).collect();
        bail!("no counts in {}: run a program that `regraft count` wrote", names.join(" or "));
    }
    for component in profile.components.iter().filter(|component| component.lost_threads.get() != 0) {
        let threads = quantity(component.lost_threads.get() as usize, "thread");
        warnings.push(format!("{}: {threads} could not get counters, so the counts are too low", component.path));
    }
    Ok(profile)
}

fn read(path: &Path) -> Result<ComponentCounts, CounterFileError> {
    CounterFile::open(File::open(path)?)?.counts()
}

fn keep_chosen(profile: &mut Profile, selection: &Selection) -> Result<()> {
    let procedures: Vec<_> = profile.components.iter().map(|component| &component.procedures[..]).collect();
    let chosen = selection.choose(&procedures)?;
    for (component, chosen) in profile.components.iter_mut().zip(chosen) {
        let mut is_chosen = (0..).map(|index| chosen.binary_search(&index).is_ok());
        component.procedures.retain(|_| is_chosen.next() == Some(true));
    }
    Ok(())
}
