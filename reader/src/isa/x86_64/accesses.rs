//! The memory that an x86-64 instruction touches.

use iced_x86::{CodeSize, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register as X86, UsedMemory};
use regraft_ir::{Access, Memory, Shifted};

use super::effects::{neutral, reads, writes};

pub fn of(instruction: &Instruction) -> Option<Vec<Access>> {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(instruction).used_memory().iter();
    used.filter(|used| reads(used.access()) || writes(used.access())).map(|used| access(instruction, used)).collect()
}

fn access(instruction: &Instruction, used: &UsedMemory) -> Option<Access> {
    let is_repeated =
        instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix());
    // A repeated comparison stops where the data says.
    if used.address_size() != CodeSize::Code64 || (is_repeated && instruction.rflags_modified() != 0) {
        return None;
    }
    let bytes = if is_repeated { instruction.memory_size() } else { used.memory_size() }.size() as u32;
    let (memory, repeats) = (memory(instruction, used)?, is_repeated.then(|| neutral(X86::RCX)));
    let tests_bit = matches!(instruction.mnemonic(), Mnemonic::Bt | Mnemonic::Btc | Mnemonic::Btr | Mnemonic::Bts);
    let bit = (tests_bit && instruction.op1_kind() == OpKind::Register).then(|| neutral(instruction.op1_register()));
    let shifted = repeats.map(Shifted::IfBackward).or(bit.map(Shifted::ByBit));
    let (reads, writes) = (reads(used.access()), writes(used.access()));
    (bytes != 0).then_some(Access { memory, bytes, repeats, shifted, reads, writes })
}

fn memory(instruction: &Instruction, used: &UsedMemory) -> Option<Memory> {
    let (base, index) = match (used.segment(), used.base(), used.index()) {
        // The thread's storage is the base, so an offset into it becomes the index.
        (X86::FS, offset, X86::None) => (X86::None, (offset, 1)),
        (_, X86::None, X86::None) if instruction.is_ip_rel_memory_operand() => (X86::RIP, (X86::None, 1)),
        (_, base, index) => (base, (index, used.scale())),
    };
    super::operation::memory(used.segment(), base, index, used.displacement())
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions};
    use regraft_ir::Register;

    use super::*;

    fn stores(bytes: &[u8]) -> Option<Vec<(Memory, u32, Option<Register>)>> {
        let all = of(&Decoder::new(64, bytes, DecoderOptions::NONE).decode())?;
        Some(all.iter().filter(|access| access.writes).map(|it| (it.memory, it.bytes, it.repeats)).collect())
    }

    #[test]
    fn hidden_and_repeated_stores_are_found() {
        let [rcx, rsp, rdi] = [1, 4, 7].map(Register::general);
        assert_eq!(stores(&[0x55]), Some(vec![(Memory::at(rsp, -8), 8, None)]), "push rbp");
        assert_eq!(stores(&[0xf3, 0x48, 0xa5]), Some(vec![(Memory::at(rdi, 0), 8, Some(rcx))]), "rep movsq");
        assert_eq!(stores(&[0x0f, 0x11, 0x05, 1, 0, 0, 0]), Some(vec![(Memory::TARGET, 16, None)]), "movups");
        assert_eq!(stores(&[0x62, 0xf2, 0x7d, 0x49, 0xa0, 0x04, 0x8f]), None, "vpscatterdd");
    }
}
