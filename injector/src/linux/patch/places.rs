//! What a patch has at an address of its component's file.

use regraft_ir::stored::patch::{Crossing, Edit, Move, Patch, Point, Stage};
use regraft_ir::{Address, Span};

pub struct Places<'a> {
    pub patch: &'a Patch,
    by_new_address: Vec<&'a Move>,
}

impl<'a> Places<'a> {
    pub fn new(patch: &'a Patch) -> Self {
        let mut by_new_address: Vec<_> = patch.moves.iter().collect();
        by_new_address.sort_by_key(|moved| moved.new.start);
        Self { patch, by_new_address }
    }

    pub fn edit_at(&self, address: Address) -> Option<&'a Edit> {
        Span::search(&self.patch.edits, address, Edit::span).map(|index| &self.patch.edits[index])
    }

    pub fn has_late_edits(&self, moved: &Move) -> bool {
        let edits = &self.patch.edits[self.patch.edits.partition_point(|edit| edit.address < moved.old.start)..];
        edits.iter().take_while(|edit| edit.address < moved.old.end).any(|edit| edit.stage == Stage::Late)
    }

    /// Where a thread in the new code can go on in the old.
    pub fn back(&self, address: Address) -> Option<Address> {
        let moved = self.by_new_address[Span::search(&self.by_new_address, address, |moved| moved.new)?];
        let is_here = |point: &Point| u64::from(point.new) == address - moved.new.start;
        let point = moved.points().find(is_here).filter(|point| point.crossing != Crossing::Dispatching)?;
        Some(moved.old.start + point.old.into())
    }
}
