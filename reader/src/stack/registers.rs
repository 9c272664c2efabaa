//! The general registers of one frame, of which some may be unknown.

use regraft_ir::Architecture;

use crate::isa::{self, SavedRegisters};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    pub architecture: Architecture,
    pub program_counter: u64,
    /// By DWARF column.
    values: [Option<u64>; 32],
}

impl Registers {
    /// What the kernel shows of a thread without stopping it.
    pub fn few(architecture: Architecture, program_counter: u64, stack_pointer: u64) -> Self {
        let mut this = Self { architecture, program_counter, values: [None; 32] };
        this.set(this.stack_column(), Some(stack_pointer));
        this
    }

    /// Adds the arguments of the system call that the thread is in.
    pub fn in_call(mut self, arguments: [u64; 6]) -> Self {
        let registers = regraft_ir::abi::linux::system_calls(self.architecture).arguments;
        for (register, value) in registers.into_iter().zip(arguments) {
            self.set(self.architecture.column(register).0, Some(value));
        }
        self
    }

    /// From the kernel's general register set, as `ptrace` and core files give it.
    pub fn all(architecture: Architecture, words: &[u64]) -> Option<Self> {
        Self::saved(architecture, &isa::of(architecture).linux.register_set, &|index| words.get(index).copied())
    }

    pub(super) fn saved(
        architecture: Architecture,
        layout: &SavedRegisters,
        word: &dyn Fn(usize) -> Option<u64>,
    ) -> Option<Self> {
        let values = std::array::from_fn(|column| word(*layout.general.get(column)?));
        Some(Self { architecture, program_counter: word(layout.program_counter)?, values })
    }

    /// The thread pointer, if the kernel's general register set has it.
    pub fn thread_pointer(architecture: Architecture, words: &[u64]) -> Option<u64> {
        words.get(isa::of(architecture).linux.thread_pointer_word?).copied()
    }

    /// The names of the words of that set.
    pub fn names(architecture: Architecture) -> Vec<String> {
        isa::of(architecture).linux.register_names.split(' ').map(String::from).collect()
    }

    pub fn stack_pointer(&self) -> u64 {
        self.get(self.stack_column()).unwrap_or(0)
    }

    pub(super) fn get(&self, column: u16) -> Option<u64> {
        let is_program_counter = column == isa::of(self.architecture).program_counter_column;
        if is_program_counter { Some(self.program_counter) } else { *self.values.get(usize::from(column))? }
    }

    pub(super) fn set(&mut self, column: u16, value: Option<u64>) {
        if let Some(place) = self.values.get_mut(usize::from(column)) {
            *place = value;
        }
    }

    pub(super) fn stack_column(&self) -> u16 {
        self.architecture.stack_pointer_column().0
    }

    pub(super) fn frame_column(&self) -> u16 {
        self.architecture.column(self.architecture.convention().frame_pointer).0
    }

    pub(super) fn without_signature(&self, address: u64) -> u64 {
        address & isa::of(self.architecture).unsigned_address_bits.unwrap_or(u64::MAX)
    }
}
