//! The JSON report of counts, coverage and traces. Every field is a promise: `docs/commands.md` lists them.

use std::borrow::Cow;
use std::io::{self, Write};

use rayon::prelude::*;
use regraft::Address;
use regraft::profile::{BlockProfile, ProcedureProfile, Profile};
use serde::{Serialize, Serializer};

use super::trace::{CallTree, Times};
use super::{Recorded, count, cover, trace};
use crate::text::json::{self, displayed};

#[derive(Serialize)]
struct ComponentEntry<'a> {
    path: &'a str,
    architecture: String,
    tool: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    lost_threads: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped_events: Option<u64>,
    procedures: Vec<ProcedureEntry<'a>>,
}

#[derive(Serialize)]
struct ProcedureEntry<'a> {
    name: Cow<'a, str>,
    symbol: Option<&'a str>,
    #[serde(serialize_with = "displayed")]
    address: Address,
    origin: &'a str,
    skipped: Option<&'a str>,
    count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    total_nanoseconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    self_nanoseconds: Option<u64>,
    #[serde(serialize_with = "blocks")]
    blocks: &'a [BlockProfile],
}

#[derive(Serialize)]
struct BlockEntry {
    #[serde(serialize_with = "displayed")]
    address: Address,
    size: u32,
    kind: &'static str,
    count: u64,
}

fn blocks<S: Serializer>(blocks: &[BlockProfile], serializer: S) -> Result<S::Ok, S::Error> {
    let entry =
        |it: &BlockProfile| BlockEntry { address: it.address, size: it.size, kind: "code", count: it.count.get() };
    serializer.collect_seq(blocks.iter().map(entry))
}

/// Only a trace has `times`, one for each procedure.
fn component<'a>(profile: &'a Profile, tool: &'a str, times: &[Times]) -> ComponentEntry<'a> {
    let entry = |(index, procedure): (usize, &'a ProcedureProfile)| ProcedureEntry {
        name: procedure.name(),
        symbol: procedure.symbol.as_deref(),
        address: procedure.address,
        origin: "original",
        skipped: procedure.skipped.as_deref(),
        count: procedure.skipped.is_none().then(|| procedure.entries.get()),
        total_nanoseconds: times.get(index).map(|times| times.total),
        self_nanoseconds: times.get(index).map(|times| times.own),
        blocks: &procedure.blocks,
    };
    ComponentEntry {
        path: &profile.path,
        architecture: profile.architecture().to_string(),
        tool,
        lost_threads: (tool == count::NAME).then(|| profile.lost_threads.get()),
        dropped_events: (tool == trace::NAME).then_some(profile.dropped_events),
        procedures: profile.procedures.par_iter().enumerate().map(entry).collect(),
    }
}

pub fn write(out: &mut impl Write, recorded: &Recorded, tree: &CallTree) -> io::Result<()> {
    let tool = |profile: &Profile| if profile.is_coverage { cover::NAME } else { count::NAME };
    let mut entries = Vec::from_iter(recorded.profiles.components.iter().map(|it| component(it, tool(it), &[])));
    let mut times = &tree.procedures[..];
    for profile in &recorded.trace.profiles.components {
        entries.push(component(profile, trace::NAME, times));
        times = &times[profile.procedures.len()..];
    }
    json::write_components(out, "report", &entries)
}
