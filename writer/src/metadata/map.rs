//! Where the new code is, and which old code it stands for.

use regraft_ir::{Address, Component, ProcedureId, Span};

pub struct CodeMap<'a> {
    pub component: &'a Component,
    /// All of the new code, with its veneers.
    pub bounds: Span,
    /// By rising address.
    pub procedures: Vec<NewProcedure>,
    /// The jumps that are written over old code or padding, and where each leads.
    pub jumps: Vec<(Span, Address)>,
    /// The old and the new address of each instruction that a table asked for. Sorted.
    pub instructions: Vec<(Address, Address)>,
}

pub struct NewProcedure {
    pub id: ProcedureId,
    pub span: Span,
    /// Its blocks, without the entry stubs before and after them.
    pub body: Span,
    /// The block of its main entry.
    pub entry: Address,
}

impl CodeMap<'_> {
    /// Where an instruction has moved. `None` if it stayed or was removed, or no table asked for its procedure's.
    pub fn new_address(&self, old: Address) -> Option<Address> {
        let index = self.instructions.binary_search_by_key(&old, |&(old, _)| old).ok()?;
        Some(self.instructions[index].1)
    }
}

/// The old addresses that are now in the middle of a jump, where a breakpoint would break it.
pub struct Overwritten(Vec<(Span, Address)>);

impl Overwritten {
    /// Where all instructions have one size, a jump of that size has no middle.
    pub fn new(map: &CodeMap<'_>) -> Self {
        let has_inside = |(jump, _): &(Span, Address)| jump.size() > map.component.architecture.instruction_alignment();
        let mut jumps: Vec<_> = map.jumps.iter().copied().filter(has_inside).collect();
        jumps.sort_unstable();
        Self(jumps)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The new code for an address inside a jump. An entry that lends its first byte to the jump before has its own
    /// jump right after that.
    pub fn new_place(&self, address: Address) -> Option<Address> {
        let index = Span::search(&self.0, address, |&(jump, _)| jump).filter(|&it| self.0[it].0.start != address)?;
        let own = self.0.get(index + 1).filter(|(next, _)| next.start == address + 1);
        Some(own.unwrap_or(&self.0[index]).1)
    }
}
