//! `regraft report` and `regraft reset`, which work on data folders.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use regraft::internal::cli::detach;
use regraft::internal::cli::inputs::Selection;
use regraft::internal::{component_name, folders_or_default};
use regraft::numbers::quantity;

use super::place::Failures;
use super::{Phases, UsageError, console, report_json, status};
use crate::ready::count::{callgrind, hottest};
use crate::ready::cover::summary::{self, Share};
use crate::ready::cover::{drcov, lcov};
use crate::ready::trace::{CallTree, Trace, calls, chrome, flamegraph, folded};
use crate::ready::{Profiles, Recorded, TextOptions};

#[derive(clap::Args)]
pub struct Arguments {
    /// Data folders to add up [default: $REGRAFT_DATA, else ./regraft.data]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Take away the counts and the coverage in this folder; may repeat
    #[arg(long, value_name = "DIR")]
    minus: Vec<PathBuf>,
    /// What to print
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// How many procedures the text lists; 0 for all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// List each procedure's blocks in the text too; for coverage, those that it missed
    #[arg(long)]
    blocks: bool,
    /// Exit with 3 if less than this share of the blocks ran, such as 80%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_under: Option<f64>,
    #[command(flatten)]
    selection: Selection,
    /// Choose the components with a matching base name; may repeat [default: all]
    #[arg(long, value_name = "GLOB")]
    component: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The hottest procedures, the coverage, or the calls and their tree
    Text,
    /// Every procedure and block
    Json,
    /// Lines, functions and branches, for genhtml (cover, count)
    Lcov,
    /// The blocks that ran, for disassemblers (cover, count)
    Drcov,
    /// Instructions by line, for KCachegrind (count)
    Callgrind,
    /// Events for Perfetto (trace)
    Chrome,
    /// One line for each stack (trace)
    Folded,
    /// An SVG picture (trace)
    Flamegraph,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    percent.filter(|percent| (0.0..=100.0).contains(percent)).ok_or("expected a percentage from 0% to 100%")
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<ExitCode> {
    let folders = &folders_or_default(&arguments.folders);
    let mut failures = Failures::default();
    failures.keep([detach::check_pending(folders)]);
    let status = failures.keep([report(arguments, folders, phases)]).pop();
    failures.into_result().map(|()| status.unwrap_or(ExitCode::FAILURE))
}

fn report(arguments: &Arguments, folders: &[PathBuf], phases: &mut Phases) -> Result<ExitCode> {
    let mut recorded = phases.time("read", || gather(arguments, folders))?;
    keep_components(&mut recorded, &arguments.component)?;
    phases.run("choose", || keep_chosen(&mut recorded, &arguments.selection))?;
    let share = arguments.fail_under.map(|_| share_that_ran(&recorded.profiles)).transpose()?;
    let options = TextOptions { top: arguments.top, shows_blocks: arguments.blocks };
    phases.time("print", || print(recorded, arguments.format, &options))?;
    let shortfall = share.zip(arguments.fail_under).filter(|(share, least)| share.percent() < *least);
    if let Some((share, least)) = &shortfall {
        console::note(&format!("regraft: {} of the blocks ran, which is under {least}%", share.shown()));
    }
    Ok(status::of_search(shortfall.is_some()))
}

fn gather(arguments: &Arguments, folders: &[PathBuf]) -> Result<Recorded> {
    if arguments.folders.is_empty() && !folders[0].exists() {
        bail!("there is no {}: name a data folder, or first run `regraft count -- COMMAND`", folders[0].display());
    }
    let mut recorded = Recorded::read(folders)?;
    if !arguments.minus.is_empty() {
        let others = Recorded::read(&arguments.minus)?.profiles;
        ensure!(!others.components.is_empty(), UsageError("--minus takes counts and coverage, not traces".into()));
        for theirs in &others.components {
            match recorded.profiles.counterpart(theirs) {
                Some(ours) => ours.subtract(theirs),
                None => log::warn!("--minus has counts of a build of {} that the report lacks", theirs.path),
            }
        }
    }
    Ok(recorded)
}

fn keep_components(Recorded { profiles, trace }: &mut Recorded, patterns: &[String]) -> Result<()> {
    let all = profiles.components.iter().chain(&trace.profiles.components);
    component_name::check_all_match(patterns, all.map(|component| Path::new(&component.path)))?;
    for profiles in [profiles, &mut trace.profiles] {
        profiles.components.retain(|component| component_name::is_chosen(patterns, Path::new(&component.path)));
    }
    Ok(())
}

fn keep_chosen(Recorded { profiles, trace }: &mut Recorded, selection: &Selection) -> Result<()> {
    let components = Vec::from_iter(profiles.components.iter_mut().chain(&mut trace.profiles.components));
    let chosen = selection.choose(&Vec::from_iter(components.iter().map(|component| &component.procedures[..])))?;
    for (component, chosen) in components.into_iter().zip(chosen) {
        let mut is_chosen = (0..).map(|index| chosen.binary_search(&index).is_ok());
        component.procedures.retain(|_| is_chosen.next() == Some(true));
    }
    Ok(())
}

/// Counts stand in for the coverage of a build that has none.
fn share_that_ran(profiles: &Profiles) -> Result<Share> {
    ensure!(!profiles.components.is_empty(), "--fail-under needs what `regraft cover` or `count` records");
    let is_covered = |build| profiles.components.iter().any(|it| it.is_coverage && it.file_hash == build);
    let judged = profiles.components.iter().filter(|it| it.is_coverage || !is_covered(it.file_hash));
    Ok(Share::of(judged.flat_map(|component| &component.procedures)))
}

fn add_up(trace: &mut Trace) -> Result<CallTree> {
    let tree = trace.add_up().context("cannot read the trace")?;
    if tree.is_cut_short {
        log::warn!("the call tree has too many stacks, so the latest count as their callers; --skip makes it smaller");
    }
    trace.warn_of_unseen_ends();
    Ok(tree)
}

fn print(Recorded { mut profiles, mut trace }: Recorded, format: Format, options: &TextOptions) -> Result<()> {
    trace.index();
    match format {
        Format::Text => {
            let (covered, tree) = (profiles.take_coverage(), add_up(&mut trace)?);
            console::results(|out| {
                let mut separator = "";
                let mut begin = |out: &mut dyn Write, profiles: &Profiles| match profiles.components[..] {
                    [] => Ok(false),
                    _ => write!(out, "{}", std::mem::replace(&mut separator, "\n")).map(|()| true),
                };
                if begin(out, &profiles)? {
                    hottest::write(out, &profiles, options)?;
                }
                if begin(out, &covered)? {
                    summary::write(out, &covered, options)?;
                }
                if begin(out, &trace.profiles)? { calls::write(out, &trace, &tree, options) } else { Ok(()) }
            })
        }
        Format::Json => {
            let tree = add_up(&mut trace)?;
            console::results(|out| report_json::write(out, &Recorded { profiles, trace }, &tree))
        }
        Format::Lcov | Format::Drcov if profiles.components.is_empty() => bail!(lacks("`regraft cover` or `count`")),
        Format::Lcov if profiles.components.iter().all(|component| component.lines.runs().is_empty()) => {
            bail!("there are no source lines: compile with -g, give `cover` a --debug-dir, or use --format drcov")
        }
        Format::Lcov => console::results(|out| lcov::write(out, &profiles)),
        Format::Drcov => console::results(|out| drcov::write(out, &profiles)),
        Format::Callgrind => {
            profiles.take_coverage();
            ensure!(!profiles.components.is_empty(), lacks("`regraft count`"));
            console::results(|out| callgrind::write(out, &profiles))
        }
        _ if trace.profiles.components.is_empty() => bail!(lacks("`regraft trace`")),
        Format::Chrome => console::results(|out| chrome::write(out, &trace)).inspect(|()| trace.warn_of_unseen_ends()),
        Format::Folded => add_up(&mut trace).and_then(|tree| console::results(|out| folded::write(out, &trace, &tree))),
        Format::Flamegraph => {
            add_up(&mut trace).and_then(|tree| console::results(|out| flamegraph::write(out, &trace, &tree)))
        }
    }
}

fn lacks(tools: &str) -> String {
    format!("that format shows what {tools} records, and there is none of that")
}

pub fn reset(folder: &Path, phases: &mut Phases) -> Result<()> {
    let done = phases.time("reset", || regraft::internal::reset(folder))?;
    console::note(&format!("{}: reset {}", folder.display(), quantity(done, "counter file")));
    Ok(())
}
