//! A tool's live report, kept up to date on a terminal.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::process::live::{Download, Installed};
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
            lines: ProgressBar::no_length().with_style(style),
            next: Instant::now(),
        })
    }

    /// A failure to fetch is reported when the run ends.
    pub fn refresh<'a>(&mut self, patches: impl Iterator<Item = &'a Installed>) {
        let began = Instant::now();
        if began < self.next {
            return;
        }
        let mut results = Results::default();
        for patch in patches {
            let download = Download::fetch(&patch.process, patch.id, &patch.patch.note, false).ok().flatten();
            _ = download.and_then(|download| results.add_file(download.name, download.to_file().ok()?).ok());
        }
        self.lines.set_message((self.render)(results));
        // The counts of a large program take long to derive, and must not take a core from it.
        self.next = Instant::now() + PERIOD.max(10 * began.elapsed());
    }
}

impl Drop for View {
    fn drop(&mut self) {
        self.lines.finish();
    }
}
