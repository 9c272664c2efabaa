//! The steps of a command: shown on a terminal while they run, and timed for `--time`.

use std::cell::RefCell;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::place::Failures;
use super::{console, interrupt, rewrite};
use crate::engine::Finished;
use crate::error::Error;
use crate::process::session::Observer;

const TICK: Duration = Duration::from_millis(100);

pub struct Phases {
    began: Instant,
    /// A phase that runs for each of several files has one sum.
    durations: Vec<(&'static str, Duration)>,
    current: Option<Phase>,
}

struct Phase {
    name: &'static str,
    began: Instant,
    spinner: Option<ProgressBar>,
}

impl Phases {
    pub(super) fn start() -> Self {
        Self { began: Instant::now(), durations: Vec::new(), current: None }
    }

    /// Runs a phase that prints nothing itself.
    pub fn run<T>(&mut self, name: &'static str, work: impl FnOnce() -> T) -> T {
        self.begin(name, true);
        let outcome = work();
        self.end();
        outcome
    }

    /// Runs a phase without showing progress.
    pub fn time<T>(&mut self, name: &'static str, work: impl FnOnce() -> T) -> T {
        self.begin(name, false);
        let outcome = work();
        self.end();
        outcome
    }

    fn begin(&mut self, name: &'static str, shows_progress: bool) {
        let spinner = (shows_progress && io::stderr().is_terminal()).then(|| {
            let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}").expect("the template is valid");
            let spinner = ProgressBar::new_spinner().with_style(style).with_message(name);
            let spinner = spinner.with_elapsed(self.began.elapsed());
            spinner.enable_steady_tick(TICK);
            spinner
        });
        self.current = Some(Phase { name, began: Instant::now(), spinner });
    }

    fn end(&mut self) {
        let Some(Phase { name, began, spinner }) = self.current.take() else { return };
        match self.durations.iter_mut().find(|(other, _)| *other == name) {
            Some((_, duration)) => *duration += began.elapsed(),
            None => self.durations.push((name, began.elapsed())),
        }
        spinner.iter().for_each(ProgressBar::finish_and_clear);
    }

    pub(super) fn show(&self) {
        for (name, duration) in self.durations.iter().chain([&("total", self.began.elapsed())]) {
            console::note(&format!("{:>9.1} ms  {name}", 1e3 * duration.as_secs_f64()));
        }
    }
}

/// Shows the course of a live run.
pub struct Terminal<'a> {
    pub phases: RefCell<&'a mut Phases>,
    pub failures: RefCell<Failures>,
}

impl Terminal<'_> {
    /// Fails if anything has.
    pub fn outcome(&self) -> Result<()> {
        self.failures.take().into_result()
    }
}

impl Observer for Terminal<'_> {
    fn begin_phase(&self, name: &'static str, is_silent: bool) {
        self.phases.borrow_mut().begin(name, is_silent);
    }

    fn end_phase(&self) {
        self.phases.borrow_mut().end();
    }

    fn changed(&self, finished: &Finished, name: &str) {
        rewrite::summarise(finished, name);
    }

    fn failed(&self, error: Error) {
        self.failures.borrow_mut().add(error.into());
    }

    fn take_signal(&self) -> Option<i32> {
        interrupt::take()
    }
}
