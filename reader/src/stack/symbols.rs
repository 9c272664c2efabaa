//! The names of procedures and variables, by address.

use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::read::StringTable;
use object::read::elf::Sym;
use regraft_ir::{Address, Span};

use super::{CodeFile, sections};
use crate::format::elf::symbols::name;

/// A symbol whose extent holds some address.
#[derive(Clone, Debug)]
pub struct Named {
    pub symbol: Box<str>,
    pub start: Address,
}

/// By address.
pub(super) type Table = Vec<(Span, Box<str>)>;

impl CodeFile {
    pub fn symbol_at(&self, address: Address) -> Option<Named> {
        let table = self.symbols.get_or_init(|| self.table());
        let (span, symbol) = table[..table.partition_point(|(span, _)| span.start <= address)].last()?;
        // Assembly often leaves out the size.
        let is_inside =
            span.contains(address) || (span.is_empty() && self.procedure_start(address) == Some(span.start));
        is_inside.then(|| Named { symbol: symbol.clone(), start: span.start })
    }

    fn table(&self) -> Table {
        let mut found = Vec::new();
        self.for_each_symbol(|symbol, strings| {
            if matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_OBJECT) {
                let span = Span::sized(Address(symbol.st_value(LE)), symbol.st_size(LE));
                found.push((span, name(symbol, strings), symbol.st_bind() == elf::STB_LOCAL));
            }
        });
        // Among aliases, the one that a user would expect comes first, and is kept.
        let rank = |(span, name, is_local): &(Span, Box<str>, bool)| {
            (span.is_empty(), name.bytes().take_while(|&byte| byte == b'_').count(), *is_local, name.len())
        };
        found.sort_unstable_by(|a, b| {
            a.0.start.cmp(&b.0.start).then_with(|| rank(a).cmp(&rank(b))).then_with(|| a.1.cmp(&b.1))
        });
        found.dedup_by_key(|(span, ..)| span.start);
        found.into_iter().map(|(span, name, _)| (span, name)).collect()
    }

    /// Visits the symbols that the file and its debug file define.
    pub(super) fn for_each_symbol(&self, mut visit: impl FnMut(&Sym64<LE>, StringTable<'_>)) {
        for file in self.files() {
            for kind in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
                let table = sections(file).symbols(LE, file, kind).unwrap_or_default();
                let is_defined = |symbol: &&Sym64<LE>| ![elf::SHN_UNDEF, elf::SHN_ABS].contains(&symbol.st_shndx(LE));
                table.iter().filter(is_defined).for_each(|symbol| visit(symbol, table.strings()));
            }
        }
    }
}
