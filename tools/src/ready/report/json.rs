//! The JSON documents. Every field is a promise: `docs/commands.md` lists them.

use std::io::{self, Write};

use rayon::prelude::*;
use regraft_ir::{Address, Component, Origin, Procedure, ProcedureId};
use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

use crate::store::profile::{ComponentCounts, Kind, ProcedureCounts};
use crate::text::names::{is_unprintable, procedure_name};

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Document<'a, T> {
    version: u32,
    kind: &'a str,
    #[serde(flatten)]
    fields: &'a T,
}

#[derive(Serialize)]
struct Components<'a> {
    components: &'a [ComponentEntry],
}

#[derive(Serialize)]
pub struct ComponentEntry {
    path: String,
    architecture: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lost_threads: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped_events: Option<u64>,
    procedures: Vec<ProcedureEntry>,
}

#[derive(Serialize)]
struct ProcedureEntry {
    name: String,
    symbol: Option<Box<str>>,
    #[serde(serialize_with = "hexadecimal")]
    address: Address,
    origin: &'static str,
    skipped: Option<String>,
    /// Absent outside a report, and null there if the procedure was skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<Option<u64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    total_nanoseconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    self_nanoseconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocks: Option<Vec<BlockEntry>>,
}

#[derive(Serialize)]
struct BlockEntry {
    #[serde(serialize_with = "hexadecimal")]
    address: Address,
    size: u32,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
}

fn hexadecimal<S: Serializer>(address: &Address, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(address)
}

impl ComponentEntry {
    pub fn with_blocks(component: &Component, chosen: &[ProcedureId]) -> Self {
        Self::of(component, chosen, |procedure| Some(blocks_of(procedure)))
    }

    pub fn without_blocks(component: &Component, chosen: &[ProcedureId]) -> Self {
        Self::of(component, chosen, |_| None)
    }

    fn of(component: &Component, chosen: &[ProcedureId], blocks: fn(&Procedure) -> Option<Vec<BlockEntry>>) -> Self {
        let entry = |procedure: &Procedure| ProcedureEntry {
            name: procedure_name(procedure.symbol.as_deref(), procedure.address).into_owned(),
            symbol: procedure.symbol.clone(),
            address: procedure.address,
            origin: if procedure.origin == Origin::Original { "original" } else { "added" },
            skipped: procedure.obstacle.as_ref().map(ToString::to_string),
            count: None,
            total_nanoseconds: None,
            self_nanoseconds: None,
            blocks: blocks(procedure),
        };
        Self {
            path: component.path.to_string_lossy().into_owned(),
            architecture: component.architecture.to_string(),
            tool: None,
            lost_threads: None,
            dropped_events: None,
            procedures: chosen.par_iter().map(|&id| entry(&component.procedures[id])).collect(),
        }
    }

    pub fn with_counts(component: ComponentCounts) -> Self {
        let entry = |procedure: ProcedureCounts| {
            let blocks = procedure.blocks.iter().map(|block| BlockEntry {
                address: block.address,
                size: block.size,
                kind: "code",
                count: Some(block.count.get()),
            });
            ProcedureEntry {
                name: procedure_name(procedure.symbol.as_deref(), procedure.address).into_owned(),
                symbol: procedure.symbol,
                address: procedure.address,
                origin: "original",
                count: Some(procedure.skipped.is_none().then(|| procedure.entries.get())),
                total_nanoseconds: procedure.times.map(|times| times.total),
                self_nanoseconds: procedure.times.map(|times| times.own),
                skipped: procedure.skipped,
                blocks: Some(blocks.collect()),
            }
        };
        Self {
            path: component.path,
            architecture: component.architecture.to_string(),
            tool: Some(component.kind),
            lost_threads: (component.kind == Kind::Count).then(|| component.lost_threads.get()),
            dropped_events: (component.kind == Kind::Trace).then_some(component.dropped_events),
            procedures: component.procedures.into_par_iter().map(entry).collect(),
        }
    }
}

fn blocks_of(procedure: &Procedure) -> Vec<BlockEntry> {
    let body = procedure.body();
    let entries = body.layout.iter().map(|&block| &body.blocks[block]).filter_map(|block| {
        let kind = if block.is_code() { "code" } else { "data" };
        Some(BlockEntry { address: block.address()?, size: block.size(), kind, count: None })
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|entry| entry.address);
    entries
}

/// Also escapes the control characters that JSON would let through to a terminal.
struct Printable;

impl Formatter for Printable {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, mut text: &str) -> io::Result<()> {
        while let Some((at, letter)) = text.char_indices().find(|&(_, letter)| is_unprintable(letter)) {
            write!(out, "{}\\u{:04x}", &text[..at], u32::from(letter))?;
            text = &text[at + letter.len_utf8()..];
        }
        out.write_all(text.as_bytes())
    }
}

/// A string, with its quotes.
pub fn quoted(text: &str) -> String {
    let mut bytes = Vec::new();
    let written = text.serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, Printable));
    written.expect("writing to memory does not fail");
    String::from_utf8_lossy(&bytes).into_owned()
}

pub fn write(out: &mut impl Write, kind: &str, components: &[ComponentEntry]) -> io::Result<()> {
    write_fields(out, kind, &Components { components })
}

/// A document with these fields after its version and kind.
pub fn write_fields(out: &mut impl Write, kind: &str, fields: &impl Serialize) -> io::Result<()> {
    let document = Document { version: VERSION, kind, fields };
    document.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, Printable))?;
    writeln!(out)
}

#[cfg(test)]
mod tests {
    use regraft_ir::{Architecture, Builder};

    use super::*;

    #[test]
    fn an_odd_name_survives_without_a_raw_control_character() {
        let odd = "\"\\\x1b[31m\u{9b}\u{202e} ü";
        let mut component = Component::new("program".into(), Architecture::X86_64);
        let id = component.procedures.push(Procedure::added(odd, Builder::new(Architecture::X86_64).finish()));
        let mut bytes = Vec::new();
        write(&mut bytes, "inspect", &[ComponentEntry::with_blocks(&component, &[id])]).unwrap();
        let text = String::from_utf8(bytes).unwrap();
        assert!(!text.trim_end().contains(is_unprintable), "{text:?}");
        let document: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert_eq!(document["components"][0]["procedures"][0]["name"], odd);
    }
}
