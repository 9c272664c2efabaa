//! The steps of a command: shown on a terminal while they run, and timed for `--time`.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::console;

const TICK: Duration = Duration::from_millis(100);

pub struct Phases {
    began: Instant,
    /// A phase that runs for each of several files has one sum.
    durations: Vec<(&'static str, Duration)>,
}

impl Phases {
    pub fn start() -> Self {
        Self { began: Instant::now(), durations: Vec::new() }
    }

    /// Runs a phase that prints nothing itself.
    pub fn run<T>(&mut self, name: &'static str, work: impl FnOnce() -> T) -> T {
        let spinner = io::stderr().is_terminal().then(|| {
            let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}").expect("the template is valid");
            let spinner = ProgressBar::new_spinner().with_style(style).with_message(name);
            let spinner = spinner.with_elapsed(self.began.elapsed());
            spinner.enable_steady_tick(TICK);
            spinner
        });
        let result = self.time(name, work);
        if let Some(spinner) = spinner {
            spinner.finish_and_clear();
        }
        result
    }

    /// Runs a phase without showing progress.
    pub fn time<T>(&mut self, name: &'static str, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = work();
        match self.durations.iter_mut().find(|(other, _)| *other == name) {
            Some((_, duration)) => *duration += began.elapsed(),
            None => self.durations.push((name, began.elapsed())),
        }
        result
    }

    pub fn show(&self) {
        for (name, duration) in self.durations.iter().chain([&("total", self.began.elapsed())]) {
            console::note(&format!("{:>9.1} ms  {name}", 1e3 * duration.as_secs_f64()));
        }
    }
}
