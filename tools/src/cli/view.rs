//! A tool's live report, kept up to date on a terminal.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::process::session::attach::Attached;
use crate::store::results::Results;

const PERIOD: Duration = Duration::from_millis(500);

pub struct View {
    render: fn(Results) -> String,
    lines: ProgressBar,
    next: Instant,
}

impl View {
    /// `None` unless standard error is a terminal.
    pub fn on_terminal(render: fn(Results) -> String) -> Option<Self> {
        let style = ProgressStyle::with_template("{msg}").expect("the template is valid");
        io::stderr().is_terminal().then(|| Self {
            render,
            lines: ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndLeave),
            next: Instant::now(),
        })
    }

    pub fn refresh(&mut self, attached: &Attached<'_>) {
        let began = Instant::now();
        if began < self.next {
            return;
        }
        self.lines.set_message((self.render)(attached.results_so_far()));
        // The counts of a large program take long to derive, and must not take a core from it.
        self.next = Instant::now() + PERIOD.max(10 * began.elapsed());
    }
}
