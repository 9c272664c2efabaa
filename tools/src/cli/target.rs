//! The flags that every tool takes, and the target that they name.

use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::Resettable;

use super::phases::Terminal;
use super::place::{Binaries, ProcessChoice};
use super::{Phases, UsageError, attach, inputs, launch, rewrite, status};
use crate::api::Tool;
use crate::process::session::Job;
use crate::store::folder;

#[derive(clap::Args)]
#[group(skip)]
#[command(mut_args(make_files_a_choice))]
pub struct Arguments {
    #[command(flatten)]
    files: rewrite::Files,
    /// Where results go; when a rewritten file runs, $REGRAFT_DATA overrides it [default: $REGRAFT_DATA, else ./regraft.data]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    pub inputs: inputs::Arguments,
    #[command(flatten)]
    attach: attach::Arguments,
    #[command(flatten)]
    processes: ProcessChoice,
    #[command(flatten)]
    binaries: Binaries,
    #[command(flatten)]
    launch: launch::Arguments,
}

/// One line for each kind of target, which the parser's own usage would mix. `name` is the command.
pub fn usage(name: &str) -> String {
    let targets = ["<FILE>... -o <OUT>", "-p <PID>", "-- <COMMAND>..."];
    targets.map(|target| format!("{name} [OPTIONS] {target}")).join("\n       ")
}

fn make_files_a_choice(argument: clap::Arg) -> clap::Arg {
    let live = ["pid", "process_name", "command", "host", "via", "binary", "override_seccomp"];
    match argument.get_id().as_str() {
        "files" => argument.required(false).requires(Resettable::Reset).conflicts_with_all(live),
        "output" | "format" => argument.conflicts_with_all(live),
        _ => argument,
    }
}

impl Arguments {
    /// Applies a tool whose results only `regraft report` shows.
    pub fn record(&self, tool: Tool<'_>, phases: &mut Phases) -> Result<ExitCode> {
        self.apply(&tool, false, phases)
    }

    /// A user's tool may look into any library, and shows its own results.
    pub(super) fn apply(&self, tool: &Tool<'_>, is_users: bool, phases: &mut Phases) -> Result<ExitCode> {
        let absolute = |folder| path::absolute(folder).context("cannot resolve the data folder");
        if !self.files.files.is_empty() {
            let advice = "name the file to write with -o OUT, or put -- before a command to run";
            ensure!(self.files.output.is_some(), UsageError(advice.into()));
            let folder = self.data.clone().map(|it| if folder::is_for_windows(&it) { Ok(it) } else { absolute(it) });
            self.files.rewrite(&self.inputs, tool, folder.transpose()?, phases)?;
            return Ok(ExitCode::SUCCESS);
        }
        let terminal = &Terminal { phases: phases.into(), failures: Default::default() };
        let job = &Job {
            tool,
            components: &self.inputs.component,
            selection: &self.inputs.selection,
            read_options: self.inputs.read_options_for(tool),
            folder: absolute(self.data.clone().unwrap_or_else(folder::default))?,
            sees_libraries: is_users,
            returns_results: is_users,
            observer: terminal,
        };
        if self.processes.is_given() {
            self.attach.run(job, &self.processes, &self.binaries, terminal).map(|()| ExitCode::SUCCESS)
        } else if self.launch.command.is_empty() {
            bail!(UsageError("name a target: FILE -o OUT, -p PID, or -- COMMAND; --help has the details".into()))
        } else {
            let system = self.processes.machines.one().and_then(|system| {
                self.processes.override_seccomp.then(|| system.override_seccomp()).transpose()?;
                self.binaries.register_with(&system).map(|()| system)
            });
            Ok(status::of_launch(system.and_then(|system| self.launch.run(job, &system, terminal))))
        }
    }
}
