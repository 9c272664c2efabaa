//! The commands of `regraft`. `docs/commands.md` is their reference.

mod call;
mod diagnose;
mod dump;
mod examples;
mod heap_view;
mod inspect;
mod leaks;
mod ps;
mod reflect;
mod report;
mod report_json;
mod scan;
mod tools;
mod translate;
mod watch;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use regraft::internal::cli::{
    self, Format, Phases, UsageError, console, copies, detach, inputs, interrupt, place, rewrite, serve, status,
    target, units,
};
use regraft::internal::default_folder;

/// Measures, changes and diagnoses compiled programs, on disk or running, without their source
#[derive(Parser)]
#[command(name = "regraft", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Show how long each phase took
    #[arg(long, global = true, display_order = 100)]
    time: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Show the procedures, blocks and instructions of a file or a process
    Inspect(inspect::Arguments),
    #[command(flatten)]
    Tool(Box<tools::Command>),
    /// Show the counts, coverage and traces in data folders
    Report(report::Arguments),
    /// Zero the counts in a data folder, even while programs run
    Reset {
        /// The data folder [default: $REGRAFT_DATA, else ./regraft.data]
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
    },
    /// Take out whatever regraft left in a process, and collect its results
    Detach(detach::Arguments),
    /// Write procedures for the other instruction set, as an object
    Translate(translate::Arguments),
    /// List the running programs
    Ps(ps::Arguments),
    /// Make an isolated, running copy of a process
    Reflect(reflect::Arguments),
    /// Write a core file, pausing the process only to copy it
    Dump(dump::Arguments),
    /// Make an isolated, running copy from a dump
    Resume(reflect::ResumeArguments),
    /// Find the heap blocks that nothing points to
    Leaks(leaks::Arguments),
    /// Search a process's memory for text or bytes
    Scan(scan::Arguments),
    /// Show what each thread of a process or a dump does and waits for
    Threads(diagnose::ThreadsArguments),
    /// Say why a process is stuck or busy
    Hang(diagnose::HangArguments),
    /// Dump a process when it crashes, hangs, or meets another trigger
    Watch(Box<watch::Arguments>),
    /// Be the far end of --host and --via
    Serve,
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum FormatOrGraph {
    Text,
    Json,
    Dot,
}

fn command() -> clap::Command {
    examples::add(Arguments::command())
}

/// The first word is the program's name.
pub fn main_with(words: impl IntoIterator<Item = OsString>) -> ExitCode {
    let words = Vec::from_iter(words);
    cli::run(command(), &words, &mut |matches, phases| run(Arguments::from_arg_matches(matches)?.command, phases))
}

fn run(command: Command, phases: &mut Phases) -> anyhow::Result<ExitCode> {
    match command {
        Command::Inspect(arguments) => inspect::run(&arguments, phases),
        Command::Tool(command) => return tools::run(*command, phases),
        Command::Report(arguments) => return report::run(&arguments, phases),
        Command::Reset { folder } => report::reset(&folder.unwrap_or_else(default_folder), phases),
        Command::Detach(arguments) => detach::run(&arguments, None),
        Command::Translate(arguments) => translate::run(&arguments, phases),
        Command::Ps(arguments) => ps::run(&arguments),
        Command::Reflect(arguments) => reflect::run(&arguments, phases),
        Command::Dump(arguments) => dump::run(&arguments, phases),
        Command::Resume(arguments) => reflect::resume(&arguments, phases),
        Command::Leaks(arguments) => return leaks::run(&arguments, phases),
        Command::Scan(arguments) => return scan::run(&arguments, phases),
        Command::Threads(arguments) => diagnose::threads(&arguments, phases),
        Command::Hang(arguments) => return diagnose::hang(&arguments, phases),
        Command::Watch(arguments) => return watch::run(&arguments),
        Command::Serve => serve::run(),
        Command::Completions { shell } => {
            // The generator panics if a write fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut self::command(), "regraft", &mut script);
            console::results(|out| out.write_all(&script))
        }
    }
    .map(|()| ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_do_not_conflict_and_all_have_help() {
        command().debug_assert();
        for command in command().get_subcommands() {
            assert!(command.get_arguments().all(|argument| argument.get_help().is_some()), "{}", command.get_name());
        }
    }
}
