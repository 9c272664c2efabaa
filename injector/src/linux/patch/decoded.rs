//! What a patch has at each address. A record is decoded once for all the processes that have it, since theirs differ
//! only in the bias.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use regraft_ir::stored::patch::{Crossing, Edit, Move, Patch, Point, Stage};
use regraft_ir::{Address, Span};

use super::pages::Write;
use crate::linux::threading::lock;

static LATEST: Mutex<Option<Arc<Decoded>>> = Mutex::new(None);

pub struct Decoded {
    /// The record without its bias.
    rest: Vec<u8>,
    patch: Patch,
    /// The indices of its moves.
    by_new_address: Vec<usize>,
    pub(super) writes: Vec<Write>,
}

impl Decoded {
    /// `None` if the record is damaged.
    pub fn of(record: &[u8]) -> Option<Arc<Self>> {
        let ((bias, rest), mut latest) = (Patch::split_bias(record)?, lock(&LATEST));
        if let Some(known) = latest.as_mut().filter(|known| known.rest == rest).and_then(Arc::get_mut) {
            known.patch.bias = bias;
            return latest.clone();
        }
        log::debug!("decoding a patch's record of {} bytes", record.len());
        let patch = Patch::decode(record).filter(Patch::is_in_order)?;
        let mut by_new_address = Vec::from_iter(0..patch.moves.len());
        by_new_address.sort_by_key(|&index| patch.moves[index].new.start);
        let this = Arc::new(Self { rest: rest.to_vec(), by_new_address, writes: Write::all(&patch), patch });
        // A small patch must not evict a program's.
        if latest.as_ref().is_none_or(|other| other.rest.len() <= rest.len()) {
            *latest = Some(Arc::clone(&this));
        }
        Some(this)
    }

    /// Frees the latest, which may take tens of megabytes.
    pub fn forget() {
        *lock(&LATEST) = None;
    }

    pub fn edit_at(&self, address: Address) -> Option<&Edit> {
        Span::search(&self.edits, address, Edit::span).map(|index| &self.edits[index])
    }

    pub fn has_late_edits(&self, moved: &Move) -> bool {
        let edits = &self.edits[self.edits.partition_point(|edit| edit.address < moved.old.start)..];
        edits.iter().take_while(|edit| edit.address < moved.old.end).any(|edit| edit.stage == Stage::Late)
    }

    /// Where a thread in the new code can go on in the old.
    pub fn back(&self, address: Address) -> Option<Address> {
        let found = Span::search(&self.by_new_address, address, |&index| self.moves[index].new)?;
        let moved = &self.moves[self.by_new_address[found]];
        let is_here = |point: &Point| u64::from(point.new) == address - moved.new.start;
        let point = moved.points().find(is_here).filter(|point| point.crossing != Crossing::Dispatching)?;
        Some(moved.old.start + point.old.into())
    }
}

impl Deref for Decoded {
    type Target = Patch;

    fn deref(&self) -> &Patch {
        &self.patch
    }
}
