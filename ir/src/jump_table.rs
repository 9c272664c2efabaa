//! A read-only table whose address and extent were proved, so that a linker may use a copy of it.

use crate::{Address, Extension, Register, Target};

/// How a table entry becomes an address: `base + (extension(entry) << shift)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EntryFormat {
    pub extension: Extension,
    pub shift: u8,
    /// `None` if the entries are whole addresses.
    pub base: Option<Address>,
}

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
