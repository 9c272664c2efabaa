//! What x86-64 instructions expand to. `None` means that there is no exact expansion.

mod arithmetic;
mod bits;
mod float;
mod strings;
mod vector;

use iced_x86::{Instruction, MemorySize, Mnemonic, OpKind, Register as X86};
use regraft_ir::{BinaryOperator, Condition, Fence, Operand, Operation, Register, Signal, Step, Width};

use super::operation::{self, Operands};
use crate::isa::expand::{LEFT, RIGHT, Steps};

const RAX: Register = Register::general(0);
const RCX: Register = Register::general(1);
const RDX: Register = Register::general(2);
const RSP: Register = Register::general(4);
const RBP: Register = Register::general(5);
const RSI: Register = Register::general(6);
const RDI: Register = Register::general(7);

pub fn of(instruction: &Instruction) -> Option<Vec<Step>> {
    // An instruction that names `ah` or its kin has no prefix with which to name the registers that stand in here.
    let mut plain = *instruction;
    let mut high_bytes = Vec::new();
    for (position, stand_in) in [(0, X86::R14L), (1, X86::R15L)] {
        if (X86::AH..=X86::BH).contains(&instruction.op_register(position)) {
            let whole = super::effects::neutral(instruction.op_register(position));
            plain.set_op_register(position, stand_in);
            high_bytes.push((position, whole, super::effects::neutral(stand_in)));
        }
    }
    let mut renamed = Vec::new();
    let mut steps = Steps::of(|steps| {
        renamed.extend(high_bytes.iter().map(|&(_, whole, stand_in)| (stand_in, steps.wide(RIGHT, whole, 8))));
        Expander { steps, instruction: &plain, operands: Operands(&plain) }.any()?;
        let is_written = |position| position == 0 || matches!(plain.mnemonic(), Mnemonic::Xchg | Mnemonic::Xadd);
        for &(_, whole, stand_in) in high_bytes.iter().filter(|&&(position, ..)| is_written(position)) {
            let in_place = steps.wide(LEFT, stand_in, 8);
            let merged = steps.blend(0xff00, in_place, whole);
            steps.copy(Width::W64, whole, merged);
        }
        Some(())
    })?;
    for step in &mut steps {
        let Step::Do(operation) = step else { continue };
        operation.visit_registers(|register, _| {
            *register = renamed.iter().find(|(stand_in, _)| stand_in == register).map_or(*register, |&(_, new)| new);
        });
    }
    Some(steps)
}

struct Expander<'a> {
    steps: &'a mut Steps,
    instruction: &'a Instruction,
    operands: Operands<'a>,
}

