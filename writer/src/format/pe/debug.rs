//! The debug directory, which names a new PDB in place of the old one.

use object::pe::{self, ImageDebugDirectory, ImageSectionHeader};
use object::{LittleEndian as LE, U32};
use regraft_ir::{Address, Change, Component, Span};
use xxhash_rust::xxh3::xxh3_128;

use super::file::{Draft, update_checksum};
use super::input::memory_span;
use super::{pdb, word};
use crate::error::Result;
use crate::metadata::Symbol;
use crate::placed::Placed;

/// `RSDS`, a GUID and an age. The PDB's name follows.
const RECORD_HEAD: usize = 24;
/// Enough for any file's name and a terminator.
const NAME_ROOM: usize = 256;

/// A PDB that lacks only its name.
pub struct DebugFile {
    symbols: Vec<Symbol>,
    directory: Span,
    record: Address,
    sections: Vec<ImageSectionHeader>,
    guid: [u8; 16],
}

impl DebugFile {
    /// Other kinds of entry are kept: one of them turns the shadow stack on.
    pub(super) fn reserve(
        component: &Component,
        new_symbols: Vec<Symbol>,
        tables: &mut Placed,
        draft: &mut Draft<'_>,
    ) -> Result<Self> {
        let input = draft.input;
        let record = tables.align(4);
        tables.bytes.extend([0; RECORD_HEAD + NAME_ROOM]);
        let (start, kind, made) =
            (tables.end(), pe::IMAGE_DEBUG_TYPE_CODEVIEW, input.headers.file_header.time_date_stamp);
        // Its flags, time, version, kind, size, address, and file offset.
        tables.put_words([0, made.get(LE), 0, kind.0, (RECORD_HEAD + NAME_ROOM) as u32, word(record), 0]);
        for entry in input.debug_entries().iter().filter(|entry| entry.typ.get(LE) != kind) {
            tables.bytes.extend(object::bytes_of(entry));
        }
        let directory = Span::new(start, tables.end());
        draft.set_directory(pe::IMAGE_DIRECTORY_ENTRY_DEBUG, directory)?;

        let staying = component.procedures.values().iter().filter(|procedure| procedure.change != Change::Moved);
        let staying = staying.filter_map(|procedure| {
            Some(Symbol { name: procedure.symbol.as_deref()?.to_owned(), span: procedure.span })
        });
        let symbols = staying.chain(new_symbols).collect();
        Ok(Self { symbols, directory, record, sections: Vec::new(), guid: [0; 16] })
    }

    fn offset_of(&self, address: Address) -> usize {
        let section = self.sections.last().expect("the tables have a section");
        section.pointer_to_raw_data.get(LE) as usize + (address - memory_span(section).start) as usize
    }

    /// Fills in what depends on the finished file. `shift` corrects an offset of the input.
    pub(super) fn fill_in(&mut self, file: &mut [u8], sections: Vec<ImageSectionHeader>, shift: &dyn Fn(&mut U32<LE>)) {
        self.sections = sections;
        let directory = &mut file[self.offset_of(self.directory.start)..][..self.directory.size() as usize];
        if let Ok([own, others @ ..]) = object::slice_from_all_bytes_mut::<ImageDebugDirectory>(directory) {
            own.pointer_to_raw_data.set(LE, self.offset_of(self.record) as u32);
            others.iter_mut().for_each(|entry| shift(&mut entry.pointer_to_raw_data));
        }
        self.guid = xxh3_128(file).to_le_bytes();
        let head = [b"RSDS", &self.guid[..], &pdb::AGE.to_le_bytes()].concat();
        file[self.offset_of(self.record)..][..RECORD_HEAD].copy_from_slice(&head);
        update_checksum(file);
    }

    /// Makes `file`, which is called `owner`, refer to a PDB called `name`, and returns that PDB.
    pub fn finish(self, file: &mut [u8], owner: &[u8], name: &[u8]) -> Vec<u8> {
        let name = &name[..name.len().min(NAME_ROOM - 1)];
        file[self.offset_of(self.record) + RECORD_HEAD..][..name.len()].copy_from_slice(name);
        update_checksum(file);
        pdb::write(owner, self.guid, &self.sections, self.symbols)
    }
}
