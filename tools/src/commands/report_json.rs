//! The JSON report of counts, coverage and traces. Every field is a promise: `docs/commands.md` lists them.

use std::io::{self, Write};

use rayon::prelude::*;
use regraft::internal::json::{self, Displayed, List, object};
use regraft::profile::{BlockProfile, ProcedureProfile, Profile};
use serde::Serialize;

use crate::ready::trace::{self, CallTree, Times};
use crate::ready::{Recorded, count, cover};

fn block(block: &BlockProfile) -> impl Serialize + use<> {
    object! { address: Displayed(block.address), size: block.size, kind: "code", count: block.count.get() }
}

/// Only a trace has `times`, one for each procedure.
fn component<'a>(profile: &'a Profile, tool: &'a str, times: &'a [Times]) -> impl Serialize {
    let entry = |(index, procedure): (usize, &'a ProcedureProfile)| {
        object! {
            name: procedure.name(),
            symbol: &procedure.symbol,
            aliases => (!procedure.aliases.is_empty()).then_some(&procedure.aliases),
            address: Displayed(procedure.address),
            origin: "original",
            skipped: &procedure.skipped,
            count: procedure.skipped.is_none().then(|| procedure.entries.get()),
            total_nanoseconds => times.get(index).map(|times| times.total),
            self_nanoseconds => times.get(index).map(|times| times.own),
            blocks: List(procedure.blocks.iter().map(block)),
        }
    };
    object! {
        path: &profile.path,
        architecture: Displayed(profile.architecture()),
        tool: tool,
        lost_threads => (tool == count::NAME).then(|| profile.lost_threads.get()),
        dropped_events => (tool == trace::NAME).then_some(profile.dropped_events),
        procedures: profile.procedures.par_iter().enumerate().map(entry).collect::<Vec<_>>(),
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
