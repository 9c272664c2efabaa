//! What exploring a procedure leaves behind: enough to find other code from, and to lift it later.

use std::ops::Range;

use regraft_ir::{Address, EntryFormat, Memory, Obstacle, Operand, Register, Span};
use smallvec::SmallVec;

use super::sweep::skip_filler;
use crate::isa::Decoder;

#[derive(Clone, Copy, Debug)]
pub struct RawBlock {
    /// From the start of the procedure's span.
    pub offset: u32,
    /// Its size, above a bit for each of `continues` and `is_target`.
    traits: u32,
}

impl RawBlock {
    pub fn new(offset: u32, size: u32, continues: bool, is_target: bool) -> Self {
        Self { offset, traits: size << 2 | u32::from(continues) << 1 | u32::from(is_target) }
    }

    pub fn size(self) -> u32 {
        self.traits >> 2
    }

    pub fn end(self) -> u32 {
        self.offset + self.size()
    }

    /// Whether control can run off its end.
    pub fn continues(self) -> bool {
        self.traits & 2 != 0
    }

    /// Whether anything but the instruction before leads here.
    pub fn is_target(self) -> bool {
        self.traits & 1 != 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub address: Address,
    pub format: EntryFormat,
    pub anchor: Option<(Register, Address)>,
    pub targets: Vec<Option<Address>>,
    /// The targets that are believed to be used. The rest are copied as they are, in case that is wrong.
    pub used: Range<usize>,
    /// Whether the code compares the index with exactly this size.
    pub is_checked: bool,
}

impl Table {
    pub fn used_targets(&self) -> impl Iterator<Item = Address> {
        self.targets[self.used.clone()].iter().flatten().copied()
    }

    pub fn spare_targets(&self) -> impl Iterator<Item = Address> {
        self.targets[..self.used.start].iter().chain(&self.targets[self.used.end..]).flatten().copied()
    }

    pub fn span(&self) -> Span {
        let slot = |index| self.address + index as u64 * self.format.extension.from.bytes();
        Span::new(slot(self.used.start), slot(self.used.end))
    }
}

/// A jump through a table that may be copied.
#[derive(Clone, Copy, Debug)]
pub struct Dispatch {
    pub load: Address,
    pub jump: Address,
    pub table: u32,
}

pub type RawDependency = regraft_ir::AddressDependency<Address>;

/// An instruction that compares an address of code with an unknown value, or subtracts it from one.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub at: Address,
    pub address: Address,
    /// The instruction that states the address.
    pub stated_at: Address,
    /// Whether it is certainly an address, and not an integer that looks like one.
    pub is_certain: bool,
    pub other: Operand,
}

/// An instruction that stores, passes or returns an address of code.
#[derive(Clone, Copy, Debug)]
pub struct Escape {
    pub at: Address,
    pub address: Address,
    pub stored_in: Option<Memory>,
}

/// An instruction that names a variable, or only its page.
#[derive(Clone, Copy, Debug)]
pub struct Mention {
    pub address: Address,
    /// The instruction's distance from the start of the procedure's span.
    pub offset: u32,
    pub is_page: bool,
}

