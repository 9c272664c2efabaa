//! Relocatable ELF objects, for an ordinary linker.

use object::write::{Object, Relocation, SectionId, StandardSection, Symbol, SymbolId, SymbolSection};
use object::{BinaryFormat, Endianness, RelocationFlags, SectionKind, SymbolFlags, SymbolKind, SymbolScope, elf};
use rayon::prelude::*;
use regraft_ir::{Address, Architecture, Arena, Contents, DataId, ImportId, ProcedureId, Span, Target, UnwindTable};

use crate::entries::Moved;
use crate::isa::machine::FieldKind;
use crate::lower::{Fragment, Lowering};
use crate::machine;
use crate::metadata::eh_frame::Tables;
use crate::{Translation, WriteError};

/// `exports` gives the names under which other objects see procedures.
pub fn write(translation: &Translation, exports: &[(ProcedureId, String)]) -> Result<Vec<u8>, WriteError> {
    let component = &translation.component;
    let moved = Moved::filled(component.procedures.len(), true);
    let lowering = Lowering::new(component, machine(component.architecture), &moved, &[]);
    let ids: Vec<_> = component.procedures.ids().collect();
    let fragments: Vec<_> = ids.par_iter().map(|&id| lowering.fragment(id)).collect();
    let fragments = fragments.into_iter().collect::<Result<Vec<_>, _>>()?;

    let mut writer = Writer::new(translation);
    writer.add_code(&fragments, exports);
    writer.add_data();
    writer.relocate_code(&fragments)?;
    writer.relocate_data()?;
    writer.add_unwind_table(&fragments)?;
    // Without this, a linker makes the stack executable.
    writer.object.add_section(Vec::new(), b".note.GNU-stack".to_vec(), SectionKind::Other);
    writer.object.write().map_err(|_| WriteError::OutOfReach("a part of the object"))
}

struct Writer<'a> {
    translation: &'a Translation,
    architecture: Architecture,
    object: Object<'a>,
    /// The section and the offset of each thing.
    procedures: Arena<ProcedureId, (SectionId, u64)>,
    data: Arena<DataId, (SectionId, u64)>,
    imports: Arena<ImportId, SymbolId>,
}

fn symbol(name: &str, kind: SymbolKind, scope: SymbolScope, place: Option<(SectionId, u64)>, size: u64) -> Symbol {
    let (section, value) =
        place.map_or((SymbolSection::Undefined, 0), |(section, offset)| (SymbolSection::Section(section), offset));
    Symbol { name: name.as_bytes().to_vec(), value, size, kind, scope, weak: false, section, flags: SymbolFlags::None }
}

impl<'a> Writer<'a> {
    fn new(translation: &'a Translation) -> Self {
        let architecture = translation.component.architecture;
        let machine = match architecture {
            Architecture::X86_64 => object::Architecture::X86_64,
            Architecture::Aarch64 => object::Architecture::Aarch64,
        };
        let mut object = Object::new(BinaryFormat::Elf, machine, Endianness::Little);
        let import = |import: &regraft_ir::Import| {
            let weak = translation.weak_imports.contains(&import.name);
            object
                .add_symbol(Symbol { weak, ..symbol(&import.name, SymbolKind::Unknown, SymbolScope::Dynamic, None, 0) })
        };
        let imports = translation.component.imports.values().iter().map(import).collect();
        Self { translation, architecture, object, procedures: Arena::default(), data: Arena::default(), imports }
    }

