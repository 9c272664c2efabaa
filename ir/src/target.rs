//! Symbolic references to code and data, and the jump tables that list them.

use crate::{Address, BlockId, DataId, Extension, ImportId, ProcedureId, Register, TableId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// A block of the same procedure.
    Block(BlockId),
    /// One of a procedure's entries, wherever that procedure ends up. Entry 0 is the main one.
    Procedure(ProcedureId, u32),
    /// The stub that jumps to an import.
    Import(ImportId),
    /// The word that the loader fills with an import's address.
    ImportSlot(ImportId),
    /// An offset from the start of some data. The original image counts as data, its code included: it never moves,
    /// so a pointer to a procedure keeps its value.
    Data(DataId, i32),
    /// The jump table that an instruction loads from or jumps through.
    Table(TableId),
}

impl Target {
    pub fn block(self) -> Option<BlockId> {
        if let Self::Block(block) = self { Some(block) } else { None }
    }
}

/// How a table entry becomes an address: `base + (extension(entry) << shift)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EntryFormat {
    pub extension: Extension,
    pub shift: u8,
    /// `None` if the entries are whole addresses.
    pub base: Option<Address>,
}

/// A read-only table whose address and extent were proved, so that a linker may use a copy of it.
///
/// The instruction that loads an entry, and the jump that uses it, both have the table as their target.
#[derive(Clone, Debug)]
pub struct JumpTable {
    /// The address of the first entry.
    pub address: Address,
    pub format: EntryFormat,
    /// Set if the loader relocates the entries: a register that holds a known address at the load and keeps it.
    /// A copy needs no relocations if it is relative to that.
    pub anchor: Option<(Register, Address)>,
    /// `None` stands for a null pointer.
    pub targets: Vec<Option<Target>>,
}
