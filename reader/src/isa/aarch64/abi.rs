//! The AArch64 table.

use object::elf;

use super::word::Word;
use super::{Aarch64Decoder, patterns};
use crate::isa::{ElfAbi, InstructionSet, LinuxAbi, SavedRegisters};

const IN_ORDER: SavedRegisters = SavedRegisters {
    general: &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29,
        30, 31,
    ],
    program_counter: 32,
};

pub static INSTRUCTION_SET: InstructionSet = InstructionSet {
    decoder: |start, bytes| Box::new(Aarch64Decoder::new(start, bytes)),
    reports_constants: false,
    // A jump fits at every label, and a table's copy takes more instructions to reach.
    copies_jump_tables: false,
    program_counter_column: 32,
    unsigned_address_bits: Some((1 << 48) - 1),
    patterns: patterns::PATTERNS,
    elf: ElfAbi {
        no_relocation: elf::R_AARCH64_NONE,
        relative: elf::R_AARCH64_RELATIVE,
        resolved: elf::R_AARCH64_IRELATIVE,
        slots: [elf::R_AARCH64_GLOB_DAT, elf::R_AARCH64_JUMP_SLOT],
        absolute: elf::R_AARCH64_ABS64,
        copy: elf::R_AARCH64_COPY,
        thread_offset: elf::R_AARCH64_TLS_TPREL,
        slots_ignore_addend: false,
        // musl does not.
        always_runs_init: false,
        thread_storage_offset: |_, alignment| 16u64.checked_next_multiple_of(alignment),
    },
    linux: LinuxAbi {
        register_names: "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 x20 x21 x22 x23 x24 x25 \
                         x26 x27 x28 x29 x30 sp pc pstate",
        register_set: IN_ORDER,
        thread_pointer_word: None,
        // `mov x8, 139; svc 0`
        signal_return: b"\x68\x11\x80\xd2\x01\0\0\xd4",
        signal_frame_offset: 312,
        signal_frame: IN_ORDER,
        context_program_counter: 0x1b8,
        system_call: b"\x01\0\0\xd4",
        // `mov x8, number`
        load_number: |number| (0xd280_0008 | number << 5).to_le_bytes().into(),
        // `mov w8, w0`
        copy_number: b"\xe8\x03\x00\x2a",
        mlockall: 230,
        prctl: 167,
        seccomp: 277,
        // `mrs x0, tpidr_el0; sub x0, x0, offset`
        musl_errno_offset: |code| {
            let [first, second] = code.as_chunks().0.first_chunk()?.map(|bytes| Word(u32::from_le_bytes(bytes)));
            (first.0 == 0xd53b_d040 && second.is(0xffc0_03ff, 0xd100_0000)).then(|| -i64::from(second.bits(21, 10)))
        },
    },
};
