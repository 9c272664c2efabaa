//! The hottest procedures of a live `count`, kept up to date on a terminal.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::process::live::{Download, Installed};
use crate::ready::report::hottest;
use crate::store::counter_file::CounterFile;
use crate::store::profile::Profile;

const PERIOD: Duration = Duration::from_millis(500);
const OPTIONS: hottest::Options = hottest::Options { top: 10, shows_blocks: false };

pub struct View {
    lines: ProgressBar,
    next: Instant,
}

impl View {
    /// `None` unless standard error is a terminal.
    pub fn on_terminal() -> Option<Self> {
        let style = ProgressStyle::with_template("{msg}").expect("the template is valid");
        io::stderr()
            .is_terminal()
            .then(|| Self { lines: ProgressBar::no_length().with_style(style), next: Instant::now() })
    }

    /// A failure to fetch is reported when the run ends.
    pub fn refresh<'a>(&mut self, patches: impl Iterator<Item = &'a Installed>) {
        let began = Instant::now();
        if began < self.next {
            return;
        }
        let mut profile = Profile::default();
        for patch in patches {
            let download = Download::fetch(&patch.process, patch.id, &patch.patch.note, false).ok().flatten();
            let counts = download.and_then(|download| CounterFile::open(download.to_file().ok()?).ok()?.counts().ok());
            counts.into_iter().for_each(|counts| profile.add(counts));
        }
        let mut text = Vec::new();
        if hottest::write(&mut text, &profile, &OPTIONS).is_ok() {
            self.lines.set_message(String::from_utf8_lossy(&text).trim_end().to_owned());
        }
        // The counts of a large program take long to derive, and must not take a core from it.
        self.next = Instant::now() + PERIOD.max(10 * began.elapsed());
    }
}

impl Drop for View {
    fn drop(&mut self) {
        self.lines.finish();
    }
}
