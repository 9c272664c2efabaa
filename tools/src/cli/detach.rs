//! `detach`, of regraft and of every tool, and telling of results that it has yet to collect.

use std::path::PathBuf;

use anyhow::Result;

use super::place::{Failures, ProcessChoice};
use super::tool;
use crate::api::Tool;
use crate::process::session::detach::{self, Options};
use crate::process::session::pending::losses;
use crate::process::session::targets::in_parallel;
use crate::store::folder;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Where results go [default: $REGRAFT_DATA, else ./regraft.data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Take all patches out of its descendants too, not only those that they share with it
    #[arg(long)]
    children: bool,
    #[command(flatten)]
    processes: ProcessChoice,
}

/// A user's tool then reports its own results.
pub fn run(arguments: &Arguments, own: Option<&Tool<'_>>) -> Result<()> {
    let (folder, mut failures) = (arguments.data.clone().unwrap_or_else(folder::default), Failures::default());
    let machines = in_parallel(arguments.processes.machines.all()?, |system| arguments.processes.on(&system?));
    let has_missed_some = machines.iter().any(Result::is_err);
    let options = Options { folder: &folder, includes_descendants: arguments.children, returns_results: own.is_some() };
    let (results, faults) = detach::run(failures.keep(machines), &options);
    // A process that could not be opened may have ended with results in it.
    failures.keep(has_missed_some.then(|| check_pending(&[folder])));
    faults.into_iter().for_each(|fault| failures.add(fault.into()));
    own.map_or(Ok(()), |own| tool::show_own(own, results)).and(failures.into_result())
}

/// Fails if results that were meant for these folders may never come.
pub fn check_pending(folders: &[PathBuf]) -> Result<()> {
    let mut failures = Failures::default();
    losses(folders)?.into_iter().for_each(|loss| failures.add(loss.into()));
    failures.into_result()
}
