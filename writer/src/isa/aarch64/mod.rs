//! AArch64. A branch reaches 128 MiB, so far ones need veneers, and added code needs scratch registers for addresses.

mod branch;
mod encode;
mod erratum;
mod field;
mod find_object;
mod memory;
mod probe;
mod relocate;
mod scalar;
mod scratch;
pub(crate) mod words;

use object::elf;
use regraft_ir::{Address, Flow, JumpTable, Operation, Register, Target};

use crate::assembler::Assembler;
use crate::error::{Encoded, Unencodable};
use crate::isa::{Constants, ElfTypes, FieldKind, JumpSizes, Lifted, Machine, Veneers};

pub struct Aarch64 {
    /// How far a branch may go without a veneer. Tests shorten it.
    pub(crate) reach: u64,
}

pub static AARCH64: Aarch64 = Aarch64 { reach: branch::VENEERS.reach };

const PACIASP: u32 = 0xd503_233f;
const PACIBSP: u32 = 0xd503_237f;
const CALL_MARK: [u8; 4] = words::BTI_C.to_le_bytes();

const CONSTANTS: Constants = Constants {
    jump: branch::JUMP,
    call: branch::CALL,
    jump_sizes: JumpSizes { long: 4, short: None, prefixes: &[] },
    inner_jump_mark: &[],
    trap_byte: 0,
    recognise_find_object: find_object::recognise,
    temporaries: [Register::general(9), Register::general(10)],
    mark_before_jump: |old| if matches!(first_word(old), Some(PACIASP | PACIBSP)) { &CALL_MARK } else { &[] },
    risky_at_page_end: erratum::sequences,
    elf: ElfTypes {
        architecture: object::Architecture::Aarch64,
        absolute_64: elf::R_AARCH64_ABS64,
        pc_relative_32: elf::R_AARCH64_PREL32,
        relative: elf::R_AARCH64_RELATIVE,
        jump_slot: elf::R_AARCH64_JUMP_SLOT,
        of_field: |bytes, kind| match kind {
            field::BRANCH if first_word(bytes) == Some(branch::CALL.0) => (elf::R_AARCH64_CALL26, 0),
            field::BRANCH => (elf::R_AARCH64_JUMP26, 0),
            field::PAGE => (elf::R_AARCH64_ADR_PREL_PG_HI21, 0),
            field::OFFSET => (elf::R_AARCH64_ADD_ABS_LO12_NC, 0),
            _ => (elf::R_AARCH64_LDST64_ABS_LO12_NC, 0),
        },
    },
};

fn first_word(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_le_bytes)
}

impl Machine for Aarch64 {
    fn constants(&self) -> &'static Constants {
        &CONSTANTS
    }

    fn veneers(&self) -> Option<Veneers> {
        Some(Veneers { reach: self.reach, ..branch::VENEERS })
    }

    fn fill(&self, bytes: &mut Vec<u8>, size: usize) {
        bytes.extend(words::NOP.to_le_bytes().into_iter().cycle().take(size));
    }

    fn relocate(&self, code: &mut Assembler, Lifted { bytes, target, live }: Lifted<'_>) -> Encoded {
        relocate::operand(code, first_word(bytes).ok_or_else(|| Unencodable::Bytes(bytes.to_vec()))?, target, live)
    }

    /// Tables are never copied. Going through a jump in the old code takes fewer instructions than reaching a copy
    /// would, so the reader makes labels of a table's targets.
    fn use_table(&self, _: &mut Assembler, _: Lifted<'_>, _: Flow, _: &JumpTable) -> Option<()> {
        None
    }

    fn restate(&self, code: &mut Assembler, bytes: &[u8], target: Target) -> Option<()> {
        field::put_address(code, first_word(bytes)? & 31, target);
        Some(())
    }

    fn operation(&self, code: &mut Assembler, operation: &Operation, target: Option<Target>) -> Encoded {
        encode::operation(code, operation, target).ok_or(Unencodable::Operation(*operation))
    }

    fn fill_field(&self, bytes: &mut [u8], kind: FieldKind, place: Address, value: Address) -> Option<()> {
        let word = bytes.first_chunk_mut()?;
        *word = field::filled(u32::from_le_bytes(*word), kind, place, value)?.to_le_bytes();
        Some(())
    }
}
