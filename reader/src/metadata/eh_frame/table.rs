//! The records of `.eh_frame`: one for each stretch of code, and those that they have in common.

use gimli::DwEhPe;
use gimli::constants as dw;
use regraft_ir::{Address, Pointer, Span, UnwindTable};

use super::fields::{Fields, fixed_width};
use crate::Cause;
use crate::image::Image;

/// A common information entry.
#[derive(Clone, Debug, Default)]
pub struct Common {
    offset: u32,
    pub code_factor: u64,
    pub data_factor: i64,
    pub return_column: u64,
    pub instructions: Span,
    pub personality: Option<Pointer>,
    pub is_signal_frame: bool,
    pub uses_b_key: bool,
    pub has_tagged_stack: bool,
    has_augmentation_data: bool,
    code_encoding: u8,
    exceptions_encoding: Option<DwEhPe>,
}

/// A frame description entry.
#[derive(Clone, Debug)]
pub struct Record {
    pub code: Span,
    pub instructions: Span,
    pub exceptions: Option<Address>,
    common: u32,
}

impl Record {
    /// For a format that keeps its rules elsewhere.
    pub fn without_rules(code: Span, exceptions: Option<Address>) -> Self {
        Self { code, instructions: Span::default(), exceptions, common: 0 }
    }
}

#[derive(Default)]
pub struct Records {
    commons: Vec<Common>,
    /// Sorted by address.
    pub records: Vec<Record>,
    pub table: UnwindTable,
    /// In a Windows file, this has the rules and the handlers, and records have only their code.
    pub windows: Option<crate::format::pe::Unwinding>,
}

impl Records {
    /// `index` is `.eh_frame_hdr`, which is what the unwinder uses, and all that a file without sections has.
    pub fn read(image: &Image, section: Option<Span>, index: Option<Span>) -> Result<Self, Cause> {
        let indexed = index.and_then(|index| indexed_extent(image, index.start));
        let (start, size, last) = match (section, indexed) {
            (Some(section), Some((start, _))) if section.start == start => (start, section.size(), None),
            (_, Some((start, last))) => (start, u64::MAX, last),
            (Some(section), None) => (section.start, section.size(), None),
            (None, None) if image.sections.is_empty() => return Ok(Self::search(image)),
            (None, None) => return Ok(Self::default()),
        };
        let (this, is_whole) = Self::read_from(image, start, size, last);
        is_whole.then_some(this).ok_or(Cause::Damaged("its unwind table (.eh_frame) has a record that cannot be read"))
    }

    /// A static program registers its table by address, so without section headers nothing says where that is.
    fn search(image: &Image) -> Self {
        /// The id, version and augmentation that follow the length of a common entry.
        const COMMON_ENTRY: &[u8] = b"\0\0\0\0\x01z";
        let mut best = Self::default();
        for segment in &image.segments {
            let mut searched = segment.span.start;
            for offset in memchr::memmem::find_iter(&image.bytes[segment.file.clone()], COMMON_ENTRY).take(1 << 10) {
                let start = (segment.span.start + offset as u64).offset(-4);
                if start >= searched {
                    let (found, is_whole) = Self::read_from(image, start, u64::MAX, None);
                    searched = found.table.span.end;
                    if is_whole && found.records.len() > best.records.len() {
                        best = found;
                    }
                }
            }
        }
        best
    }

    /// `last` is the address of the last record, if that is known. Says too whether every record could be read.
    fn read_from(image: &Image, start: Address, size: u64, last: Option<Address>) -> (Self, bool) {
        let bytes = image.bytes_at(start);
        let mut fields = Fields::new(start, &bytes[..bytes.len().min(size as usize)]);
        let mut this = Self::default();
        this.table.span = Span::new(start, start);
        // Not every linker ends the table with a terminator.
        while fields.0.len() >= 4 && last.is_none_or(|last| fields.address() <= last) {
            match this.read_record(image, &mut fields) {
                Some(true) => this.table.span.end = fields.address(),
                Some(false) if size == u64::MAX && last.is_none() => break,
                Some(false) => {}
                None => return (this, false),
            }
        }
        this.records.sort_by_key(|record| record.code);
        (this, true)
    }

