//! Refusing tables that would cost too much, before anything reads them.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader};

use crate::Cause;
use crate::limits::{self, Budget};

/// What cannot be parsed passes, since no reader gets further with it.
pub fn check(file: &[u8]) -> Result<(), Cause> {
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
