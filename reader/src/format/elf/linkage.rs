//! Every relocation and variable of a file, which only code that leaves the file needs.

use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf};
use regraft_ir::{Address, Linkage, Pointee, Span, Variable};
use rustc_hash::FxHashSet;

use super::dynamic::Relocation;
use crate::image::Image;

/// `None` if the file has no section headers to find them by.
pub fn linkage(image: &Image) -> Option<Linkage> {
    let file = ElfFile64::<LE>::parse(&*image.bytes).ok().filter(|_| !image.sections.is_empty())?;
    let mut linkage = Linkage::default();
    let mut copied = FxHashSet::default();
    linkage.pointers.extend(image.relocated.iter().map(|pointer| (pointer.slot, Pointee::Own(pointer.value))));
    let packed = image.relocated.iter().filter(|pointer| pointer.stated_at == Some(pointer.slot));
    linkage.packed.extend(packed.map(|pointer| pointer.slot));
    for (slot, relocation) in file.dynamic_relocations().into_iter().flatten() {
        let RelocationFlags::Elf { r_type } = relocation.flags() else { continue };
        let symbol = match relocation.target() {
            RelocationTarget::Symbol(index) => file.dynamic_symbol_table()?.symbol_by_index(index).ok(),
            _ => None,
        };
        let abi = &image.isa().elf;
        let addend = if abi.slots_ignore_addend && abi.slots.contains(&r_type) { 0 } else { relocation.addend() };
        let pointee = match (Relocation::of(image.architecture, r_type), symbol) {
            (None | Some(Relocation::Relative), _) => continue,
            (Some(Relocation::Slot | Relocation::Absolute), Some(symbol)) if symbol.is_undefined() => {
                linkage.weak_imports.extend(symbol.is_weak().then(|| name(&symbol)));
                Pointee::Import { name: name(&symbol), addend }
            }
            (Some(Relocation::Slot | Relocation::Absolute), Some(symbol))
                if symbol.elf_symbol().st_type() != elf::STT_GNU_IFUNC =>
            {
                Pointee::Own(Address(symbol.address()).offset(addend))
            }
            _ if r_type == abi.copy => {
                copied.insert(Address(slot));
                continue;
            }
            (Some(Relocation::Other), _) => Pointee::Opaque("thread-local storage"),
            (Some(_), _) => Pointee::Opaque("a procedure that the loader chooses for the processor"),
        };
        linkage.pointers.push((Address(slot), pointee));
    }
    linkage.pointers.reverse();
    linkage.pointers.sort_by_cached_key(|&(slot, _)| slot);
    linkage.pointers.dedup_by_key(|&mut (slot, _)| slot);

    let is_variable = |symbol: &_| ObjectSymbol::kind(symbol) == object::SymbolKind::Data;
    for symbol in file.dynamic_symbols().chain(file.symbols()).filter(is_variable) {
        let span = Span::sized(Address(symbol.address()), symbol.size());
        if symbol.is_definition() && !span.is_empty() {
            linkage.variables.push(Variable { name: name(&symbol), span, is_import: copied.contains(&span.start) });
        }
    }
    linkage.variables.sort_by_cached_key(|variable| variable.span.start);
    linkage.variables.dedup_by(|later, earlier| later.span.start < earlier.span.end);
    let sections = image.sections.iter().map(|&(_, span)| span);
    linkage.writable =
        sections.filter(|span| !image.is_constant(span.start) || !image.is_constant(span.end.offset(-1))).collect();
    Some(linkage)
}

/// Without its version.
fn name<'a>(symbol: &impl ObjectSymbol<'a>) -> Box<str> {
    let name = String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default());
    name.split('@').next().unwrap_or_default().into()
}