    pub fn covering(&self, address: Address) -> Option<&Record> {
        Span::search(&self.records, address, |record| record.code).map(|index| &self.records[index])
    }

    pub fn common(&self, record: &Record) -> &Common {
        &self.commons[record.common as usize]
    }

    pub fn personalities(&self) -> impl Iterator<Item = Pointer> {
        self.commons.iter().filter_map(|common| common.personality)
    }

    /// Gives `false` for a terminator.
    fn read_record(&mut self, image: &Image, fields: &mut Fields<'_>) -> Option<bool> {
        let offset = (fields.address() - self.table.span.start) as u32;
        let length = u32::from_le_bytes(fields.array()?);
        if length == 0 {
            return Some(false);
        }
        let mut fields = fields.split(length as usize)?;
        let distance = u32::from_le_bytes(fields.array()?);
        if distance == 0 {
            let common = self.read_common(image, offset, &mut fields)?;
            self.commons.push(common);
            return Some(true);
        }
        let index =
            self.commons.binary_search_by_key(&(offset + 4).checked_sub(distance)?, |common| common.offset).ok()?;
        let Common { code_encoding, has_augmentation_data, exceptions_encoding, .. } = self.commons[index];
        let start = self.read_pointer(image, &mut fields, DwEhPe(code_encoding))?;
        let size = fields.value(DwEhPe(code_encoding))?;
        let mut exceptions = None;
        if has_augmentation_data {
            let length = fields.number()?;
            let mut data = fields.split(length)?;
            if let Some(encoding) = exceptions_encoding {
                exceptions = self.read_pointer(image, &mut data, encoding)?.map(|pointer| pointer.address);
            }
        }
        // Linkers leave the records of discarded code empty, or pointing nowhere.
        if let Some(start) = start.map(|start| start.address).filter(|&start| size != 0 && image.is_executable(start)) {
            let instructions = Span::sized(fields.address(), fields.0.len() as u64);
            self.records.push(Record {
                code: Span::sized(start, size),
                instructions,
                exceptions,
                common: index as u32,
            });
            self.table.records.push((start, offset));
        }
        Some(true)
    }

    fn read_common(&mut self, image: &Image, offset: u32, fields: &mut Fields<'_>) -> Option<Common> {
        let version = fields.byte().filter(|version| matches!(version, 1 | 3))?;
        let length = memchr::memchr(0, fields.0)?;
        let augmentation = &fields.take(length + 1)?[..length];
        let (code_factor, data_factor) = (fields.unsigned()?, fields.signed()?);
        let return_column = if version == 1 { fields.byte()?.into() } else { fields.unsigned()? };
        let mut common = Common { offset, code_factor, data_factor, return_column, ..Common::default() };
        if !augmentation.is_empty() {
            common.has_augmentation_data = true;
            let length = fields.number()?;
            let mut data = fields.split(length)?;
            for letter in augmentation.strip_prefix(b"z")? {
                match letter {
                    b'R' => common.code_encoding = data.byte()?,
                    b'L' => {
                        common.exceptions_encoding = Some(data.encoding()?).filter(|encoding| !encoding.is_absent())
                    }
                    b'P' => {
                        let encoding = data.encoding()?;
                        common.personality = self.read_pointer(image, &mut data, encoding)?;
                    }
                    b'S' => common.is_signal_frame = true,
                    b'B' => common.uses_b_key = true,
                    b'G' => common.has_tagged_stack = true,
                    _ => return None,
                }
            }
        }
        common.instructions = Span::sized(fields.address(), fields.0.len() as u64);
        Some(common)
    }

    /// Reads a pointer, and notes it if a copy of the table must adjust it.
    fn read_pointer(&mut self, image: &Image, fields: &mut Fields<'_>, encoding: DwEhPe) -> Option<Option<Pointer>> {
        let place = fields.address();
        let pointer = fields.pointer(encoding)?;
        if encoding.application() == dw::DW_EH_PE_pcrel {
            if pointer.is_some() {
                self.table.relative_fields.push(((place - self.table.span.start) as u32, fixed_width(encoding)?));
            }
        } else if image.is_position_independent && (pointer.is_some() || image.pointer_at(place).is_some()) {
            // The loader relocates it, and would not relocate a copy.
            return None;
        }
        Some(pointer)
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
