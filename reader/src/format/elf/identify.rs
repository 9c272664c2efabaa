//! Telling what a file is, so that one we cannot use is refused by name.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader};
use regraft_ir::Architecture;

use crate::Cause;
use crate::error::Place::Offset;
use crate::limits::{self, Budget};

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

/// Refuses tables that would cost too much. What cannot be parsed passes, since no reader gets further with it.
pub fn check_sizes(file: &[u8]) -> Result<(), Cause> {
    limits::FILE_SIZE.check(file.len())?;
    let Ok(header) = FileHeader64::<LE>::parse(file) else { return Ok(()) };
    limits::SEGMENTS.check(header.program_headers(LE, file).unwrap_or_default().len())?;
    let sections = header.section_headers(LE, file).unwrap_or_default();
    limits::SECTIONS.check(sections.len())?;
    let contents = |index: u32| sections.get(index as usize).and_then(|section| section.data(LE, file).ok());
    if (0..sections.len() as u32).filter_map(contents).map(<[u8]>::len).sum::<usize>() > 4 * file.len() {
        return Err(Cause::Implausible("its sections share the same bytes many times"));
    }

    let names = Budget::of_names(file);
    let section_names = header.shstrndx(LE, file).ok().and_then(contents).unwrap_or_default();
    for section in sections {
        names.spend_on_name(section_names, section.sh_name(LE))?;
        if [elf::SHT_SYMTAB, elf::SHT_DYNSYM].contains(&section.sh_type(LE)) {
            let symbols = section.data_as_array(LE, file).unwrap_or_default();
            check_symbols(symbols, contents(section.sh_link(LE)).unwrap_or_default(), &names)?;
        }
    }
    Ok(())
}

pub fn check_symbols(symbols: &[Sym64<LE>], strings: &[u8], names: &Budget) -> Result<(), Cause> {
    limits::SYMBOLS.check(symbols.len())?;
    symbols.iter().try_for_each(|symbol| names.spend_on_name(strings, symbol.st_name.get(LE)))
}
