//! The block map that every rewritten file carries: where its moved code came from. `docs/formats.md` has the layout.

use crate::stored::varint::{Cursor, Put};
use crate::{Address, Origin, Span};

pub const MAGIC: [u8; 16] = *b"regraft blockmap";
pub const VERSION: u32 = 1;
/// What comes before the name of a section of debug information, once that would mislead a debugger. It still
/// describes the original code. `strip` removes it by the first word.
pub const RETIRED_PREFIX: &str = ".debug_regraft_old";
const HEADER_SIZE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MappedBlock {
    /// From the start of the moved procedure.
    pub new_offset: u32,
    /// In the original file.
    pub address: Address,
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappedProcedure {
    pub symbol: Option<Box<str>>,
    pub origin: Origin,
    /// In the original file.
    pub address: Address,
    /// The code that this copy supersedes.
    pub old: Span,
    pub new: Span,
    /// Where the main entry is, from the start of `new`.
    pub entry_offset: u32,
    /// The original code blocks, by rising offset.
    pub blocks: Vec<MappedBlock>,
}

/// What one rewrite did. A file that was rewritten twice has two.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlockMap {
    /// That of the file that was read, under which its debug file is found.
    pub input_build_id: Vec<u8>,
    /// The jumps that were written over old code or padding, and where each leads.
    pub jumps: Vec<(Span, Address)>,
    pub procedures: Vec<MappedProcedure>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BlockMapError {
    #[error("its block map has version {0}, and this regraft knows only {VERSION}: use a newer regraft")]
    Version(u32),
    #[error("its block map is damaged")]
    Damaged,
}

impl MappedProcedure {
    /// Encodes a list of blocks for [`BlockMapEncoder::procedure`]. It does not depend on the procedure's new address.
    pub fn encode_blocks(address: Address, blocks: impl ExactSizeIterator<Item = MappedBlock>) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(3 * blocks.len() + 4);
        bytes.put_unsigned(blocks.len() as u64);
        let (mut offset, mut expected) = (0, address);
        for block in blocks {
            bytes.put_unsigned((block.new_offset - offset).into());
            bytes.put_signed(block.address.relative_to(expected));
            bytes.put_unsigned(block.size.into());
            (offset, expected) = (block.new_offset, block.address + block.size.into());
        }
        bytes
    }

    fn decode(cursor: &mut Cursor<'_>) -> Option<Self> {
        let symbol = Some(cursor.text()?).filter(|symbol| !symbol.is_empty()).map(Box::from);
        let origin = *[Origin::Original, Origin::Added].get(usize::from(cursor.byte()?))?;
        let address = Address(cursor.unsigned()?);
        let (old, new, entry_offset) = (span(cursor)?, span(cursor)?, cursor.number()?);
        let (mut new_offset, mut expected) = (0u32, address);
        let blocks = (0..cursor.count()?).map(|_| {
            new_offset = new_offset.checked_add(cursor.number()?)?;
            let (address, size) = (expected.offset(cursor.signed()?), cursor.number::<u32>()?);
            expected = address + size.into();
            Some(MappedBlock { new_offset, address, size })
        });
        Some(Self { symbol, origin, address, old, new, entry_offset, blocks: blocks.collect::<Option<_>>()? })
    }
}

fn span(cursor: &mut Cursor<'_>) -> Option<Span> {
    Some(Span::sized(Address(cursor.unsigned()?), cursor.unsigned()?))
}

/// Writes a map one procedure at a time.
pub struct BlockMapEncoder(Vec<u8>);

impl BlockMapEncoder {
    pub fn new(input_build_id: &[u8], jumps: &[(Span, Address)], procedures: usize) -> Self {
        let mut this = Self([&MAGIC[..], &VERSION.to_le_bytes(), &[0; 12]].concat());
        this.0.put_bytes(input_build_id);
        this.0.put_unsigned(jumps.len() as u64);
        for &(jump, to) in jumps {
            this.span(jump);
            this.0.put_unsigned(to.0);
        }
        this.0.put_unsigned(procedures as u64);
        this
    }