impl Expander<'_> {
    fn any(&mut self) -> Option<()> {
        use Mnemonic as M;
        let instruction = self.instruction;
        if instruction.is_string_instruction() {
            return self.string();
        }
        let names_vector =
            (0..instruction.op_count()).any(|position| instruction.op_register(position).is_vector_register());
        if names_vector || matches!(instruction.memory_size(), MemorySize::Float32 | MemorySize::Float64) {
            return self.vector();
        }
        match instruction.mnemonic() {
            M::Xchg | M::Xadd => self.exchange()?,
            M::Cmpxchg => self.compare_exchange()?,
            M::Bt | M::Bts | M::Btr | M::Btc => self.test_bit()?,
            _ if instruction.has_lock_prefix() => self.locked()?,
            M::Shl | M::Sal | M::Shr | M::Sar | M::Rol | M::Ror => self.shift()?,
            M::Shld | M::Shrd => self.double_shift()?,
            M::Mul | M::Imul | M::Mulx => self.multiply()?,
            M::Div | M::Idiv => self.divide()?,
            M::Cwd | M::Cdq | M::Cqo => self.spread_sign(),
            M::Bsf | M::Bsr | M::Tzcnt | M::Lzcnt | M::Popcnt => self.count_bits()?,
            M::Andn | M::Blsi | M::Blsr | M::Blsmsk | M::Bzhi => self.mask_bits()?,
            M::Movbe => self.move_reversed()?,
            M::Leave if instruction.code() == iced_x86::Code::Leaveq => {
                self.steps.copy(Width::W64, RSP, RBP);
                self.steps.push(Operation::Pop(RBP.into()));
            }
            M::Clc | M::Stc => self.steps.set_flag(Register::CARRY, i64::from(instruction.mnemonic() == M::Stc)),
            M::Cmc => {
                let opposite = self.steps.select(Condition::Below, Width::W32, 0, 1);
                self.steps.set_flag(Register::CARRY, opposite);
            }
            M::Mfence | M::Lfence | M::Sfence => self.steps.push(Operation::Fence(Fence::All)),
            M::Int3 => self.steps.fault(Signal::Trap),
            M::Hlt => self.steps.fault(Signal::Segmentation),
            M::Ud1 | M::Ud2 => self.steps.fault(Signal::Illegal),
            M::Rdfsbase if instruction.code() == iced_x86::Code::Rdfsbase_r64 => {
                self.steps.push(Operation::ThreadIdentity(self.operands.register(0)?));
            }
            M::Vzeroupper => self.clear_upper_vectors(),
            M::Pause | M::Prefetchnta | M::Prefetcht0 | M::Prefetcht1 | M::Prefetcht2 | M::Prefetchw => {}
            _ => self.steps.push(operation::of(instruction)?),
        }
        Some(())
    }

    /// The first operand, and its width.
    fn destination(&self) -> Option<(Operand, Width)> {
        Some((self.operands.get(0)?, self.operands.width(0)?))
    }

    /// Replaces the first operand with what `change` makes of it, and gives its old value.
    fn change(&mut self, change: impl FnOnce(&mut Steps, Register) -> Option<Register>) -> Option<Register> {
        let (to, width) = self.destination()?;
        let is_locked = self.instruction.has_lock_prefix() || self.instruction.mnemonic() == Mnemonic::Xchg;
        if let (Operand::Memory(memory), true) = (to, is_locked) {
            return self.steps.atomically(width, memory, change);
        }
        let old = self.steps.value(width, to);
        let new = change(self.steps, old)?;
        self.steps.copy(width, to, new);
        Some(old)
    }

    fn locked(&mut self) -> Option<()> {
        let mut unlocked = *self.instruction;
        unlocked.set_has_lock_prefix(false);
        let mut operation = operation::of(&unlocked).filter(|_| unlocked.op0_kind() == OpKind::Memory)?;
        // A second attempt must not see the carry of the first.
        let carry = self.steps.select(Condition::Below, Width::W32, 1, 0);
        self.change(|steps, old| {
            let new = steps.value(Width::W64, old);
            operation.visit_memory(|operand| *operand = new.into());
            if matches!(unlocked.mnemonic(), Mnemonic::Adc | Mnemonic::Sbb) {
                steps.set_flag(Register::CARRY, carry);
            }
            steps.push(operation);
            Some(new)
        })?;
        Some(())
    }

    fn exchange(&mut self) -> Option<()> {
        let ((first, width), second) = (self.destination()?, self.operands.register(1)?);
        let adds = self.instruction.mnemonic() == Mnemonic::Xadd;
        let old = self.change(|steps, old| {
            let new = steps.value(width, second);
            if adds {
                let (to, left, flags) = (new.into(), old.into(), regraft_ir::Flags::Set);
                steps.push(Operation::Binary { operator: BinaryOperator::Add, width, to, left, right: to, flags });
            }
            Some(new)
        })?;
        if first != second.into() {
            self.steps.copy(width, second, old);
        }
        Some(())
    }

    fn compare_exchange(&mut self) -> Option<()> {
        let (Operand::Memory(memory), width) = self.destination()? else { return None };
        let old = self.steps.compare_exchange(width, memory, RAX, self.operands.register(1)?);
        self.steps.compare(width, RAX, old);
        let failed = self.steps.value(Width::W64, RAX);
        self.steps.copy(width, failed, old);
        let result = self.steps.select(Condition::Equal, Width::W64, RAX, failed);
        self.steps.copy(Width::W64, RAX, result);
        Some(())
    }
}
