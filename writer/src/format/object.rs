//! Relocatable ELF objects, for an ordinary linker.

use object::write::{Object, Relocation, SectionId, StandardSection, Symbol, SymbolId, SymbolSection};
use object::{BinaryFormat, Endianness, RelocationFlags, SectionKind, SymbolFlags, SymbolKind, SymbolScope, elf};
use regraft_ir::{Address, Arena, Contents, DataId, Import, ImportId, ProcedureId, Target};

use crate::Translation;
use crate::entries::Moved;
use crate::error::{Result, WriteError};
use crate::isa::{self, ElfTypes};
use crate::link::Layout;
use crate::lower::{Lowering, Requirements};
use crate::metadata::Table;
use crate::metadata::eh_frame::EhFrame;

/// `exports` gives the names under which other objects see procedures.
pub fn write(translation: &Translation, exports: &[(ProcedureId, String)]) -> Result<Vec<u8>> {
    let component = &translation.component;
    let moved = Moved::filled(component.procedures.len(), true);
    let machine = isa::machine(component.architecture);
    let eh_frame = EhFrame::new(component, None);
    let requirements = Requirements { tables: &[&eh_frame], ..Requirements::default() };
    let lowering = Lowering::new(component, machine, requirements, &moved, &[]);
    let mut fragments = lowering.fragments(&Vec::from_iter(moved.ids()), None)?;
    // The object's linker decides where pages end, and works around errata itself.
    fragments.iter_mut().for_each(|fragment| fragment.outline.placement.risky_offsets = Box::default());
    let layout = Layout::new(component, machine, fragments, Address(0), None);

    let mut object = Object::new(BinaryFormat::Elf, machine.constants().elf.architecture, Endianness::Little);
    let import = |import: &Import| {
        let undefined = symbol(&import.name, SymbolKind::Unknown, SymbolScope::Dynamic, None, 0);
        object.add_symbol(Symbol { weak: translation.weak_imports.contains(&import.name), ..undefined })
    };
    let imports = component.imports.values().iter().map(import).collect();
    let (text, types) = (object.section_id(StandardSection::Text), &machine.constants().elf);
    let mut writer = Writer { translation, types, layout: &layout, object, text, data: Arena::default(), imports };
    writer.add_code(exports);
    writer.add_data();
    writer.add_relocations()?;
    writer.add_unwind_table(eh_frame.write(&layout.map, Address(0))?.records.bytes)?;
    // Without this, a linker makes the stack executable.
    writer.object.add_section(Vec::new(), b".note.GNU-stack".to_vec(), SectionKind::Other);
    Ok(writer.object.write()?)
}

/// A section, and an offset in it.
type Place = (SectionId, u64);

struct Writer<'a> {
    translation: &'a Translation,
    types: &'a ElfTypes,
    layout: &'a Layout<'a>,
    object: Object<'a>,
    text: SectionId,
    data: Arena<DataId, Place>,
    imports: Arena<ImportId, SymbolId>,
}

fn symbol(name: &str, kind: SymbolKind, scope: SymbolScope, place: Option<Place>, size: u64) -> Symbol {
    let (section, value) =
        place.map_or((SymbolSection::Undefined, 0), |(section, offset)| (SymbolSection::Section(section), offset));
    Symbol { name: name.as_bytes().to_vec(), value, size, kind, scope, weak: false, section, flags: SymbolFlags::None }
}

