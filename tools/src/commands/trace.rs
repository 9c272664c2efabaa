//! `regraft trace`.

use std::process::ExitCode;

use anyhow::Result;

use super::{Phases, target, units};
use crate::ready::trace::{self, Options};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Record the first N integer or pointer arguments of each call
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=6))]
    arguments: u8,
    /// Record each call's integer or pointer result
    #[arg(long)]
    results: bool,
    /// The most that each component's trace may hold, up to 1G; a call takes 16 to 32 bytes
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = parse_limit)]
    size_limit: u64,
    #[command(flatten)]
    target: target::Arguments,
}

fn parse_limit(text: &str) -> Result<u64, String> {
    let is_allowed = |size: &u64| (64 << 10..=1 << 30).contains(size);
    Some(units::size(text)?).filter(is_allowed).ok_or_else(|| "a trace holds from 64 KiB to 1 GiB".to_owned())
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<ExitCode> {
    let (records_results, limit) = (arguments.results, arguments.size_limit);
    let options = Options { arguments: arguments.arguments.into(), records_results, limit };
    arguments.target.record(trace::tool(options), phases)
}
