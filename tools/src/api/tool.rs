//! A whole tool: what it changes, how it reports, and its flags.

use std::path::PathBuf;

use clap::{Arg, ArgAction};
use regraft_reader::ReadOptions;

use crate::api::Program;
use crate::engine::{Setup, own_name};
use crate::error::Result;
use crate::store::results::{Options, Results};
use crate::text::formats;

type Step<'a> = Box<dyn Fn(&Program) -> Result<()> + 'a>;
type Report<'a> = Box<dyn Fn(&Results) -> Result<()> + 'a>;

/// A change to programs, with a command line that applies it to files, commands and running processes.
///
/// ```no_run
/// use regraft::prelude::*;
///
/// fn main() -> ExitCode {
///     Tool::new(|program| program.procedure(&program.option::<String>("of")?)?.add_counter(At::Entry).map(drop))
///         .option("of", "NAME", "The procedure whose calls to count")
///         .report(|results| results.sites().for_each(|site| println!("{site}: {} calls", site.count())))
///         .main()
/// }
/// ```
#[must_use = "a tool does nothing until `main` or `apply` is called"]
pub struct Tool<'a> {
    pub(crate) name: String,
    pub(crate) about: Option<String>,
    pub(crate) declared: Vec<Arg>,
    /// The values of the declared flags, once the command line has been read.
    pub(crate) options: Options,
    /// What `--probes` named.
    pub(crate) probes: Option<PathBuf>,
    /// It looks into no procedure but the chosen ones, so the others need not be read.
    pub(crate) keeps_to_chosen: bool,
    pub(crate) live_report: Option<fn(Results) -> String>,
    steps: Vec<Step<'a>>,
    pub(crate) reports: Vec<Report<'a>>,
}

impl<'a> Tool<'a> {
    /// A tool that makes the changes which `change` asks for. Nothing is written unless that succeeds.
    pub fn new(change: impl Fn(&Program) -> Result<()> + 'a) -> Self {
        Self {
            name: own_name(),
            keeps_to_chosen: false,
            about: None,
            declared: Vec::new(),
            options: Options::default(),
            probes: None,
            live_report: None,
            steps: vec![Box::new(change)],
            reports: Vec::new(),
        }
    }

    /// Sets the name that keeps its results apart from other tools' in a data folder. The default is the base name of
    /// its executable.
    pub fn name(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// Promises that the tool looks into no procedure but the chosen ones. With `--only` or `--at`, the others are then
    /// not read, which is much faster in a large program. They keep their names and addresses, and have an
    /// [obstacle](crate::Procedure::obstacle). Asking for the blocks of one panics.
    pub fn read_only_chosen(self) -> Self {
        Self { keeps_to_chosen: true, ..self }
    }

    /// Sets the first line of its help.
    pub fn about(self, about: &str) -> Self {
        Self { about: Some(about.to_owned()), ..self }
    }

    /// Adds the flag `--NAME VALUE`, for [`Program::option`] to read. It wins over one of regraft's with that name.
    pub fn option(mut self, name: &str, value_name: &str, help: &str) -> Self {
        self.declared.push(flag(name, help).value_name(value_name.to_owned()).allow_negative_numbers(true));
        self
    }

    /// Adds the flag `--NAME`, for [`Program::has_option`] to read.
    pub fn switch(mut self, name: &str, help: &str) -> Self {
        self.declared.push(flag(name, help).action(ArgAction::SetTrue));
        self
    }

    /// Says how to show results: when a live run ends, and for `report DIR`. The default lists the counts.
    pub fn report(self, report: impl Fn(&Results) + 'a) -> Self {
        self.try_report(move |results| {
            report(results);
            Ok(())
        })
    }

    /// Like [`report`](Self::report), for one that can fail.
    pub fn try_report(mut self, report: impl Fn(&Results) -> Result<()> + 'a) -> Self {
        self.reports.push(Box::new(report));
        self
    }

    /// Says what a terminal shows, and keeps up to date, while the tool is attached to a running process.
    pub fn live_report(self, render: fn(Results) -> String) -> Self {
        Self { live_report: Some(render), ..self }
    }

    /// Chains another tool, which gets the IR as this one leaves it. Both keep their flags and reports.
    pub fn then(mut self, mut next: Self) -> Self {
        next.declared.retain(|flag| self.declared.iter().all(|own| own.get_id() != flag.get_id()));
        self.declared.extend(next.declared);
        self.keeps_to_chosen &= next.keeps_to_chosen;
        self.live_report = self.live_report.or(next.live_report);
        self.steps.extend(next.steps);
        self.reports.extend(next.reports);
        self
    }

    /// `folder` is where its results go.
    pub(crate) fn setup(&self, folder: Option<PathBuf>, read_options: ReadOptions) -> Setup {
        Setup { tool: self.name.clone(), options: self.options.clone(), folder, read_options, ..Setup::default() }
    }

    /// Makes its changes to a program.
    pub fn apply(&self, program: &Program) -> Result<()> {
        self.probes.iter().for_each(|copy| program.take_probes_from(copy));
        self.steps.iter().try_for_each(|step| step(program))
    }
}

/// One of a tool's own flags, with an id that none of ours has.
fn flag(name: &str, help: &str) -> Arg {
    let flag = Arg::new(format!("tool {name}")).long(name.to_owned()).help(help.to_owned());
    flag.help_heading("Its own options").global(true)
}

formats!(Debug for Tool<'_>, |it, f| f.debug_struct("Tool").field("name", &it.name).finish_non_exhaustive());