/// What a procedure does with addresses in executable memory.
#[derive(Clone, Debug, Default)]
pub struct AddressUses {
    /// Those that it certainly makes a pointer of.
    pub taken: Vec<Address>,
    /// Integers that look like such addresses.
    pub constants: Vec<Address>,
    /// Those that it reads from.
    pub read: Vec<Address>,
    /// Integers that it reads from, perhaps after adding something.
    pub read_constants: Vec<Address>,
    /// The instructions that read code, each with the address that it starts from.
    pub loads: Vec<(Address, Address)>,
    pub escapes: Vec<Escape>,
    /// Pairs whose distance it takes, as it would to hash or copy what is between them.
    pub measured: Vec<Span>,
    /// Pairs that it compares, as a loop from one to the other would.
    pub compared: Vec<Span>,
    pub comparisons: Vec<Comparison>,
    /// It adds a constant to one of them.
    pub has_adjusted: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// Its stated extent, or else as far as its code was followed.
    pub span: Span,
    pub entry: Address,
    /// By offset. Two blocks overlap where a branch skips a prefix.
    pub blocks: Vec<RawBlock>,
    /// Each part of the span that no block covers, and the end of the filler that it starts with.
    pub gaps: Box<[(Span, Address)]>,
    /// Where the last of its code ends. That may be past the span.
    pub code_end: Address,
    /// Whether control can go on past the span's end.
    pub runs_off_end: bool,
    pub instruction_count: usize,
    /// Direct calls, and whether each is the procedure's last instruction. Those to its own blocks are included.
    pub calls: Vec<(Address, bool)>,
    /// Where direct jumps, copied tables and running off the end leave the procedure.
    pub jumps: Vec<Address>,
    /// The [`destinations`](Self::destinations) that were no procedure's main entry when it was explored.
    pub strays: Box<[(Address, bool)]>,
    /// Where jumps through tables that cannot be copied may land, here or in another procedure.
    pub labels: Vec<Address>,
    /// The tables that list such labels by their whole address.
    pub label_tables: Vec<Span>,
    pub tables: Vec<Table>,
    pub dispatches: Vec<Dispatch>,
    /// Calls of the next instruction, made to learn its address.
    pub own_address_calls: Vec<Address>,
    /// Its landing pads in other procedures, sorted, each with a call that lands there.
    pub distant_pads: Vec<(Address, Address)>,
    pub dependencies: Vec<RawDependency>,
    pub addresses: AddressUses,
    /// Addresses in constant data, where a table could start.
    pub data_references: Vec<Address>,
    /// Those of them that it loads a word from, which may be one entry of a table. Dropped once it is explored.
    pub data_loads: Vec<Address>,
    /// The writable addresses and the pages that it names.
    pub variables: Vec<Mention>,
    /// Addresses in the image's [`metadata`](crate::image::Image::metadata).
    pub mentioned_metadata: Vec<Address>,
    pub obstacle: Option<Obstacle>,
    /// It has a return, or a jump that may stand for one.
    pub may_return: bool,
    /// It has an indirect jump that goes through no copied table, and that may be a computed `goto`.
    pub has_open_jump: bool,
    /// It has bytes that are no instruction, so some of the rest may be data as well.
    pub may_be_junk: bool,
    /// If its exception table does not even show where exceptions land, the address that they count from.
    pub unknown_pads: Option<Address>,
    pub has_finally: bool,
    pub has_unlikely_instruction: bool,
    pub manages_threads: bool,
    /// A table's address was proved by following a register back through other blocks.
    pub relies_on_registers: bool,
    pub wants_second_look: bool,
    /// It was only [skimmed](super::skim), so its one block cannot be lifted.
    pub is_skimmed: bool,
}

impl Outline {
    pub fn block_span(&self, block: &RawBlock) -> Span {
        Span::sized(self.span.start + block.offset.into(), block.size().into())
    }

    /// The index of the block that starts at `address`.
    #[inline]
    pub fn block_at(&self, address: Address) -> Option<usize> {
        let offset = u32::try_from(address - self.span.start).ok()?;
        self.blocks.binary_search_by_key(&offset, |block| block.offset).ok()
    }

    /// The span of a block that holds `address`.
    pub fn block_around(&self, address: Address) -> Option<Span> {
        let after = self.blocks.partition_point(|block| self.block_span(block).start <= address);
        Some(self.block_span(&self.blocks[after.checked_sub(1)?])).filter(|block| block.contains(address))
    }

    /// Notes what follows from the blocks, while their code is still in the processor's cache.
    pub fn note_gaps(&mut self, decoder: &mut dyn Decoder) {
        let (start, size) = (self.span.start, self.span.size() as u32);
        let (mut gaps, mut covered) = (SmallVec::<[_; 32]>::new(), 0);
        let end = RawBlock::new(size, 0, false, false);
        for block in self.blocks.iter().chain([&end]) {
            if covered < block.offset {
                let gap = Span::new(start + covered.into(), start + block.offset.into());
                gaps.push((gap, skip_filler(decoder, gap)));
            }
            self.code_end = start + covered.into();
            covered = covered.max(block.end());
            self.runs_off_end |= block.continues() & (block.end() >= size);
        }
        self.gaps = gaps[..].into();
    }

    /// Every address that control goes to by a call or from outside the procedure's blocks, and whether by a call.
    pub fn destinations(&self) -> impl Iterator<Item = (Address, bool)> {
        let jumps = self.jumps.iter().chain(&self.labels).map(|&to| (to, false));
        self.calls.iter().map(|&(to, _)| (to, true)).chain(jumps)
    }

    /// A quick test of whether it may mention some variables. Offsets from a page may reach into the next.
    pub fn may_mention(&self, span: Span) -> bool {
        self.variables.iter().any(|it| Span::sized(it.address, if it.is_page { 2 * 4096 } else { 1 }).overlaps(span))
    }

    /// Other code whose return would be this procedure's.
    pub fn continuations(&self) -> impl Iterator<Item = Address> {
        let last_calls = self.calls.iter().filter(|&&(_, is_last)| is_last).map(|(to, _)| to);
        self.jumps.iter().chain(last_calls).copied()
    }
}
