//! Telling the dynamic loader about added pointers and imports.
//!
//! Its tables cannot grow where they stand, so longer copies end the new read-only segment. The dynamic section stays
//! if it has spare entries. Otherwise its copy goes before the added variables, since the loader writes to it.

use object::elf::{self, Dyn64, DynamicTag, Rela64, SectionType, Sym64};
use object::read::elf::{ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, bytes_of_slice};
use regraft_ir::{Address, Component, Contents, Span};

use super::Pieces;
use super::input::Input;
use super::program_headers::{Growth, MOVABLE_TABLES, OTHER_TABLES};
use super::versions::{self, Needs};
use crate::error::{Result, WriteError};
use crate::isa::{self, ElfTypes};
use crate::link::Variables;
use crate::placed::Placed;

const RELOCATION_SIZE: u64 = size_of::<Rela64<LE>>() as u64;
const SYMBOL_SIZE: u64 = size_of::<Sym64<LE>>() as u64;
const ENTRY_SIZE: u64 = size_of::<Dyn64<LE>>() as u64;
const ALIGNMENT: u64 = 16;
/// A global function.
const IMPORT_INFO: u8 = 0x12;
const TABLE: &str = "a table of the dynamic loader";

/// A table that has a longer copy.
pub struct MovedTable {
    pub kind: SectionType,
    pub old: Address,
    pub new: Span,
}

#[derive(Default)]
pub struct LoaderTables {
    /// The entries of the dynamic section, without its terminator.
    entries: Vec<(DynamicTag, u64)>,
    /// Each with the tag that points at it, and room for what is appended later.
    copies: Vec<(DynamicTag, SectionType, Vec<u8>)>,
    old_relocations: Span,
    copies_lazy_relocations: bool,
    first_import: u64,
    /// Whether the entries no longer fit where they were.
    pub moves_entries: bool,
    /// The rest is filled in when they are written.
    pub read_only: Placed,
    /// The dynamic section, if it has moved.
    pub writable: Placed,
    pub moved: Vec<MovedTable>,
}

impl LoaderTables {
    pub fn new(input: &Input<'_>, component: &Component) -> Result<Self> {
        let changes = &component.changes;
        let pointers = component.data.values().iter().map(|data| match &data.contents {
            Contents::Variable { pointers, .. } if component.is_position_independent => pointers.len(),
            _ => 0,
        });
        let patched = changes.pointer_patches.iter().filter(|patch| patch.is_relocated).count();
        let relocations = (pointers.sum::<usize>() + patched + changes.added_imports.len()) as u64;
        let mut this =
            Self { entries: input.dynamic().map(|(_, tag, value)| (tag, value)).collect(), ..Self::default() };
        if relocations == 0 {
            return Ok(this);
        }
        let before = this.entries.len();

        let span =
            |start, size| this.get(start).zip(this.get(size)).map(|(start, size)| Span::sized(Address(start), size));
        let mut old = span(elf::DT_RELA, elf::DT_RELASZ).unwrap_or_default();
        let lazy = span(elf::DT_JMPREL, elf::DT_PLTRELSZ);
        // Some linkers count the lazy relocations among these too.
        if let Some(lazy) = lazy.filter(|lazy| lazy.end == old.end) {
            old.end = lazy.start.max(old.start);
        }
        let mut bytes = input.table_at(old, TABLE)?.to_vec();
        bytes.resize((old.size() + relocations * RELOCATION_SIZE) as usize, 0);
        this.set(elf::DT_RELA, old.start.0);
        this.set(elf::DT_RELASZ, bytes.len() as u64);
        this.set(elf::DT_RELAENT, RELOCATION_SIZE);
        let has_loader = before != 0 && (input.of_kind(elf::PT_INTERP).next().is_some() || component.entry.is_none());
        // Before glibc 2.35, a static program takes its lazy relocations to follow the others.
        if let Some(lazy) = lazy.filter(|_| !has_loader) {
            bytes.extend(input.table_at(lazy, TABLE)?);
            this.copies_lazy_relocations = true;
        }
        this.copies.push((elf::DT_RELA, elf::SHT_RELA, bytes));
        this.old_relocations = old;

        if has_loader && !changes.added_imports.is_empty() {
            let address = Address(this.get(elf::DT_SYMTAB).unwrap_or(0));
            this.add_imports(input, component).ok_or(WriteError::OutsideFile { what: TABLE, address })?;
        }
        this.moves_entries = this.entries.len() > before + spare_entries(input);
        if !has_loader && (this.entries.len() > before || !changes.added_imports.is_empty()) {
            return Err(WriteError::NoLoader);
        }
        let old = input.of_kind(elf::PT_DYNAMIC).map(|it| Span::sized(Address(it.p_vaddr(LE)), it.p_memsz(LE))).next();
        if this.moves_entries && component.elf.pinned_metadata.iter().any(|&it| old.is_some_and(|old| old.contains(it)))
        {
            return Err(WriteError::PinnedDynamicSection);
        }
        Ok(this)
    }

