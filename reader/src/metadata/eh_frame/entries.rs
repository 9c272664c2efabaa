//! The entries of `.eh_frame` and `.debug_frame`: an FDE for each stretch of code, and the CIEs that FDEs share.

use gimli::DwEhPe;
use regraft_ir::{Address, Pointer, Span};

use super::fields::Fields;

/// Reads a pointer from fields. A caller that will copy the table notes there where the pointer is.
pub type ReadPointer<'a> = &'a mut dyn FnMut(&mut Fields<'_>, DwEhPe) -> Option<Option<Pointer>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    EhFrame,
    /// It is not loaded, so offsets serve as its addresses.
    DebugFrame,
}

/// An entry with its fields unread.
pub enum Entry<'a> {
    Terminator,
    Cie(Fields<'a>),
    Fde { cie: Address, fields: Fields<'a> },
}

impl Section {
    pub fn next_entry<'a>(self, table: &mut Fields<'a>) -> Option<Entry<'a>> {
        let length = u32::from_le_bytes(table.array()?);
        if length == 0 {
            return Some(Entry::Terminator);
        }
        let is_wide = self == Self::DebugFrame && length == u32::MAX;
        let length = if is_wide { u64::from_le_bytes(table.array()?) } else { length.into() };
        let mut fields = table.split(length as usize)?;
        let place = fields.address();
        let id = if is_wide { u64::from_le_bytes(fields.array()?) } else { u32::from_le_bytes(fields.array()?).into() };
        Some(match (self, id) {
            (Self::EhFrame, 0) | (Self::DebugFrame, 0xffff_ffff | u64::MAX) => Entry::Cie(fields),
            (Self::EhFrame, distance) => Entry::Fde { cie: Address(place.0.checked_sub(distance)?), fields },
            (Self::DebugFrame, offset) => Entry::Fde { cie: Address(offset), fields },
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Cie {
    pub address: Address,
    pub code_factor: u64,
    pub data_factor: i64,
    pub return_column: u64,
    pub instructions: Span,
    pub personality: Option<Pointer>,
    pub is_signal_frame: bool,
    pub uses_b_key: bool,
    pub has_tagged_stack: bool,
    pub code_encoding: u8,
    has_augmentation_data: bool,
    exceptions_encoding: Option<DwEhPe>,
}

pub struct Fde {
    /// Linkers leave that of discarded code empty.
    pub code: Span,
    pub instructions: Span,
    pub exceptions: Option<Address>,
}

impl Cie {
    pub fn parse(section: Section, address: Address, mut fields: Fields<'_>, pointer: ReadPointer<'_>) -> Option<Self> {
        let (version, length) = (fields.byte()?, memchr::memchr(0, fields.0)?);
        let augmentation = &fields.take(length + 1)?[..length];
        match (section, version) {
            (_, 1 | 3) => {}
            // The sizes of an address and of a segment selector.
            (Section::DebugFrame, 4) if fields.array()? == [8, 0] => {}
            _ => return None,
        }
        let (code_factor, data_factor) = (fields.unsigned()?, fields.signed()?);
        let return_column = if version == 1 { fields.byte()?.into() } else { fields.unsigned()? };
        let mut cie = Self { address, code_factor, data_factor, return_column, ..Self::default() };
        if section == Section::DebugFrame && augmentation == b"S" {
            cie.is_signal_frame = true;
        } else if !augmentation.is_empty() {
            cie.has_augmentation_data = true;
            let length = fields.number()?;
            let mut data = fields.split(length)?;
            for letter in augmentation.strip_prefix(b"z")? {
                match letter {
                    b'R' => cie.code_encoding = data.byte()?,
                    b'L' => cie.exceptions_encoding = Some(data.encoding()?).filter(|encoding| !encoding.is_absent()),
                    b'P' => {
                        let encoding = data.encoding()?;
                        cie.personality = pointer(&mut data, encoding)?;
                    }
                    b'S' => cie.is_signal_frame = true,
                    b'B' => cie.uses_b_key = true,
                    b'G' => cie.has_tagged_stack = true,
                    _ => return None,
                }
            }
        }
        cie.instructions = fields.span();
        Some(cie)
    }

    pub fn parse_fde(&self, mut fields: Fields<'_>, pointer: ReadPointer<'_>) -> Option<Fde> {
        let start = pointer(&mut fields, DwEhPe(self.code_encoding))?;
        let size = fields.value(DwEhPe(self.code_encoding))?;
        let mut exceptions = None;
        if self.has_augmentation_data {
            let length = fields.number()?;
            let mut data = fields.split(length)?;
            if let Some(encoding) = self.exceptions_encoding {
                exceptions = pointer(&mut data, encoding)?.map(|pointer| pointer.address);
            }
        }
        let code = start.map(|start| Span::sized(start.address, size)).unwrap_or_default();
        Some(Fde { code, instructions: fields.span(), exceptions })
    }
}
