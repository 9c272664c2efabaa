//! Symbolic references to code and data.

use crate::{BlockId, DataId, ImportId, ProcedureId, TableId};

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