    pub fn get(&self, tag: DynamicTag) -> Option<u64> {
        self.entries.iter().find(|entry| entry.0 == tag).map(|entry| entry.1)
    }

    fn set(&mut self, tag: DynamicTag, value: u64) {
        match self.entries.iter_mut().find(|entry| entry.0 == tag) {
            Some(entry) => entry.1 = value,
            None => self.entries.push((tag, value)),
        }
    }

    /// Nothing but a section states how many symbols there are, but linkers put the tables side by side.
    fn symbol_count(&self, input: &Input<'_>) -> Option<u64> {
        let start = self.get(elf::DT_SYMTAB)?;
        let section = input.sections.iter().find(|it| it.sh_type(LE) == elf::SHT_DYNSYM && it.sh_addr(LE) == start);
        let starts = MOVABLE_TABLES.iter().chain(&OTHER_TABLES).filter_map(|&tag| self.get(tag));
        let next = || starts.filter(|&other| other > start).min().map(|next| next - start);
        Some(section.map(|section| section.sh_size(LE)).or_else(next)? / SYMBOL_SIZE)
    }

    /// The loader does not look for what a file only imports, so no hash chain leads to the new symbols.
    fn add_imports(&mut self, input: &Input<'_>, component: &Component) -> Option<()> {
        let (changes, count) = (&component.changes, self.symbol_count(input)?);
        let copy = |tag, size| Some(input.bytes_at(Span::sized(Address(self.get(tag)?), size))?.to_vec());
        let old_strings = &copy(elf::DT_STRTAB, self.get(elf::DT_STRSZ)?)?;
        let mut strings = old_strings.clone();
        let (mut symbols, mut versions) = (copy(elf::DT_SYMTAB, count * SYMBOL_SIZE)?, copy(elf::DT_VERSYM, 2 * count));
        // The older hash table states how many symbols there are, and has a word for each.
        let mut hashes = copy(elf::DT_HASH, 4).and_then(|buckets| {
            copy(elf::DT_HASH, 4 * (2 + u64::from(u32::from_le_bytes(*buckets.first_chunk()?)) + count))
        });
        if let Some(hashes) = &mut hashes {
            hashes[4..8].copy_from_slice(&((count as usize + changes.added_imports.len()) as u32).to_le_bytes());
            hashes.resize(hashes.len() + 4 * changes.added_imports.len(), 0);
        }
        let mut add_string = |text: &str| {
            strings.extend(text.bytes().chain([0]));
            (strings.len() - text.len() - 1) as u32
        };
        let needed = self.get(elf::DT_VERNEED).zip(self.get(elf::DT_VERNEEDNUM));
        let mut needs = Needs::read(input, needed, self.get(elf::DT_VERDEFNUM).unwrap_or(0))?;
        if versions.is_none() && !changes.elf.needed_versions.is_empty() {
            versions = Some(versions::ANY.to_le_bytes().repeat(count as usize));
        }
        for (index, import) in changes.added_imports.iter().enumerate() {
            let name = import.name.split('@').next()?;
            let own = import.library.is_empty().then(|| own_import(&symbols, old_strings, name)).flatten();
            let info = own.map_or(IMPORT_INFO, |own| symbols[own * SYMBOL_SIZE as usize + 4]);
            // A symbol's value would make the stub the import's address in other files too.
            let is_diverted = changes.diverted_imports.iter().any(|it| &*component.imports[it.0].name == name);
            if let Some(own) = own.filter(|_| is_diverted) {
                symbols[own * SYMBOL_SIZE as usize + 8..][..8].fill(0);
            }
            symbols.extend(add_string(name).to_le_bytes().into_iter().chain([info]));
            symbols.resize(symbols.len().next_multiple_of(SYMBOL_SIZE as usize), 0);
            let number = match changes.elf.needed_versions.iter().find(|(slot, _)| *slot == import.slot) {
                Some((_, it)) => {
                    needs.add(add_string(&it.library), (&it.name, add_string(&it.name)), it.is_only_choice)?
                }
                None => versions::ANY,
            };
            if let Some(versions) = &mut versions {
                let same = own.and_then(|own| versions.get(2 * own..)?.first_chunk().copied());
                versions.extend(same.unwrap_or(number.to_le_bytes()));
            }
            let is_new = changes.added_imports[..index].iter().all(|earlier| earlier.library != import.library);
            if is_new && !import.library.is_empty() {
                self.entries.push((elf::DT_NEEDED, add_string(&import.library).into()));
            }
        }
        if !changes.elf.needed_versions.is_empty() {
            // Their entries must be counted before the copies have addresses.
            [elf::DT_VERSYM, elf::DT_VERNEED].into_iter().for_each(|tag| self.set(tag, self.get(tag).unwrap_or(0)));
            self.set(elf::DT_VERNEEDNUM, needs.libraries.len() as u64);
            self.copies.push((elf::DT_VERNEED, elf::SHT_GNU_VERNEED, needs.bytes()));
        }
        self.set(elf::DT_STRSZ, strings.len() as u64);
        self.copies.extend([(elf::DT_SYMTAB, elf::SHT_DYNSYM, symbols), (elf::DT_STRTAB, elf::SHT_STRTAB, strings)]);
        self.copies.extend(versions.map(|versions| (elf::DT_VERSYM, elf::SHT_GNU_VERSYM, versions)));
        self.copies.extend(hashes.map(|hashes| (elf::DT_HASH, elf::SHT_HASH, hashes)));
        self.first_import = count;
        Some(())
    }