    fn add_code(&mut self, fragments: &[Fragment], exports: &[(ProcedureId, String)]) {
        let text = self.object.section_id(StandardSection::Text);
        for fragment in fragments {
            let place = (text, self.object.append_section_data(text, &fragment.code, fragment.alignment));
            self.procedures.push(place);
            let mut add = |name: &str, scope| {
                self.object.add_symbol(symbol(name, SymbolKind::Text, scope, Some(place), fragment.code.len() as u64))
            };
            let names = exports.iter().filter(|&&(id, _)| id == fragment.procedure);
            if names.map(|(_, name)| add(name, SymbolScope::Dynamic)).count() == 0 {
                add(&self.translation.component.procedures[fragment.procedure].raw_name(), SymbolScope::Compilation);
            }
        }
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
            let Target::Data(id, offset) = target else { continue };
            let place = (self.data[id].0, self.data[id].1.wrapping_add_signed(offset.into()));
            self.object.add_symbol(symbol(name, SymbolKind::Data, SymbolScope::Compilation, Some(place), size));
        }
    }

    fn relocate(
        &mut self,
        (section, offset): (SectionId, u64),
        r_type: elf::RelocationType,
        target: Target,
        addend: i64,
    ) -> Result<(), WriteError> {
        let mut within = |(section, start): (SectionId, u64)| (self.object.section_symbol(section), start as i64);
        let (symbol, start) = match target {
            Target::Procedure(id, _) => within(self.procedures[id]),
            Target::Data(id, offset) => within((self.data[id].0, self.data[id].1.wrapping_add_signed(offset.into()))),
            Target::Import(id) => (self.imports[id], 0),
            Target::Block(_) | Target::ImportSlot(_) | Target::Table(_) => {
                return Err(WriteError::OutOfReach("a part of the original file"));
            }
        };
        let relocation = Relocation { offset, symbol, addend: start + addend, flags: RelocationFlags::Elf { r_type } };
        self.object.add_relocation(section, relocation).map_err(|_| WriteError::OutOfReach("a part of the object"))
    }

    fn relocate_code(&mut self, fragments: &[Fragment]) -> Result<(), WriteError> {
        for fragment in fragments {
            let (text, start) = self.procedures[fragment.procedure];
            for field in fragment.fields.iter() {
                let (r_type, addend) =
                    relocation_of(self.architecture, field.kind, &fragment.code[field.offset as usize..]);
                self.relocate((text, start + u64::from(field.offset)), r_type, field.target, addend)?;
            }
        }
        Ok(())
    }

    fn relocate_data(&mut self) -> Result<(), WriteError> {
        let r_type = if self.architecture == Architecture::X86_64 { elf::R_X86_64_64 } else { elf::R_AARCH64_ABS64 };
        for (id, data) in self.translation.component.data.iter() {
            let Contents::Variable { bytes, pointers } = &data.contents else { continue };
            for &(offset, target) in pointers {
                let addend = bytes[offset as usize..].first_chunk().copied().map_or(0, i64::from_le_bytes);
                self.relocate((self.data[id].0, self.data[id].1 + u64::from(offset)), r_type, target, addend)?;
            }
        }
        Ok(())
    }

    fn add_unwind_table(&mut self, fragments: &[Fragment]) -> Result<(), WriteError> {
        const HEADER: usize = 8;
        let span = |fragment: &Fragment| Span::sized(Address(0), fragment.code.len() as u64);
        let described: Vec<_> =
            fragments.iter().filter_map(|fragment| Some((span(fragment), fragment.unwind.as_ref()?))).collect();
        let mut bytes =
            Tables::new(Address(0), self.architecture, &UnwindTable::default(), &[], &described)?.records.bytes;
        // The linker ends the table, and works out where each record's code is.
        bytes.truncate(bytes.len() - 4);
        let section = self.object.add_section(Vec::new(), b".eh_frame".to_vec(), SectionKind::ReadOnlyData);
        let r_type = if self.architecture == Architecture::X86_64 { elf::R_X86_64_PC32 } else { elf::R_AARCH64_PREL32 };
        let (mut owners, mut start) = (fragments.iter().filter(|fragment| fragment.unwind.is_some()), 0);
        while let Some(&[a, b, c, d, ref common @ ..]) = bytes[start..].first_chunk::<HEADER>() {
            if let Some(owner) = (*common != [0; 4]).then(|| owners.next()).flatten() {
                bytes[start + HEADER..][..4].fill(0);
                self.relocate((section, (start + HEADER) as u64), r_type, Target::Procedure(owner.procedure, 0), 0)?;
            }
            start += 4 + u32::from_le_bytes([a, b, c, d]) as usize;
        }
        self.object.set_section_data(section, bytes, 4);
        Ok(())
    }
}

/// The relocation that fills the field at the start of `code`, and its addend.
fn relocation_of(architecture: Architecture, kind: FieldKind, code: &[u8]) -> (elf::RelocationType, i64) {
    use crate::isa::aarch64::field::{BRANCH, OFFSET, PAGE};
    let is_call = code.get(3).is_some_and(|top| top & 0x80 != 0);
    match (architecture, kind) {
        (Architecture::X86_64, FieldKind(trailing_bytes)) => (elf::R_X86_64_PC32, -4 - i64::from(trailing_bytes)),
        (_, BRANCH) if is_call => (elf::R_AARCH64_CALL26, 0),
        (_, BRANCH) => (elf::R_AARCH64_JUMP26, 0),
        (_, PAGE) => (elf::R_AARCH64_ADR_PREL_PG_HI21, 0),
        (_, OFFSET) => (elf::R_AARCH64_ADD_ABS_LO12_NC, 0),
        _ => (elf::R_AARCH64_LDST64_ABS_LO12_NC, 0),
    }
}
