//! What a dynamic loader reads to bind an ELF file's names. It takes no search for code, so it suits the libraries that
//! a look-up only passes through. A table that is damaged ends early.

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, DynamicTag, ProgramHeader64, Rela64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, Rela, Sym};
use object::{Pod, U16, U32};
use regraft_ir::{Address, Architecture, Span};

use crate::Cause;
use crate::format::items;

const LONGEST_NAME: usize = 16 << 10;
/// No more versions can be numbered.
const MOST_VERSIONS: usize = 0x7fff;
const HIDDEN: u16 = 0x8000;
/// Lower numbers mean that a symbol has no version.
const FIRST_VERSION: u16 = 2;

/// A name that a file offers to others.
#[derive(Clone, Copy, Debug)]
pub struct Definition<'a> {
    pub name: &'a str,
    pub version: Option<&'a str>,
    /// Whether a program that is linked now gets this one. The others are kept for older programs.
    pub is_default: bool,
    pub address: Address,
    /// The code there returns the address of what the name stands for.
    pub is_resolver: bool,
}

impl Definition<'_> {
    /// Whether it is what a name means with this version, or with none.
    pub fn has_version(&self, wanted: Option<&str>) -> bool {
        wanted.map_or(self.is_default, |wanted| self.version == Some(wanted))
    }
}

/// Splits `name@VERSION` or `name@@VERSION`.
pub fn split_version(symbol: &str) -> (&str, Option<&str>) {
    symbol.split_once('@').map_or((symbol, None), |(name, version)| (name, Some(version.trim_start_matches('@'))))
}

pub struct DynamicTables<'a> {
    pub architecture: Architecture,
    file: &'a [u8],
    programs: &'a [ProgramHeader64<LE>],
    entries: &'a [Dyn64<LE>],
    strings: &'a [u8],
}