    /// How much room the copies need between the other read-only data and the variables.
    pub fn room(&self, page: u64) -> u64 {
        let read_only = self.copies.iter().map(|(.., bytes)| bytes.len() as u64 + ALIGNMENT).sum::<u64>();
        // What is writable starts on a page of its own.
        read_only + if self.moves_entries { page + self.writable_size() } else { 0 }
    }

    fn writable_size(&self) -> u64 {
        if self.moves_entries { (self.entries.len() as u64 + 1) * ENTRY_SIZE } else { 0 }
    }

    /// Makes `DT_INIT` name another procedure. It is left out if it has no entry and there is no spare one.
    pub fn set_init_function(&mut self, input: &Input<'_>, address: Address) {
        let is_spare = (1..input.dynamic().count() + spare_entries(input)).contains(&self.entries.len());
        if self.get(elf::DT_INIT).is_some() || (is_spare && !self.moves_entries) {
            self.set(elf::DT_INIT, address.0);
        }
    }

    /// Changes to the old relocations must be in their copy too.
    pub fn patch(&mut self, address: Address, bytes: &[u8]) {
        let old = self.old_relocations;
        if old.contains(address) && address + bytes.len() as u64 <= old.end {
            self.copies[0].2[(address - old.start) as usize..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    fn relocations(&self, component: &Component, variables: &Variables) -> Vec<u8> {
        // Any relocation but a jump slot would get the program's own stub, if the program takes that name's address.
        let ElfTypes { relative, jump_slot: slot, .. } = isa::machine(component.architecture).constants().elf;
        let pointers = variables.pointers.iter().filter(|_| component.is_position_independent);
        // These come after the file's own relocations, and so replace what those store.
        let patched =
            component.changes.pointer_patches.iter().zip(&variables.patched).filter(|(patch, _)| patch.is_relocated);
        let pointers = pointers.chain(patched.map(|(_, pointer)| pointer));
        let pointers = pointers.map(|&(place, value)| [place.0, relative.0.into(), value.0]);
        let imports = variables.import_slots.iter().zip(self.first_import..);
        let imports = imports.map(|(place, symbol)| [place.0, symbol << 32 | u64::from(slot.0), 0]);
        pointers.chain(imports).flatten().flat_map(u64::to_le_bytes).collect()
    }

    /// Places the copies, and writes the dynamic section, which also follows the tables that were evicted.
    pub fn write(
        &mut self,
        input: &Input<'_>,
        component: &Component,
        variables: &Variables,
        growth: &Growth,
        pieces: &mut Pieces<'_>,
    ) {
        self.read_only = Placed::at(growth.evicted_to + growth.evicted.size());
        self.writable = Placed::at(Address(variables.data.address.0 - self.writable_size()));
        let added = self.relocations(component, variables);
        if let Some((.., relocations)) = self.copies.first_mut() {
            relocations[self.old_relocations.size() as usize..][..added.len()].copy_from_slice(&added);
        }
        for (tag, kind, bytes) in std::mem::take(&mut self.copies) {
            let new = self.place(kind, self.get(tag), &bytes);
            self.set(tag, new.0);
        }
        if let Some((start, size)) = self.get(elf::DT_RELA).zip(self.get(elf::DT_RELASZ))
            && self.copies_lazy_relocations
        {
            self.set(elf::DT_JMPREL, start + size);
        }
        let entry = |&(tag, value): &(DynamicTag, u64)| {
            let new = growth.new_address(Address(value)).filter(|_| MOVABLE_TABLES.contains(&tag));
            Dyn64 { d_tag: object::I64::new(LE, tag), d_val: object::U64::new(LE, new.map_or(value, |new| new.0)) }
        };
        let entries = Vec::from_iter(self.entries.iter().chain(&[(elf::DT_NULL, 0)]).map(entry));
        if self.moves_entries {
            let old = input.of_kind(elf::PT_DYNAMIC).next().map(|program| program.p_vaddr(LE));
            self.place(elf::SHT_DYNAMIC, old, bytes_of_slice(&entries));
        } else if let Some((offset, ..)) = input.dynamic().next() {
            pieces.push((offset, bytes_of_slice(&entries).to_vec().into()));
        }
    }

    fn place(&mut self, kind: SectionType, old: Option<u64>, bytes: &[u8]) -> Address {
        let placed = if kind == elf::SHT_DYNAMIC { &mut self.writable } else { &mut self.read_only };
        let new = Span::sized(placed.align(ALIGNMENT), bytes.len() as u64);
        placed.bytes.extend(bytes);
        self.moved.push(MovedTable { kind, old: Address(old.unwrap_or(0)), new });
        new.start
    }
}

/// The number of the symbol by which the file imports a name already.
fn own_import(symbols: &[u8], strings: &[u8], name: &str) -> Option<usize> {
    object::slice_from_all_bytes::<Sym64<LE>>(symbols).ok()?.iter().position(|symbol| {
        let rest = strings.get(symbol.st_name.get(LE) as usize..).and_then(|text| text.strip_prefix(name.as_bytes()));
        symbol.st_shndx.get(LE) == elf::SHN_UNDEF && rest.is_some_and(|rest| rest.starts_with(&[0]))
    })
}

/// How many terminators the dynamic section has beyond the one that it needs. GNU ld leaves some for tools like this.
fn spare_entries(input: &Input<'_>) -> usize {
    let all = input.programs.iter().find_map(|program| program.dynamic(LE, input.file).ok()?).unwrap_or_default();
    all.iter().skip(input.dynamic().count() + 1).take_while(|entry| entry.d_tag.get(LE) == elf::DT_NULL).count()
}
