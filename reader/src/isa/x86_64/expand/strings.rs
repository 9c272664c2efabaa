//! String instructions. They go upward, since `std` has no expansion and the ABI clears the direction flag.

use iced_x86::{Mnemonic as M, OpKind};
use regraft_ir::{BinaryOperator, Condition, Memory, Test, Width};

use super::{Expander, RAX, RCX, RDI, RSI};

impl Expander<'_> {
    pub(super) fn string(&mut self) -> Option<()> {
        let (instruction, steps) = (self.instruction, &mut *self.steps);
        let is_usual = |kind| matches!(kind, OpKind::Register | OpKind::MemorySegRSI | OpKind::MemoryESRDI);
        if instruction.has_segment_prefix() || !instruction.op_kinds().all(is_usual) {
            return None;
        }
        let width = Width::from_bytes(instruction.memory_size().size())?;
        let (source, destination) = (Memory::at(RSI, 0), Memory::at(RDI, 0));
        let repeats = instruction.has_rep_prefix() || instruction.has_repne_prefix();
        let (again, done) = (steps.here(), steps.label());
        if repeats {
            steps.skip_if_zero(RCX, done);
        }
        let (pointers, compares): (&[_], _) = match instruction.mnemonic() {
            M::Movsb | M::Movsw | M::Movsd | M::Movsq => {
                let value = steps.value(width, source);
                steps.copy(width, destination, value);
                (&[RSI, RDI], false)
            }
            M::Stosb | M::Stosw | M::Stosd | M::Stosq => {
                steps.copy(width, destination, RAX);
                (&[RDI], false)
            }
            M::Lodsb | M::Lodsw | M::Lodsd | M::Lodsq => {
                steps.copy(width, RAX, source);
                (&[RSI], false)
            }
            M::Cmpsb | M::Cmpsw | M::Cmpsd | M::Cmpsq => {
                let value = steps.value(width, source);
                steps.compare(width, value, destination);
                (&[RSI, RDI], true)
            }
            M::Scasb | M::Scasw | M::Scasd | M::Scasq => {
                steps.compare(width, RAX, destination);
                (&[RDI], true)
            }
            _ => return None,
        };
        pointers.iter().for_each(|&pointer| steps.update(pointer, BinaryOperator::Add, width.bytes() as i64));
        if repeats {
            steps.update(RCX, BinaryOperator::Subtract, 1);
            let condition = if instruction.has_repne_prefix() { Condition::NotEqual } else { Condition::Equal };
            steps.skip(compares.then_some(Test::Flags(condition)), again);
        }
        steps.bind(done);
        Some(())
    }
}
