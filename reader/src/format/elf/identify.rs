//! Telling what a file is, so that one we cannot use is refused by name.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::FileHeader;
use regraft_ir::Architecture;

use crate::Cause;
use crate::error::Place::Offset;

pub fn header(file: &[u8]) -> Result<(&FileHeader64<LE>, Architecture), Cause> {
    let (header, architecture) = any_header(file)?;
    match header.e_type(LE) {
        elf::ET_EXEC | elf::ET_DYN => Ok((header, architecture)),
        elf::ET_REL => Err(Cause::NotAProgram("an object file that is not linked yet")),
        elf::ET_CORE => Err(Cause::NotAProgram("a core dump")),
        _ => Err(Cause::damaged("its header has an unknown file type", Offset(0))),
    }
}

/// The header of an ELF file of any type.
pub fn any_header(file: &[u8]) -> Result<(&FileHeader64<LE>, Architecture), Cause> {
    if !file.starts_with(&elf::ELFMAG) {
        return Err(Cause::NotAProgram(match file {
            [] => "empty",
            [b'#', b'!', ..] => "a script",
            [b'M', b'Z', ..] => "a Windows program",
            [0xcf, 0xfa, 0xed, 0xfe, ..] => "a Mach-O file",
            _ if file.starts_with(b"!<arch>") => "a static library",
            _ => "some other kind of file",
        }));
    }
    let (header, _) =
        object::from_bytes::<FileHeader64<LE>>(file).map_err(|()| Cause::cut_short("its header reaches", 0))?;
    if header.e_ident.class == elf::ELFCLASS32 {
        return Err(Cause::OtherMachine("32-bit".into()));
    }
    if header.e_ident.data == elf::ELFDATA2MSB {
        return Err(Cause::OtherMachine("big-endian".into()));
    }
    if !header.is_supported() {
        return Err(Cause::damaged("its header has an unknown class, byte order or version", Offset(0)));
    }
    let architecture = match header.e_machine(LE) {
        elf::EM_X86_64 => Architecture::X86_64,
        elf::EM_AARCH64 => Architecture::Aarch64,
        elf::EM_RISCV => return Err(Cause::OtherMachine("RISC-V".into())),
        elf::EM_PPC64 => return Err(Cause::OtherMachine("PowerPC".into())),
        elf::EM_MIPS => return Err(Cause::OtherMachine("MIPS".into())),
        elf::EM_LOONGARCH => return Err(Cause::OtherMachine("LoongArch".into())),
        other => return Err(Cause::OtherMachine(format!("ELF machine {}", other.0))),
    };
    Ok((header, architecture))
}

pub fn program_headers<'a>(header: &FileHeader64<LE>, file: &'a [u8]) -> Result<&'a [ProgramHeader64<LE>], Cause> {
    let cause = if usize::from(header.e_phentsize(LE)) == size_of::<ProgramHeader64<LE>>() {
        Cause::cut_short("its program headers reach", header.e_phoff(LE))
    } else {
        Cause::damaged("its program headers have the wrong size", Offset(header.e_phoff(LE)))
    };
    header.program_headers(LE, file).map_err(|error| cause.because(error))
}
