//! Giving each instruction its unwind row and its entry in the exception table.

use std::cell::RefCell;
use std::sync::Arc;

use indexmap::IndexSet;
use regraft_ir::{Address, BlockId, CallSite, FrameId, FrameState, Id, Row, Span, Unwind};
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::image::Image;
use crate::unwind::{CallSites, Site, for_each_row};

/// A row that equal ones share, among those that this thread has seen lately.
pub fn shared_row(row: &Row) -> Arc<Row> {
    const MOST_KEPT: usize = 1 << 14;
    thread_local!(static SEEN: RefCell<FxHashSet<Arc<Row>>> = RefCell::default());
    SEEN.with_borrow_mut(|seen| {
        seen.get(row).cloned().unwrap_or_else(|| {
            if seen.len() == MOST_KEPT {
                seen.clear();
            }
            let new = Arc::new(row.clone());
            seen.insert(Arc::clone(&new));
            new
        })
    })
}

/// The frames of one procedure, by address.
pub struct Frames {
    pub unwind: Option<Unwind>,
    pub frames: Vec<FrameState>,
    /// From where on each frame holds. Sorted.
    changes: Vec<(Address, FrameId)>,
    position: usize,
}

impl Frames {
    pub fn listed(unwind: Unwind, frames: Vec<FrameState>, changes: Vec<(Address, FrameId)>) -> Self {
        Self { unwind: Some(unwind), frames, changes, position: 0 }
    }

    pub fn new(image: &Image, span: Span, block_at: impl Fn(Address) -> Option<BlockId>) -> Self {
        let none = || Self {
            unwind: None,
            frames: vec![FrameState::default()],
            changes: vec![(span.start, FrameId::new(0))],
            position: 0,
        };
        let Some(record) = crate::discover::record_for(image, span.start) else { return none() };
        let mut rows = IndexSet::<Arc<Row>, FxBuildHasher>::default();
        let mut row_changes: Vec<(Address, u32)> = Vec::new();
        let expressions = for_each_row(image, record, |address, row| {
            if address < span.end {
                let index = rows.get_index_of(row).unwrap_or_else(|| rows.insert_full(shared_row(row)).0);
                row_changes.push((address, index as u32));
            }
        });
        let Ok(expressions) = expressions else { return none() };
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
                site.map(|site| CallSite { landing_pad: site.landing_pad.and_then(&block_at), action: site.action });
            (address, FrameId::new(frames.insert_full(FrameState { row, call_site }).0))
        };
        let changes = boundaries.into_iter().map(frame_at).collect();
        let common = image.unwind.common(record);
        let unwind = Unwind {
            rows: rows.into_iter().collect::<Box<[_]>>().into(),
            expressions,
            personality: common.personality,
            exceptions,
            uses_b_key: common.uses_b_key,
            has_tagged_stack: common.has_tagged_stack,
            ..Unwind::default()
        };
        Self::listed(unwind, frames.into_iter().collect::<Box<[_]>>().into(), changes)
    }

    /// Quickest for addresses that mostly rise.
    #[inline]
    pub fn at(&mut self, address: Address) -> FrameId {
        while self.position > 0 && self.changes[self.position].0 > address {
            self.position -= 1;
        }
        while self.changes.get(self.position + 1).is_some_and(|&(start, _)| start <= address) {
            self.position += 1;
        }
        self.changes[self.position].1
    }
}
