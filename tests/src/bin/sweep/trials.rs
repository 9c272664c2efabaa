//! The work that `tests/sweep/trials.txt` has for harmless programs.

use std::fs;
use std::path::{Path, PathBuf};

use regraft_tests::sources::workspace;

use crate::sandbox::Behaviour;
use crate::system::{Kind, System};

/// A command, and the file that it tries.
pub struct Trial {
    file: PathBuf,
    command: String,
}

pub enum Verdict {
    /// The original fails, so there is nothing to compare.
    Void,
    /// With the files whose new code ran.
    Alike(Vec<PathBuf>),
    /// With those, and the one that was tried.
    Fault(Vec<PathBuf>),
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
        let command = match (command.strip_prefix("native: "), system.kind) {
            (Some(native), Kind::Host) => native,
            (Some(_), _) => continue,
            (None, _) => command,
        };
        for file in files {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            let last_match = patterns.iter().rfind(|pattern| matches(pattern.trim_start_matches('!'), &name));
            if last_match.is_some_and(|pattern| !pattern.starts_with('!')) {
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
        let title = format!("{}: {}", self.file.display(), self.command);
        // A library may be a plug-in that cannot be loaded alone, or have nothing to run when it is loaded.
        let is_program = self.command.contains("$p") || self.command.starts_with("cpython");
        let (layer, before) = (system.layer(), observe(None));
        if !before.outcome.status.success() {
            if is_program {
                println!("void {title}\n  {}", before.outcome.stderr.lines().last().unwrap_or_default());
            }
            return Verdict::Void;
        }
        let after = observe(Some(&layer));
        let mut components = after.components(system);
        let fault = match after.difference(&before) {
            Some(change) => {
                observe(None).difference(&before).map_or(change, |how| format!("the original varies: {how}"))
            }
            None if is_program && !components.contains(&self.file) => "it counted nothing".to_owned(),
            None => return Verdict::Alike(components),
        };
        println!("FAULT {title}\n  {fault}");
        components.push(self.file.clone());
        Verdict::Fault(components)
    }
}

impl Verdict {
    /// The files that may have caused its fault.
    pub fn suspects(&self) -> &[PathBuf] {
        if let Self::Fault(files) = self { files } else { &[] }
    }
}
