//! What the dynamic loader is told: relocations, imports, exports and initializers.

use object::elf::{self, Rela64, Sym64};
use object::read::StringTable;
use object::read::elf::{Rela, SectionHeader, Sym};
use object::{LittleEndian as LE, U16, U64};
use regraft_ir::{Address, Architecture, Export, Import, Span, Width};

use super::dynamic_tables::DynamicTables;
use super::{Sections, identify, symbols};
use crate::Cause;
use crate::image::{Image, StoredPointer};
use crate::limits::Budget;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relocation {
    Relative,
    /// The loader stores what the procedure at the addend returns.
    Resolved,
    /// A symbol's address, in the global offset table.
    Slot,
    /// A symbol's address, in ordinary data.
    Absolute,
    Other,
}

impl Relocation {
    pub fn of(architecture: Architecture, kind: elf::RelocationType) -> Option<Self> {
        let abi = &crate::isa::of(architecture).elf;
        Some(match kind {
            _ if kind == abi.relative => Self::Relative,
            _ if kind == abi.resolved => Self::Resolved,
            _ if abi.slots.contains(&kind) => Self::Slot,
            _ if kind == abi.absolute => Self::Absolute,
            _ if kind == abi.no_relocation => return None,
            _ => Self::Other,
        })
    }
}

/// Fills in the image, and says whether it is marked as a position-independent program.
pub fn read(
    image: &mut Image,
    tables: &DynamicTables<'_>,
    is_dynamic: bool,
    sections: &Sections<'_>,
) -> Result<bool, Cause> {
    let text: &[u8] = tables.sized(tables.span(elf::DT_STRTAB, elf::DT_STRSZ))?;
    let (strings, names) = (StringTable::new(text), Budget::of_names(&image.bytes));
    let all_symbols: &[Sym64<LE>] = tables.table(elf::DT_SYMTAB);
    let versions: &[U16<LE>] = tables.table(elf::DT_VERSYM);
    let listed = tables.symbols();
    identify::check_symbols(listed, text, &names)?;
    // A name's default version comes before its hidden ones.
    let is_hidden = |index: usize| versions.get(index).is_some_and(|version| version.get(LE) >> 15 != 0);
    let (hidden, default): (Vec<_>, Vec<_>) = (0..listed.len()).partition(|&index| is_hidden(index));
    for symbol in default.into_iter().chain(hidden).map(|index| &listed[index]) {
        symbols::add(image, symbol, strings);
        let is_untyped = symbol.st_type() == elf::STT_NOTYPE && !symbol.st_shndx(LE).is_special();
        if symbol.is_definition(LE, strings) || symbol.st_type() == elf::STT_GNU_IFUNC || is_untyped {
            image.exports.push(Export { name: symbols::name(symbol, strings), address: Address(symbol.st_value(LE)) });
        }
    }

    let section_spans = |kinds: &'static [elf::SectionType]| {
        let loaded = sections.iter().filter(|it| it.sh_flags(LE).0 & elf::SHF_ALLOC.0 != 0);
        let chosen = loaded.filter(|it| kinds.contains(&it.sh_type(LE))).take(16);
        Vec::from_iter(chosen.map(|it| Span::sized(Address(it.sh_addr(LE)), it.sh_size(LE))))
    };
    // A static program applies its own relocations, and only its sections say where they are.
    let (relocations, arrays) = if is_dynamic {
        let arrays = [
            tables.span(elf::DT_PREINIT_ARRAY, elf::DT_PREINIT_ARRAYSZ),
            tables.span(elf::DT_INIT_ARRAY, elf::DT_INIT_ARRAYSZ),
            tables.span(elf::DT_FINI_ARRAY, elf::DT_FINI_ARRAYSZ),
        ];
        (vec![tables.span(elf::DT_RELA, elf::DT_RELASZ), tables.span(elf::DT_JMPREL, elf::DT_PLTRELSZ)], arrays.into())
    } else {
        let arrays = section_spans(&[elf::SHT_PREINIT_ARRAY, elf::SHT_INIT_ARRAY, elf::SHT_FINI_ARRAY]);
        (section_spans(&[elf::SHT_RELA]), arrays)
    };
    for span in relocations {
        for (relocation, index) in tables.sized::<Rela64<LE>>(span)?.iter().zip(0..) {
            let symbol = all_symbols.get(relocation.r_sym(LE, false) as usize);
            if let Some(name @ 1..) = symbol.map(|symbol| symbol.st_name(LE)) {
                names.spend_on_name(text, name)?;
            }
            relocate(image, span.start + index * size_of::<Rela64<LE>>() as u64, relocation, symbol, strings);
        }
    }
    relocate_packed(image, tables.sized(tables.span(elf::DT_RELR, elf::DT_RELRSZ))?)?;
    image.relocated.sort_unstable();
    image.own_slots.sort_unstable();
    image.text_relocations.sort_unstable();
    image.imports.sort_by_cached_key(|import| import.slot);
    image.imports.dedup_by_key(|import| import.slot);

    let mut called: Vec<_> =
        [elf::DT_INIT, elf::DT_FINI].iter().filter_map(|&tag| tables.value(tag)).map(Address).collect();
    for array in arrays {
        let slots = tables.sized::<U64<LE>>(array)?.len() as u64;
        called.extend((0..slots).filter_map(|index| image.pointer_at(array.start + 8 * index)));
    }
    image.called_by_loader.extend(called);
    image.called_by_loader.sort_unstable();

    // Linkers older than the flag still give only programs a word for the debugger.
    let flags = tables.value(elf::DT_FLAGS_1).unwrap_or(0);
    let is_pie = flags & elf::DF_1_PIE.0 != 0 || tables.value(elf::DT_DEBUG).is_some();
    // Destructors run from the end of their array, so its first is the last.
    let outermost = |single, array: Option<u64>| {
        let (single, first) =
            (tables.value(single).map(Address), array.and_then(|array| image.pointer_at(Address(array))));
        if image.isa().elf.always_runs_init { single.or(first) } else { first.or(single) }
    };
    let static_destructors = section_spans(&[elf::SHT_FINI_ARRAY]).first().map(|array| array.start.0);
    (image.initializer, image.finalizer) = (
        outermost(elf::DT_INIT, tables.value(elf::DT_INIT_ARRAY)).filter(|_| !is_pie),
        outermost(elf::DT_FINI, tables.value(elf::DT_FINI_ARRAY).or(static_destructors)),
    );
    image.init_function = tables.value(elf::DT_INIT).map(Address);
    Ok(is_pie)
}

