//! The new symbol table: the old one, and names for the new code.

use object::elf::{self, Sym64, SymbolBind, SymbolInfo, SymbolOther, SymbolSection};
use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as LE, U16, U32, U64};
use regraft_ir::{Address, Change, Span};

use super::Draft;
use super::input::has;
use super::sections::SectionTable;

/// Gives the sections of the symbols and of their names, each with its contents.
pub fn extend(draft: &Draft<'_, '_>, table: &mut SectionTable, code_section: u16) -> [(usize, Vec<u8>); 2] {
    let Draft { input, component, addition, growth, .. } = draft;
    let old = input.sections.iter().enumerate().find(|(_, section)| section.sh_type(LE) == elf::SHT_SYMTAB);
    let old = old.and_then(|(index, section)| {
        let symbols: &[Sym64<LE>] = section.data_as_array(LE, input.file).ok()?;
        let strings = input.sections.iter().nth(section.sh_link(LE) as usize)?.data(LE, input.file).ok()?;
        Some((Some(index), symbols.to_vec(), strings.to_vec(), (section.sh_info(LE) as usize).min(symbols.len())))
    });
    let (replaces, mut symbols, mut strings, locals) = old.unwrap_or((None, vec![Sym64::default()], vec![0], 1));
    for symbol in symbols.iter_mut().filter(|it| !it.st_shndx(LE).is_special() && it.st_type() != elf::STT_TLS) {
        let section = input.sections.iter().as_slice().get(usize::from(symbol.st_shndx(LE).0));
        let is_evicted = section.is_some_and(|section| growth.evicted.contains(Address(section.sh_addr(LE))));
        let value = Address(symbol.st_value(LE));
        symbol.st_value.set(LE, growth.new_address(value).filter(|_| is_evicted).unwrap_or(value).0);
        let is_code = section.is_some_and(|section| has(section, elf::SHF_EXECINSTR));
        if let Some(new) = addition.overwritten.new_place(value).filter(|_| is_code) {
            symbol.st_value.set(LE, new.0);
            symbol.st_size.set(LE, 0);
            symbol.st_shndx.set(LE, SymbolSection(code_section));
        }
    }

    // Relocations that a linker was told to keep refer to symbols by number, so then none may be inserted.
    let is_numbered =
        input.sections.iter().any(|it| Some(it.sh_link(LE) as usize) == replaces && !has(it, elf::SHF_ALLOC));
    let bind: SymbolBind = if is_numbered { elf::STB_WEAK } else { elf::STB_LOCAL };
    let mut describe = |name: &str, span: Span, section: u16| {
        let st_name = U32::new(LE, strings.len() as u32);
        strings.extend(name.bytes().chain([0]));
        Sym64 {
            st_name,
            st_info: SymbolInfo::new(bind, elf::STT_FUNC),
            st_other: SymbolOther(0),
            st_shndx: U16::new(LE, SymbolSection(section)),
            st_value: U64::new(LE, span.start.0),
            st_size: U64::new(LE, span.size()),
        }
    };
    let mut added: Vec<_> =
        addition.symbols.iter().map(|symbol| describe(&symbol.name, symbol.span, code_section)).collect();
    // Tools that find a symbol table look no further, so a new one names the code that stayed too.
    let staying = component.procedures.values().iter().filter(|it| replaces.is_none() && it.change != Change::Moved);
    let code_sections = Vec::from_iter((0..).zip(input.sections.iter()).filter(|&(_, it)| has(it, elf::SHF_EXECINSTR)));
    added.extend(staying.filter_map(|procedure| {
        let span = |section: &elf::SectionHeader64<LE>| Span::sized(Address(section.sh_addr(LE)), section.sh_size(LE));
        let &(section, _) = code_sections.iter().find(|(_, it)| span(it).contains(procedure.span.start))?;
        Some(describe(procedure.symbol.as_deref()?, procedure.span, section))
    }));

    let (place, locals) = if is_numbered { (symbols.len(), locals) } else { (locals, locals + added.len()) };
    symbols.splice(place..place, added);
    let index = replaces.unwrap_or_else(|| table.add(".symtab", elf::SHT_SYMTAB, 0, 8));
    // Some linkers keep the names of symbols and of sections in one table.
    let old_strings = Some(table.headers[index].sh_link(LE) as usize).filter(|&it| it != 0 && it != table.names_index);
    let strings_index = old_strings.unwrap_or_else(|| table.add(".strtab", elf::SHT_STRTAB, 0, 1));
    table.headers[index].sh_link.set(LE, strings_index as u32);
    // The local symbols come first.
    table.headers[index].sh_info.set(LE, locals as u32);
    table.headers[index].sh_entsize.set(LE, size_of::<Sym64<LE>>() as u64);
    [(index, object::bytes_of_slice(&symbols).to_vec()), (strings_index, strings)]
}
