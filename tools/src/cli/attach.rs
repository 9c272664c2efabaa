//! The target `-p PID`.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::copies::Copies;
use super::phases::Terminal;
use super::place::{Binaries, ProcessChoice};
use super::{UsageError, console, interrupt, tool, units};
use crate::process::live::{Process, System};
use crate::process::session::Job;
use crate::process::session::attach::{Attached, Options, Plan};
use crate::process::session::targets::{in_parallel, without_ended};
use crate::store::results::Results;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Running processes")]
pub struct Arguments {
    /// Take the probes out after this long, such as 10s [default: at Ctrl-C, or when the process ends]
    #[arg(long = "for", value_name = "TIME", value_parser = units::duration, conflicts_with_all = ["files", "command"])]
    duration: Option<Duration>,
    /// Leave the change in, and return; `detach` takes it out and collects the results
    #[arg(long, conflicts_with_all = ["duration", "files", "command"])]
    keep: bool,
    /// Put the probes into an isolated, running copy, and leave the process as it is
    #[arg(long, conflicts_with_all = ["files", "command"])]
    reflect: bool,
    /// Probe the process's existing descendants too; those that it forks later always have the probes
    #[arg(long, conflicts_with_all = ["files", "command"])]
    children: bool,
}

impl Arguments {
    pub fn run(
        &self,
        job: &Job<'_>,
        choice: &ProcessChoice,
        binaries: &Binaries,
        terminal: &Terminal<'_>,
    ) -> Result<()> {
        let refusal = "--reflect copies one process, so it does not take --children";
        ensure!(!(self.children && self.reflect), UsageError(refusal.into()));
        let (systems, copies) = (choice.machines.all()?, Copies::default());
        let open = |system: &System| -> Result<Vec<Process>> {
            binaries.register_with(system)?;
            let named = choice.on(system)?;
            Ok(if self.reflect { without_ended(named.iter().map(|process| copies.make(process)))? } else { named })
        };
        let machines = terminal.phases.borrow_mut().run("fetch", || in_parallel(systems, |system| open(&system?)));
        let machines = terminal.failures.borrow_mut().keep(machines);
        let outcome = self.attach(job, machines).and(terminal.outcome());
        let conclusion = copies.conclude(self.keep && outcome.is_ok());
        outcome.and(conclusion)
    }

    fn attach(&self, job: &Job<'_>, machines: Vec<Vec<Process>>) -> Result<()> {
        let plan = Plan::new(job, machines, Options { is_kept: self.keep, includes_descendants: self.children });
        interrupt::catch();
        let mut attached = plan.install();
        let onward = match (self.keep, self.duration) {
            (true, _) => "`detach` takes the change out",
            (false, Some(_)) => "collecting",
            (false, None) => "collecting until Ctrl-C",
        };
        let descriptions = attached.descriptions();
        descriptions.iter().for_each(|who| console::note(&format!("attached to {who}; {onward}")));
        if self.keep || descriptions.is_empty() {
            return Ok(());
        }
        let mut view = job.tool.live_report.and_then(View::on_terminal);
        attached.wait(self.duration, &mut |attached| view.iter_mut().for_each(|it| it.refresh(attached)));
        drop(view);
        tool::show_own(job.tool, attached.finish())
    }
}

const PERIOD: Duration = Duration::from_millis(500);

/// A tool's live report, kept up to date on a terminal.
struct View {
    render: fn(Results) -> String,
    lines: ProgressBar,
    next: Instant,
}

impl View {
    /// `None` unless standard error is a terminal.
    fn on_terminal(render: fn(Results) -> String) -> Option<Self> {
        let style = ProgressStyle::with_template("{msg}").expect("the template is valid");
        io::stderr().is_terminal().then(|| Self {
            render,
            lines: ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndLeave),
            next: Instant::now(),
        })
    }

    fn refresh(&mut self, attached: &Attached<'_>) {
        let began = Instant::now();
        if began < self.next {
            return;
        }
        self.lines.set_message((self.render)(attached.results_so_far()));
        // The counts of a large program take long to derive, and must not take a core from it.
        self.next = Instant::now() + PERIOD.max(10 * began.elapsed());
    }
}
