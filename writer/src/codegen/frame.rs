//! A procedure's frame, and the code that makes it and takes it down.
//!
//! From the top it holds saved registers, spills, buffers, a translated procedure's own frame and outgoing arguments.
//! The translated frame is low so that it can grow. Nothing is ever kept below the stack pointer.

use regraft_ir::{Architecture, BinaryOperator, Builder, Cfa, Memory, Register, RegisterSet, Rule};

use super::code::{Area, FrameNeeds};
use super::isa;

/// Offsets are from the caller's stack pointer.
pub struct Frame {
    architecture: Architecture,
    saved: Vec<(Register, i64)>,
    spills: i64,
    buffers: i64,
    source: i64,
    size: i64,
    /// Where the frame pointer points, if there is one.
    anchor: Option<i64>,
    /// If the stack pointer moves: how far below the source's it stays.
    gap: Option<i64>,
}

fn round_up(bytes: i64) -> i64 {
    (bytes + 15) & !15
}

/// Relative to the caller's stack pointer.
pub fn stack_at_entry(architecture: Architecture) -> i64 {
    -i64::from(architecture.convention().return_address_bytes())
}

impl Frame {
    /// `kept` are the registers that the caller must get back.
    pub fn new(
        architecture: Architecture,
        needs: &FrameNeeds,
        kept: RegisterSet,
        spill_slots: usize,
        has_frame_pointer: bool,
    ) -> Self {
        let (convention, entry) = (architecture.convention(), stack_at_entry(architecture));
        let record = convention.link.into_iter().chain([convention.frame_pointer]).filter(|_| has_frame_pointer);
        let saved: Vec<_> = record.chain(kept.iter()).zip((1..).map(|place| entry - 8 * place)).collect();
        let pointer = saved.iter().find(|&&(register, _)| has_frame_pointer && register == convention.frame_pointer);
        let spills = entry - 8 * (saved.len() + spill_slots) as i64;
        let buffers = -round_up(needs.buffers - spills);
        let source = buffers - round_up(needs.source.end);
        let is_bare = !needs.has_calls && needs.buffers == 0 && needs.source.is_empty() && convention.link.is_none();
        Self {
            architecture,
            anchor: pointer.map(|&(_, offset)| offset),
            saved,
            spills,
            buffers,
            source,
            size: if is_bare { -spills } else { round_up(needs.outgoing - source - needs.source.start) },
            gap: needs.red_zone.map(|red_zone| red_zone + needs.outgoing),
        }
    }

    fn stack(&self) -> Register {
        self.architecture.convention().stack_pointer
    }

    fn at(&self, offset: i64) -> Memory {
        match (self.gap, self.anchor) {
            (Some(_), Some(anchor)) => Memory::at(self.architecture.convention().frame_pointer, offset - anchor),
            _ => Memory::at(self.stack(), offset + self.size),
        }
    }

    pub fn spill_slot(&self, index: usize) -> Memory {
        self.at(self.spills + 8 * index as i64)
    }

    pub fn start_of(&self, area: Area) -> Memory {
        match area {
            Area::Incoming => self.at(0),
            Area::Buffers => self.at(self.buffers),
            Area::Source => self.at(self.source),
            Area::Outgoing => Memory::at(self.stack(), 0),
        }
    }

    /// The link register, if a call would lose the return address.
    pub fn unsaved_link(&self) -> Option<Register> {
        self.architecture.convention().link.filter(|_| self.anchor.is_none())
    }

    pub fn move_stack_below(&self, code: &mut Builder, source_pointer: Register, temporary: Register) {
        code.offset(temporary, source_pointer, -self.gap.unwrap_or(0));
        code.update(temporary, BinaryOperator::And, -16);
        code.copy(self.stack(), temporary);
    }

    fn set_depth(&self, code: &mut Builder, from: i64, to: i64) {
        if from != to {
            let column = self.architecture.column(self.stack());
            code.offset(self.stack(), self.stack(), from - to);
            code.change_row(|row| {
                if matches!(row.cfa, Cfa::Offset(base, _) if base == column) {
                    row.cfa = Cfa::Offset(column, to as i32);
                }
            });
        }
    }

    fn pushes(&self) -> bool {
        isa::of(self.architecture).pushes_registers
    }

    /// How deep the stack is once the registers are saved.
    fn saving_depth(&self) -> i64 {
        let lowest = self.saved.last().map_or(stack_at_entry(self.architecture), |&(_, offset)| offset);
        if self.pushes() { -lowest } else { round_up(-lowest) }
    }

    pub fn enter(&self, code: &mut Builder) {
        let (stack, depth) = (self.stack(), self.saving_depth());
        if self.pushes() {
            self.saved.iter().for_each(|&(register, _)| code.save(register));
        } else {
            self.set_depth(code, 0, depth);
            for &(register, offset) in &self.saved {
                code.copy(Memory::at(stack, depth + offset), register);
                code.change_row(|row| row.set(self.architecture.column(register), Some(Rule::SavedAt(offset as i32))));
            }
        }
        if let Some(anchor) = self.anchor {
            let pointer = self.architecture.convention().frame_pointer;
            code.offset(pointer, stack, depth + anchor);
            code.change_row(|row| row.cfa = Cfa::Offset(self.architecture.column(pointer), -anchor as i32));
        }
        self.set_depth(code, depth, self.size);
    }

    /// The registers that are `passed` out keep their new values.
    pub fn leave(&self, code: &mut Builder, passed: RegisterSet) {
        let (stack, depth) = (self.stack(), self.saving_depth());
        if let Some(anchor) = self.anchor {
            code.offset(stack, self.architecture.convention().frame_pointer, -anchor - depth);
            code.change_row(|row| row.cfa = Cfa::Offset(self.architecture.column(stack), depth as i32));
        } else {
            self.set_depth(code, self.size, depth);
        }
        for &(register, offset) in self.saved.iter().rev() {
            match (self.pushes(), passed.contains(register)) {
                (true, false) => {
                    code.restore(register);
                    continue;
                }
                (true, true) => self.set_depth(code, -offset, -offset - 8),
                (false, false) => code.copy(register, Memory::at(stack, depth + offset)),
                (false, true) => {}
            }
            code.change_row(|row| row.set(self.architecture.column(register), None));
        }
        if !self.pushes() {
            self.set_depth(code, depth, 0);
        }
    }
}
