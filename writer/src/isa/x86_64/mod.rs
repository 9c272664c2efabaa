//! x86-64. Every reference reaches 2 GiB, but instructions may be shorter than the jump that must replace them.

mod branch;
mod encode;
mod find_object;
mod mapped;
mod probe;
mod relocate;
mod scalar;

use object::elf;
use regraft_ir::{Address, Flow, JumpTable, Operation, Register, Target};

use crate::assembler::Assembler;
use crate::error::{Encoded, Unencodable};
use crate::isa::{Constants, ElfTypes, FieldKind, JumpSizes, Lifted, Machine, Veneers};

use encode::Writer;
pub use mapped::Mapped;
pub use probe::{GS, LOCK, THREAD_INCREMENT};

pub struct X86 {
    /// Present if the counters are not where the linker puts them.
    pub mapped: Option<Mapped>,
}

impl X86 {
    fn in_mapping(&self, target: Target) -> Option<(&Mapped, i32)> {
        self.mapped.as_ref().and_then(|mapped| Some((mapped, mapped.offset(target)?)))
    }
}

/// 32 bits, relative to the end of an instruction that has this many more bytes after the field.
const fn relative(trailing_bytes: usize) -> FieldKind {
    FieldKind(trailing_bytes as u8)
}

/// A 32-bit displacement that the value is added to.
const ADDED: FieldKind = FieldKind(u8::MAX);

/// The forms that Intel's and AMD's manuals recommend, by length.
const NOPS: [&[u8]; 10] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0x00],
    &[0x0f, 0x1f, 0x40, 0x00],
    &[0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00],
    &[0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
    &[0x66, 0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
    &[0x66, 0x2e, 0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
];

const CONSTANTS: Constants = Constants {
    jump: branch::JUMP,
    call: branch::CALL,
    jump_sizes: JumpSizes {
        long: 5,
        short: Some((2, 127)),
        // `nop`, REX, `bnd`, and two segments.
        prefixes: b"\x90\x48\x40\x41\x42\x43\x44\x45\x46\x47\x49\x4a\x4b\x4c\x4d\x4e\x4f\xf2\x2e\x3e",
    },
    // A direct jump ignores a segment prefix.
    inner_jump_mark: &[0x3e],
    trap_byte: 0xcc,
    recognise_find_object: find_object::recognise,
    temporaries: [Register::general(0), Register::general(11)],
    mark_before_jump: |_| &[],
    risky_at_page_end: |_| Vec::new(),
    elf: ElfTypes {
        architecture: object::Architecture::X86_64,
        absolute_64: elf::R_X86_64_64,
        pc_relative_32: elf::R_X86_64_PC32,
        relative: elf::R_X86_64_RELATIVE,
        jump_slot: elf::R_X86_64_JUMP_SLOT,
        of_field: |_, FieldKind(trailing_bytes)| (elf::R_X86_64_PC32, -4 - i64::from(trailing_bytes)),
    },
};

impl Machine for X86 {
    fn constants(&self) -> &'static Constants {
        &CONSTANTS
    }

    fn veneers(&self) -> Option<Veneers> {
        None
    }

    fn fill(&self, bytes: &mut Vec<u8>, mut size: usize) {
        while size > 0 {
            let nop = NOPS[size.min(NOPS.len()) - 1];
            bytes.extend_from_slice(nop);
            size -= nop.len();
        }
    }

    fn relocate(&self, code: &mut Assembler, Lifted { bytes, target, .. }: Lifted<'_>) -> Encoded {
        let copied = match self.in_mapping(target) {
            Some((mapped, offset)) => mapped.relocate(code, bytes, offset),
            None => relocate::operand(code, bytes, target),
        };
        copied.ok_or_else(|| Unencodable::Bytes(bytes.to_vec()))
    }

    fn restate(&self, code: &mut Assembler, bytes: &[u8], target: Target) -> Option<()> {
        relocate::operand(code, bytes, target).or_else(|| relocate::immediate(code, bytes, target))
    }

    fn use_table(&self, code: &mut Assembler, instruction: Lifted<'_>, flow: Flow, table: &JumpTable) -> Option<()> {
        relocate::table(code, instruction, flow, table)
    }

    fn operation(&self, code: &mut Assembler, operation: &Operation, target: Option<Target>) -> Encoded {
        let encoded = match target.and_then(|target| self.in_mapping(target)) {
            Some((mapped, offset)) => {
                let mut direct = Assembler::default();
                let encoded = Writer { code: &mut direct, target }.operation(operation);
                encoded.and_then(|()| mapped.relocate_among(code, &direct.bytes, offset))
            }
            None => Writer { code, target }.operation(operation),
        };
        encoded.ok_or(Unencodable::Operation(*operation))
    }

    fn fill_field(&self, bytes: &mut [u8], kind: FieldKind, place: Address, value: Address) -> Option<()> {
        let field = bytes.first_chunk_mut()?;
        let number = match kind {
            ADDED => value.offset(i32::from_le_bytes(*field).into()).0 as i64,
            FieldKind(trailing_bytes) => value.relative_to(place + 4 + trailing_bytes.into()),
        };
        *field = i32::try_from(number).ok()?.to_le_bytes();
        Some(())
    }
}
