//! The rows that are printed.

use std::process::ExitCode;

use regraft_tests::folder::Folder;

pub struct Table {
    filter: String,
    passed_over: Vec<String>,
    is_empty: bool,
}

impl Table {
    pub fn new(filter: String) -> Self {
        Self { filter, passed_over: Vec::new(), is_empty: true }
    }

    /// If the filter wants the row, measures it in a scratch folder of its own and prints the figures.
    pub fn row(&mut self, name: &str, measure: impl FnOnce(&Folder) -> String) {
        if !name.contains(&self.filter) {
            return self.passed_over.push(name.to_owned());
        }
        let scratch = tempfile::tempdir().expect("a scratch folder can be made");
        println!("{name:<40}{}", measure(&Folder::at(scratch.path())));
        self.is_empty = false;
    }

    pub fn finish(self) -> ExitCode {
        if !self.is_empty {
            return ExitCode::SUCCESS;
        }
        eprintln!("no row has {:?} in its name; the rows are:\n  {}", self.filter, self.passed_over.join("\n  "));
        ExitCode::from(2)
    }
}
