//! Whether this processor can run what another one began.

use std::fs::File;
use std::io::{BufRead, BufReader};

use crate::error::{Result, failure};
use crate::linux::isa;
use crate::requests::reflect::state::Processor;

pub fn describe() -> Processor {
    // Only the first core's entry is read, as each one takes a while.
    let lines = File::open("/proc/cpuinfo").map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let line = lines.into_iter().flatten().find(|line| line.starts_with(isa::FEATURE_LIST)).unwrap_or_default();
    let features = line.split_once(':').map_or("", |(_, features)| features).split_whitespace();
    let features = features.filter(|feature| isa::is_for_programs(feature)).map(str::to_owned).collect();
    Processor { features, register_layout: isa::register_layout() }
}

/// A program chooses its code once, when it starts, so it may use any feature that it saw.
pub fn check(theirs: &Processor) -> Result<()> {
    let ours = describe().features;
    let missing: Vec<&str> = theirs.features.iter().filter(|it| !ours.contains(it)).map(String::as_str).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(failure!(Other, "this processor lacks {}, which it may be using", missing.join(", ")))
}
