//! `regraft report`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use super::pending;
use super::place::Failures;
use super::{Phases, UsageError, components, console, status};
use crate::engine::selection::Selection;
use crate::ready::report::coverage::{self, Share};
use crate::ready::report::json::{self, ComponentEntry};
use crate::ready::report::{callgrind, calls, chrome, drcov, flamegraph, folded, hottest, lcov};
use crate::ready::trace::{CallTree, Trace};
use crate::store::folder;
use crate::store::profile::{Kind, Profile};
use crate::store::recorded::Recorded;

#[derive(clap::Args)]
#[group(skip)]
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
    #[arg(long, value_name = "N", default_value_t = hottest::Options::BRIEF.top)]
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
    let default = [folder::default()];
    let folders = if arguments.folders.is_empty() { &default[..] } else { &arguments.folders };
    let mut failures = Failures::default();
    failures.keep([pending::check(folders)]);
    let status = failures.keep([report(arguments, folders, phases)]).pop();
    failures.into_result().map(|()| status.unwrap_or(ExitCode::FAILURE))
}

fn report(arguments: &Arguments, folders: &[PathBuf], phases: &mut Phases) -> Result<ExitCode> {
    let mut recorded = phases.time("read", || gather(arguments, folders))?;
    keep_components(&mut recorded, &arguments.component)?;
    phases.run("choose", || keep_chosen(&mut recorded, &arguments.selection))?;
    let share = arguments.fail_under.map(|least| Ok::<_, anyhow::Error>((share_that_ran(&recorded.profile)?, least)));
    let share = share.transpose()?;
    let options = hottest::Options { top: arguments.top, shows_blocks: arguments.blocks };
    phases.time("print", || print(recorded, arguments.format, &options))?;
    let shortfall = share.filter(|(share, least)| share.percent() < *least);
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
        let others = Recorded::read(&arguments.minus)?.profile;
        ensure!(!others.components.is_empty(), UsageError("--minus takes counts and coverage, not traces".into()));
        for counts in others.components.iter().filter(|counts| !recorded.profile.subtract(counts)) {
            console::warn(&format!("--minus has counts of a build of {} that the report lacks", counts.path));
        }
    }
    Ok(recorded)
}

fn keep_components(Recorded { profile, trace }: &mut Recorded, patterns: &[String]) -> Result<()> {
    let all = profile.components.iter().chain(&trace.profile.components);
    components::check_all_match(patterns, all.map(|component| Path::new(&component.path)))?;
    for profile in [profile, &mut trace.profile] {
        profile.components.retain(|component| components::is_chosen(patterns, Path::new(&component.path)));
    }
    Ok(())
}

fn keep_chosen(Recorded { profile, trace }: &mut Recorded, selection: &Selection) -> Result<()> {
    let components = Vec::from_iter(profile.components.iter_mut().chain(&mut trace.profile.components));
    let chosen = selection.choose(&Vec::from_iter(components.iter().map(|component| &component.procedures[..])))?;
    for (component, chosen) in components.into_iter().zip(chosen) {
        let mut is_chosen = (0..).map(|index| chosen.binary_search(&index).is_ok());
        component.procedures.retain(|_| is_chosen.next() == Some(true));
    }
    Ok(())
}

/// Counts stand in for the coverage of a build that has none.
fn share_that_ran(profile: &Profile) -> Result<Share> {
    ensure!(!profile.components.is_empty(), "--fail-under needs what `regraft cover` or `count` records");
    let is_covered = |build| profile.components.iter().any(|it| it.kind == Kind::Cover && it.build == build);
    let judged = profile.components.iter().filter(|it| it.kind == Kind::Cover || !is_covered(it.build));
    Ok(Share::of(judged.flat_map(|component| &component.procedures)))
}

fn add_up(trace: &mut Trace) -> Result<CallTree> {
    let tree = trace.add_up().context("cannot read the trace")?;
    if tree.is_cut_short {
        console::warn(
            "the call tree has too many stacks, so the latest count as their callers; --skip makes it smaller",
        );
    }
    trace.doubts().iter().for_each(|doubt| console::warn(doubt));
    Ok(tree)
}

fn print(Recorded { mut profile, mut trace }: Recorded, format: Format, options: &hottest::Options) -> Result<()> {
    trace.index();
    match format {
        Format::Text => {
            let (covered, tree) = (profile.split_off(Kind::Cover), add_up(&mut trace)?);
            console::results(|out| {
                let mut separator = "";
                let mut begin = |out: &mut dyn Write, profile: &Profile| match profile.components[..] {
                    [] => Ok(false),
                    _ => write!(out, "{}", std::mem::replace(&mut separator, "\n")).map(|()| true),
                };
                if begin(out, &profile)? {
                    hottest::write(out, &profile, options)?;
                }
                if begin(out, &covered)? {
                    coverage::write(out, &covered, options)?;
                }
                if begin(out, &trace.profile)? { calls::write(out, &trace, &tree, options) } else { Ok(()) }
            })
        }
        Format::Json => {
            add_up(&mut trace)?;
            let components = profile.components.into_iter().chain(trace.profile.components);
            let entries: Vec<_> = components.map(ComponentEntry::with_counts).collect();
            console::results(|out| json::write(out, "report", &entries))
        }
        Format::Lcov | Format::Drcov if profile.components.is_empty() => bail!(lacks("`regraft cover` or `count`")),
        Format::Lcov if profile.components.iter().all(|component| component.lines.is_empty()) => {
            bail!("there are no source lines: compile with -g, give `cover` a --debug-dir, or use --format drcov")
        }
        Format::Lcov => console::results(|out| lcov::write(out, &profile)),
        Format::Drcov => console::results(|out| drcov::write(out, &profile)),
        Format::Callgrind => {
            let counted = profile.split_off(Kind::Count);
            ensure!(!counted.components.is_empty(), lacks("`regraft count`"));
            console::results(|out| callgrind::write(out, &counted))
        }
        _ if trace.profile.components.is_empty() => bail!(lacks("`regraft trace`")),
        Format::Chrome => {
            console::results(|out| chrome::write(out, &trace))?;
            trace.doubts().iter().for_each(|doubt| console::warn(doubt));
            Ok(())
        }
        Format::Folded => add_up(&mut trace).and_then(|tree| console::results(|out| folded::write(out, &trace, &tree))),
        Format::Flamegraph => {
            add_up(&mut trace).and_then(|tree| console::results(|out| flamegraph::write(out, &trace, &tree)))
        }
    }
}

fn lacks(tools: &str) -> String {
    format!("that format shows what {tools} records, and there is none of that")
}
