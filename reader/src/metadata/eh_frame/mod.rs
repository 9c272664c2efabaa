//! `.eh_frame` and the exception tables that it points to. One parser and one interpreter of call frame information
//! serve both rewriting and stack walks.
//!
//! gimli supplies the constants and reads expressions. Its own parser and interpreter do not suffice: they reject
//! AArch64's `B` and `G` augmentations, and an offset rule that follows an expression, both of which unwinders accept.
//! Nor do they say where relative fields are, which a writer must know to copy the table.

pub mod entries;
mod exceptions;
pub mod fields;
pub mod rules;
mod table;

use std::sync::Arc;

use indexmap::IndexSet;
use regraft_ir::{Address, BlockId, CallSite, FrameId, FrameState, Id, Obstacle, Row, Span, Unwind};
use rustc_hash::FxBuildHasher;

use self::entries::Cie;
use self::fields::Fields;
use self::rules::{Expressions, Program};
use super::unwind::{Frames, LandingPads, Problem, Record, Site, UnwindFormat, shared_row};
use crate::discover::{Outline, record_for};
use crate::image::Image;

pub use exceptions::CallSites;
pub use table::read;

#[derive(Default)]
pub struct EhFrame {
    /// Sorted by address.
    cies: Vec<Cie>,
}

impl EhFrame {
    fn cie(&self, record: &Record) -> &Cie {
        &self.cies[record.cie as usize]
    }

    /// Visits each row with the address from which it holds. An error says why the rules would be wrong once moved.
    fn for_each_row(
        &self,
        image: &Image,
        record: &Record,
        visit: &mut dyn FnMut(Address, &Row),
    ) -> Result<Expressions, Problem> {
        let (cie, architecture) = (self.cie(record), image.architecture);
        if cie.return_column != architecture.return_address_column().0.into() {
            return Err("an unusual return address column");
        }
        let spans = [cie.instructions, record.instructions];
        image.work.spend((spans[0].size() + spans[1].size()) as usize).map_err(|_| rules::DAMAGED)?;
        let instructions = spans.map(|span| Fields::within(span, image.bytes_at(span.start)));
        Program { architecture, cie, start: record.code.start, instructions }.movable_rows(visit)
    }
}

impl UnwindFormat for EhFrame {
    fn landing_pads(&self, image: &Image, span: Span) -> LandingPads {
        let mut pads = LandingPads::default();
        let Some(record) = record_for(image, span.start) else { return pads };
        if self.cie(record).is_signal_frame {
            return LandingPads { obstacle: Some(Obstacle::SignalReturn), ..pads };
        }
        pads.obstacle = self.for_each_row(image, record, &mut |_, _| {}).err().map(Obstacle::Unwind);
        let Some(address) = record.exceptions else { return pads };
        let table = CallSites::read(image, record, address);
        if table.as_ref().is_none_or(|table| table.actions(image).is_none()) {
            pads.obstacle.get_or_insert(Obstacle::Unwind("its exception table cannot be read"));
        }
        match table {
            Some(table) => LandingPads { sites: table.sites, ..pads },
            None => {
                let base = exceptions::read_pad_base(image, record, &mut Fields::new(address, image.bytes_at(address)));
                LandingPads { are_unknown: true, base, ..pads }
            }
        }
    }

    fn may_land_outside(&self, image: &Image, span: Span) -> bool {
        let table = record_for(image, span.start).and_then(|it| Some(CallSites::read(image, it, it.exceptions?)));
        table.is_some_and(|table| {
            table.is_none_or(|it| it.sites.iter().filter_map(|site| site.landing_pad).any(|pad| !span.contains(pad)))
        })
    }

    fn row_at(&self, image: &Image, record: &Record, address: Address) -> Option<Row> {
        let mut found = None;
        _ = self.for_each_row(image, record, &mut |start, row| {
            if start <= address {
                found = Some(row.clone());
            }
        });
        found
    }

    fn frames(&self, image: &Image, outline: &Outline) -> Frames {
        frames_of(self, image, outline).unwrap_or_else(|| Frames::undescribed(outline.span.start))
    }

    /// The GNU linkers give all stubs one rule, which tells them apart by their addresses.
    fn describes_stubs(&self, image: &Image, record: &Record) -> bool {
        self.for_each_row(image, record, &mut |_, _| {}) == Err(rules::DEPENDS_ON_ADDRESS)
    }
}

/// Gives each instruction its unwind row and its entry in the exception table.
fn frames_of(table: &EhFrame, image: &Image, outline: &Outline) -> Option<Frames> {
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
