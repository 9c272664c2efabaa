//! The flags that every tool takes, and the target that they name.

use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::{Phases, inputs, rewrite};
use crate::Tool;
use crate::api::Setup;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    files: rewrite::Files,
    /// Where results go, unless $REGRAFT_DATA is set when a rewritten file runs [default: ./regraft.data]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    pub inputs: inputs::Arguments,
}

enum Target<'a> {
    Files(&'a rewrite::Files),
}

impl Arguments {
    fn target(&self) -> Target<'_> {
        Target::Files(&self.files)
    }

    /// Applies a tool to the target.
    pub fn run(&self, tool: &Tool<'_>, phases: &mut Phases) -> Result<ExitCode> {
        let folder = self.data.as_ref().map(path::absolute).transpose().context("cannot resolve --data")?;
        let setup = Setup { tool: tool.name.clone(), options: tool.options.clone(), folder, ..Setup::default() };
        match self.target() {
            Target::Files(files) => files.rewrite(&self.inputs, tool, setup, phases).map(|()| ExitCode::SUCCESS),
        }
    }
}
