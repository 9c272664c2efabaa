//! The names of procedures and variables by address, and where a C library keeps each thread's `errno`.

use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::read::StringTable;
use object::read::elf::{ProgramHeader, Rela, SectionHeader, Sym};
use regraft_ir::{Address, Span};

use super::{CodeFile, StackMemory, sections};
use crate::format::elf::symbols::name;
use crate::isa;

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

impl CodeFile {
    /// The distance from a thread's pointer to its `errno`, if this file defines that. It is loaded with `bias`.
    pub fn errno_offset(&self, bias: u64, memory: &dyn StackMemory) -> Option<i64> {
        let (mut variable, mut accessor) = (None, None);
        self.for_each_symbol(|symbol, strings| match (symbol.st_type(), symbol.name(LE, strings)) {
            (elf::STT_TLS, Ok(b"errno" | b"__libc_errno")) => variable = Some(symbol.st_value(LE)),
            (elf::STT_FUNC, Ok(b"__errno_location")) => accessor = Some(Address(symbol.st_value(LE))),
            _ => {}
        });
        let Some(offset) = variable else {
            return (isa::of(self.architecture).linux.musl_errno_offset)(self.bytes_at(accessor?));
        };
        match self.slot_of_thread_variable(offset) {
            Some(slot) => memory.word(slot.0.wrapping_add(bias)).map(|word| word as i64),
            None => self.offset_in_program(offset),
        }
    }

    /// Where the loader puts the distance to one of a library's own thread variables.
    fn slot_of_thread_variable(&self, offset: u64) -> Option<Address> {
        let kind = isa::of(self.architecture).elf.thread_offset;
        let sections = sections(&self.bytes);
        let mut relocations = sections.iter().filter_map(|it| it.rela(LE, &*self.bytes).ok()?).flat_map(|(all, _)| all);
        let found = relocations
            .find(|it| it.r_type(LE, false) == kind && it.r_sym(LE, false) == 0 && it.r_addend(LE) as u64 == offset)?;
        Some(Address(found.r_offset(LE)))
    }

    /// A static program's variables lie where the ABI says.
    fn offset_in_program(&self, offset: u64) -> Option<i64> {
        let segment = self.segment(elf::PT_TLS)?;
        let storage =
            (isa::of(self.architecture).elf.thread_storage_offset)(segment.p_memsz(LE), segment.p_align(LE).max(1))?;
        Some(offset.wrapping_add(storage) as i64)
    }
}
