//! Any bytes as a program's code.

use std::hint::black_box;

use object::elf;
use regraft::{Architecture, Program};

/// The code is lifted, counted and written, and translated to the other instruction set or refused.
pub fn check(architecture: Architecture, code: &[u8]) {
    let (machine, other) = match architecture {
        Architecture::X86_64 => (elf::EM_X86_64, Architecture::Aarch64),
        _ => (elf::EM_AARCH64, Architecture::X86_64),
    };
    let file = executable(machine, code);
    crate::program::check(&file);

    let (_folder, path) = crate::folder_with("input", &file);
    let Ok(program) = Program::open(path) else { return };
    for procedure in program.procedures().take(4) {
        black_box(procedure.blocks().flat_map(|block| block.instructions()).filter_map(|it| it.accesses()).count());
        procedure.set_architecture(other);
        black_box(procedure.component().object(&[procedure]).is_ok());
    }
}

/// A static program of one segment, which starts with the headers and is entered at the code.
fn executable(machine: elf::Machine, code: &[u8]) -> Vec<u8> {
    const BASE: u64 = 0x40_0000;
    const CODE: u64 = 128;
    let size = CODE + code.len() as u64;
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    file.extend([elf::ET_EXEC.0, machine.0, 1, 0].map(u16::to_le_bytes).concat());
    file.extend([BASE + CODE, 64, 0].map(u64::to_le_bytes).concat());
    file.extend([0, 0, 64, 56, 1, 64, 0, 0].map(u16::to_le_bytes).concat());
    file.extend([elf::PT_LOAD.0, elf::PF_R.0 | elf::PF_X.0].map(u32::to_le_bytes).concat());
    file.extend([0, BASE, BASE, size, size, 4096].map(u64::to_le_bytes).concat());
    file.resize(CODE as usize, 0);
    file.extend(code);
    file
}
