//! The memory that an instruction touches.

use regraft_ir::{Base, Extension, Index, Memory, Operand, Operation, Target, Value};

use super::Instruction;
use crate::api::values::AccessValue;

/// One read or write of memory by an instruction.
///
/// ```
/// let program = regraft::Program::open("/usr/bin/bash")?;
/// let accesses = program.procedure("xmalloc")?.instructions().flat_map(|it| it.accesses().unwrap_or_default());
/// assert!(accesses.filter(|access| access.writes()).any(|access| access.size() == Some(8)));
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Access<'p> {
    instruction: Instruction<'p>,
    access: regraft_ir::Access,
}

impl<'p> Instruction<'p> {
    /// Its reads and writes of memory, those of pushes, pops, calls and returns too.
    ///
    /// `None` means that it touches memory in a way that one address and width cannot describe, as a gather does.
    pub fn accesses(self) -> Option<Vec<Access<'p>>> {
        let body = self.procedure.body();
        let is_made = matches!(body.form(self.id), regraft_ir::Form::Made(_)) && body.encoding(self.id).is_none();
        let accesses = match self.address() {
            _ if !self.reads_memory() && !self.writes_memory() => Vec::new(),
            Some(address) if !is_made => self.procedure.component.state().source()?.accesses(address)?,
            _ => vec![self.access_of_operation()?],
        };
        Some(accesses.into_iter().map(|access| Access { instruction: self, access }).collect())
    }

    fn access_of_operation(self) -> Option<regraft_ir::Access> {
        let (operation, convention) = (self.ir_operation(), self.procedure.component.ir_architecture().convention());
        let (stack, slot) = (convention.stack_pointer, i64::from(convention.stack_slot));
        let (memory, bytes) = match (operation, operation.accessed_memory()) {
            (Operation::Push(Operand::Register(_) | Operand::Immediate(_)) | Operation::Call, _) => {
                (Memory::at(stack, -slot), 8)
            }
            (Operation::Pop(Operand::Register(_)) | Operation::Return, _) => (Memory::at(stack, 0), 8),
            (Operation::Extend { extension, .. }, memory) => (memory?, extension.from.bytes()),
            (_, memory) => (memory?, crate::api::edit::width_of(&operation)?.bytes()),
        };
        let (reads, writes) = (self.reads_memory(), self.writes_memory());
        Some(regraft_ir::Access { memory, bytes: bytes as u32, repeats: None, shifted: None, reads, writes })
    }
}

impl<'p> Access<'p> {
    /// The instruction that makes it.
    pub fn instruction(self) -> Instruction<'p> {
        self.instruction
    }

    /// Whether it may read.
    pub fn reads(self) -> bool {
        self.access.reads
    }

    /// Whether it may write.
    pub fn writes(self) -> bool {
        self.access.writes
    }

    /// Its operand, in terms of the registers before the instruction. [`address`](Self::address) may lie elsewhere.
    pub fn memory(self) -> crate::api::code::Memory {
        crate::api::code::Memory::from_ir(self.access.memory)
    }

    /// How many bytes it touches, unless that depends on a register.
    pub fn size(self) -> Option<u64> {
        self.access.repeats.is_none().then_some(self.access.bytes.into())
    }

    /// Its lowest address, to pass to a probe. That follows the direction of a string instruction, and the index of `bts`.
    pub fn address(self) -> AccessValue<'p> {
        let target = self.instruction.procedure.body().target(self.instruction.id);
        let target =
            target.filter(|target| self.access.memory.base == Base::Target && !matches!(target, Target::Table(_)));
        let regraft_ir::Access { memory, shifted, bytes, .. } = self.access;
        let value =
            shifted.map_or(Value::Address(memory, target), |it| Value::ShiftedAddress(memory, target, it, bytes as u8));
        AccessValue { instruction: self.instruction, value }
    }

    /// Its width in bytes, to pass to a probe. For a repeated string instruction it covers all the rounds.
    pub fn width(self) -> AccessValue<'p> {
        let value = self.access.repeats.map_or(Value::Constant(self.access.bytes.into()), |register| {
            let index = Some(Index { register, extension: Extension::NONE, shift: self.access.bytes.ilog2() as u8 });
            Value::Address(Memory { base: Base::None, index, displacement: 0 }, None)
        });
        AccessValue { instruction: self.instruction, value }
    }
}
