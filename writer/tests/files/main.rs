//! Tests that are files: IR as text in, and the expected text or machine code below it. They need no compiler or
//! emulator, and a change in the quality of generated code shows in their diff.
//!
//! Each `//@` line of a `*.ir` file is a step, which `steps.rs` runs. What the steps print must equal the file's `//>`
//! lines. `UPDATE_EXPECTED=1 cargo test --workspace --test files` rewrites those.

mod analyses;
mod disassemble;
mod link;
mod steps;
mod windows;

use std::fs;
use std::path::{Path, PathBuf};

use libtest_mimic::{Arguments, Failed, Trial};
use regraft_ir::text::{Printer, parse};
use regraft_ir::{Component, verify};

fn main() {
    let (root, mut paths) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files"), Vec::new());
    find_files(&root, &mut paths);
    paths.sort();
    let trial = |path: PathBuf| {
        Trial::test(path.strip_prefix(&root).unwrap().with_extension("").display().to_string(), move || check(&path))
    };
    libtest_mimic::run(&Arguments::from_args(), paths.into_iter().map(trial).collect()).exit();
}

fn find_files(folder: &Path, found: &mut Vec<PathBuf>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            find_files(&path, found);
        } else if path.extension().is_some_and(|extension| extension == "ir") {
            found.push(path);
        }
    }
}

fn check(path: &Path) -> Result<(), Failed> {
    let old = fs::read_to_string(path)?;
    let input = old.split("\n//>").next().unwrap().trim_end();
    let output = run(input)?;
    if output.is_empty() {
        return Err("its steps print nothing".into());
    }
    let expectation: String = output.lines().map(|line| format!("//> {line}").trim_end().to_owned() + "\n").collect();
    let new = format!("{input}\n\n{expectation}");
    if std::env::var_os("UPDATE_EXPECTED").is_some_and(|value| value == "1") {
        return Ok(fs::write(path, new)?);
    }
    if new != old {
        let line = 1 + std::iter::zip(old.lines(), new.lines()).take_while(|(old, new)| old == new).count();
        let place = format!("{}:{line}", path.display());
        return Err(format!("{place}: the output differs; UPDATE_EXPECTED=1 accepts it:\n{expectation}").into());
    }
    Ok(())
}

fn run(input: &str) -> Result<String, Failed> {
    let steps = input.lines().filter_map(|line| line.strip_prefix("//@"));
    let steps: Vec<Vec<&str>> = steps.map(|step| step.split_whitespace().collect()).collect();
    let parsed = parse(&with_repeats(input));
    if steps == [["parse-error"]] {
        return Ok(parsed.err().ok_or("it has no error")?.to_string());
    }
    let (mut component, mut output) = (parsed?, String::new());
    for procedure in component.procedures.values().iter().filter(|procedure| procedure.raw_name() != "unlifted") {
        procedure.body();
    }
    for step in &steps {
        output += &steps::run(&mut component, step)?;
    }
    check_round_trip(&component)?;
    Ok(output)
}

/// Writes out each line such as `    nothing (200 times)`.
fn with_repeats(input: &str) -> String {
    let expand = |line: &str| match line.strip_suffix(" times)").and_then(|rest| rest.rsplit_once(" (")) {
        Some((line, count)) if let Ok(count) = count.parse() => format!("{line}\n").repeat(count),
        _ => format!("{line}\n"),
    };
    input.lines().map(expand).collect()
}

fn text(component: &Component) -> String {
    component.procedures.ids().map(|id| Printer::new(component, id, &str::to_owned).to_string()).collect()
}

/// Whatever the steps leave must print as it did, once its text has been parsed.
fn check_round_trip(component: &Component) -> Result<(), Failed> {
    // The printer needs every target to exist.
    if component.procedures.ids().all(|id| verify(component, id).is_ok()) {
        let printed = text(component);
        assert_eq!(text(&parse(&format!("architecture {}\n{printed}", component.architecture))?), printed);
    }
    Ok(())
}
