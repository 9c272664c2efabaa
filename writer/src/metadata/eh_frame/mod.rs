//! `.eh_frame`, `.eh_frame_hdr` and exception tables (LSDAs) for new code.
//!
//! A file's tables describe the old code too, since debuggers read only one `.eh_frame`.

mod exceptions;
mod rules;

use std::sync::OnceLock;

use gimli::constants as dw;
use regraft_ir::stored::varint::Put;
use regraft_ir::{Address, Architecture, Component, Extension, Pointer, UnwindTable};
use rustc_hash::FxHashMap;

pub use exceptions::Exceptions;

use super::{CodeMap, Lowered, NewProcedure, Records, Table};
use crate::error::{Encoded, Result, WriteError};
use crate::placed::Placed;

/// What distinguishes one common information entry from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Cie {
    personality: Option<Pointer>,
    has_exceptions: bool,
    uses_b_key: bool,
    has_tagged_stack: bool,
}

/// A frame description entry, apart from addresses.
struct Fde {
    cie: Cie,
    instructions: Box<[u8]>,
    exceptions: Option<Box<Exceptions>>,
}

pub struct EhFrame<'a> {
    old: Option<(&'a UnwindTable, &'a [u8])>,
    fdes: Records<Fde>,
}

impl<'a> EhFrame<'a> {
    /// With `old_bytes`, which are those of the component's own table, the new one describes the old code too.
    pub fn new(component: &'a Component, old_bytes: Option<&'a [u8]>) -> Self {
        Self { old: old_bytes.map(|bytes| (&component.elf.unwind_table, bytes)), fdes: Records::new(component) }
    }

    /// A bound on what the new code adds to the sections, even if each FDE has a CIE of its own.
    pub fn most_bytes(&self) -> u64 {
        let size = |fde: &Fde| 96 + fde.instructions.len() + fde.exceptions.as_ref().map_or(0, |it| it.bytes.len());
        self.fdes.0.values().iter().filter_map(OnceLock::get).map(size).sum::<usize>() as u64
    }
}

impl Table for EhFrame<'_> {
    type Written = Sections;

    fn describe(&self, &Lowered { id, body, code, .. }: &Lowered<'_>) -> Encoded {
        let Some(unwind) = &body.unwind else { return Ok(()) };
        let exceptions = unwind.exceptions.as_ref().map(|table| Box::new(Exceptions::new(body, table, code, 0)));
        let cie = Cie {
            personality: unwind.personality,
            has_exceptions: exceptions.is_some(),
            uses_b_key: unwind.uses_b_key,
            has_tagged_stack: unwind.has_tagged_stack,
        };
        self.fdes.set(id, Fde { cie, instructions: rules::of_code(body, unwind, &code.frames).into(), exceptions });
        Ok(())
    }

    fn write(self, map: &CodeMap<'_>, start: Address) -> Result<Sections> {
        let none = UnwindTable::default();
        let (old, old_bytes) = self.old.unwrap_or((&none, &[]));
        let mut exceptions = Placed::at(start.align_up(4));
        let mut exception_tables = Vec::with_capacity(map.procedures.len());
        for (_, fde) in self.fdes.placed(map) {
            exception_tables.push(exceptions.end());
            let Some(table) = &fde.exceptions else { continue };
            let mut copied = 0;
            for &(offset, address) in &table.types {
                exceptions.bytes.extend(&table.bytes[copied..offset]);
                exceptions.put_pointer(address)?;
                copied = offset + 4;
            }
            exceptions.bytes.extend(&table.bytes[copied..]);
        }

        let mut records = copy(old, old_bytes, exceptions.end().align_up(8))?;
        let mut listed: Vec<_> =
            old.records.iter().map(|&(code, offset)| (code, records.address + offset.into())).collect();
        let mut cies = FxHashMap::default();
        for ((&NewProcedure { span: code, .. }, fde), exception_table) in self.fdes.placed(map).zip(exception_tables) {
            let cie = match cies.get(&fde.cie) {
                Some(&address) => address,
                None => records.record(|record| write_cie(record, map.component.architecture, fde.cie))?,
            };
            cies.insert(fde.cie, cie);
            let address = records.record(|record| {
                record.put_distance(cie, record.end())?;
                record.put_pointer(code.start)?;
                record.put_distance(code.start, code.end)?;
                record.bytes.push(if fde.cie.has_exceptions { 4 } else { 0 });
                if fde.cie.has_exceptions {
                    record.put_pointer(exception_table)?;
                }
                record.bytes.extend(&fde.instructions);
                Ok(())
            })?;
            listed.push((code.start, address));
        }
        records.bytes.extend([0; 4]);

        listed.sort();
        let mut index = Placed::at(records.end().align_up(4));
        let entry_encoding = (dw::DW_EH_PE_datarel | dw::DW_EH_PE_sdata4).0;
        index.bytes.extend([1, pointer_encoding(false), dw::DW_EH_PE_udata4.0, entry_encoding]);
        index.put_pointer(records.address)?;
        index.bytes.extend((listed.len() as u32).to_le_bytes());
        for address in listed.into_iter().flat_map(<[Address; 2]>::from) {
            index.put_distance(index.address, address)?;
        }
        Ok(Sections { exceptions, records, index })
    }
}

