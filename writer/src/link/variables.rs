//! Added data that is writable, and the addresses that must be stored in it at run time.

use regraft_ir::{Address, Contents, Span};

use super::{Addresses, Placed};
use crate::error::{Result, WriteError};

pub struct Variables {
    /// Each pointer has the value that is right for a load bias of zero.
    pub data: Placed,
    /// What follows `data`, and has no contents.
    pub zeroed: Span,
    /// The words that hold an address, each with that address.
    pub pointers: Vec<(Address, Address)>,
    /// The word and the address of each of the component's pointer patches.
    pub patched: Vec<(Address, Address)>,
    /// For each added import, the word that gets its address.
    pub import_slots: Vec<Address>,
    /// The address of each added export.
    pub exports: Vec<Address>,
}

fn place_contents(addresses: &mut Addresses<'_>, start: Address) -> Placed {
    let mut placed = Placed::at(start);
    for (id, data) in addresses.component.data.iter() {
        if let Contents::Variable { bytes, .. } = &data.contents {
            addresses.data[id] = placed.align(data.alignment);
            placed.bytes.extend(bytes);
        }
    }
    // The slots for one library lie together, with a zero after them. Some loaders need that, and none minds.
    for run in addresses.component.changes.added_imports.chunk_by(|first, second| first.library == second.library) {
        for import in run {
            addresses.data[import.slot] = placed.align(8);
            placed.bytes.extend([0; 8]);
        }
        placed.bytes.extend([0; 8]);
    }
    placed
}

fn place_zeroed(addresses: &mut Addresses<'_>, start: Address) -> Span {
    if let Some([code_start, code_end]) = addresses.component.changes.counters.map(|counters| counters.code_bounds) {
        (addresses.data[code_start], addresses.data[code_end]) = (addresses.code.start, addresses.code.end);
    }
    let mut end = start;
    for (id, data) in addresses.component.data.iter() {
        // The bounds of the code and the slots of imports have their addresses already.
        if let (Contents::Zeroed(size), Address(0)) = (&data.contents, addresses.data[id]) {
            addresses.data[id] = end.align_up(data.alignment);
            end = addresses.data[id] + *size;
        }
    }
    Span::new(start, end)
}

impl Variables {
    pub(super) fn place(addresses: &mut Addresses<'_>, free: Address, alignment: u64) -> Result<Self> {
        let mut data = place_contents(addresses, free.align_up(alignment));
        let zeroed = place_zeroed(addresses, data.end().align_up(alignment));
        let mut all = Vec::new();
        for (id, variable) in addresses.component.data.iter() {
            let Contents::Variable { pointers, .. } = &variable.contents else { continue };
            for &(offset, target) in pointers {
                let slot = addresses.data[id] + offset.into();
                let value = addresses.address(target).ok_or(WriteError::OutOfReach("what its added data points at"))?;
                data.set_word(slot, value.0);
                all.push((slot, value));
            }
        }
        let changes = &addresses.component.changes;
        let patched = changes.pointer_patches.iter().map(|it| Some((it.slot, addresses.address(it.target)?)));
        let patched = patched.collect::<Option<_>>().ok_or(WriteError::OutOfReach("what its data points at"))?;
        let import_slots = changes.added_imports.iter().map(|import| addresses.data[import.slot]).collect();
        let exports = changes.pe.added_exports.iter().map(|&(_, target)| addresses.address(target));
        let exports = exports.collect::<Option<_>>().ok_or(WriteError::OutOfReach("what it exports"))?;
        Ok(Self { data, zeroed, pointers: all, patched, import_slots, exports })
    }

    /// Makes each pointer right for an image that is loaded `bias` higher.
    pub fn add_bias(&mut self, bias: u64) {
        for &(slot, value) in &self.pointers {
            self.data.set_word(slot, (value + bias).0);
        }
    }
}
