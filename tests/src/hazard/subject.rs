//! One build of a hazard, and the judgement of what regraft makes of it.

use super::Hazard;
use super::directives::{Fact, Library};
use crate::document::{Document, Procedure};
use crate::elf::{self, Elf};
use crate::folder::Folder;
use crate::oracle::Executions;
use crate::process::{Outcome, Run};
use crate::product;
use crate::sources;

const PROGRAM: &str = "program";

/// How much regraft is told. Addresses are the same in every form, so names can still be checked.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Symbols,
    Stripped,
    NoSectionHeaders,
}

impl Form {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Symbols => "symbols",
            Self::Stripped => "stripped",
            Self::NoSectionHeaders => "headerless",
        }
    }
}

pub(super) struct Subject<'a> {
    hazard: &'a Hazard,
    scratch: &'a Folder,
    built: Folder,
    /// The program, then its libraries. `tables` and `executions` are in the same order.
    files: Vec<String>,
    tables: Vec<Elf>,
    executions: Vec<Executions>,
    behaviour: Outcome,
}

impl<'a> Subject<'a> {
    pub(super) fn build(hazard: &'a Hazard, build: &str, scratch: &'a Folder) -> Self {
        let built = scratch.child(Form::Symbols.name());
        let files = compile(hazard, build, &built);
        let behaviour = hazard.architecture.run(&built, PROGRAM).succeed();
        assert!(!behaviour.stdout.is_empty(), "a hazard must print its results");
        let tables = files.iter().map(|file| built.elf(file)).collect();
        Self { hazard, scratch, built, files, tables, executions: Vec::new(), behaviour }
    }

    pub(super) fn simulate(&mut self) {
        self.executions = self.hazard.architecture.simulate(&self.built, &self.files, &[]);
    }

    pub(super) fn check(&self, form: Form, tool: &str) {
        let (output, summaries) = self.treat(&self.in_form(form), tool);
        if tool.starts_with("optimize") {
            return self.check_optimized(&output, &summaries);
        }
        let report = (tool != "rewrite").then(|| output.report());
        for expected in &self.hazard.directives.expectations {
            if expected.needs_symbols && form != Form::Symbols {
                continue;
            }
            self.judge_rewrite(&expected.fact, &summaries, (form == Form::Symbols).then_some(&output));
            if let Some(report) = &report {
                self.judge_counts(&expected.fact, report);
            }
        }
    }

    /// Only what ran is moved. Counting the output shows that the calls arrive where they did.
    fn check_optimized(&self, output: &Folder, summaries: &[Document]) {
        let expectations = self.hazard.directives.expectations.iter().filter(|expected| !expected.needs_symbols);
        let mut report = None;
        for expected in expectations {
            let listed = |name: &str| {
                let index = self.file_defining(name);
                summaries[index].component(&self.files[index]).procedure_at(self.tables[index].address_of(name))
            };
            match &expected.fact {
                Fact::Skipped(name) => assert!(listed(name).is_none_or(|it| it.skipped.is_some()), "{name} was moved"),
                Fact::Moved(name) | Fact::Entered(name, 0) => {
                    assert!(listed(name).is_none_or(|it| it.skipped.is_none()), "{name} was skipped");
                }
                fact @ Fact::Entered(name, _) => {
                    assert!(listed(name).is_some_and(|it| it.skipped.is_none()), "{name} ran, but was not moved");
                    let report = report.get_or_insert_with(|| self.treat(output, "count").0.report());
                    // The new layout may put the labels of a computed `goto` too close for a second set of jumps.
                    // Its table of differences also leads to the old labels, which are no part of the moved procedure.
                    if !["no room", "computed jump"].iter().any(|reason| self.is_skipped_for(report, name, reason)) {
                        self.judge_counts(fact, report);
                    }
                }
                Fact::ExactCounts | Fact::CompleteCounts => {}
            }
        }
        assert!(summaries[0].procedures().any(|procedure| procedure.skipped.is_none()), "nothing was moved");
    }

    pub(super) fn check_rewriting_again(&self) {
        let (once, _) = self.treat(&self.built, "rewrite");
        let report = self.treat(&once, "count").0.report();
        for expected in &self.hazard.directives.expectations {
            if let Fact::Entered(..) = expected.fact {
                self.judge_counts(&expected.fact, &report);
            }
        }
    }

    /// The program is patched in memory, where fewer procedures have room for their jumps.
    pub(super) fn check_launched(&self) {
        let components = self.files.iter().flat_map(|file| ["--component", file]).filter(|_| self.files.len() > 1);
        let outcome = Run::new(product::binary(), self.built.root())
            .arg("count")
            .args(components)
            .arg("--")
            .arg(self.built.path(PROGRAM))
            .attempt();
        assert!((outcome.status, &outcome.stdout) == (self.behaviour.status, &self.behaviour.stdout), "{outcome}");
        assert!(self.built.path("regraft.data").exists(), "nothing was moved in the process: {outcome}");
        let report = self.built.report();
        assert!(report.executed_blocks() != 0, "no moved code ran in the process: {outcome}");
        for expected in &self.hazard.directives.expectations {
            match &expected.fact {
                Fact::Entered(name, _) | Fact::Moved(name) if self.is_skipped_for(&report, name, "no room") => {}
                fact @ (Fact::Entered(..) | Fact::Moved(_) | Fact::Skipped(_)) => self.judge_counts(fact, &report),
                Fact::ExactCounts | Fact::CompleteCounts => self.judge_counts(&Fact::ExactCounts, &report),
            }
        }
    }

