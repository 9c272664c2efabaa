//! Symbol tables.

use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::read::StringTable;
use object::read::elf::Sym;
use regraft_ir::{Address, Span};

use super::Sections;
use crate::image::{Image, Symbol, SymbolKind};

/// Longer names are cut.
const LONGEST_NAME: usize = 16 << 10;

/// A symbol's name without its version.
pub fn name(symbol: &Sym64<LE>, strings: StringTable<'_>) -> Box<str> {
    let name = symbol.name(LE, strings).unwrap_or_default();
    let name = &name[..name.len().min(LONGEST_NAME)];
    String::from_utf8_lossy(&name[..memchr::memchr(b'@', name).filter(|&at| at > 0).unwrap_or(name.len())]).into()
}

/// Keeps a symbol if it names something in executable memory.
pub fn add(image: &mut Image, symbol: &Sym64<LE>, strings: StringTable<'_>) {
    let kind = match symbol.st_type() {
        elf::STT_FUNC => SymbolKind::Code,
        elf::STT_GNU_IFUNC => SymbolKind::Resolver,
        elf::STT_OBJECT => SymbolKind::Data,
        elf::STT_NOTYPE => SymbolKind::Untyped,
        _ => return,
    };
    let span = Span::sized(Address(symbol.st_value(LE)), symbol.st_size(LE));
    if symbol.st_shndx(LE) == elf::SHN_UNDEF || symbol.st_shndx(LE) == elf::SHN_ABS || !image.is_executable(span.start)
    {
        return;
    }
    let name = name(symbol, strings);
    if !name.is_empty() {
        image.symbols.push(Symbol { name, span, kind, is_local: symbol.st_bind() == elf::STB_LOCAL });
    }
}

pub fn add_static(image: &mut Image, sections: &Sections<'_>, file: &[u8], warnings: &mut Vec<String>) {
    match sections.symbols(LE, file, elf::SHT_SYMTAB) {
        Ok(table) => table.iter().for_each(|symbol| add(image, symbol, table.strings())),
        Err(error) => warnings.push(format!("a symbol table is damaged, and was ignored ({error})")),
    }
}
