//! Turns functions into tests. Each gets a scratch folder, which is kept if it fails.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Trial};

use crate::folder::Folder;
use crate::product;

const NEEDS_ROOT: &str = "this test needs root";

thread_local! {
    static FAILURE: Cell<String> = const { Cell::new(String::new()) };
}

/// Defines a module's `claims()`. A function followed by `: CASES` is one test for each case.
/// One that is left out of the list is dead code, which fails the lints.
#[macro_export]
macro_rules! claims {
    ($($claim:ident $(: $cases:expr)?),* $(,)?) => {
        pub(crate) fn claims() -> Vec<libtest_mimic::Trial> {
            let topic = module_path!().trim_start_matches("e2e::");
            let mut trials = Vec::new();
            $($crate::claims!(@add trials, topic, $claim $(, $cases)?);)*
            trials
        }
    };
    (@add $trials:ident, $topic:ident, $claim:ident) => {
        $trials.extend([$crate::claim::trial(format!("{}::{}", $topic, stringify!($claim)), $claim)])
    };
    (@add $trials:ident, $topic:ident, $claim:ident, $cases:expr) => {
        $trials.extend($cases.into_iter().map(|case| {
            let name = format!("{}::{} [{case}]", $topic, stringify!($claim));
            $crate::claim::trial(name, move |folder| $claim(folder, case))
        }))
    };
}

/// A test that passes unless `body` panics.
pub fn trial(name: String, body: impl FnOnce(&Folder) + Send + 'static) -> Trial {
    Trial::ignorable_test(name, move || {
        let scratch = tempfile::Builder::new().prefix("regraft-test-").tempdir()?;
        match failure_of(|| body(&Folder::at(scratch.path()))) {
            None => Ok(Completion::Completed),
            Some(failure) if failure.contains(NEEDS_ROOT) => Ok(Completion::ignored_with(NEEDS_ROOT)),
            Some(failure) => Err(format!("{failure}\nfiles are kept in {}", scratch.keep().display()).into()),
        }
    })
}

/// Without root, ends the test, which is then reported as ignored.
#[track_caller]
pub fn require_root() {
    // SAFETY: the call takes nothing, and cannot fail.
    assert!(unsafe { libc::geteuid() } == 0, "{NEEDS_ROOT}");
}

/// What `body` panicked with, if it did.
pub fn failure_of(body: impl FnOnce()) -> Option<String> {
    panic::catch_unwind(AssertUnwindSafe(body)).err().map(|_| FAILURE.take())
}

/// Runs the tests that the command line chooses. A filter may have alternatives, with `|` between them.
pub fn run(mut trials: Vec<Trial>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    if let Some(filter) = arguments.filter.take_if(|filter| filter.contains('|')) {
        trials.retain(|trial| filter.split('|').any(|part| trial.name().contains(part)));
    }
    if !arguments.list {
        product::binary();
    }
    // Nothing captures output here, so a failure waits for the summary instead of being printed.
    panic::set_hook(Box::new(|info| FAILURE.set(info.to_string())));
    let conclusion = libtest_mimic::run(&arguments, trials);
    if conclusion.num_ignored != 0 {
        eprintln!("warning: {} tests did not run, since they need root", conclusion.num_ignored);
    }
    conclusion.exit_code()
}
