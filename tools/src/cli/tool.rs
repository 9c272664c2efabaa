//! The command line of a user's own tool.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, Subcommand};

use super::{Phases, console, detach, serve, target};
use crate::api::Tool;
use crate::store::folder;
use crate::store::results::{Options, Results};

#[derive(Subcommand)]
enum Command {
    /// Show the results in data folders
    Report {
        /// Data folders to add up [default: $REGRAFT_DATA, else ./regraft.data]
        #[arg(value_name = "DIR")]
        folders: Vec<PathBuf>,
    },
    /// Take out whatever was left in a process, and show its results
    Detach(detach::Arguments),
    /// Be the far end of --host and --via
    Serve,
}

impl Tool<'_> {
    /// Reads the command line, does what it says, and gives the exit status.
    pub fn main(mut self) -> ExitCode {
        super::run(command(&self), &Vec::from_iter(std::env::args_os()), &mut |matches, phases| {
            self.probes = matches.get_one::<PathBuf>("probes").cloned();
            self.options = options(&self.declared, super::innermost(matches));
            run(&self, matches, phases)
        })
    }

    fn show(&self, mut results: Results) -> Result<()> {
        results.options = self.options.clone();
        for component in results.components() {
            let warn = |warning: &String| console::warn(&format!("{}: {warning}", component.path().display()));
            component.warnings().iter().for_each(warn);
        }
        if self.reports.is_empty() {
            let mut counted = results.sites().filter(|site| site.count() != 0);
            return console::results(|out| counted.try_for_each(|site| writeln!(out, "{:>12}  {site}", site.count())));
        }
        console::foreign_results(|| Ok(self.reports.iter().try_for_each(|report| report(&results))?))
    }
}

fn run(tool: &Tool<'_>, matches: &ArgMatches, phases: &mut Phases) -> Result<ExitCode> {
    if matches.subcommand().is_none() {
        return target::Arguments::from_arg_matches(matches)?.apply(tool, true, phases);
    }
    match Command::from_arg_matches(matches)? {
        Command::Report { folders } => report(tool, &folder::or_default(&folders))?,
        Command::Detach(arguments) => detach::run(&arguments, Some(tool))?,
        Command::Serve => serve::run()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn report(tool: &Tool<'_>, folders: &[PathBuf]) -> Result<()> {
    let (mut results, is_whole) = (Results::default(), detach::check_pending(folders));
    folders.iter().try_for_each(|folder| results.add_folder(folder, Some(&tool.name)))?;
    if results.components().is_empty() {
        is_whole?;
        let names: Vec<_> = folders.iter().map(|folder| folder.to_string_lossy()).collect();
        bail!("no results of {} in {}: run a program that it wrote", tool.name, names.join(" or "));
    }
    tool.show(results).and(is_whole)
}

/// Shows the results of a live run, if any are the tool's own.
pub(super) fn show_own(tool: &Tool<'_>, results: Results) -> Result<()> {
    let has_own = results.components().iter().any(|component| component.tool() == tool.name);
    if has_own { tool.show(results) } else { Ok(()) }
}

fn command(tool: &Tool<'_>) -> clap::Command {
    let time = Arg::new("time").long("time").action(ArgAction::SetTrue).help("Show how long each phase took");
    let command = clap::Command::new(tool.name.clone()).arg(time.global(true).display_order(100));
    let probes = Arg::new("probes").long("probes").value_name("FILE").value_parser(clap::value_parser!(PathBuf));
    let command = command.arg(probes.help("A copy of this tool that was built for the target's instruction set"));
    let command = Command::augment_subcommands(target::Arguments::augment_args(command))
        .about(tool.about.clone().unwrap_or_else(|| "Changes a program with regraft".to_owned()))
        .override_usage(format!("{}\n       {} report|detach|serve [OPTIONS]", target::usage(&tool.name), tool.name))
        .args_conflicts_with_subcommands(true)
        .subcommand_negates_reqs(true)
        .disable_help_subcommand(true);
    tool.declared.iter().fold(command, |command, flag| {
        let name = flag.get_long().unwrap_or_default();
        yield_name(command, name).mut_subcommands(|command| yield_name(command, name)).arg(flag)
    })
}

/// Gives our flag with this name the prefix `regraft-`.
fn yield_name(command: clap::Command, name: &str) -> clap::Command {
    command.mut_args(|ours| if ours.get_long() == Some(name) { ours.long(format!("regraft-{name}")) } else { ours })
}

fn options(declared: &[Arg], matches: &ArgMatches) -> Options {
    let value = |flag: &Arg| match flag.get_action() {
        ArgAction::SetTrue => matches.get_flag(flag.get_id().as_str()).then(|| "true".to_owned()),
        _ => matches.get_one::<String>(flag.get_id().as_str()).cloned(),
    };
    let given = |flag: &Arg| Some((flag.get_long()?.to_owned(), value(flag)?));
    Options(declared.iter().filter_map(given).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tools_own_flag_wins_over_ours() {
        let tool = Tool::new(|_| Ok(())).option("only", "N", "Mine").switch("time", "Mine too");
        command(&tool).debug_assert();
        let matches = command(&tool).get_matches_from(["tool", "in", "-o", "out", "--only", "-3", "--time"]);
        let options = options(&tool.declared, &matches);
        assert_eq!((options.get::<i32>("only").unwrap(), options.has("time")), (-3, true));
        assert!(!matches.get_flag("time") && !matches.contains_id("only"));
    }
}
