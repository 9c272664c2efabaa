//! The encoded pointers and numbers of unwind and exception tables.

use std::ops::{Deref, DerefMut};

use gimli::DwEhPe;
use gimli::constants as dw;
use regraft_ir::stored::varint::Cursor;
use regraft_ir::{Address, Pointer, Span, Width};

/// A cursor that knows its address.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    cursor: Cursor<'a>,
    end: Address,
}

impl<'a> Deref for Fields<'a> {
    type Target = Cursor<'a>;

    fn deref(&self) -> &Cursor<'a> {
        &self.cursor
    }
}

impl DerefMut for Fields<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.cursor
    }
}

/// The size of an encoding's values, unless that varies.
pub fn fixed_width(encoding: DwEhPe) -> Option<Width> {
    match encoding.format() {
        dw::DW_EH_PE_udata2 | dw::DW_EH_PE_sdata2 => Some(Width::W16),
        dw::DW_EH_PE_udata4 | dw::DW_EH_PE_sdata4 => Some(Width::W32),
        dw::DW_EH_PE_absptr | dw::DW_EH_PE_udata8 | dw::DW_EH_PE_sdata8 => Some(Width::W64),
        _ => None,
    }
}

impl<'a> Fields<'a> {
    pub fn new(address: Address, bytes: &'a [u8]) -> Self {
        Self { cursor: Cursor(bytes), end: address + bytes.len() as u64 }
    }

    /// Those of a span, given the bytes from its start on.
    pub fn within(span: Span, bytes: &'a [u8]) -> Self {
        Self::new(span.start, bytes.get(..span.size() as usize).unwrap_or_default())
    }

    /// What is left to read.
    pub fn span(&self) -> Span {
        Span::new(self.address(), self.end)
    }

    pub fn address(&self) -> Address {
        self.end.offset(-(self.cursor.0.len() as i64))
    }

    pub fn is_empty(&self) -> bool {
        self.cursor.0.is_empty()
    }

    /// Takes the next `length` bytes as fields of their own.
    pub fn split(&mut self, length: usize) -> Option<Self> {
        Some(Self::new(self.address(), self.take(length)?))
    }

    pub fn encoding(&mut self) -> Option<DwEhPe> {
        self.byte().map(DwEhPe)
    }

    pub fn value(&mut self, encoding: DwEhPe) -> Option<u64> {
        Some(match encoding.format() {
            dw::DW_EH_PE_uleb128 => self.unsigned()?,
            dw::DW_EH_PE_sleb128 => self.signed()? as u64,
            dw::DW_EH_PE_udata2 => u16::from_le_bytes(self.array()?).into(),
            dw::DW_EH_PE_sdata2 => i16::from_le_bytes(self.array()?) as u64,
            dw::DW_EH_PE_udata4 => u32::from_le_bytes(self.array()?).into(),
            dw::DW_EH_PE_sdata4 => i32::from_le_bytes(self.array()?) as u64,
            dw::DW_EH_PE_absptr | dw::DW_EH_PE_udata8 | dw::DW_EH_PE_sdata8 => u64::from_le_bytes(self.array()?),
            _ => return None,
        })
    }

    /// `Some(None)` is a null pointer.
    pub fn pointer(&mut self, encoding: DwEhPe) -> Option<Option<Pointer>> {
        let base = match encoding.application() {
            dw::DW_EH_PE_absptr => Address(0),
            dw::DW_EH_PE_pcrel => self.address(),
            _ => return None,
        };
        let value = self.value(encoding)?;
        Some((value != 0).then(|| Pointer { address: base + value, is_indirect: encoding.is_indirect() }))
    }
}
