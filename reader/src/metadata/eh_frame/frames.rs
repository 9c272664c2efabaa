//! Giving each instruction its unwind row and its entry in the exception table.

use std::sync::Arc;

use indexmap::IndexSet;
use regraft_ir::{Address, BlockId, CallSite, FrameId, FrameState, Id, Row, Span, Unwind};
use rustc_hash::FxBuildHasher;

use super::{CallSites, EhFrame};
use crate::discover::{Outline, record_for};
use crate::image::Image;
use crate::metadata::frames::{Frames, shared_row};
use crate::metadata::unwind::Site;

pub fn of(table: &EhFrame, image: &Image, outline: &Outline) -> Option<Frames> {
    let (span, record) = (outline.span, record_for(image, outline.span.start)?);
    // The blocks that lead to landing pads in other procedures follow the outline's own.
    let block_at = |pad| {
        let distant = || outline.distant_pads.binary_search_by_key(&pad, |&(pad, _)| pad).ok();
        outline.block_at(pad).or_else(|| Some(outline.blocks.len() + distant()?)).map(BlockId::new)
    };
    let mut rows = IndexSet::<Arc<Row>, FxBuildHasher>::default();
    let mut row_changes: Vec<(Address, u32)> = Vec::new();
    let expressions = table.for_each_row(image, record, &mut |address, row| {
        if address < span.end {
            let index = rows.get_index_of(row).unwrap_or_else(|| rows.insert_full(shared_row(row)).0);
            row_changes.push((address, index as u32));
        }
    });
    let expressions = expressions.ok()?;
    let exceptions = record.exceptions.and_then(|address| CallSites::read(image, record, address));
    let (exceptions, sites) = exceptions.and_then(|read| Some((read.actions(image)?, read.sites))).unzip();
    let sites: Vec<Site> = sites.unwrap_or_default();

    let mut boundaries: Vec<Address> = row_changes.iter().map(|&(address, _)| address).collect();
    if !sites.is_empty() {
        boundaries.extend(sites.iter().flat_map(|site| [site.code.start, site.code.end]));
        boundaries.sort_unstable();
    }
    let mut frames = IndexSet::<FrameState, FxBuildHasher>::default();
    let frame_at = |address: Address| {
        let (_, row) = row_changes[row_changes.partition_point(|&(start, _)| start <= address).saturating_sub(1)];
        let site = Span::search(&sites, address, |site| site.code).map(|index| &sites[index]);
        let call_site =
            site.map(|site| CallSite { landing_pad: site.landing_pad.and_then(block_at), action: site.action });
        (address, FrameId::new(frames.insert_full(FrameState { row, call_site }).0))
    };
    let changes = boundaries.into_iter().map(frame_at).collect();
    let cie = table.cie(record);
    let unwind = Unwind {
        rows: rows.into_iter().collect::<Box<[_]>>().into(),
        expressions,
        personality: cie.personality,
        exceptions,
        uses_b_key: cie.uses_b_key,
        has_tagged_stack: cie.has_tagged_stack,
        ..Unwind::default()
    };
    Some(Frames::listed(unwind, frames.into_iter().collect::<Box<[_]>>().into(), changes))
}
