//! A frame that works from a stack of any alignment.
//!
//! From the frame pointer down it holds saved registers and spare words. From the stack pointer up it holds outgoing
//! arguments and the vector state.

use regraft_ir::{Architecture, BinaryOperator, Builder, Cfa, Memory, Operation, Register, RegisterSet, Rule};

use super::VectorUse;

pub struct Frame {
    pub code: Builder,
    pub architecture: Architecture,
    saved: Vec<Register>,
    words: i64,
    pub(super) vectors: VectorUse,
    /// Where the vector state starts, above the stack pointer.
    pub(super) outgoing: i64,
}

impl Frame {
    pub fn new(architecture: Architecture) -> Self {
        let mut code = Builder::new(architecture);
        code.emit(Operation::BranchTarget, None);
        Self {
            code,
            architecture,
            saved: Vec::new(),
            words: 0,
            vectors: VectorUse::Low(RegisterSet::NONE),
            outgoing: 0,
        }
    }

    /// From the frame pointer to the caller's stack pointer.
    fn link_size(&self) -> i32 {
        2 * self.architecture.convention().stack_slot
    }

    /// Makes the frame, and saves the general registers.
    pub fn open(&mut self, saved: RegisterSet, words: i64, vectors: VectorUse, outgoing: i64) {
        let (architecture, convention, link_size) =
            (self.architecture, self.architecture.convention(), self.link_size());
        let pointer = convention.frame_pointer;
        (self.saved, self.words, self.vectors, self.outgoing) =
            ((saved - pointer).iter().collect(), words, vectors, outgoing);
        convention.link.into_iter().chain([pointer]).for_each(|register| self.code.save(register));
        self.code.copy(pointer, convention.stack_pointer);
        self.code.change_row(|row| row.cfa = Cfa::Offset(architecture.column(pointer), link_size));
        self.set_stack_pointer();
        for (index, &register) in self.saved.iter().enumerate() {
            self.code.copy(self.slot(index as i64), register);
        }
        let slots = self.saved.iter().zip(1..).filter(|(register, _)| convention.preserved.contains(register));
        self.code.change_row(|row| {
            for (&register, number) in slots {
                row.set(architecture.column(register), Some(Rule::SavedAt(-link_size - 8 * number)));
            }
        });
    }

    /// Finds the stack pointer from the frame pointer.
    pub fn set_stack_pointer(&mut self) {
        let convention = self.architecture.convention();
        let size = 8 * (self.saved.len() as i64 + self.words) + self.vector_bytes() + self.outgoing;
        self.code.offset(convention.stack_pointer, convention.frame_pointer, -((size + 15) & !15));
        match self.architecture {
            Architecture::X86_64 => self.code.update(convention.stack_pointer, BinaryOperator::And, -64),
            // Its stack is always aligned.
            Architecture::Aarch64 => {}
        }
    }

    fn slot(&self, index: i64) -> Memory {
        Memory::at(self.architecture.convention().frame_pointer, -8 * (index + 1))
    }

    /// One of the spare words. They follow each other at rising addresses.
    pub fn word(&self, index: i64) -> Memory {
        self.slot(self.saved.len() as i64 + self.words - 1 - index)
    }

    pub fn stack_argument(&self, offset: i64) -> Memory {
        Memory::at(self.architecture.convention().frame_pointer, i64::from(self.link_size()) + offset)
    }

    pub fn restore_registers(&mut self) {
        for (index, &register) in self.saved.iter().enumerate() {
            self.code.copy(register, self.slot(index as i64));
        }
    }

    /// Leaves the stack as it was at the entry.
    pub fn close(&mut self) {
        let (architecture, convention, link_size) =
            (self.architecture, self.architecture.convention(), self.link_size());
        self.code.copy(convention.stack_pointer, convention.frame_pointer);
        self.code.change_row(|row| {
            row.cfa = Cfa::Offset(architecture.column(convention.stack_pointer), link_size);
            self.saved.iter().for_each(|&register| row.set(architecture.column(register), None));
        });
        [convention.frame_pointer].into_iter().chain(convention.link).for_each(|register| self.code.restore(register));
    }
}