    /// Adds a procedure, with `encoded_blocks` in place of its own list.
    pub fn procedure(&mut self, procedure: &MappedProcedure, encoded_blocks: &[u8]) {
        self.0.put_bytes(procedure.symbol.as_deref().unwrap_or_default().as_bytes());
        self.0.push((procedure.origin == Origin::Added).into());
        self.0.put_unsigned(procedure.address.0);
        self.span(procedure.old);
        self.span(procedure.new);
        self.0.put_unsigned(procedure.entry_offset.into());
        self.0.extend_from_slice(encoded_blocks);
    }

    fn span(&mut self, span: Span) {
        self.0.put_unsigned(span.start.0);
        self.0.put_unsigned(span.size());
    }

    pub fn finish(mut self) -> Vec<u8> {
        let size = self.0.len() as u64;
        self.0[HEADER_SIZE - 8..HEADER_SIZE].copy_from_slice(&size.to_le_bytes());
        self.0
    }
}

impl BlockMap {
    /// Reads the map at the start of `bytes`, which begin with [`MAGIC`].
    pub fn decode(bytes: &[u8]) -> Result<Self, BlockMapError> {
        let version = bytes.get(MAGIC.len()..).and_then(|rest| Cursor(rest).array()).map(u32::from_le_bytes);
        match version {
            Some(VERSION) => Self::decode_current(bytes).ok_or(BlockMapError::Damaged),
            Some(other) => Err(BlockMapError::Version(other)),
            None => Err(BlockMapError::Damaged),
        }
    }

    fn decode_current(bytes: &[u8]) -> Option<Self> {
        let size = u64::from_le_bytes(Cursor(bytes.get(HEADER_SIZE - 8..)?).array()?);
        let cursor = &mut Cursor(bytes.get(HEADER_SIZE..usize::try_from(size).ok()?)?);
        Some(Self {
            input_build_id: cursor.bytes()?.to_vec(),
            jumps: (0..cursor.count()?)
                .map(|_| Some((span(cursor)?, Address(cursor.unsigned()?))))
                .collect::<Option<_>>()?,
            procedures: (0..cursor.count()?).map(|_| MappedProcedure::decode(cursor)).collect::<Option<_>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> (BlockMap, Vec<u8>) {
        let block = |new_offset, address, size| MappedBlock { new_offset, address: Address(address), size };
        let procedure = MappedProcedure {
            symbol: Some("main".into()),
            origin: Origin::Original,
            address: Address(0x1000),
            old: Span::sized(Address(0x1000), 40),
            new: Span::sized(Address(0x9000), 70),
            entry_offset: 16,
            blocks: vec![block(16, 0x1010, 24), block(50, 0x1000, 16)],
        };
        let jumps = vec![(Span::sized(Address(0x1000), 5), Address(0x9000))];
        let mut encoder = BlockMapEncoder::new(&[1, 2], &jumps, 1);
        encoder.procedure(
            &procedure,
            &MappedProcedure::encode_blocks(procedure.address, procedure.blocks.iter().copied()),
        );
        (BlockMap { input_build_id: vec![1, 2], jumps, procedures: vec![procedure] }, encoder.finish())
    }

    #[test]
    fn a_map_comes_back_as_it_was_written() {
        let (map, bytes) = sample();
        assert_eq!(BlockMap::decode(&bytes), Ok(map));
    }

    #[test]
    fn a_cut_or_newer_map_is_refused() {
        let (_, mut bytes) = sample();
        for length in 0..bytes.len() {
            assert_eq!(BlockMap::decode(&bytes[..length]), Err(BlockMapError::Damaged));
        }
        bytes[MAGIC.len()] = 2;
        assert_eq!(BlockMap::decode(&bytes), Err(BlockMapError::Version(2)));
    }
}
