//! A frame that works from a stack of any alignment.
//!
//! From the frame pointer down it holds saved registers and spare words. From the stack pointer up it holds the
//! vector state.

use regraft_ir::{
    Architecture, BinaryOperator, Builder, Cfa, Convention, Memory, Operation, Register, RegisterSet, Rule,
};

use super::VectorUse;

pub struct Frame {
    pub code: Builder,
    pub architecture: Architecture,
    pub convention: &'static Convention,
    pub vectors: VectorUse,
    saved: Vec<Register>,
    words: i64,
}

impl Frame {
    /// One that will keep these registers, and have so many spare words.
    pub fn new(architecture: Architecture, saved: RegisterSet, vectors: VectorUse, words: i64) -> Self {
        let (mut code, convention) = (Builder::new(architecture), architecture.convention());
        code.emit(Operation::BranchTarget, None);
        Self {
            code,
            architecture,
            convention,
            vectors,
            saved: (saved - convention.frame_pointer).iter().collect(),
            words,
        }
    }

    /// From the frame pointer to the caller's stack pointer.
    pub fn link_size(&self) -> i32 {
        2 * self.convention.stack_slot
    }

    /// Makes the frame, and saves the registers.
    pub fn open(&mut self) {
        let Self { architecture, convention, .. } = *self;
        let (pointer, link_size) = (convention.frame_pointer, self.link_size());
        convention.link.into_iter().chain([pointer]).for_each(|register| self.code.save(register));
        self.code.copy(pointer, convention.stack_pointer);
        self.code.change_row(|row| row.cfa = Cfa::Offset(architecture.column(pointer), link_size));
        self.set_stack_pointer();
        for (index, &register) in (0..).zip(&self.saved) {
            self.code.copy(self.slot(index), register);
        }
        let slots = self.saved.iter().zip(1..).filter(|(register, _)| convention.preserved.contains(register));
        self.code.change_row(|row| {
            for (&register, number) in slots {
                row.set(architecture.column(register), Some(Rule::SavedAt(-link_size - 8 * number)));
            }
        });
        self.transfer_vectors(true);
    }

    /// Finds the stack pointer from the frame pointer.
    pub fn set_stack_pointer(&mut self) {
        let size = 8 * (self.saved.len() as i64 + self.words) + self.vector_bytes();
        self.code.offset(self.convention.stack_pointer, self.convention.frame_pointer, -((size + 15) & !15));
        match self.architecture {
            Architecture::X86_64 => self.code.update(self.convention.stack_pointer, BinaryOperator::And, -64),
            // Its stack is always aligned.
            Architecture::Aarch64 => {}
        }
    }

    fn slot(&self, index: i64) -> Memory {
        Memory::at(self.convention.frame_pointer, -8 * (index + 1))
    }

    /// One of the spare words. They follow each other at rising addresses.
    pub fn word(&self, index: i64) -> Memory {
        self.slot(self.saved.len() as i64 + self.words - 1 - index)
    }

    pub fn restore_registers(&mut self) {
        for (index, &register) in (0..).zip(&self.saved) {
            self.code.copy(register, self.slot(index));
        }
    }

    /// Leaves the stack as it was at the entry.
    pub fn close(&mut self) {
        let (architecture, convention, link_size) = (self.architecture, self.convention, self.link_size());
        self.code.copy(convention.stack_pointer, convention.frame_pointer);
        self.code.change_row(|row| {
            row.cfa = Cfa::Offset(architecture.column(convention.stack_pointer), link_size);
            self.saved.iter().for_each(|&register| row.set(architecture.column(register), None));
        });
        [convention.frame_pointer].into_iter().chain(convention.link).for_each(|register| self.code.restore(register));
    }
}
