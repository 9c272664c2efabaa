//! Rewrites all that Debian's packages installed, and compares the harmless programs before and after.
//!
//! `cargo run --release -p regraft-tests --bin sweep [--again] [FILTER]…` needs root. `docs/sweep.md` has the rest.

mod figures;
mod matrix;
mod rewriting;
mod sandbox;
mod system;
mod trials;

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Mutex;
use std::{env, fs, thread};

use rewriting::Rewrite;
use system::{Kind, System};
use trials::Verdict;

/// The files that the command line asks for.
struct Choice {
    only_troubled: bool,
    filters: Vec<String>,
}

impl Choice {
    /// A filter is part of a name such as `aarch64:/usr/bin/perl`.
    fn matches(&self, kind: Kind, file: &Path) -> bool {
        let name = format!("{}:{}", kind.name(), file.display());
        self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter))
    }

    /// Whether a system is worth unpacking or building.
    fn may_match(&self, kind: Kind) -> bool {
        let allows = |filter: &String| filter.split_once(':').is_none_or(|(start, _)| kind.name().ends_with(start));
        self.filters.is_empty() || self.filters.iter().any(allows)
    }
}

fn main() -> ExitCode {
    let (flags, filters): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|word| word.starts_with('-'));
    if flags.iter().any(|flag| flag != "--again") {
        eprintln!("usage: sweep [--again] [FILTER]...");
        return ExitCode::from(2);
    }
    let choice = Choice { only_troubled: !flags.is_empty(), filters };
    let kinds = Kind::ALL.into_iter().filter(|&kind| choice.may_match(kind));
    let outcomes: Vec<_> = kinds.filter_map(|kind| sweep(&System::of(kind), &choice)).collect();
    if outcomes.is_empty() {
        eprintln!("no file was chosen");
        return ExitCode::from(2);
    }
    if outcomes.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// Whether all went well, if any file was chosen.
fn sweep(system: &System, choice: &Choice) -> Option<bool> {
    let list = system.folder.join("troubled");
    let mut troubled: BTreeSet<_> = fs::read_to_string(&list).unwrap_or_default().lines().map(PathBuf::from).collect();
    let is_chosen =
        |file: &&PathBuf| choice.matches(system.kind, file) && (!choice.only_troubled || troubled.contains(*file));
    let files: Vec<_> = system.files.iter().filter(is_chosen).map(PathBuf::as_path).collect();
    if files.is_empty() {
        return None;
    }

    println!("{}: rewriting {} files", system.kind.name(), files.len());
    let rewrites = in_parallel(&files, |file| Rewrite::of(system, file));
    let trials = trials::of(system, &files);
    println!("{}: running {} trials", system.kind.name(), trials.len());
    let verdicts = in_parallel(&trials, |trial| trial.run(system));

    let faulty_files = rewrites.iter().filter(|rewrite| rewrite.fault.is_some()).map(|rewrite| &rewrite.file);
    let suspects: Vec<_> = faulty_files.chain(verdicts.iter().flat_map(Verdict::suspects)).cloned().collect();
    let is_well = suspects.is_empty();
    troubled.retain(|file| !files.contains(&file.as_path()));
    troubled.extend(suspects);
    let lines: String = troubled.iter().map(|file| format!("{}\n", file.display())).collect();
    fs::write(list, lines).expect("the sweep's folder is writable");
    figures::print(&rewrites, &verdicts);
    Some(is_well)
}

/// The results, in any order.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let waiting = Mutex::new(items.iter());
    let next = || waiting.lock().expect("no thread panics with the lock").next();
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let spawn = |_| scope.spawn(|| std::iter::from_fn(next).map(&work).collect::<Vec<_>>());
        let workers: Vec<_> = (0..cores).map(spawn).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("the harness works")).collect()
    })
}
