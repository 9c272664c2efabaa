//! The x86-64 table.

use object::elf;

use super::{X86Decoder, patterns};
use crate::isa::{ElfAbi, InstructionSet, LinuxAbi, SavedRegisters};

pub static INSTRUCTION_SET: InstructionSet = InstructionSet {
    decoder: |start, bytes| Box::new(X86Decoder::new(start, bytes)),
    reports_constants: true,
    copies_jump_tables: true,
    program_counter_column: 16,
    unsigned_address_bits: None,
    patterns: patterns::PATTERNS,
    elf: ElfAbi {
        no_relocation: elf::R_X86_64_NONE,
        relative: elf::R_X86_64_RELATIVE,
        resolved: elf::R_X86_64_IRELATIVE,
        slots: [elf::R_X86_64_GLOB_DAT, elf::R_X86_64_JUMP_SLOT],
        absolute: elf::R_X86_64_64,
        copy: elf::R_X86_64_COPY,
        thread_offset: elf::R_X86_64_TPOFF64,
        slots_ignore_addend: true,
        always_runs_init: true,
        thread_storage_offset: |size, alignment| size.checked_next_multiple_of(alignment).map(u64::wrapping_neg),
    },
    linux: LinuxAbi {
        register_names: "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss \
                         fs_base gs_base",
        register_set: SavedRegisters {
            general: &[10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0],
            program_counter: 16,
        },
        thread_pointer_word: Some(21),
        // `mov rax, 15; syscall`
        signal_return: b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05",
        signal_frame_offset: 40,
        signal_frame: SavedRegisters {
            general: &[13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7],
            program_counter: 16,
        },
        context_program_counter: 0xa8,
        system_call: b"\x0f\x05",
        // `mov eax, number`
        load_number: |number| [&[0xb8][..], &number.to_le_bytes()].concat(),
        // `mov rax, rdi`
        copy_number: b"\x48\x89\xf8",
        mlockall: 151,
        prctl: 157,
        seccomp: 317,
        // `mov rax, fs:0; add rax, offset`
        musl_errno_offset: |code| {
            Some((*code.strip_prefix(b"\x64\x48\x8b\x04\x25\0\0\0\0\x48\x83\xc0")?.first()? as i8).into())
        },
    },
};
