//! `regraft serve`.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail};

use super::UsageError;

pub fn run() -> Result<()> {
    if io::stdin().is_terminal() || io::stdout().is_terminal() {
        bail!(UsageError("`serve` is for --host and --via to start, without a terminal".into()));
    }
    let (input, output) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    regraft_injector::serve(input, output).context("the client failed")
}
