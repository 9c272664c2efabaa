//! The meaning of any one instruction, as a short program of neutral operations.
//!
//! An expansion may use more than an instruction can: temporaries, the upper halves of vector registers, a flag as
//! the destination of a move of 0 or 1, and any register where an operation wants a number of either kind. A vector
//! register stands for its lower 64 bits. The carry flag is 1 where [`Condition::Below`](crate::Condition) holds.

use crate::{Base, FloatOperator, Memory, Operand, Operation, Register, Test, Width};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Do(Operation),
    Label(u8),
    /// Goes on at a label: always, or if the test holds.
    Skip(Option<Test>, u8),
    /// The processor stops here, and Linux sends the thread this signal.
    Fault(Signal),
}

/// The numbers are the same on every instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Illegal = 4,
    Trap = 5,
    Arithmetic = 8,
    Segmentation = 11,
}

/// What an operation does with a register, and with how many of its low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Read(Width),
    /// The whole register gets a new value.
    Write,
    /// These bits change, and the rest are kept.
    WritePart(Width),
}

type Visitor<'a> = &'a mut dyn FnMut(&mut Register, Role);

impl Memory {
    fn visit(&mut self, width: Width, visit: Visitor<'_>) {
        if let Base::Register(base) = &mut self.base {
            visit(base, Role::Read(width));
        }
        if let Some(index) = &mut self.index {
            visit(&mut index.register, Role::Read(index.extension.from.min(width)));
        }
    }
}

impl Operand {
    fn visit(&mut self, width: Width, visit: Visitor<'_>) {
        match self {
            Self::Register(register) | Self::Shifted(register, ..) => visit(register, Role::Read(width)),
            Self::Extended(index) => visit(&mut index.register, Role::Read(index.extension.from.min(width))),
            Self::Memory(memory) => memory.visit(Width::W64, visit),
            Self::Immediate(_) => {}
        }
    }

    fn visit_result(&mut self, width: Width, visit: Visitor<'_>) {
        match self {
            Self::Register(register) => visit_result(register, width, visit),
            _ => self.visit(width, visit),
        }
    }
}

fn visit_result(register: &mut Register, width: Width, visit: Visitor<'_>) {
    visit(register, if width < Width::W32 { Role::WritePart(width) } else { Role::Write });
}

impl Operation {
    /// Visits the registers that the operation names, with its result last. Flags, and the registers that calls and
    /// pushes imply, are not named.
    pub fn visit_registers(&mut self, mut visit: impl FnMut(&mut Register, Role)) {
        let visit: Visitor<'_> = &mut visit;
        match self {
            Self::Move { width, to, from } | Self::Unary { width, to, from, .. } => {
                from.visit(*width, visit);
                to.visit_result(*width, visit);
            }
            Self::Extend { width, to, from, extension } => {
                from.visit(extension.from, visit);
                visit_result(to, *width, visit);
            }
            Self::AddressOf { width, to, of } => {
                of.visit(*width, visit);
                visit_result(to, *width, visit);
            }
            Self::Binary { width, to, left, right, .. }
            | Self::Select { width, to, then: left, otherwise: right, .. } => {
                left.visit(*width, visit);
                right.visit(*width, visit);
                to.visit_result(*width, visit);
            }
            Self::Compare { width, left, right, .. } => {
                left.visit(*width, visit);
                right.visit(*width, visit);
            }
            Self::Deposit { width, to, from } => {
                visit(from, Role::Read(*width));
                visit(to, Role::WritePart(*width));
            }
            Self::Float { operator, width, to, operands } => {
                let read = match (*operator, *width) {
                    (FloatOperator::FromInteger(extension), _) => extension.from,
                    (FloatOperator::Resize, Width::W32) => Width::W64,
                    (FloatOperator::Resize, _) => Width::W32,
                    _ => *width,
                };
                operands[..operator.operand_count()].iter_mut().for_each(|operand| visit(operand, Role::Read(read)));
                visit(to, Role::Write);
            }
            Self::FloatCompare { width, left, right } => {
                visit(left, Role::Read(*width));
                visit(right, Role::Read(*width));
            }
            Self::CompareExchange { width, old, memory, expected, new } => {
                visit(expected, Role::Read(*width));
                visit(new, Role::Read(*width));
                memory.visit(Width::W64, visit);
                visit(old, Role::Write);
            }
            Self::Exchange { register, memory } => {
                memory.visit(Width::W64, visit);
                visit(register, Role::Read(Width::W64));
                visit(register, Role::Write);
            }
            Self::Push(from) | Self::IndirectJump(from) | Self::IndirectCall(from) => from.visit(Width::W64, visit),
            Self::Pop(to) => to.visit_result(Width::W64, visit),
            Self::ThreadIdentity(to) => visit(to, Role::Write),
            Self::Branch(Test::Zero { register, width, .. }) => visit(register, Role::Read(*width)),
            Self::Branch(Test::Bit { register, bit, .. }) => {
                visit(register, Role::Read(if *bit < 32 { Width::W32 } else { Width::W64 }));
            }
            _ => {}
        }
    }

    /// Visits the operands that are in memory. One that is both read and written is visited twice.
    pub fn visit_memory(&mut self, mut visit: impl FnMut(&mut Operand)) {
        let mut each = |operand: &mut Operand| {
            if matches!(operand, Operand::Memory(_)) {
                visit(operand);
            }
        };
        match self {
            Self::Move { to, from, .. } | Self::Unary { to, from, .. } => [from, to].into_iter().for_each(each),
            Self::Binary { to, left, right, .. } | Self::Select { to, then: left, otherwise: right, .. } => {
                [left, right, to].into_iter().for_each(each);
            }
            Self::Compare { left, right, .. } => [left, right].into_iter().for_each(each),
            Self::Extend { from: operand, .. }
            | Self::Push(operand)
            | Self::Pop(operand)
            | Self::IndirectJump(operand)
            | Self::IndirectCall(operand) => each(operand),
            _ => {}
        }
    }
}