impl<'a> DynamicTables<'a> {
    /// `None` unless it is an ELF file with a dynamic section.
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        let (header, architecture) = super::identify::header(file).ok()?;
        let programs = header.program_headers(LE, file).ok()?;
        programs
            .iter()
            .any(|program| program.p_type(LE) == elf::PT_DYNAMIC)
            .then(|| Self::new(architecture, file, programs))
    }

    /// A static program's are empty.
    pub(super) fn new(architecture: Architecture, file: &'a [u8], programs: &'a [ProgramHeader64<LE>]) -> Self {
        let mut this = Self { architecture, file, programs, entries: &[], strings: &[] };
        let dynamic = programs.iter().find(|program| program.p_type(LE) == elf::PT_DYNAMIC);
        let entries: &[Dyn64<LE>] = dynamic.map_or(&[], |dynamic| this.items(dynamic.p_vaddr(LE)));
        this.entries = entries.split(|entry| entry.d_tag.get(LE) == elf::DT_NULL).next().unwrap_or_default();
        this.strings = this.table(elf::DT_STRTAB);
        this
    }

    /// As many items as are in memory from `address` on. The loader maps whole pages, and patchelf lets a table run on
    /// from one segment into the next.
    fn items<T: Pod>(&self, address: u64) -> &'a [T] {
        const SMALLEST_PAGE: u64 = 4096;
        let bias = |segment: &ProgramHeader64<LE>| segment.p_vaddr(LE).wrapping_sub(segment.p_offset(LE));
        let loaded = || self.programs.iter().filter(|it| it.p_type(LE) == elf::PT_LOAD && it.p_memsz(LE) != 0);
        let Some(first) = loaded().rfind(|segment| segment.p_vaddr(LE) <= address) else { return &[] };
        let mut end = first.p_offset(LE);
        for segment in loaded().filter(|it| it.p_vaddr(LE) >= first.p_vaddr(LE)) {
            let (offset, size) = segment.file_range(LE);
            if bias(segment) != bias(first) || offset / SMALLEST_PAGE * SMALLEST_PAGE > end {
                break;
            }
            end = offset.saturating_add(size).min(self.file.len() as u64);
            if size != segment.p_memsz(LE) {
                break;
            }
            end = end.next_multiple_of(SMALLEST_PAGE).min(self.file.len() as u64);
        }
        items(self.file.get(address.wrapping_sub(bias(first)) as usize..end as usize).unwrap_or_default())
    }

    pub(super) fn value(&self, tag: DynamicTag) -> Option<u64> {
        self.values(tag).next()
    }

    pub(super) fn span(&self, start: DynamicTag, size: DynamicTag) -> Span {
        self.value(start).zip(self.value(size)).map_or(Span::default(), |(at, size)| Span::sized(Address(at), size))
    }

    pub(super) fn sized<T: Pod>(&self, span: Span) -> Result<&'a [T], Cause> {
        let items = self.items(span.start.0).get(..span.size() as usize / size_of::<T>());
        items.ok_or(Cause::damaged("a table of the dynamic loader lies outside the file", span.start))
    }

    fn values(&self, tag: DynamicTag) -> impl Iterator<Item = u64> + use<'a> {
        self.entries.iter().filter(move |entry| entry.d_tag.get(LE) == tag).map(|entry| entry.d_val.get(LE))
    }

    pub(super) fn table<T: Pod>(&self, tag: DynamicTag) -> &'a [T] {
        self.values(tag).next().map_or(&[], |address| self.items(address))
    }

    fn string(&self, offset: u64) -> Option<&'a str> {
        let rest = self.strings.get(offset as usize..)?;
        str::from_utf8(&rest[..memchr::memchr(0, &rest[..rest.len().min(LONGEST_NAME)])?]).ok()
    }

    /// Whether one of its names ends in this.
    pub(crate) fn mentions(&self, name: &str) -> bool {
        memchr::memmem::find(self.strings, format!("{name}\0").as_bytes()).is_some()
    }

    /// The name that other files need it by.
    pub fn soname(&self) -> Option<&'a str> {
        self.string(self.values(elf::DT_SONAME).next()?)
    }

    pub fn needed_libraries(&self) -> impl Iterator<Item = &'a str> {
        self.values(elf::DT_NEEDED).filter_map(|offset| self.string(offset))
    }

    /// The folders that it names for its libraries.
    pub fn search_path(&self) -> impl Iterator<Item = &'a str> {
        let list = self.values(elf::DT_RUNPATH).chain(self.values(elf::DT_RPATH)).next();
        list.and_then(|offset| self.string(offset)).into_iter().flat_map(|list| list.split(':'))
    }

    /// The records of a version table, as words. In each, word `link` says how far away the next is.
    fn records(&self, tag: DynamicTag, link: usize) -> impl Iterator<Item = &'a [U32<LE>]> + use<'a> {
        let next = move |record: &&'a [U32<LE>]| match record.get(link)?.get(LE) as usize / 4 {
            0 => None,
            distance => record.get(distance..),
        };
        let first = Some(self.table(tag));
        std::iter::successors(first, next).take(MOST_VERSIONS).take_while(move |record| record.len() > link)
    }

    /// The libraries whose versions it asks for.
    pub fn versioned_libraries(&self) -> impl Iterator<Item = &'a str> {
        self.records(elf::DT_VERNEED, 3).filter_map(|record| self.string(record[1].get(LE).into()))
    }

    /// Each version that it defines, by its number.
    fn defined_versions(&self) -> rustc_hash::FxHashMap<u16, &'a str> {
        let version = |record: &'a [U32<LE>]| {
            let name = record.get(record[3].get(LE) as usize / 4)?.get(LE);
            Some((record[1].get(LE) as u16, self.string(name.into())?))
        };
        self.records(elf::DT_VERDEF, 4).filter_map(version).filter(|&(number, _)| number >= FIRST_VERSION).collect()
    }

    /// The dynamic symbols, up to the last that a hash table leads to.
    pub(super) fn symbols(&self) -> &'a [Sym64<LE>] {
        let count = symbol_count(self.table(elf::DT_HASH), self.table(elf::DT_GNU_HASH));
        let all = self.table(elf::DT_SYMTAB);
        &all[..count.unwrap_or(0).min(all.len())]
    }

    pub fn definitions(&self) -> impl Iterator<Item = Definition<'a>> {
        let (numbers, versions) = (self.table::<U16<LE>>(elf::DT_VERSYM), self.defined_versions());
        let is_offered =
            |symbol: &Sym64<LE>| symbol.st_shndx(LE) != elf::SHN_UNDEF && symbol.st_bind() != elf::STB_LOCAL;
        let offered = self.symbols().iter().enumerate().filter(move |(_, symbol)| is_offered(symbol));
        offered.filter_map(move |(index, symbol)| {
            let number = numbers.get(index).map_or(0, |number| number.get(LE));
            Some(Definition {
                name: self.string(symbol.st_name(LE).into())?,
                version: versions.get(&(number & !HIDDEN)).copied(),
                is_default: number & HIDDEN == 0,
                address: Address(symbol.st_value(LE)),
                is_resolver: symbol.st_type() == elf::STT_GNU_IFUNC,
            })
        })
    }

    /// What `name` or `name@VERSION` means here.
    pub fn definition(&self, symbol: &str) -> Option<Definition<'a>> {
        let (name, version) = split_version(symbol);
        self.definitions().find(|it| it.name == name && it.has_version(version))
    }

    /// The stub that the linker made an import's address, if code or data states that address as a number.
    pub fn fixed_address(&self, import: &str) -> Option<Address> {
        let stubs = self.symbols().iter().filter(|it| it.st_shndx(LE) == elf::SHN_UNDEF && it.st_value(LE) != 0);
        let mut named = stubs.filter(|symbol| self.string(symbol.st_name(LE).into()) == Some(import));
        named.next().map(|symbol| Address(symbol.st_value(LE)))
    }

    /// Whether an address is in the data that each thread gets a copy of.
    pub fn is_thread_local(&self, address: Address) -> bool {
        let mut images = self.programs.iter().filter(|program| program.p_type(LE) == elf::PT_TLS);
        images.any(|image| address.0.wrapping_sub(image.p_vaddr(LE)) < image.p_filesz(LE))
    }

    /// The words of ordinary data that the loader points at an import, each with its name.
    pub fn stored_imports(&self) -> impl Iterator<Item = (Address, &'a str)> {
        let absolute = crate::isa::of(self.architecture).elf.absolute;
        let count = self.values(elf::DT_RELASZ).next().unwrap_or(0) as usize / size_of::<Rela64<LE>>();
        let (relocations, symbols) = (self.table::<Rela64<LE>>(elf::DT_RELA), self.table::<Sym64<LE>>(elf::DT_SYMTAB));
        let stored = relocations.iter().take(count).filter(move |it| it.r_type(LE, false) == absolute);
        stored.filter(|relocation| relocation.r_addend(LE) == 0).filter_map(move |relocation| {
            let symbol = symbols.get(relocation.r_sym(LE, false) as usize)?;
            let name = self.string(symbol.st_name(LE).into()).filter(|name| !name.is_empty())?;
            (symbol.st_shndx(LE) == elf::SHN_UNDEF).then_some((Address(relocation.r_offset(LE)), name))
        })
    }
}

/// Nothing states the size of the dynamic symbol table, but its hash tables imply it.
fn symbol_count(hash: &[U32<LE>], gnu_hash: &[U32<LE>]) -> Option<usize> {
    if let [_, chains, ..] = hash {
        return Some(chains.get(LE) as usize);
    }
    let [buckets, first, filter, _, rest @ ..] = gnu_hash else { return None };
    let [buckets, first, filter] = [buckets, first, filter].map(|word| word.get(LE) as usize);
    let (buckets, chains) = rest.get(2 * filter..)?.split_at_checked(buckets)?;
    let last_chain = buckets.iter().map(|bucket| bucket.get(LE) as usize).max()?;
    let length = chains.get(last_chain.checked_sub(first)?..)?.iter().position(|hash| hash.get(LE) & 1 != 0)?;
    Some(last_chain + length + 1)
}
