//! Finding a file's `.eh_frame`, and reading all of it.

use gimli::DwEhPe;
use gimli::constants as dw;
use regraft_ir::{Address, Span, UnwindTable};

use super::EhFrame;
use super::entries::{Cie, Entry, Fde, Section};
use super::fields::{Fields, fixed_width};
use crate::Cause;
use crate::image::Image;
use crate::metadata::unwind::{Record, UnwindInfo};

/// `index` is `.eh_frame_hdr`, which is what the unwinder uses, and all that a file without sections has.
pub fn read(image: &Image, section: Option<Span>, index: Option<Span>) -> Result<UnwindInfo, Cause> {
    let mut table = Table::default();
    let outcome = match (section, index.and_then(|index| indexed_extent(image, index.start))) {
        (Some(section), Some((start, _))) if section.start == start => table.read(image, start, section.size(), None),
        (_, Some((start, last))) => table.read(image, start, u64::MAX, last),
        (Some(section), None) => table.read(image, section.start, section.size(), None),
        (None, None) if image.sections.is_empty() => {
            table = search(image);
            Ok(())
        }
        (None, None) => Ok(()),
    };
    outcome.map_err(|at| Cause::damaged("its unwind table (.eh_frame) has a record that cannot be read", at))?;
    let Table { cies, records, layout } = table;
    let personalities = cies.iter().filter_map(|cie| cie.personality).collect();
    let format = Box::new(EhFrame { cies });
    Ok(UnwindInfo { records, table: layout, personalities, may_omit_branch_mark: true, format })
}

/// A static program registers its table by address, so without section headers nothing says where that is.
fn search(image: &Image) -> Table {
    /// The id, version and augmentation that follow the length of a CIE.
    const CIE: &[u8] = b"\0\0\0\0\x01z";
    let mut best = Table::default();
    for segment in &image.segments {
        let mut searched = segment.span.start;
        for offset in memchr::memmem::find_iter(&image.bytes[segment.file.clone()], CIE).take(1 << 10) {
            let start = (segment.span.start + offset as u64).offset(-4);
            if start >= searched {
                let mut found = Table::default();
                let is_whole = found.read(image, start, u64::MAX, None).is_ok();
                searched = found.layout.span.end;
                if is_whole && found.records.len() > best.records.len() {
                    best = found;
                }
            }
        }
    }
    let (count, start) = (best.records.len(), best.layout.span.start);
    log::debug!("no header locates .eh_frame; a search found {count} FDEs at {start}");
    best
}

#[derive(Default)]
struct Table {
    cies: Vec<Cie>,
    records: Vec<Record>,
    layout: UnwindTable,
}

impl Table {
    /// `last` is the address of the last entry, if that is known. An error is the address of one that cannot be read.
    fn read(&mut self, image: &Image, start: Address, size: u64, last: Option<Address>) -> Result<(), Address> {
        let bytes = image.bytes_at(start);
        let mut fields = Fields::new(start, &bytes[..bytes.len().min(size as usize)]);
        self.layout.span = Span::new(start, start);
        // Not every linker ends the table with a terminator.
        while fields.0.len() >= 4 && last.is_none_or(|last| fields.address() <= last) {
            let address = fields.address();
            match Section::EhFrame.next_entry(&mut fields).ok_or(address)? {
                Entry::Terminator if size == u64::MAX && last.is_none() => break,
                Entry::Terminator => continue,
                entry => self.add(image, address, entry).ok_or(address)?,
            }
            self.layout.span.end = fields.address();
        }
        self.records.sort_by_key(|record| record.code);
        Ok(())
    }

    fn add(&mut self, image: &Image, address: Address, entry: Entry<'_>) -> Option<()> {
        let UnwindTable { span, relative_fields, records } = &mut self.layout;
        // Notes each pointer that a copy of the table must adjust.
        let mut read_pointer = |fields: &mut Fields<'_>, encoding: DwEhPe| {
            let place = fields.address();
            let pointer = fields.pointer(encoding)?;
            if encoding.application() == dw::DW_EH_PE_pcrel {
                if pointer.is_some() {
                    relative_fields.push(((place - span.start) as u32, fixed_width(encoding)?));
                }
            } else if image.is_position_independent && (pointer.is_some() || image.pointer_at(place).is_some()) {
                // The loader relocates it, and would not relocate a copy.
                return None;
            }
            Some(pointer)
        };
        match entry {
            Entry::Terminator => {}
            Entry::Cie(fields) => self.cies.push(Cie::parse(Section::EhFrame, address, fields, &mut read_pointer)?),
            Entry::Fde { cie, fields } => {
                let cie = self.cies.binary_search_by_key(&cie, |cie| cie.address).ok()?;
                let Fde { code, instructions, exceptions } = self.cies[cie].parse_fde(fields, &mut read_pointer)?;
                // Linkers leave the FDEs of discarded code empty, or pointing nowhere.
                if !code.is_empty() && image.is_executable(code.start) {
                    self.records.push(Record { code, exceptions, instructions, cie: cie as u32 });
                    records.push((code.start, (address - span.start) as u32));
                }
            }
        }
        Some(())
    }
}

/// Where an index says that the table starts, and where its last record is.
fn indexed_extent(image: &Image, index: Address) -> Option<(Address, Option<Address>)> {
    let mut fields = Fields::new(index, image.bytes_at(index));
    let [1, start_encoding, count_encoding, table_encoding] = fields.array()? else { return None };
    let start = fields.pointer(DwEhPe(start_encoding))??.address;
    if DwEhPe(table_encoding) != dw::DW_EH_PE_datarel | dw::DW_EH_PE_sdata4 {
        return Some((start, None));
    }
    let count = usize::try_from(fields.value(DwEhPe(count_encoding))?).ok()?;
    let (words, _) = fields.take(count.checked_mul(8)?)?.as_chunks::<4>();
    let records = words.iter().skip(1).step_by(2).map(|&word| index.offset(i32::from_le_bytes(word).into()));
    Some((start, Some(records.max().unwrap_or_default())))
}
