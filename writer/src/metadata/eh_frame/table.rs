//! The whole component's unwind tables. They describe the old code too, since debuggers read only one `.eh_frame`.

use gimli::constants as dw;
use indexmap::IndexMap;
use regraft_ir::stored::varint::Put;
use regraft_ir::{Address, Architecture, Extension, Span, UnwindTable};

use super::{Common, FragmentUnwind, rules};
use crate::WriteError;
use crate::placed::Placed;

const OUT_OF_REACH: WriteError = WriteError::OutOfReach("an unwind table");

/// Every new pointer is 32 bits, relative to itself.
pub fn pointer_encoding(is_indirect: bool) -> u8 {
    dw::DW_EH_PE_pcrel.0 | dw::DW_EH_PE_sdata4.0 | if is_indirect { dw::DW_EH_PE_indirect.0 } else { 0 }
}

/// Some new code, and its unwind information.
pub type Described<'a> = (Span, &'a FragmentUnwind);

impl Placed {
    fn put_distance(&mut self, origin: Address, to: Address) -> Result<(), WriteError> {
        self.bytes.extend(i32::try_from(to.relative_to(origin)).map_err(|_| OUT_OF_REACH)?.to_le_bytes());
        Ok(())
    }

    fn put_pointer(&mut self, to: Address) -> Result<(), WriteError> {
        self.put_distance(self.end(), to)
    }

    /// Writes a record's length before it and padding after it, and returns its address.
    fn record(&mut self, write: impl FnOnce(&mut Self) -> Result<(), WriteError>) -> Result<Address, WriteError> {
        let (address, start) = (self.end(), self.bytes.len());
        self.bytes.extend([0; 4]);
        write(self)?;
        self.bytes.resize(start + (self.bytes.len() - start).next_multiple_of(4), dw::DW_CFA_nop.0);
        let length = (self.bytes.len() - start - 4) as u32;
        self.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
        Ok(address)
    }
}

/// In address order.
pub struct Tables {
    pub exceptions: Placed,
    pub records: Placed,
    pub index: Placed,
}

impl Tables {
    /// `old_bytes` are those of `old.span`.
    pub fn new(
        start: Address,
        architecture: Architecture,
        old: &UnwindTable,
        old_bytes: &[u8],
        new: &[Described<'_>],
    ) -> Result<Self, WriteError> {
        let mut exceptions = Placed::at(start.align_up(4));
        let mut exception_tables = Vec::with_capacity(new.len());
        for (_, unwind) in new {
            exception_tables.push(exceptions.end());
            let Some(table) = &unwind.exceptions else { continue };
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
        let mut commons = IndexMap::new();
        for (&(code, unwind), exception_table) in new.iter().zip(exception_tables) {
            let common = match commons.get(&unwind.common) {
                Some(&address) => address,
                None => records.record(|record| write_common(record, architecture, unwind.common))?,
            };
            commons.insert(unwind.common, common);
            let address = records.record(|record| {
                record.put_distance(common, record.end())?;
                record.put_pointer(code.start)?;
                record.put_distance(code.start, code.end)?;
                record.bytes.push(if unwind.common.has_exceptions { 4 } else { 0 });
                if unwind.common.has_exceptions {
                    record.put_pointer(exception_table)?;
                }
                record.bytes.extend(&unwind.instructions);
                Ok(())
            })?;
            listed.push((code.start, address));
        }
        records.bytes.extend([0; 4]);

        listed.sort();
        let mut index = Placed::at(records.end().align_up(4));
        index.bytes.extend([
            1,
            pointer_encoding(false),
            dw::DW_EH_PE_udata4.0,
            (dw::DW_EH_PE_datarel | dw::DW_EH_PE_sdata4).0,
        ]);
        index.put_pointer(records.address)?;
        index.bytes.extend((listed.len() as u32).to_le_bytes());
        for address in listed.into_iter().flat_map(<[Address; 2]>::from) {
            index.put_distance(index.address, address)?;
        }
        Ok(Self { exceptions, records, index })
    }
}

fn copy(old: &UnwindTable, old_bytes: &[u8], address: Address) -> Result<Placed, WriteError> {
    let mut bytes = old_bytes.to_vec();
    for &(offset, width) in &old.relative_fields {
        let field = bytes
            .get_mut(offset as usize..)
            .and_then(|rest| rest.get_mut(..width.bytes() as usize))
            .ok_or(OUT_OF_REACH)?;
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

fn write_common(record: &mut Placed, architecture: Architecture, common: Common) -> Result<(), WriteError> {
    const ID_AND_VERSION: [u8; 5] = [0, 0, 0, 0, 1];
    let letters = [
        (b'z', true),
        (b'P', common.personality.is_some()),
        (b'L', common.has_exceptions),
        (b'R', true),
        (b'B', common.uses_b_key),
        (b'G', common.has_tagged_stack),
        (0, true),
    ];
    record.bytes.extend(ID_AND_VERSION);
    record.bytes.extend(letters.into_iter().filter_map(|(letter, is_present)| is_present.then_some(letter)));
    record.bytes.put_unsigned(1);
    record.bytes.put_signed(rules::DATA_FACTOR);
    record.bytes.push(architecture.return_address_column().0 as u8);
    record.bytes.push(5 * u8::from(common.personality.is_some()) + u8::from(common.has_exceptions) + 1);
    if let Some(personality) = common.personality {
        record.bytes.push(pointer_encoding(personality.is_indirect));
        record.put_pointer(personality.address)?;
    }
    record.bytes.extend(common.has_exceptions.then_some(pointer_encoding(false)));
    record.bytes.push(pointer_encoding(false));
    record.bytes.extend(rules::initial(architecture));
    Ok(())
}
