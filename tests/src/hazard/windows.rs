//! Makes tests of the source files in `programs/windows/`, which run under Wine.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use libtest_mimic::Trial;

use super::directives::{Directives, Fact};
use crate::claim::trial;
use crate::document::{BlockKind, Document};
use crate::folder::Folder;
use crate::process::Outcome;
use crate::{sources, wine};

/// Each is applied to the files in the folder that it names, and makes the next folder.
const TREATMENTS: [(&str, &str, &str); 7] = [
    ("built", "rewrite", "rewritten"),
    ("built", "count", "counted"),
    ("built", "count --atomic-counters", "atomic"),
    ("stripped", "count", "stripped-counted"),
    ("rewritten", "count", "again"),
    ("built", "cover", "covered"),
    ("built", "optimize --data ../counted/regraft.data", "optimized"),
];

/// One test for each `build` line of each hazard.
pub fn claims() -> Vec<Trial> {
    let mut trials = Vec::new();
    for file in Folder::at(&sources::program("windows")).files() {
        let source = sources::program("windows").join(&file);
        let text = fs::read_to_string(&source).expect("a hazard is a text file");
        let directives = Arc::new(Directives::parse(&text).unwrap_or_else(|error| panic!("{file}: {error}")));
        let (claim, _) = file.split_once('.').expect("a source file has an extension");
        for build in directives.builds.clone() {
            let (directives, source) = (Arc::clone(&directives), source.clone());
            trials.push(trial(format!("hazards::windows::{claim} [{build}]"), move |folder| {
                Subject::build(folder, &directives, &source, &build).check_all();
            }));
        }
    }
    trials
}

struct Subject<'a> {
    folder: &'a Folder,
    directives: &'a Directives,
    /// The program and its libraries, with spaces between them.
    files: String,
    original: Outcome,
    /// What the files with names have in them.
    named: Document,
    /// How often each instruction of the original ran, if it was stepped through.
    steps: BTreeMap<u64, u64>,
}

impl<'a> Subject<'a> {
    fn build(folder: &'a Folder, directives: &'a Directives, source: &Path, build: &str) -> Self {
        let built = folder.child("built");
        let mut files = vec!["program.exe".to_owned()];
        let mut inputs = vec![source.to_owned()];
        inputs.extend(directives.parts.iter().map(|name| wine::part(name)));
        for library in &directives.libraries {
            let (stem, _) = library.source.split_once('.').expect("a source file has an extension");
            let toolchain = build.split(' ').next().unwrap_or_default();
            let name = format!("{stem}.dll");
            wine::compile(&built, &format!("{toolchain} -O2 {}", library.flags), &[wine::part(&library.source)], &name);
            inputs.extend(
                library
                    .linked
                    .then(|| built.path(&if toolchain == "msvc" { format!("{stem}.lib") } else { name.clone() })),
            );
            files.push(name);
        }
        wine::compile(&built, build, &inputs, "program.exe");
        let stripped = folder.child("stripped");
        for file in &files {
            stripped.run(&format!("x86_64-w64-mingw32-strip ../built/{file} -o {file}")).succeed();
        }

        let original = wine::run(&built, "program.exe").succeed();
        assert!(!original.stdout.is_empty() && !original.text().contains("cannot unwind"), "{original}");
        let steps = fs::read_to_string(built.path("steps.txt")).unwrap_or_default();
        let number = |text: &str| text.parse().expect("the stepper writes numbers");
        let steps =
            steps.lines().filter_map(|line| line.split_once(' ')).map(|(at, times)| (number(at), number(times)));
        let mut named = built.run("regraft inspect program.exe").json();
        for library in &files[1..] {
            named.components.extend(built.run(&format!("regraft inspect {library}")).json().components);
        }
        Self { folder, directives, files: files.join(" "), original, named, steps: steps.collect() }
    }

    fn check_all(&self) {
        for (from, tool, to) in TREATMENTS {
            let output = self.folder.child(to);
            self.folder.child(from).run(&format!("regraft {tool} {} -o ../{to}/", self.files)).succeed();
            wine::run(&output, "program.exe").attempt().assert_same_as(&self.original);
            if tool.starts_with("count") || tool == "cover" {
                let report = output.report();
                for expected in &self.directives.expectations {
                    if from != "stripped" || !expected.needs_symbols {
                        self.check(&report, &expected.fact, to);
                    }
                }
            }
        }
    }

    fn check(&self, report: &Document, fact: &Fact, treatment: &str) {
        // A thunk has the name of the import that it jumps to, and libraries come last.
        let procedure = |name: &str| {
            let mut named = self.named.components.iter().rev().flat_map(|component| {
                component
                    .procedures
                    .iter()
                    .filter(|procedure| procedure.name == name)
                    .map(move |found| (component, found))
            });
            let (component, named) = named.next().unwrap_or_else(|| panic!("no procedure is called {name}"));
            let file = component.path.file_name().unwrap_or_default().to_string_lossy();
            report.component(&file).procedure_at(named.address).unwrap_or_else(|| panic!("{treatment} lacks {name}"))
        };
        match fact {
            Fact::Entered(name, times) if treatment == "covered" => {
                assert_eq!(procedure(name).count, Some(1.min(*times)))
            }
            Fact::Entered(name, times) => assert_eq!(procedure(name).count, Some(*times), "{name} in {treatment}"),
            Fact::Moved(name) => assert_eq!(procedure(name).skipped, None, "{name} in {treatment}"),
            Fact::Skipped(name) => assert!(procedure(name).skipped.is_some(), "{name} was moved in {treatment}"),
            Fact::ExactCounts | Fact::CompleteCounts => self.check_counts(report, treatment),
        }
    }

    /// Every instruction that was stepped through is in a counted block, and its procedure's counts are all right.
    fn check_counts(&self, report: &Document, treatment: &str) {
        assert!(self.steps.len() > 20, "the program was not stepped through");
        let mut unseen = self.steps.clone();
        for procedure in &report.component("program.exe").procedures {
            let blocks = || procedure.blocks.iter().filter(|block| block.kind == BlockKind::Code);
            if blocks().any(|block| self.steps.contains_key(&block.address)) {
                for block in blocks() {
                    let most = if treatment == "covered" { 1 } else { u64::MAX };
                    let expected = self.steps.get(&block.address).map_or(0, |&times| most.min(times));
                    assert_eq!(
                        block.count,
                        Some(expected),
                        "{} at {:#x} in {treatment}",
                        procedure.name,
                        block.address
                    );
                    unseen.retain(|address, _| !(block.address..block.address + block.size).contains(address));
                }
            }
        }
        assert!(unseen.is_empty(), "{treatment} has no count for {:#x?}", unseen.keys());
    }
}
