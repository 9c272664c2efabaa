//! What Windows' unwinder calls for a procedure, and the tables that it is given.
//!
//! Compilers have several kinds of table. All say what holds in each range of code, and that is kept in each
//! instruction's [`CallSite`](crate::CallSite). The rest is a template, which a writer fills in.

use std::ops::Range;

use crate::{Address, BlockId, Body, Cfa};

#[derive(Clone, Debug)]
pub struct Handler {
    pub address: Address,
    /// When it is called: 1 in the search for a catch, 2 when its frame is removed, or both.
    pub phases: u8,
    pub data: Vec<Piece>,
    /// The blocks that `data` names.
    pub landing_pads: Vec<BlockId>,
}

/// A part of a handler's data. Addresses have 32 bits, and *compact* numbers have from one to five bytes.
#[derive(Clone, Debug)]
pub enum Piece {
    Bytes(Vec<u8>),
    /// The address of another table.
    Table(Vec<Piece>),
    /// The address where the procedure starts.
    Start,
    /// A block's offset from the procedure's start, compact.
    Offset(BlockId),
    /// The `__try` statements, after their number.
    Scopes(Vec<Scope>),
    /// The number and the address of pairs: an address, and the state from there on. That is the action, less one.
    States,
    /// Like `States`, as the address of a compact list of distances and actions.
    CompactStates,
    /// The procedure's [`ExceptionTable`](crate::ExceptionTable).
    CallSites,
}

/// One `__try`.
#[derive(Clone, Debug)]
pub struct Scope {
    /// The actions of the instructions that it guards.
    pub actions: Range<u32>,
    /// The address of its filter or its `__finally`, or 1 to catch everything.
    pub filter: u32,
    pub resumption: Resumption,
}

/// Where control goes when a scope catches.
#[derive(Clone, Copy, Debug)]
pub enum Resumption {
    /// It is a `__finally`.
    Nowhere,
    Block(BlockId),
    /// In another part of the source function.
    Original(Address),
}

impl Body {
    /// How many blocks at the start of the layout must stay there: a handler's tables count from the prologue.
    pub fn fixed_blocks(&self) -> usize {
        let Some((unwind, handler)) = self.unwind.as_ref().and_then(|it| Some((it, it.handler.as_ref()?))) else {
            return 0;
        };
        // Wine runs a `__finally` too early if its `__try` is in several pieces.
        let is_finally = |scope: &Scope| matches!(scope.resumption, Resumption::Nowhere);
        let has_finally = |piece: &Piece| matches!(piece, Piece::Scopes(scopes) if scopes.iter().any(is_finally));
        if handler.data.iter().any(has_finally) {
            return self.layout.len();
        }
        let stack = self.architecture.stack_pointer_column();
        let size = |cfa: Cfa| if let Cfa::Offset(column, depth) = cfa { (column != stack, depth) } else { (false, 0) };
        let whole = unwind.rows.iter().map(|row| size(row.cfa)).max();
        let is_in_prologue = |&&block: &&BlockId| self.row(self.blocks[block].frame).map(|row| size(row.cfa)) != whole;
        self.layout.iter().take_while(is_in_prologue).count()
    }
}
