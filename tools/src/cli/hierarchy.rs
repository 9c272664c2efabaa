//! A component's procedures and blocks, as the JSON of `inspect` and of a rewrite lists them.

use rayon::prelude::*;
use regraft_ir::{Component, Origin, Procedure, ProcedureId};
use serde::Serialize;

use crate::text::json::{Displayed, object};
use crate::text::names::name_of;

pub fn entry<'a>(component: &'a Component, chosen: &[ProcedureId], lists_blocks: bool) -> impl Serialize + use<'a> {
    let entry = |procedure: &'a Procedure| {
        object! {
            name: name_of(procedure),
            symbol: &procedure.symbol,
            address: Displayed(procedure.address),
            origin: if procedure.origin == Origin::Original { "original" } else { "added" },
            skipped: procedure.obstacle.as_ref().map(ToString::to_string),
            blocks => lists_blocks.then(|| blocks_of(procedure)),
        }
    };
    object! {
        path: component.path.to_string_lossy(),
        architecture: Displayed(component.architecture),
        procedures: chosen.par_iter().map(|&id| entry(&component.procedures[id])).collect::<Vec<_>>(),
    }
}

fn blocks_of(procedure: &Procedure) -> Vec<impl Serialize + Send + use<>> {
    let body = procedure.body();
    let blocks = body.layout.iter().map(|&id| &body.blocks[id]);
    let mut blocks = Vec::from_iter(blocks.filter_map(|block| Some((block.address()?, block))));
    blocks.sort_by_cached_key(|(address, _)| address.0);
    Vec::from_iter(blocks.into_iter().map(|(address, block)| {
        let kind = if block.is_code() { "code" } else { "data" };
        object! { address: Displayed(address), size: block.size(), kind: kind }
    }))
}
