//! Makes tests of the source files in `programs/portable/` and each instruction set's folder.

mod directives;
mod subject;
mod windows;

use std::sync::Arc;
use std::{fs, mem};

use libtest_mimic::Trial;

use self::directives::Directives;
use self::subject::{Form, Subject};
use crate::architecture::Architecture;
use crate::claim::{failure_of, trial};
use crate::folder::Folder;
use crate::sources;

/// What every build of every hazard goes through.
const TREATMENTS: [(Form, &str); 8] = [
    (Form::Symbols, "rewrite"),
    (Form::Symbols, "count"),
    (Form::Symbols, "count --atomic-counters"),
    (Form::Symbols, "trace"),
    (Form::Stripped, "count"),
    (Form::Stripped, "optimize --data ../count/regraft.data"),
    (Form::Stripped, "cover"),
    (Form::NoSectionHeaders, "count"),
];

struct Hazard {
    architecture: Architecture,
    /// Its path below `programs/`.
    source: String,
    directives: Directives,
}

/// One test for each `build` line of each hazard, and one that rewrites its output again.
pub fn claims() -> Vec<Trial> {
    let mut trials = windows::claims();
    for architecture in Architecture::ALL {
        for group in ["portable", architecture.name()] {
            for file in Folder::at(&sources::program(group)).files() {
                let (claim, _) = file.split_once('.').expect("a source file has an extension");
                let name = format!("hazards::{}::{claim}", architecture.name());
                trials.extend(Hazard::read(architecture, format!("{group}/{file}")).trials(&name));
            }
        }
    }
    trials
}

impl Hazard {
    fn read(mut architecture: Architecture, source: String) -> Self {
        let text = fs::read_to_string(sources::program(&source)).expect("a hazard is a text file");
        let mut directives = Directives::parse(&text).unwrap_or_else(|error| panic!("{source}: {error}"));
        if let Architecture::Aarch64(cpu) = &mut architecture {
            *cpu = directives.cpu.unwrap_or(*cpu);
            if source.starts_with("portable/") {
                directives.builds = mem::take(&mut directives.aarch64_builds);
            }
        }
        Self { architecture, source, directives }
    }

    fn trials(self, name: &str) -> Vec<Trial> {
        let hazard = Arc::new(self);
        let mut trials = Vec::new();
        for build in hazard.directives.builds.clone() {
            let hazard = Arc::clone(&hazard);
            trials.push(trial(format!("{name} [{build}]"), move |folder| hazard.check(folder, &build)));
        }
        if let Some(build) = hazard.directives.builds.first().cloned() {
            trials.push(trial(format!("{name} [rewritten again]"), move |folder| {
                Subject::build(&hazard, &build, folder).check_rewriting_again();
            }));
        }
        trials
    }

    /// Goes on after a failure, since which treatments fail says much about the cause.
    fn check(&self, folder: &Folder, build: &str) {
        let mut subject = Subject::build(self, build, folder);
        if self.directives.needs_simulator() {
            subject.simulate();
        }
        let failures: Vec<_> = (TREATMENTS.iter())
            .filter(|(_, tool)| !self.directives.exceptions.iter().any(|command| tool.starts_with(command)))
            .filter_map(|&(form, tool)| {
                let failure = failure_of(|| subject.check(form, tool))?;
                Some((format!("{} {tool}", form.name()), failure))
            })
            .collect();
        if let Some((_, first)) = failures.first() {
            let failed: Vec<_> = failures.iter().map(|(treatment, _)| treatment).collect();
            panic!("{} fails in {failed:?}; the first {first}", self.source);
        }
        if matches!(self.architecture, Architecture::X86_64) {
            subject.check_launched();
        }
    }
}
