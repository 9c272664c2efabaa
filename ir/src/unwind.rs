//! Unwind rules and exception tables. They hang on instructions, not on addresses, so they stay right through edits.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Address, Architecture, BlockId, Handler, Span, Width};

/// A register as unwind tables number it: see [`Architecture::column`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Column(pub u16);

/// How to find the canonical frame address: the caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cfa {
    Offset(Column, i32),
    /// An index into [`Unwind::expressions`].
    Expression(u32),
}

/// How to find the value that a register had in the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    Undefined,
    Same,
    SavedAt(i32),
    Value(i32),
    In(Column),
    SavedAtExpression(u32),
    ValueExpression(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Row {
    pub cfa: Cfa,
    /// Sorted by column.
    pub rules: SmallVec<[(Column, Rule); 7]>,
    /// The bytes of outgoing arguments on the stack, which a landing pad does not expect.
    pub argument_bytes: u32,
    pub return_address_is_signed: bool,
    /// The instruction is part of an epilogue that the unwinder knows by its shape, as Windows' does.
    pub is_epilogue: bool,
}

impl Row {
    /// The state just after a call.
    pub fn at_entry(architecture: Architecture) -> Self {
        let pushed = architecture.convention().return_address_bytes();
        let cfa = Cfa::Offset(architecture.stack_pointer_column(), pushed);
        let mut row = Self {
            cfa,
            rules: SmallVec::new(),
            argument_bytes: 0,
            return_address_is_signed: false,
            is_epilogue: false,
        };
        if pushed != 0 {
            row.set(architecture.return_address_column(), Some(Rule::SavedAt(-pushed)));
        }
        row
    }

    pub fn rule(&self, column: Column) -> Option<Rule> {
        self.rules.iter().find(|(other, _)| *other == column).map(|&(_, rule)| rule)
    }

    pub fn set(&mut self, column: Column, rule: Option<Rule>) {
        match (self.rules.binary_search_by_key(&column, |&(column, _)| column), rule) {
            (Ok(index), Some(rule)) => self.rules[index].1 = rule,
            (Ok(index), None) => drop(self.rules.remove(index)),
            (Err(index), Some(rule)) => self.rules.insert(index, (column, rule)),
            (Err(_), None) => {}
        }
    }
}

/// What the exception table says about an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallSite {
    pub landing_pad: Option<BlockId>,
    /// One more than an offset into [`ExceptionTable::actions`], or 0 for clean-up only.
    pub action: u32,
}

/// The unwinder's view of one instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FrameState {
    /// An index into [`Unwind::rows`].
    pub row: u32,
    /// In a procedure with an exception table, `None` means that no exception may pass.
    pub call_site: Option<CallSite>,
}

/// The address of something in the original image, or of a word there that holds its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pointer {
    pub address: Address,
    pub is_indirect: bool,
}

/// The parts of an exception table that do not depend on where code is.
#[derive(Clone, Debug, Default)]
pub struct ExceptionTable {
    pub actions: Vec<u8>,
    /// The types that actions name, from number 1 up. `None` catches everything.
    pub types: Vec<Option<Pointer>>,
    /// The lists of types that exception specifications allow.
    pub specifications: Vec<u8>,
}

#[derive(Clone, Debug, Default)]
pub struct Unwind {
    /// Procedures share rows, since most have the same few.
    pub rows: Vec<Arc<Row>>,
    /// DWARF expressions that rules refer to.
    pub expressions: Vec<Box<[u8]>>,
    pub personality: Option<Pointer>,
    pub exceptions: Option<ExceptionTable>,
    /// Return addresses are signed with AArch64's B key.
    pub uses_b_key: bool,
    /// The frame holds memory with AArch64 tags, which unwinding clears.
    pub has_tagged_stack: bool,
    /// On Windows: the handler, in place of a personality.
    pub handler: Option<Box<Handler>>,
    /// On Windows: how far below its frame pointer the frame starts, where handlers find its variables from.
    pub frame_offset: Option<u8>,
    /// On Windows: the original return addresses that `longjmp` is allowed to come back to.
    pub long_jump_returns: Vec<Address>,
}

/// The unwind records of the original code, which stays runnable, with what it takes to copy them elsewhere.
#[derive(Clone, Debug, Default)]
pub struct UnwindTable {
    /// Where the records are, without their terminator.
    pub span: Span,
    /// The offsets of the fields that are relative to their own address.
    pub relative_fields: Vec<(u32, Width)>,
    /// For each record of code: where that code starts, and the record's offset.
    pub records: Vec<(Address, u32)>,
}
