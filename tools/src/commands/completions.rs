//! `regraft completions`.

use std::io::Write;

use anyhow::Result;
use clap_complete::Shell;

use super::console;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The shell that will read the script
    shell: Shell,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut super::command(), "regraft", &mut script);
    console::results(|out| out.write_all(&script))
}
