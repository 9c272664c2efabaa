//! Added data that is writable and has contents, and the addresses that must be stored in it at run time.

use regraft_ir::{Address, Contents};

use super::{Layout, Placed};
use crate::WriteError;

pub struct Variables {
    /// Each pointer has the value that is right for a load bias of zero.
    pub data: Placed,
    /// The words that hold an address, each with that address.
    pub pointers: Vec<(Address, Address)>,
    /// The same for each of the component's pointer patches.
    pub patched: Vec<(Address, Address)>,
    /// For each added import, the word that gets its address.
    pub import_slots: Vec<Address>,
    /// The address of each added export.
    pub exports: Vec<Address>,
}

pub(super) fn place(layout: &mut Layout<'_>, start: Address) -> Placed {
    let mut placed = Placed::at(start);
    for (id, data) in layout.component.data.iter() {
        if let Contents::Variable { bytes, .. } = &data.contents {
            layout.data[id] = placed.align(data.alignment);
            placed.bytes.extend(bytes);
        }
    }
    // A PE loader wants the slots for one library together, and a zero after them.
    for run in layout.component.changes.added_imports.chunk_by(|first, second| first.library == second.library) {
        for import in run {
            layout.data[import.slot] = placed.align(8);
            placed.bytes.extend([0; 8]);
        }
        placed.bytes.extend([0; 8]);
    }
    placed
}

impl Variables {
    /// Everything must have its address by now.
    pub(super) fn new(layout: &Layout<'_>, mut data: Placed) -> Result<Self, WriteError> {
        let mut all = Vec::new();
        for (id, variable) in layout.component.data.iter() {
            let Contents::Variable { pointers, .. } = &variable.contents else { continue };
            for &(offset, target) in pointers {
                let slot = layout.data[id] + offset.into();
                let value = layout.address(target).ok_or(WriteError::OutOfReach("what its added data points at"))?;
                data.bytes[(slot - data.address) as usize..][..8].copy_from_slice(&value.0.to_le_bytes());
                all.push((slot, value));
            }
        }
        let patched =
            layout.component.changes.pointer_patches.iter().map(|it| Some((it.slot, layout.address(it.target)?)));
        let patched = patched.collect::<Option<_>>().ok_or(WriteError::OutOfReach("what its data points at"))?;
        let import_slots =
            layout.component.changes.added_imports.iter().map(|import| layout.data[import.slot]).collect();
        let exports = layout.component.changes.pe.added_exports.iter().map(|&(_, target)| layout.address(target));
        let exports = exports.collect::<Option<_>>().ok_or(WriteError::OutOfReach("what it exports"))?;
        Ok(Self { data, pointers: all, patched, import_slots, exports })
    }
}
