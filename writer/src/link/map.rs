//! The block map of a link.

use regraft_ir::stored::block_map::{BlockMapEncoder, MappedProcedure};
use regraft_ir::{Address, Span};

use super::{Fragment, Islands, Layout, Plan};

/// The jumps that are written over old code or padding, and where each leads.
pub fn jumps(layout: &Layout<'_>, plan: &Plan, islands: Option<&Islands<'_>>) -> Vec<(Span, Address)> {
    let overwritten = plan.jumps.iter().flat_map(|jump| {
        let (block, _) = layout.entries[jump.procedure][jump.entry as usize];
        jump.short.into_iter().chain([jump.long]).map(move |span| (span, block))
    });
    // A later rewrite must leave the landings, and a jump at where they lead.
    let landings = plan.landings.iter().map(|(&to, &span)| (span, to));
    overwritten.chain(landings).chain(islands.into_iter().flat_map(Islands::landings)).collect()
}

/// The old and the new address of each probe point that has moved, sorted.
pub fn probe_points(layout: &Layout<'_>, fragments: &[Fragment]) -> Vec<(Address, Address)> {
    let points = fragments.iter().flat_map(|fragment| {
        fragment.probe_points.iter().map(|&(old, offset)| (old, layout.starts[fragment.procedure] + offset.into()))
    });
    let mut points: Vec<_> = points.collect();
    points.sort_unstable();
    points
}

pub fn encode(
    layout: &Layout<'_>,
    fragments: &[Fragment],
    jumps: &[(Span, Address)],
    input_build_id: &[u8],
) -> Vec<u8> {
    let mut encoder = BlockMapEncoder::new(input_build_id, jumps, fragments.len());
    for fragment in fragments {
        let (procedure, new) = (&layout.component.procedures[fragment.procedure], layout.body_span(fragment));
        let mapped = MappedProcedure {
            symbol: procedure.symbol.clone(),
            origin: procedure.origin,
            // One that was added in this run has no older address.
            address: if procedure.span.is_empty() { new.start } else { procedure.address },
            old: procedure.span,
            new,
            entry_offset: fragment.entries[0].0 - fragment.body.start,
            blocks: Vec::new(),
        };
        encoder.procedure(&mapped, &fragment.mapped_blocks);
    }
    encoder.finish()
}