fn relocate(
    image: &mut Image,
    place: Address,
    relocation: &Rela64<LE>,
    symbol: Option<&Sym64<LE>>,
    strings: StringTable<'_>,
) {
    let Some(kind) = Relocation::of(image.architecture, relocation.r_type(LE, false)) else { return };
    let (slot, addend) = (Address(relocation.r_offset(LE)), relocation.r_addend(LE));
    if image.is_executable(slot) {
        image.text_relocations.push(slot);
    }
    match (kind, symbol) {
        (Relocation::Relative, _) => {
            let stated_at = Some(place + std::mem::offset_of!(Rela64<LE>, r_addend) as u64);
            image.relocated.push(StoredPointer { slot, value: Address(addend as u64), stated_at });
        }
        (Relocation::Resolved, _) => {
            image.called_by_loader.push(Address(addend as u64));
            image.imports.push(Import { name: format!("ifunc_{addend:x}").into(), slot, stub: None });
        }
        (Relocation::Slot, Some(symbol)) => {
            if !symbol.st_shndx(LE).is_special() && matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_NOTYPE) {
                image.own_slots.push(StoredPointer { slot, value: Address(symbol.st_value(LE)), stated_at: None });
            }
            image.imports.push(Import { name: symbols::name(symbol, strings), slot, stub: None })
        }
        (Relocation::Absolute, Some(symbol)) if !symbol.st_shndx(LE).is_special() => {
            let value = Address(symbol.st_value(LE)).offset(addend);
            image.relocated.push(StoredPointer { slot, value, stated_at: None });
        }
        _ => {}
    }
}

/// RELR: an even word is a slot's address, and an odd one is a bitmap of the 63 slots that follow.
fn relocate_packed(image: &mut Image, words: &[U64<LE>]) -> Result<(), Cause> {
    let mut next = Address(0);
    for word in words.iter().map(|word| word.get(LE)) {
        let (first, bitmap, count) = if word & 1 == 0 { (Address(word), 1, 1) } else { (next, word >> 1, 63) };
        for slot in (0..count).filter(|bit| bitmap >> bit & 1 != 0).map(|bit| first + 8 * bit) {
            let value = image.read(slot, Width::W64).map(Address);
            image.relocated.extend(value.map(|value| StoredPointer { slot, value, stated_at: Some(slot) }));
            if image.is_executable(slot) {
                image.text_relocations.push(slot);
            }
        }
        next = first + 8 * count;
        if image.relocated.len().max(image.text_relocations.len()) > image.bytes.len() / 8 {
            return Err(Cause::Implausible("it has more relocations than words"));
        }
    }
    Ok(())
}
