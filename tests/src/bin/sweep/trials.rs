//! The work that `tests/sweep/trials.txt` has for harmless programs.

use std::fs;
use std::path::{Path, PathBuf};

use regraft_tests::architecture::Architecture;
use regraft_tests::sources::workspace;

use crate::sandbox::Behaviour;
use crate::system::System;

/// A command, and the file that it tries.
pub struct Trial {
    file: PathBuf,
    command: String,
}

pub struct Verdict {
    /// The files whose new code ran, and after a fault the one that was tried.
    pub components: Vec<PathBuf>,
    /// The original exited with 0.
    pub is_success: bool,
    pub is_fault: bool,
}

/// The trials of these files.
pub fn of(system: &System, files: &[&Path]) -> Vec<Trial> {
    let list = fs::read_to_string(workspace().join("tests/sweep/trials.txt")).expect("the list is text");
    let (mut trials, mut patterns, mut has_commands) = (Vec::new(), Vec::new(), false);
    for line in list.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let Some(command) = line.strip_prefix("    ") else {
            if std::mem::take(&mut has_commands) {
                patterns.clear();
            }
            patterns.extend(line.split_whitespace());
            continue;
        };
        has_commands = true;
        let command = match (command.strip_prefix("native: "), system.architecture) {
            (Some(_), Architecture::Aarch64(_)) => continue,
            (native, _) => native.unwrap_or(command),
        };
        for file in files {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            if patterns.iter().any(|pattern| matches(pattern, &name)) {
                trials.push(Trial { file: file.to_path_buf(), command: command.to_owned() });
            }
        }
    }
    trials
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == name };
    let Some(rest) = name.strip_prefix(start) else { return false };
    (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|rest| matches(pattern, rest))
}

impl Trial {
    /// Runs it before and after, and prints what is amiss.
    pub fn run(&self, system: &System) -> Verdict {
        let observe = |layer| Behaviour::observe(system, layer, &self.file, &self.command);
        let layer = system.layer();
        let (before, after) = (observe(None), observe(Some(&layer)));
        let mut components = after.components(system);
        let is_success = before.outcome.status.success();
        // A library may have nothing to run when it is loaded.
        let must_count = self.command.contains("$p") && is_success;
        let fault = match after.difference(&before) {
            Some(change) => Some(match observe(None).difference(&before) {
                Some(variation) => format!("the original varies: {variation}"),
                None => change,
            }),
            None if must_count && !components.contains(&self.file) => Some("it counted nothing".to_owned()),
            None => None,
        };
        let title = format!("{}: {}", self.file.display(), self.command);
        if let Some(fault) = &fault {
            println!("FAULT {title}\n  {fault}");
            components.push(self.file.clone());
        } else if !is_success {
            println!("note: both fail alike: {title}\n  {}", before.outcome.stderr.lines().last().unwrap_or_default());
        }
        Verdict { components, is_success, is_fault: fault.is_some() }
    }
}

impl Verdict {
    /// The files that may have caused its fault.
    pub fn suspects(&self) -> &[PathBuf] {
        if self.is_fault { &self.components } else { &[] }
    }
}
