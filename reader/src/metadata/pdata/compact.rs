//! The tables of `__CxxFrameHandler4`, whose numbers are compressed and whose fields are there only if a flag says so.

use regraft_ir::stored::varint::Cursor;
use regraft_ir::{Address, Piece};

use super::Part;
use super::tables::{Tables, word};

/// The flags of a function.
mod function {
    pub const IS_CATCH: u8 = 0x01;
    /// It has a list of states for each of its parts.
    pub const IS_SEPARATED: u8 = 0x02;
    pub const HAS_LAYOUT_FLAGS: u8 = 0x04;
    pub const HAS_CLEANUPS: u8 = 0x08;
    pub const HAS_TRIES: u8 = 0x10;
    pub const RESERVED: u8 = 0x80;
}

/// The flags of a `catch`. Bits 4 and 5 count the places where it may continue.
mod catch {
    pub const HAS_QUALIFIERS: u8 = 0x01;
    pub const HAS_TYPE: u8 = 0x02;
    pub const HAS_OBJECT: u8 = 0x04;
    /// Those places are addresses, not offsets in the function.
    pub const CONTINUES_AT_ADDRESSES: u8 = 0x08;
    pub const RESERVED: u8 = 0xc0;
}

/// The first byte has a low 1 for each byte that follows it, and four for a whole word.
fn number(cursor: &mut Cursor<'_>) -> Option<u32> {
    let first = cursor.byte()?;
    let more = first.trailing_ones();
    if more >= 4 {
        return word(cursor);
    }
    let value =
        (1..=more).try_fold(u32::from(first), |value, index| Some(value | u32::from(cursor.byte()?) << (8 * index)))?;
    Some(value >> (more + 1))
}

/// The bytes that `read` goes over.
fn copy(cursor: &mut Cursor<'_>, read: impl FnOnce(&mut Cursor<'_>) -> Option<()>) -> Option<Piece> {
    let before = cursor.0;
    read(cursor)?;
    Some(Piece::Bytes(before[..before.len() - cursor.0.len()].to_vec()))
}

impl<'a> Tables<'a> {
    pub fn compact_states(&mut self, table: Address) -> Option<Piece> {
        let cursor = &mut self.at(table);
        let flags = cursor.byte().filter(|flags| flags & function::RESERVED == 0 && table.0 != 0)?;
        let has = |flag: u8| flags & flag != 0;
        let mut pieces = vec![Piece::Bytes(vec![flags & !function::IS_SEPARATED])];
        if has(function::HAS_LAYOUT_FLAGS) {
            pieces.push(copy(cursor, |cursor| number(cursor).map(drop))?);
        }
        if has(function::HAS_CLEANUPS) {
            pieces.push(copy(cursor, |cursor| self.cleanups(cursor))?);
        }
        if has(function::HAS_TRIES) {
            pieces.push(self.tries(cursor)?);
        }
        match self.parts {
            _ if has(function::IS_SEPARATED) => self.separated_states(cursor)?,
            [part] if part.function == part.code.start => self.states_of(part, cursor)?,
            _ => return None,
        }
        pieces.push(Piece::CompactStates);
        if has(function::IS_CATCH) {
            pieces.push(copy(cursor, |cursor| number(cursor).map(drop))?);
        }
        Some(Piece::Table(pieces))
    }

    /// Follows the address at `field` to a list, and reads its length.
    fn list(&mut self, field: &mut Cursor<'_>) -> Option<(Cursor<'a>, u32)> {
        let address = word(field)?;
        let mut cursor = self.at(Address(address.into()));
        let count = if address == 0 { 0 } else { number(&mut cursor)? };
        Some((cursor, self.spend(count)?))
    }

    fn cleanups(&mut self, field: &mut Cursor<'_>) -> Option<()> {
        let (mut cursor, count) = self.list(field)?;
        for _ in 0..count {
            // Nothing, a destructor with an object or a pointer to one, or a funclet.
            let kind = number(&mut cursor)? & 3;
            if kind != 0 {
                self.call(word(&mut cursor)?)?;
            }
            if kind == 1 || kind == 2 {
                number(&mut cursor)?;
            }
        }
        Some(())
    }

    fn tries(&mut self, field: &mut Cursor<'_>) -> Option<Piece> {
        let cursor = &mut self.at(Address(word(field)?.into()));
        let count = number(&mut Cursor(cursor.0))?;
        let mut pieces = vec![copy(cursor, |cursor| number(cursor).map(drop))?];
        for _ in 0..self.spend(count)? {
            pieces.push(copy(cursor, |cursor| (0..3).try_for_each(|_| number(cursor).map(drop)))?);
            pieces.push(match word(cursor)? {
                0 => Piece::Bytes(vec![0; 4]),
                catches => self.catches(Address(catches.into()))?,
            });
        }
        Some(Piece::Table(pieces))
    }

    fn catches(&mut self, table: Address) -> Option<Piece> {
        let cursor = &mut self.at(table);
        let count = number(&mut Cursor(cursor.0))?;
        let mut pieces = vec![copy(cursor, |cursor| number(cursor).map(drop))?];
        for _ in 0..self.spend(count)? {
            let flags = cursor.0.first().filter(|&flags| flags & catch::RESERVED == 0)?;
            let has = |flag: u8| flags & flag != 0;
            pieces.push(copy(cursor, |cursor| {
                cursor.byte()?;
                if has(catch::HAS_QUALIFIERS) {
                    number(cursor)?;
                }
                if has(catch::HAS_TYPE) {
                    word(cursor)?;
                }
                if has(catch::HAS_OBJECT) {
                    number(cursor)?;
                }
                self.call(word(cursor)?)
            })?);
            for _ in 0..flags >> 4 {
                pieces.push(if has(catch::CONTINUES_AT_ADDRESSES) {
                    copy(cursor, |cursor| self.call(word(cursor)?))?
                } else {
                    let pad = self.parts[0].function + number(cursor)?.into();
                    Piece::Offset((self.block_at)(Some(pad).filter(|&pad| self.code.contains(pad))?))
                });
            }
        }
        Some(Piece::Table(pieces))
    }

    fn separated_states(&mut self, field: &mut Cursor<'_>) -> Option<()> {
        let (list, count) = self.list(field)?;
        for part in self.parts {
            self.change_action(part.code.start, part.code.end + 1, 0);
            let mut cursor = Cursor(list.0);
            for _ in 0..self.spend(count)? {
                if u64::from(word(&mut cursor)?) == part.code.start.0 {
                    self.states_of(part, &mut cursor)?;
                    break;
                }
                word(&mut cursor)?;
            }
        }
        Some(())
    }

    fn states_of(&mut self, part: &Part, field: &mut Cursor<'_>) -> Option<()> {
        let (mut cursor, count) = self.list(field)?;
        let mut start = part.code.start;
        for _ in 0..count {
            start += number(&mut cursor)?.into();
            if start > part.code.end {
                return None;
            }
            self.change_action(start, part.code.end + 1, number(&mut cursor)?);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_are_read() {
        let samples: [(&[u8], u32); 5] = [
            (&[0xfe], 127),
            (&[0x01, 0x02], 128),
            (&[0x03, 0x00, 0x02], 1 << 14),
            (&[0x07, 0x00, 0x00, 0x02], 1 << 21),
            (&[0x0f, 0x78, 0x56, 0x34, 0x12], 0x1234_5678),
        ];
        for (bytes, value) in samples {
            assert_eq!(number(&mut Cursor(bytes)), Some(value));
            assert_eq!(number(&mut Cursor(&bytes[..bytes.len() - 1])), None);
        }
    }
}
