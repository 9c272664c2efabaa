//! All that the reader asks of an unwind table, and the answers.

use std::cell::RefCell;
use std::sync::Arc;

use regraft_ir::{Address, FrameId, FrameState, Id, Obstacle, Pointer, Row, Span, Unwind, UnwindTable};
use rustc_hash::FxHashSet;

use super::eh_frame::EhFrame;
use crate::discover::Outline;
use crate::image::Image;

/// Why a procedure's unwind information cannot be moved with it.
pub type Problem = &'static str;

pub trait UnwindFormat: Send + Sync {
    /// Checks that the information of the procedure in `span` can move, and finds where exceptions land.
    fn landing_pads(&self, image: &Image, span: Span) -> LandingPads;

    /// A quick test of whether an exception in `span` may land in another procedure.
    fn may_land_outside(&self, image: &Image, span: Span) -> bool;

    /// The rules at an address, if the table alone states them.
    fn row_at(&self, image: &Image, record: &Record, address: Address) -> Option<Row>;

    /// Gives each instruction its row and its call site.
    fn frames(&self, image: &Image, outline: &Outline) -> Frames;

    /// Whether a record's rules show that its code is a linker's import stubs.
    fn describes_stubs(&self, image: &Image, record: &Record) -> bool;
}

#[derive(Default)]
pub struct UnwindInfo {
    /// Sorted by address.
    pub records: Vec<Record>,
    /// What a writer needs to copy the table.
    pub table: UnwindTable,
    pub personalities: Vec<Pointer>,
    /// Whether handwritten code may have the mark of a branch target before its record begins.
    pub may_omit_branch_mark: bool,
    pub format: Box<dyn UnwindFormat>,
}

impl Default for Box<dyn UnwindFormat> {
    fn default() -> Self {
        Box::new(EhFrame::default())
    }
}

impl UnwindInfo {
    pub fn covering(&self, address: Address) -> Option<&Record> {
        Span::search(&self.records, address, |record| record.code).map(|index| &self.records[index])
    }
}

/// What describes one stretch of code: an FDE, or adjoining entries of `.pdata`.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub code: Span,
    /// The address of its exception table.
    pub exceptions: Option<Address>,
    /// An FDE's call frame instructions, and the index of its CIE.
    pub(super) instructions: Span,
    pub(super) cie: u32,
}

/// Code that an exception table treats alike.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub code: Span,
    pub landing_pad: Option<Address>,
    pub action: u32,
}

#[derive(Default)]
pub struct LandingPads {
    /// Call sites, whose landing pads get the registers that a call preserves.
    pub sites: Vec<Site>,
    /// Landing pads that are entered like a procedure.
    pub entries: Vec<Address>,
    pub obstacle: Option<Obstacle>,
    /// The exception table does not even show where exceptions land.
    pub are_unknown: bool,
    /// Where the unknown ones count from, if that much can be read.
    pub base: Option<Address>,
    /// The procedure has a `__finally`, which runs or not by the address that an unwind leads to.
    pub has_finally: bool,
}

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

    /// For code that no table describes.
    pub fn undescribed(start: Address) -> Self {
        Self { unwind: None, frames: vec![FrameState::default()], changes: vec![(start, FrameId::new(0))], position: 0 }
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