impl Writer<'_> {
    fn place_of(&self, target: Target) -> Option<Place> {
        match target {
            Target::Procedure(id, _) => Some((self.text, self.layout.addresses.starts[id].0)),
            Target::Data(id, offset) => Some((self.data[id].0, self.data[id].1.wrapping_add_signed(offset.into()))),
            Target::Import(_) | Target::Block(_) | Target::ImportSlot(_) | Target::Table(_) => None,
        }
    }

    fn add_code(&mut self, exports: &[(ProcedureId, String)]) {
        let (mut code, mut alignment) = (Vec::new(), 1);
        for fragment in &self.layout.fragments {
            let place = (self.text, self.layout.addresses.starts[fragment.procedure].0);
            code.resize(place.1 as usize, 0);
            code.extend(&fragment.code);
            alignment = fragment.outline.placement.alignment.max(alignment);
            let mut add = |name: &str, scope| {
                self.object.add_symbol(symbol(name, SymbolKind::Text, scope, Some(place), fragment.code.len() as u64))
            };
            let names = exports.iter().filter(|&&(id, _)| id == fragment.procedure);
            if names.map(|(_, name)| add(name, SymbolScope::Dynamic)).count() == 0 {
                add(&self.translation.component.procedures[fragment.procedure].raw_name(), SymbolScope::Compilation);
            }
        }
        self.object.set_section_data(self.text, code, alignment);
    }

    fn add_data(&mut self) {
        let component = &self.translation.component;
        let first_slot = component.data.len() - component.imports.len();
        for (index, data) in component.data.values().iter().enumerate() {
            let (kind, bytes) = match &data.contents {
                Contents::Constant(bytes) => (StandardSection::ReadOnlyData, bytes),
                Contents::Variable { bytes, .. } if index >= first_slot || data.name.starts_with(".data.rel.ro") => {
                    (StandardSection::ReadOnlyDataWithRel, bytes)
                }
                Contents::Variable { bytes, .. } => (StandardSection::Data, bytes),
                Contents::Zeroed(_) | Contents::Original(_) => (StandardSection::UninitializedData, &Vec::new()),
            };
            let section = self.object.section_id(kind);
            self.data.push(match data.contents {
                Contents::Zeroed(size) => (section, self.object.append_section_bss(section, size, data.alignment)),
                _ => (section, self.object.append_section_data(section, bytes, data.alignment)),
            });
        }
        for &(ref name, target, size) in &self.translation.variables {
            self.object.add_symbol(symbol(
                name,
                SymbolKind::Data,
                SymbolScope::Compilation,
                self.place_of(target),
                size,
            ));
        }
    }

    fn relocate(&mut self, place: Place, r_type: elf::RelocationType, target: Target, addend: i64) -> Result<()> {
        let (symbol, start) = match (target, self.place_of(target)) {
            (_, Some((section, start))) => (self.object.section_symbol(section), start as i64),
            (Target::Import(id), _) => (self.imports[id], 0),
            _ => return Err(WriteError::OutOfReach("a part of the original file")),
        };
        let (section, offset) = place;
        let relocation = Relocation { offset, symbol, addend: start + addend, flags: RelocationFlags::Elf { r_type } };
        Ok(self.object.add_relocation(section, relocation)?)
    }

    fn add_relocations(&mut self) -> Result<()> {
        for fragment in &self.layout.fragments {
            let start = self.layout.addresses.starts[fragment.procedure].0;
            for field in fragment.fields.iter() {
                let (r_type, addend) = (self.types.of_field)(&fragment.code[field.offset as usize..], field.kind);
                self.relocate((self.text, start + u64::from(field.offset)), r_type, field.target, addend)?;
            }
        }
        let r_type = self.types.absolute_64;
        for (id, data) in self.translation.component.data.iter() {
            let Contents::Variable { bytes, pointers } = &data.contents else { continue };
            for &(offset, target) in pointers {
                let addend = bytes[offset as usize..].first_chunk().copied().map_or(0, i64::from_le_bytes);
                self.relocate((self.data[id].0, self.data[id].1 + u64::from(offset)), r_type, target, addend)?;
            }
        }
        Ok(())
    }

    fn add_unwind_table(&mut self, mut bytes: Vec<u8>) -> Result<()> {
        const HEADER: usize = 8;
        // The linker ends the table, and works out where each FDE's code is.
        bytes.truncate(bytes.len() - 4);
        let section = self.object.add_section(Vec::new(), b".eh_frame".to_vec(), SectionKind::ReadOnlyData);
        let r_type = self.types.pc_relative_32;
        let procedures = self.translation.component.procedures.iter();
        let (mut owners, mut start) = (procedures.filter(|(_, it)| it.body().unwind.is_some()), 0);
        while let Some(&[a, b, c, d, ref cie @ ..]) = bytes[start..].first_chunk::<HEADER>() {
            if let Some((owner, _)) = (*cie != [0; 4]).then(|| owners.next()).flatten() {
                bytes[start + HEADER..][..4].fill(0);
                self.relocate((section, (start + HEADER) as u64), r_type, Target::Procedure(owner, 0), 0)?;
            }
            start += 4 + u32::from_le_bytes([a, b, c, d]) as usize;
        }
        self.object.set_section_data(section, bytes, 4);
        Ok(())
    }
}
