//! AArch64. A branch reaches 128 MiB, so far ones need veneers, and added code needs scratch registers for addresses.

mod branch;
mod emulate;
mod encode;
mod erratum;
mod field;
mod find_object;
mod memory;
mod probe;
mod relocate;
mod scalar;
mod scratch;
mod veneer;
mod words;

use object::elf;
use regraft_ir::{Address, Counters, Flow, JumpTable, Operation, Register, Shifted, Target, Test};

use crate::assembler::Assembler;
use crate::error::Unencodable;
use crate::isa::{
    BranchForm, Candidates, Constants, ElfTypes, FieldKind, JumpBytes, JumpSizes, LiveAfter, Machine, Site, Veneers,
};

pub struct Aarch64 {
    /// How far a branch may go without a veneer. Tests shorten it.
    pub(crate) reach: u64,
}

pub static AARCH64: Aarch64 = Aarch64 { reach: (128 << 20) - 4 };

const CONSTANTS: Constants = Constants {
    jump: branch::JUMP,
    call: branch::CALL,
    jump_sizes: JumpSizes { long: 4, short: None, prefixes: &[] },
    trap_byte: 0,
    temporaries: [Register::general(9), Register::general(10)],
    elf: ElfTypes {
        architecture: object::Architecture::Aarch64,
        absolute_64: elf::R_AARCH64_ABS64,
        pc_relative_32: elf::R_AARCH64_PREL32,
        relative: elf::R_AARCH64_RELATIVE,
        jump_slot: elf::R_AARCH64_JUMP_SLOT,
    },
};

/// Whether a logical instruction can hold the constant.
pub fn is_bit_mask(value: u64, width: regraft_ir::Width) -> bool {
    words::bit_mask(value, width).is_some()
}

fn first_word(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_le_bytes)
}

impl Machine for Aarch64 {
    fn constants(&self) -> &'static Constants {
        &CONSTANTS
    }

    fn jump(&self, from: Address, to: Address, _: u64) -> Option<JumpBytes> {
        Some(JumpBytes::from_slice(&branch::word(branch::JUMP, to.relative_to(from))?.to_le_bytes()))
    }

    fn mark_before_jump(&self, old: &[u8]) -> &'static [u8] {
        const PACIASP: u32 = 0xd503_233f;
        const PACIBSP: u32 = 0xd503_237f;
        const MARK: [u8; 4] = words::BTI_C.to_le_bytes();
        if matches!(first_word(old), Some(PACIASP | PACIBSP)) { &MARK } else { &[] }
    }

    fn veneers(&self) -> Option<&dyn Veneers> {
        Some(self)
    }

    fn fill(&self, bytes: &mut Vec<u8>, size: usize) {
        bytes.extend(words::NOP.to_le_bytes().into_iter().cycle().take(size));
    }

    fn branch_form(&self, test: Test) -> Option<BranchForm> {
        branch::of_test(test)
    }

    fn lifted_branch_form(&self, bytes: &[u8]) -> Option<BranchForm> {
        branch::of_word(first_word(bytes)?)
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
        // The last instruction gets a distance of zero.
        let size = branch::size(form, i32::MAX.into());
        branch::write(&mut code.bytes, form, size, i64::from(size) - 4);
        code.field(4, field::BRANCH, to);
    }

    /// No unwinder reads AArch64 code.
    fn mark_inner_jump(&self, _: &mut Assembler) {}

    fn can_emulate_call(&self, bytes: &[u8]) -> bool {
        first_word(bytes).is_some_and(emulate::is_possible)
    }

    fn leave_return_address(&self, code: &mut Assembler, back: Target) {
        emulate::leave_return_address(code, back);
    }

    fn emulate_indirect_call(&self, code: &mut Assembler, bytes: &[u8], _: Option<Target>, back: Target) -> Option<()> {
        emulate::indirect_call(code, first_word(bytes)?, back)
    }

    fn relocate(
        &self,
        code: &mut Assembler,
        bytes: &[u8],
        target: Target,
        live: LiveAfter<'_>,
    ) -> Result<(), Unencodable> {
        let word = first_word(bytes).ok_or_else(|| Unencodable::Bytes(bytes.to_vec()))?;
        relocate::operand(code, word, target, live)
    }

    fn restate(&self, code: &mut Assembler, bytes: &[u8], target: Target) -> Option<()> {
        field::put_address(code, u32::from_le_bytes(*bytes.first_chunk()?) & 31, target);
        Some(())
    }

    fn risky_at_page_end(&self, code: &[u8]) -> Vec<u32> {
        erratum::sequences(code)
    }

    /// Tables are never copied. Going through a jump in the old code takes fewer instructions than reaching a copy
    /// would, so the reader makes labels of a table's targets.
    fn use_table(
        &self,
        _: &mut Assembler,
        bytes: &[u8],
        _: Flow,
        _: (Target, &JumpTable),
        _: LiveAfter<'_>,
    ) -> Result<(), Unencodable> {
        Err(Unencodable::Bytes(bytes.to_vec()))
    }

    fn operation(
        &self,
        code: &mut Assembler,
        operation: &Operation,
        target: Option<Target>,
    ) -> Result<(), Unencodable> {
        encode::operation(code, operation, target).ok_or(Unencodable::Operation(*operation))
    }

    fn increment(&self, code: &mut Assembler, counters: &Counters, counter: Target, site: Site) {
        (if counters.uses_lse { probe::increment_with_lse } else { probe::increment })(code, counter, site.live);
    }

    fn counts_with_registers(&self) -> bool {
        true
    }

    fn flag(&self, code: &mut Assembler, byte: Target, live: LiveAfter<'_>) {
        probe::flag(code, byte, live());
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

    /// No access lies away from its operand.
    fn count_elements(&self, _: &mut Assembler, _: Shifted, _: u8) -> Option<()> {
        None
    }

    fn check_thread(&self, code: &mut Assembler, counters: &Counters, site: Site) {
        probe::check_thread(code, counters, site.live);
    }

    fn check_thread_again(&self, code: &mut Assembler, counters: &Counters, site: Site, _: bool) {
        self.check_thread(code, counters, site);
    }

    /// Threads share their counters, so a check is a single load.
    fn set_cookie(&self, _: &mut Assembler, _: bool) {}

    /// Every increment is atomic already.
    fn as_atomic_increment(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn fill_field(&self, bytes: &mut [u8], kind: FieldKind, place: Address, value: Address) -> Option<()> {
        let word = bytes.first_chunk_mut()?;
        *word = field::filled(u32::from_le_bytes(*word), kind, place, value)?.to_le_bytes();
        Some(())
    }

    fn field_relocation(&self, bytes: &[u8], kind: FieldKind) -> (elf::RelocationType, i64) {
        let relocation = match kind {
            field::BRANCH if first_word(bytes) == Some(branch::CALL.0) => elf::R_AARCH64_CALL26,
            field::BRANCH => elf::R_AARCH64_JUMP26,
            field::PAGE => elf::R_AARCH64_ADR_PREL_PG_HI21,
            field::OFFSET => elf::R_AARCH64_ADD_ABS_LO12_NC,
            _ => elf::R_AARCH64_LDST64_ABS_LO12_NC,
        };
        (relocation, 0)
    }

    fn find_object_calls<'a>(&self, code: &'a [u8]) -> Candidates<'a> {
        super::find_object::scan(code, 4, find_object::recognise)
    }
}
