//! The unwind row and the call site of each instruction of a procedure, whichever table they come from.

use std::cell::RefCell;
use std::sync::Arc;

use regraft_ir::{Address, FrameId, FrameState, Id, Row, Unwind};
use rustc_hash::FxHashSet;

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