    fn is_skipped_for(&self, report: &Document, name: &str, words: &str) -> bool {
        self.procedure(report, name).skipped.as_ref().is_some_and(|reason| reason.contains(words))
    }

    fn in_form(&self, form: Form) -> Folder {
        let folder = self.scratch.child(form.name());
        for file in self.files.iter().filter(|file| !folder.path(file).exists()) {
            folder.run(&self.hazard.architecture.tool("strip -o")).arg(file).arg(self.built.path(file)).succeed();
            if form == Form::NoSectionHeaders {
                folder.write_program(file, &elf::without_section_headers(&folder.read(file)));
            }
        }
        folder
    }

    /// Rewrites every file into a new folder, and checks that the program there behaves the same.
    fn treat(&self, input: &Folder, tool: &str) -> (Folder, Vec<Document>) {
        let output = input.child(&tool.split(' ').take(2).collect::<String>());
        let rewrite = |file| output.run(&format!("regraft {tool}")).arg(input.path(file)).args(["-o", file]).json();
        let summaries = self.files.iter().map(String::as_str).map(rewrite).collect();
        self.hazard.architecture.run(&output, PROGRAM).attempt().assert_same_as(&self.behaviour);
        (output, summaries)
    }

    fn judge_rewrite(&self, fact: &Fact, summaries: &[Document], output_with_symbols: Option<&Folder>) {
        match fact {
            Fact::Moved(name) => {
                let index = self.file_defining(name);
                let skipped = &self.procedure(&summaries[index], name).skipped;
                assert!(skipped.is_none(), "{name} was skipped: {skipped:?}");
                if let Some(output) = output_with_symbols {
                    let tables = output.elf(&self.files[index]);
                    let is_new = |address| !self.tables[index].maps(address);
                    assert!(tables.addresses_of(name).any(is_new), "no symbol names the new code of {name}");
                }
            }
            Fact::Skipped(name) => {
                let procedure = self.procedure(&summaries[self.file_defining(name)], name);
                assert!(procedure.skipped.is_some(), "{name} was not skipped");
            }
            Fact::ExactCounts | Fact::CompleteCounts | Fact::Entered(..) => {}
        }
    }

    fn judge_counts(&self, fact: &Fact, report: &Document) {
        let simulated = self.executions.iter().zip(&self.files);
        let tool = report.components[0].tool.as_deref();
        match fact {
            Fact::ExactCounts | Fact::CompleteCounts if tool == Some("trace") => {}
            Fact::ExactCounts if tool == Some("cover") => {
                simulated.for_each(|(truth, file)| truth.as_coverage().assert_exact(report.component(file)));
            }
            Fact::ExactCounts => simulated.for_each(|(truth, file)| truth.assert_exact(report.component(file))),
            Fact::CompleteCounts => simulated.for_each(|(truth, file)| truth.assert_complete(report.component(file))),
            Fact::Entered(name, times) => {
                let Procedure { count, skipped, .. } = self.procedure(report, name);
                let times = if tool == Some("cover") { 1.min(*times) } else { *times };
                assert!(*count == Some(times), "{name} was entered {times} times, not {count:?}; skipped: {skipped:?}");
            }
            Fact::Moved(name) => assert!(self.procedure(report, name).count.is_some(), "{name} has no count"),
            Fact::Skipped(name) => {
                assert!(self.procedure(report, name).skipped.is_some(), "the report hides that {name} was skipped");
            }
        }
    }

    fn file_defining(&self, name: &str) -> usize {
        let defines = |tables: &Elf| tables.addresses_of(name).next().is_some();
        self.tables.iter().position(defines).unwrap_or_else(|| panic!("the hazard has no symbol {name}"))
    }

    fn procedure<'d>(&self, document: &'d Document, name: &str) -> &'d Procedure {
        let index = self.file_defining(name);
        let address = self.tables[index].address_of(name);
        (document.component(&self.files[index]).procedure_at(address))
            .unwrap_or_else(|| panic!("the {} has no procedure at {address:#x}, where {name} is", document.kind))
    }
}

/// Builds the program and its libraries, and returns their names.
fn compile(hazard: &Hazard, build: &str, folder: &Folder) -> Vec<String> {
    let Hazard { architecture, source, directives } = hazard;
    let parts = sources::program("parts");
    let mut files = vec![PROGRAM.to_owned()];
    let mut program = (folder.compiler(&architecture.tool(build), source, PROGRAM))
        .args(directives.parts.iter().map(|part| parts.join(part)));
    if !directives.libraries.is_empty() {
        program = program.args(["-rdynamic", "-Wl,-rpath,$ORIGIN,--no-as-needed"]);
    }
    for Library { source, flags, linked } in &directives.libraries {
        let (stem, _) = source.split_once('.').expect("a source file has an extension");
        let (driver, _) = build.split_once(' ').unwrap_or((build, ""));
        let file = format!("lib{stem}.so");
        let compiler = architecture.tool(&format!("{driver} -O2 -shared -fPIC -Wl,-soname,{file}"));
        let flags = flags.split_whitespace().map(|flag| flag.replace("{parts}", &parts.to_string_lossy()));
        folder.compiler(&compiler, &format!("parts/{source}"), &file).args(flags).succeed();
        if *linked {
            program = program.arg(&file);
        }
        files.push(file);
    }
    program.succeed();
    files
}
