//! The export directory, written anew if a tool adds to it. Every old export keeps its ordinal.

use std::collections::BTreeMap;

use object::read::pe::ExportTable;
use object::{LittleEndian as LE, pe};
use regraft_ir::{Address, Component, Span};

use super::file::Draft;
use super::input::Input;
use super::{ordinal, word};
use crate::error::{Result, WriteError};
use crate::placed::Placed;

const DAMAGED: WriteError = WriteError::Damaged("its export table cannot be read");

enum Destination<'a> {
    Own(Address),
    /// The name of another library's export.
    Forwarded(&'a [u8]),
}

#[derive(Default)]
struct Exports<'a> {
    by_ordinal: BTreeMap<u32, Destination<'a>>,
    /// The loader searches them in this order.
    names: BTreeMap<&'a [u8], u32>,
    library: &'a [u8],
}

impl<'a> Exports<'a> {
    fn read(input: &Input<'a>) -> Result<Option<Self>> {
        let directory = input.directory(pe::IMAGE_DIRECTORY_ENTRY_EXPORT);
        if directory.is_empty() {
            return Ok(None);
        }
        let table = ExportTable::parse(input.bytes_from(directory.start), word(directory.start))
            .map_err(|source| WriteError::Unreadable { what: "export table", source })?;
        let text = |address: u32| input.bytes_from(Address(address.into())).split(|&byte| byte == 0).next();
        let (mut this, base) = (Self::default(), u32::from(table.ordinal_base()));
        this.library = text(table.directory().name.get(LE)).ok_or(DAMAGED)?;
        for (address, ordinal) in table.addresses().iter().map(|address| address.get(LE)).zip(base..) {
            let destination = match Address(address.into()) {
                Address(0) => continue,
                inside if directory.contains(inside) => Destination::Forwarded(text(address).ok_or(DAMAGED)?),
                own => Destination::Own(own),
            };
            this.by_ordinal.insert(ordinal, destination);
        }
        for (name, index) in table.name_iter() {
            this.names.insert(text(name).ok_or(DAMAGED)?, base + u32::from(index.0));
        }
        this.names.retain(|_, ordinal| this.by_ordinal.contains_key(ordinal));
        Ok(Some(this))
    }

    /// Those with a name get the ordinals after all others.
    fn add(&mut self, added: &[(&'a str, Address)]) -> Result<()> {
        let numbered = added.iter().filter(|(name, _)| ordinal(name).is_some());
        for &(name, address) in numbered.chain(added.iter().filter(|(name, _)| ordinal(name).is_none())) {
            let next = self.by_ordinal.last_key_value().map_or(1, |(&last, _)| last + 1);
            let number = ordinal(name).map_or(next, u32::from);
            let is_taken = self.by_ordinal.insert(number, Destination::Own(address)).is_some()
                || (ordinal(name).is_none() && self.names.insert(name.as_bytes(), number).is_some());
            if is_taken || number > u16::MAX.into() {
                return Err(WriteError::ExportTaken(name.to_owned()));
            }
        }
        Ok(())
    }

    /// An address inside the directory stands for a forwarded export, so all their names are there.
    fn write(&self, tables: &mut Placed) -> Span {
        let base = self.by_ordinal.first_key_value().map_or(1, |(&first, _)| first);
        let count = self.by_ordinal.last_key_value().map_or(0, |(&last, _)| last + 1 - base);
        let (start, head) = (tables.align(4), tables.bytes.len());
        tables.bytes.extend([0; size_of::<pe::ImageExportDirectory>()]);
        let library = word(tables.put_text(self.library));
        let names: Vec<_> = self.names.keys().map(|name| word(tables.put_text(name))).collect();
        let mut addresses = vec![0; count as usize];
        for (ordinal, destination) in &self.by_ordinal {
            addresses[(ordinal - base) as usize] = word(match *destination {
                Destination::Own(address) => address,
                Destination::Forwarded(name) => tables.put_text(name),
            });
        }
        let addresses_at = word(tables.align(4));
        tables.put_words(addresses);
        let names_at = word(tables.end());
        tables.put_words(names);
        let indexes_at = word(tables.end());
        tables.bytes.extend(self.names.values().flat_map(|ordinal| ((ordinal - base) as u16).to_le_bytes()));
        let fields = [0, 0, 0, library, base, count, self.names.len() as u32, addresses_at, names_at, indexes_at];
        tables.bytes[head..][..size_of_val(&fields)].copy_from_slice(fields.map(u32::to_le_bytes).as_flattened());
        Span::new(start, tables.end())
    }
}

/// `addresses` are those of the component's added exports.
pub fn write(component: &Component, addresses: &[Address], tables: &mut Placed, draft: &mut Draft<'_>) -> Result<()> {
    let input = draft.input;
    if addresses.is_empty() {
        return Ok(());
    }
    let library = component.path.file_name().unwrap_or_default().as_encoded_bytes();
    let mut exports = Exports::read(input)?.unwrap_or(Exports { library, ..Exports::default() });
    let names = component.changes.pe.added_exports.iter().map(|(name, _)| &**name);
    exports.add(&names.zip(addresses.iter().copied()).collect::<Vec<_>>())?;
    draft.set_directory(pe::IMAGE_DIRECTORY_ENTRY_EXPORT, exports.write(tables))
}
