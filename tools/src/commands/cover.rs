//! `regraft cover`.

use std::process::ExitCode;

use anyhow::Result;

use super::{Phases, target};
use crate::ready::cover;

pub fn run(target: &target::Arguments, phases: &mut Phases) -> Result<ExitCode> {
    target.record(cover::tool(), phases)
}
