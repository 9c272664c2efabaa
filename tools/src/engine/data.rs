//! Changing the original data, with regard to what the loader stores there.

use regraft_ir::{Address, Pointee, PointerPatch, Span, Target};
use regraft_reader::DynamicTables;

use super::ComponentState;

pub const WORD: usize = size_of::<u64>();

/// Why a place cannot be changed.
type Refusal = &'static str;

impl ComponentState {
    /// What the loader stores in the words that start in a span.
    fn loaded_words(&self, span: Span) -> &[(Address, Pointee)] {
        let all = self.linkage().map_or(&[][..], |linkage| &linkage.pointers);
        let [start, end] = [span.start, span.end].map(|address| all.partition_point(|&(slot, _)| slot < address));
        &all[start..end.max(start)]
    }

    fn is_import_slot(&self, slot: Address) -> bool {
        self.input.component.imports.values().binary_search_by_key(&slot, |import| import.slot).is_ok()
    }

    /// The pointers in some original data, by their offsets.
    pub fn pointers_in(&self, span: Span) -> Vec<(usize, Target)> {
        let component = &self.input.component;
        let own = self.source().map_or(Vec::new(), |source| source.pointers(span)).into_iter();
        let mut all = Vec::from_iter(own.filter_map(|(slot, value)| Some((slot, component.original_target(value)?))));
        all.extend(self.loaded_words(span).iter().filter_map(|(slot, pointee)| match pointee {
            Pointee::Import { name, addend: 0 } => {
                Some((*slot, Target::Import(component.imports.iter().find(|(_, import)| import.name == *name)?.0)))
            }
            _ => None,
        }));
        all.extend(component.changes.pointer_patches.iter().map(|patch| (patch.slot, patch.target)));
        all.retain(|&(slot, _)| span.contains(slot));
        // The last pointer for a slot wins.
        all.reverse();
        all.sort_by_cached_key(|(slot, _)| slot.0);
        all.dedup_by_key(|(slot, _)| *slot);
        all.into_iter().map(|(slot, target)| ((slot - span.start) as usize, target)).collect()
    }

    /// The variables and table entries that the loader points at an import, apart from the linker's own.
    pub fn pointers_to_import(&self, import: &str) -> Vec<Address> {
        let Some(tables) = DynamicTables::parse(&self.input.bytes) else { return Vec::new() };
        let stored = tables.stored_imports().filter(|&(_, name)| name == import);
        stored.map(|(slot, _)| slot).filter(|&slot| !self.is_import_slot(slot)).collect()
    }

    fn check_is_data(&self, span: Span) -> Result<(), Refusal> {
        if self.source().is_none_or(|source| (source.bytes(span.start).len() as u64) < span.size()) {
            return Err("the file has no bytes there");
        }
        let is_code = self.input.component.procedures.values().iter().any(|procedure| procedure.span.overlaps(span));
        if is_code { Err("that is code") } else { Ok(()) }
    }

    pub fn patch_bytes(&mut self, start: Address, new: &[u8]) -> Result<(), Refusal> {
        let span = Span::sized(start, new.len() as u64);
        self.check_is_data(span)?;
        let (component, words) = (&self.input.component, Span::new(start.offset(1 - WORD as i64).min(start), span.end));
        if self.source().is_some_and(|source| !source.pointers(words).is_empty())
            || !self.loaded_words(words).is_empty()
            || component.imports.values().iter().any(|import| words.contains(import.slot))
            || component.changes.pointer_patches.iter().any(|patch| words.contains(patch.slot))
        {
            return Err("an address is stored there; use `set_pointer`");
        }
        let patches = &mut self.input.component.changes.data_patches;
        let mut layers: Vec<_> = patches.extract_if(.., |patch| span_of(patch).overlaps(span)).collect();
        layers.push((start, new.to_vec()));
        let whole = layers.iter().map(span_of).fold(span, |a, b| Span::new(a.start.min(b.start), a.end.max(b.end)));
        let mut merged = vec![0; whole.size() as usize];
        for (at, bytes) in layers {
            merged[(at - whole.start) as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
        patches.push((whole.start, merged));
        Ok(())
    }

    pub fn patch_pointer(&mut self, slot: Address, target: Target) -> Result<(), Refusal> {
        let (component, word) = (&self.input.component, Span::sized(slot, WORD as u64));
        let linkage = self.linkage().ok_or("original data takes pointers only in an ELF file with section headers")?;
        self.check_is_data(word)?;
        if !slot.0.is_multiple_of(WORD as u64) {
            return Err("that is not an aligned word");
        }
        if component.changes.data_patches.iter().any(|patch| span_of(patch).overlaps(word)) {
            return Err("other bytes have been written there");
        }
        let is_relocated = match self.loaded_words(word) {
            _ if self.is_import_slot(slot) => return Err("that is an import's own slot; redirect the import"),
            [(_, Pointee::Opaque(_))] => return Err("the loader keeps something else there"),
            // musl applies packed relocations last, so another would move it twice.
            [_, ..] => linkage.packed.binary_search(&slot).is_err(),
            [] if !component.is_position_independent => false,
            [] if linkage.writable.iter().any(|span| span.contains(slot)) => true,
            [] => return Err("that is read-only, so the loader could not store an address there"),
        };
        let patches = &mut self.input.component.changes.pointer_patches;
        patches.retain(|patch| patch.slot != slot);
        patches.push(PointerPatch { slot, target, is_relocated });
        Ok(())
    }
}

fn span_of((start, bytes): &(Address, Vec<u8>)) -> Span {
    Span::sized(*start, bytes.len() as u64)
}
