//! Placing added data, and the addresses that must be stored in it at run time.

use regraft_ir::{Address, Contents, Extension, JumpTable, Span};

use super::{Layout, Placed};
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

impl Variables {
    /// Makes each pointer right for an image that is loaded `bias` higher.
    pub fn add_bias(&mut self, bias: u64) {
        for &(slot, value) in &self.pointers {
            self.data.set_word(slot, (value + bias).0);
        }
    }
}

impl Layout<'_> {
    /// Places copies of the jump tables, with entries that lead to the new blocks, and then the constant data.
    pub fn place_constants(&mut self, free: Address) -> Result<Placed> {
        let (addresses, component, mut constants) =
            (&mut self.addresses, self.map.component, Placed::at(free.align_up(16)));
        for fragment in &self.fragments {
            for table in component.procedures[fragment.procedure].body().tables.values() {
                let width = table.format.extension.from;
                addresses.tables[fragment.procedure].push(constants.align(width.bytes()));
                for target in &table.targets {
                    let address = target.map_or(Some(Address(0)), |target| addresses.resolve(fragment, target));
                    let entry = address.and_then(|address| entry(table, address));
                    let entry = entry.ok_or(WriteError::OutOfReach("a jump table's target"))?;
                    constants.bytes.extend(&entry.to_le_bytes()[..width.bytes() as usize]);
                }
                // A later rewrite knows where the copy ends by an entry that leads nowhere.
                let nowhere = Extension::sign(width).apply(1 << (width.bits() - 1));
                constants.bytes.extend(&nowhere.to_le_bytes()[..width.bytes() as usize]);
            }
        }
        for (id, data) in component.data.iter() {
            if let Contents::Constant(bytes) = &data.contents {
                addresses.data[id] = constants.align(data.alignment);
                constants.bytes.extend(bytes);
            }
        }
        Ok(constants)
    }

    /// Places the writable data, after the constants have their addresses. Each of its two parts, with contents and
    /// zeroed, starts at a multiple of `alignment`.
    pub fn place_variables(&mut self, free: Address, alignment: u64) -> Result<Variables> {
        let mut data = self.place_contents(free.align_up(alignment));
        let zeroed = self.place_zeroed(data.end().align_up(alignment));
        let (addresses, component) = (&self.addresses, self.map.component);
        let address = |target, what| addresses.address(target).ok_or(WriteError::OutOfReach(what));
        let (mut all, mut patched, mut exports) = (Vec::new(), Vec::new(), Vec::new());
        for (id, variable) in component.data.iter() {
            let Contents::Variable { pointers, .. } = &variable.contents else { continue };
            for &(offset, target) in pointers {
                let (slot, value) =
                    (addresses.data[id] + offset.into(), address(target, "what its added data points at")?);
                data.set_word(slot, value.0);
                all.push((slot, value));
            }
        }
        for patch in &component.changes.pointer_patches {
            patched.push((patch.slot, address(patch.target, "what its data points at")?));
        }
        for &(_, target) in &component.changes.pe.added_exports {
            exports.push(address(target, "what it exports")?);
        }
        let import_slots = component.changes.added_imports.iter().map(|import| addresses.data[import.slot]).collect();
        Ok(Variables { data, zeroed, pointers: all, patched, import_slots, exports })
    }

    fn place_contents(&mut self, start: Address) -> Placed {
        let mut placed = Placed::at(start);
        for (id, data) in self.map.component.data.iter() {
            if let Contents::Variable { bytes, .. } = &data.contents {
                self.addresses.data[id] = placed.align(data.alignment);
                placed.bytes.extend(bytes);
            }
        }
        // The slots for one library lie together, with a zero after them. Some loaders need that, and none minds.
        for run in self.map.component.changes.added_imports.chunk_by(|first, second| first.library == second.library) {
            for import in run {
                self.addresses.data[import.slot] = placed.align(8);
                placed.bytes.extend([0; 8]);
            }
            placed.bytes.extend([0; 8]);
        }
        placed
    }

    fn place_zeroed(&mut self, start: Address) -> Span {
        if let Some([code_start, code_end]) = self.map.component.changes.counters.map(|counters| counters.code_bounds) {
            (self.addresses.data[code_start], self.addresses.data[code_end]) =
                (self.addresses.code.start, self.addresses.code.end);
        }
        let mut end = start;
        for (id, data) in self.map.component.data.iter() {
            // The bounds of the code and the slots of imports have their addresses already.
            if let (Contents::Zeroed(size), Address(0)) = (&data.contents, self.addresses.data[id]) {
                self.addresses.data[id] = end.align_up(data.alignment);
                end = self.addresses.data[id] + *size;
            }
        }
        Span::new(start, end)
    }
}

fn entry(table: &JumpTable, target: Address) -> Option<u64> {
    let format = table.format;
    let base = table.anchor.map(|(_, anchor)| anchor).or(format.base).unwrap_or_default();
    let entry = (target.relative_to(base) >> format.shift) as u64;
    (base + (format.extension.apply(entry) << format.shift) == target).then_some(entry)
}
