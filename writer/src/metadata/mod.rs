//! Tables that are keyed by code address, written again for the new code.
//!
//! A format chooses its tables, and neither lowering nor the linker knows which they are. A [`Table`] sees each
//! procedure once as it is lowered, and keeps what it needs by offset, since the labels and unwind states of all
//! procedures would not fit in memory together. After layout, it turns that into addresses with the [`CodeMap`].

mod block_map;
pub mod eh_frame;
pub mod guard;
mod map;
pub mod pdata;
mod symbols;
mod usdt;

use std::sync::OnceLock;

use regraft_ir::{Address, Arena, Body, Component, Procedure, ProcedureId};

use crate::assembler::Assembled;
use crate::error::{Encoded, Result};
pub use block_map::BlockMap;
pub use map::{CodeMap, NewProcedure, Overwritten};
pub use symbols::{Symbol, Symbols};
pub use usdt::{ProbeNote, Usdt};

pub trait Table: Sync {
    /// What the format stores.
    type Written
    where
        Self: Sized;

    /// Whether [`CodeMap::new_address`] must know this procedure's instructions. Unless a table asks, none is recorded.
    fn needs_instructions(&self, _body: &Body) -> bool {
        false
    }

    /// Sees one procedure's code before it has an address. Several threads call it at once.
    fn describe(&self, _lowered: &Lowered<'_>) -> Encoded {
        Ok(())
    }

    /// A table whose bytes depend on their own address puts them at `at`, or just after it.
    fn write(self, map: &CodeMap<'_>, at: Address) -> Result<Self::Written>
    where
        Self: Sized;
}

/// A procedure that has just been lowered.
pub struct Lowered<'a> {
    pub id: ProcedureId,
    pub procedure: &'a Procedure,
    pub body: &'a Body,
    /// A block's label has the block's number.
    pub code: &'a Assembled,
    /// The offset of the first block. An entry stub may come before it.
    pub body_start: u32,
    /// Whether a pointer may hold its new address.
    pub is_pointed_at: bool,
}

/// What a table keeps for each procedure between [`Table::describe`] and [`Table::write`].
pub struct Records<T>(Arena<ProcedureId, OnceLock<T>>);

impl<T> Records<T> {
    pub fn new(component: &Component) -> Self {
        Self(component.procedures.ids().map(|_| OnceLock::new()).collect())
    }

    fn set(&self, id: ProcedureId, record: T) {
        self.0[id].get_or_init(|| record);
    }

    /// By rising new address.
    fn placed<'a>(&'a self, map: &'a CodeMap<'_>) -> impl Iterator<Item = (&'a NewProcedure, &'a T)> {
        map.procedures.iter().filter_map(|new| Some((new, self.0[new.id].get()?)))
    }
}
