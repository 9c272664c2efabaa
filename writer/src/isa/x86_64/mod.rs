//! x86-64. Every reference reaches 2 GiB, but instructions may be shorter than the jump that must replace them.

mod branch;
mod emit;
mod emulate;
mod encode;
mod find_object;
mod mapped;
mod probe;
mod relocate;
mod scalar;
mod shift;

use object::elf;
use regraft_ir::{Address, Counters, Flow, JumpTable, Operation, Register, RegisterSet, Shifted, Target, Test};
use smallvec::SmallVec;

use crate::assembler::Assembler;
use crate::error::Unencodable;
use crate::isa::{
    BranchForm, Candidates, Constants, ElfTypes, FieldKind, JumpSizes, LiveAfter, Machine, Site, Veneers,
};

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
    trap_byte: 0xcc,
    temporaries: [Register::general(0), Register::general(11)],
    elf: ElfTypes {
        architecture: object::Architecture::X86_64,
        absolute_64: elf::R_X86_64_64,
        pc_relative_32: elf::R_X86_64_PC32,
        relative: elf::R_X86_64_RELATIVE,
        jump_slot: elf::R_X86_64_JUMP_SLOT,
    },
};

impl Machine for X86 {
    fn constants(&self) -> &'static Constants {
        &CONSTANTS
    }

    fn jump(&self, from: Address, to: Address, size: u64) -> Option<SmallVec<[u8; 8]>> {
        let distance = to.relative_to(from);
        i32::try_from(distance - size as i64).ok()?;
        let mut bytes = Vec::with_capacity(size as usize);
        branch::write(&mut bytes, branch::JUMP, size as u8, distance);
        Some(SmallVec::from_slice(&bytes))
    }

    fn mark_before_jump(&self, _: &[u8]) -> &'static [u8] {
        &[]
    }

    fn veneers(&self) -> Option<&dyn Veneers> {
        None
    }

    fn fill(&self, bytes: &mut Vec<u8>, mut size: usize) {
        while size > 0 {
            let nop = NOPS[size.min(NOPS.len()) - 1];
            bytes.extend_from_slice(nop);
            size -= nop.len();
        }
    }

    fn branch_form(&self, test: Test) -> Option<BranchForm> {
        branch::of_test(test)
    }

    fn lifted_branch_form(&self, bytes: &[u8]) -> Option<BranchForm> {
        branch::of_bytes(bytes)
    }

    fn inverted(&self, form: BranchForm) -> Option<BranchForm> {
        branch::inverted(form)
    }

    fn branch_size(&self, form: BranchForm, distance: i64) -> u8 {
        branch::size(form, distance)
    }

    fn write_branch(&self, bytes: &mut Vec<u8>, form: BranchForm, size: u8, distance: i64) {
        branch::write(bytes, form, size, distance);
    }

    fn far_branch(&self, code: &mut Assembler, form: BranchForm, to: Target) {
        branch::write(&mut code.bytes, form, branch::size(form, i32::MAX.into()), 0);
        code.field(4, relative(0), to);
    }

    fn mark_inner_jump(&self, code: &mut Assembler) {
        /// A direct jump ignores it.
        const SEGMENT_PREFIX: u8 = 0x3e;
        code.put(&[SEGMENT_PREFIX]);
    }

    fn can_emulate_call(&self, bytes: &[u8]) -> bool {
        emulate::is_possible(bytes)
    }

    fn leave_return_address(&self, code: &mut Assembler, back: Target) {
        emulate::leave_return_address(code, back);
    }

    fn emulate_indirect_call(
        &self,
        code: &mut Assembler,
        bytes: &[u8],
        operand: Option<Target>,
        back: Target,
    ) -> Option<()> {
        emulate::indirect_call(code, bytes, operand, back)
    }

    fn relocate(
        &self,
        code: &mut Assembler,
        bytes: &[u8],
        target: Target,
        _: LiveAfter<'_>,
    ) -> Result<(), Unencodable> {
        let copied = match self.in_mapping(target) {
            Some((mapped, offset)) => mapped.relocate(code, bytes, offset),
            None => relocate::operand(code, bytes, target),
        };
        copied.ok_or_else(|| Unencodable::Bytes(bytes.to_vec()))
    }

    fn restate(&self, code: &mut Assembler, bytes: &[u8], target: Target) -> Option<()> {
        relocate::operand(code, bytes, target).or_else(|| relocate::immediate(code, bytes, target))
    }

    fn risky_at_page_end(&self, _: &[u8]) -> Vec<u32> {
        Vec::new()
    }

    fn use_table(
        &self,
        code: &mut Assembler,
        bytes: &[u8],
        flow: Flow,
        table: (Target, &JumpTable),
        live: LiveAfter<'_>,
    ) -> Result<(), Unencodable> {
        relocate::table(code, bytes, flow, table, live).ok_or_else(|| Unencodable::Bytes(bytes.to_vec()))
    }

    fn operation(
        &self,
        code: &mut Assembler,
        operation: &Operation,
        target: Option<Target>,
    ) -> Result<(), Unencodable> {
        let encoded = match target.and_then(|target| self.in_mapping(target)) {
            Some((mapped, offset)) => {
                let mut direct = Assembler::default();
                encode::operation(&mut direct, operation, target)
                    .and_then(|()| mapped.relocate_among(code, &direct.bytes, offset))
            }
            None => encode::operation(code, operation, target),
        };
        encoded.ok_or(Unencodable::Operation(*operation))
    }

    fn increment(&self, code: &mut Assembler, counters: &Counters, counter: Target, site: Site) {
        match self.in_mapping(counter) {
            Some((mapped, offset)) => mapped.increment(code, counters.sharing, offset, site.live),
            None => probe::increment(code, counters.sharing, counter, site),
        }
    }

    fn counts_with_registers(&self) -> bool {
        self.mapped.is_some()
    }

    fn flag(&self, code: &mut Assembler, byte: Target, live: LiveAfter<'_>) {
        match self.in_mapping(byte) {
            Some((mapped, offset)) => mapped.flag(code, offset, live()),
            None => probe::flag(code, byte),
        }
    }

    fn read_flags(&self, code: &mut Assembler, to: Register) {
        probe::read_flags(code, to);
    }

    fn write_flags(&self, code: &mut Assembler, from: Register) {
        probe::write_flags(code, from);
    }

    fn read_vector(&self, code: &mut Assembler, to: Register, from: Register) {
        probe::read_vector(code, to, from);
    }

    fn count_elements(&self, code: &mut Assembler, shifted: Shifted, element_bytes: u8) -> Option<()> {
        shift::count_elements(code, shifted, element_bytes)
    }

    fn check_thread(&self, code: &mut Assembler, counters: &Counters, site: Site) {
        match &self.mapped {
            Some(mapped) => mapped.check_thread(code, counters, site.live, false),
            None => probe::check_thread(code, counters, counters.attach, site),
        }
    }

    fn as_atomic_increment(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        bytes.starts_with(&THREAD_INCREMENT).then(|| [&[LOCK], &bytes[1..]].concat())
    }

    fn set_cookie(&self, code: &mut Assembler, is_return: bool) {
        if self.mapped.is_none() {
            probe::set_cookie(code, is_return);
        }
    }

    fn check_thread_again(&self, code: &mut Assembler, counters: &Counters, site: Site, expects_cookie: bool) {
        match &self.mapped {
            Some(mapped) => mapped.check_thread(code, counters, site.live, true),
            None if expects_cookie && !site.live.intersects(RegisterSet::FLAGS) => {
                probe::check_without_cookie(code, counters.attach_again);
            }
            None => probe::check_thread(code, counters, counters.attach_again, site),
        }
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

    fn field_relocation(&self, _: &[u8], FieldKind(trailing_bytes): FieldKind) -> (elf::RelocationType, i64) {
        (elf::R_X86_64_PC32, -4 - i64::from(trailing_bytes))
    }

    fn find_object_calls<'a>(&self, code: &'a [u8]) -> Candidates<'a> {
        super::find_object::scan(code, 1, find_object::recognise)
    }
}
