//! The command line. `docs/commands.md` is its reference.

mod call;
pub mod console;
mod count;
mod cover;
mod diagnose;
mod dump;
mod inputs;
mod inspect;
mod interrupt;
mod leaks;
mod live;
mod optimize;
mod phases;
mod place;
mod ps;
mod reflect;
mod report;
mod reset;
pub mod rewrite;
mod scan;
mod serve;
mod target;
pub mod tool;
mod trace;
mod translate;
mod units;
mod watch;

use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};

use crate::ErrorKind;
pub use phases::Phases;

/// Rewrites compiled programs, and counts exactly how often their blocks run
#[derive(Parser)]
#[command(name = "regraft", version)]
#[command(after_help = "Example:\n  regraft count /usr/bin/gzip -o gzip && ./gzip -k notes.txt && regraft report")]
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
    /// Lift and move all code, with no probes
    Rewrite(rewrite::Arguments),
    /// Count how often each block runs, in a file, a command or a process
    Count(count::Arguments),
    /// Record which blocks run
    Cover(target::Arguments),
    /// Record calls and returns, with their times
    Trace(trace::Arguments),
    /// Lay a file's code out by its counts, so that it runs faster
    Optimize(optimize::Arguments),
    /// Show the counts, coverage and traces in data folders
    Report(report::Arguments),
    /// Zero the counts in a data folder, even while programs run
    Reset(reset::Arguments),
    /// Take out whatever regraft left in a process, and collect its results
    Detach(live::detach::Arguments),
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
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Wrong usage that the parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    conclude(arguments.time, |phases| run(arguments.command, phases))
}

fn run(command: Command, phases: &mut Phases) -> anyhow::Result<ExitCode> {
    match command {
        Command::Inspect(arguments) => inspect::run(&arguments, phases),
        Command::Rewrite(arguments) => rewrite::run(&arguments, phases),
        Command::Count(arguments) => return count::run(&arguments, phases),
        Command::Cover(arguments) => return cover::run(&arguments, phases),
        Command::Trace(arguments) => return trace::run(&arguments, phases),
        Command::Optimize(arguments) => optimize::run(&arguments, phases),
        Command::Report(arguments) => return report::run(&arguments, phases),
        Command::Reset(arguments) => reset::run(&arguments, phases),
        Command::Detach(arguments) => live::detach::run(&arguments, None),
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
    }
    .map(|()| ExitCode::SUCCESS)
}

/// Runs a command, reports its failure, and gives the exit status.
fn conclude(shows_time: bool, command: impl FnOnce(&mut Phases) -> anyhow::Result<ExitCode>) -> ExitCode {
    // A write past the limit on file size should fail, so that the temporary file is removed.
    interrupt::disregard(libc::SIGXFSZ);
    let phases = &mut Phases::start();
    let result = command(phases);
    if shows_time {
        phases.show();
    }
    result.unwrap_or_else(|error| {
        console::error(&error);
        let kind = error.downcast_ref::<crate::Error>().map(crate::Error::kind);
        ExitCode::from(if error.is::<UsageError>() || kind == Some(ErrorKind::Usage) { 2 } else { 1 })
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_flags_do_not_conflict_and_all_have_help() {
        Arguments::command().debug_assert();
        for command in Arguments::command().get_subcommands() {
            assert!(command.get_arguments().all(|argument| argument.get_help().is_some()), "{}", command.get_name());
        }
    }
}