const OUT_OF_REACH: WriteError = WriteError::OutOfReach("an unwind table");

/// Every new pointer is 32 bits, relative to itself.
pub fn pointer_encoding(is_indirect: bool) -> u8 {
    dw::DW_EH_PE_pcrel.0 | dw::DW_EH_PE_sdata4.0 | if is_indirect { dw::DW_EH_PE_indirect.0 } else { 0 }
}

impl Placed {
    fn put_distance(&mut self, origin: Address, to: Address) -> Result<()> {
        self.bytes.extend(i32::try_from(to.relative_to(origin)).map_err(|_| OUT_OF_REACH)?.to_le_bytes());
        Ok(())
    }

    fn put_pointer(&mut self, to: Address) -> Result<()> {
        self.put_distance(self.end(), to)
    }

    /// Writes a record's length before it and padding after it, and returns its address.
    fn record(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<Address> {
        let (address, start) = (self.end(), self.bytes.len());
        self.bytes.extend([0; 4]);
        write(self)?;
        self.bytes.resize(start + (self.bytes.len() - start).next_multiple_of(4), dw::DW_CFA_nop.0);
        let length = (self.bytes.len() - start - 4) as u32;
        self.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
        Ok(address)
    }
}

/// The tables, in address order.
pub struct Sections {
    pub exceptions: Placed,
    /// `.eh_frame`.
    pub records: Placed,
    /// `.eh_frame_hdr`.
    pub index: Placed,
}

fn copy(old: &UnwindTable, old_bytes: &[u8], address: Address) -> Result<Placed> {
    let mut bytes = old_bytes.to_vec();
    for &(offset, width) in &old.relative_fields {
        let field = bytes.get_mut(offset as usize..offset as usize + width.bytes() as usize).ok_or(OUT_OF_REACH)?;
        let mut word = [0; 8];
        word[..field.len()].copy_from_slice(field);
        let distance = Extension::sign(width).apply(u64::from_le_bytes(word)).wrapping_sub(address - old.span.start);
        if Extension::sign(width).apply(distance) != distance {
            return Err(OUT_OF_REACH);
        }
        field.copy_from_slice(&distance.to_le_bytes()[..width.bytes() as usize]);
    }
    Ok(Placed { address, bytes })
}

fn write_cie(record: &mut Placed, architecture: Architecture, cie: Cie) -> Result<()> {
    const ID_AND_VERSION: [u8; 5] = [0, 0, 0, 0, 1];
    let letters = [
        (b'z', true),
        (b'P', cie.personality.is_some()),
        (b'L', cie.has_exceptions),
        (b'R', true),
        (b'B', cie.uses_b_key),
        (b'G', cie.has_tagged_stack),
        (0, true),
    ];
    record.bytes.extend(ID_AND_VERSION);
    record.bytes.extend(letters.into_iter().filter_map(|(letter, is_present)| is_present.then_some(letter)));
    record.bytes.put_unsigned(1);
    record.bytes.put_signed(rules::DATA_FACTOR);
    record.bytes.push(architecture.return_address_column().0 as u8);
    record.bytes.push(5 * u8::from(cie.personality.is_some()) + u8::from(cie.has_exceptions) + 1);
    if let Some(personality) = cie.personality {
        record.bytes.push(pointer_encoding(personality.is_indirect));
        record.put_pointer(personality.address)?;
    }
    record.bytes.extend(cie.has_exceptions.then_some(pointer_encoding(false)));
    record.bytes.push(pointer_encoding(false));
    record.bytes.extend(rules::initial(architecture));
    Ok(())
}
