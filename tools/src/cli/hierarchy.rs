//! A component's procedures and blocks, as the JSON of `inspect` and of a rewrite lists them.

use rayon::prelude::*;
use regraft_ir::{Address, Component, Origin, Procedure, ProcedureId};
use serde::Serialize;

use crate::text::json::displayed;
use crate::text::names::procedure_name;

#[derive(Serialize)]
pub struct ComponentEntry {
    path: String,
    architecture: String,
    procedures: Vec<ProcedureEntry>,
}

#[derive(Serialize)]
struct ProcedureEntry {
    name: String,
    symbol: Option<Box<str>>,
    #[serde(serialize_with = "displayed")]
    address: Address,
    origin: &'static str,
    skipped: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocks: Option<Vec<BlockEntry>>,
}

#[derive(Serialize)]
struct BlockEntry {
    #[serde(serialize_with = "displayed")]
    address: Address,
    size: u32,
    kind: &'static str,
}

impl ComponentEntry {
    pub fn with_blocks(component: &Component, chosen: &[ProcedureId]) -> Self {
        Self::of(component, chosen, true)
    }

    pub fn without_blocks(component: &Component, chosen: &[ProcedureId]) -> Self {
        Self::of(component, chosen, false)
    }

    fn of(component: &Component, chosen: &[ProcedureId], lists_blocks: bool) -> Self {
        let entry = |procedure: &Procedure| ProcedureEntry {
            name: procedure_name(procedure.symbol.as_deref(), procedure.address).into_owned(),
            symbol: procedure.symbol.clone(),
            address: procedure.address,
            origin: if procedure.origin == Origin::Original { "original" } else { "added" },
            skipped: procedure.obstacle.as_ref().map(ToString::to_string),
            blocks: lists_blocks.then(|| blocks_of(procedure)),
        };
        Self {
            path: component.path.to_string_lossy().into_owned(),
            architecture: component.architecture.to_string(),
            procedures: chosen.par_iter().map(|&id| entry(&component.procedures[id])).collect(),
        }
    }
}

fn blocks_of(procedure: &Procedure) -> Vec<BlockEntry> {
    let body = procedure.body();
    let entries = body.layout.iter().map(|&block| &body.blocks[block]).filter_map(|block| {
        let kind = if block.is_code() { "code" } else { "data" };
        Some(BlockEntry { address: block.address()?, size: block.size(), kind })
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|entry| entry.address);
    entries
}
