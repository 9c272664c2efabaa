//! What tests need to know about an ELF file, read without regraft.

use std::ops::Range;

use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{Endianness, Object, ObjectSection, ObjectSymbol};

/// The tables of a file.
pub struct Elf {
    /// The addresses of `.text`, if there is such a section.
    pub text: Option<Range<u64>>,
    /// The GNU build id.
    pub build_id: Option<Vec<u8>>,
    /// The file offset of the program headers.
    pub program_headers: u64,
    /// The program headers.
    pub segments: Vec<Segment>,
    /// The defined symbols of `.symtab`.
    pub symbols: Vec<Symbol>,
}

/// A program header.
#[derive(Debug)]
pub struct Segment {
    /// `p_type`.
    pub kind: u32,
    /// `p_flags`.
    pub flags: u32,
    /// `p_align`.
    pub alignment: u64,
    /// Its bytes in the file.
    pub file: Range<u64>,
    /// Its addresses.
    pub memory: Range<u64>,
}

/// A defined symbol.
pub struct Symbol {
    /// Its name, not demangled.
    pub name: String,
    /// Its value.
    pub address: u64,
}

impl Elf {
    /// Reads a 64-bit file.
    #[track_caller]
    pub fn parse(bytes: &[u8]) -> Self {
        let file = ElfFile64::<Endianness>::parse(bytes).expect("the file is well-formed ELF");
        let endian = file.endian();
        let span = |start: u64, size: u64| start..start + size;
        let segments = file.elf_program_headers().iter().map(|header| Segment {
            kind: header.p_type(endian).0,
            flags: header.p_flags(endian).0,
            alignment: header.p_align(endian),
            file: span(header.p_offset(endian), header.p_filesz(endian)),
            memory: span(header.p_vaddr(endian), header.p_memsz(endian)),
        });
        let symbols = file
            .symbols()
            .filter(|symbol| !symbol.is_undefined())
            .map(|symbol| Symbol { name: symbol.name().unwrap_or_default().to_owned(), address: symbol.address() });
        Self {
            text: file.section_by_name(".text").map(|text| span(text.address(), text.size())),
            build_id: file.build_id().expect("the notes are well-formed").map(<[u8]>::to_vec),
            program_headers: file.elf_header().e_phoff(endian),
            segments: segments.collect(),
            symbols: symbols.collect(),
        }
    }

    /// The addresses of all symbols with this name.
    pub fn addresses_of(&self, name: &str) -> impl Iterator<Item = u64> {
        self.symbols.iter().filter(move |symbol| symbol.name == name).map(|symbol| symbol.address)
    }

    /// The address of a symbol that must exist.
    #[track_caller]
    pub fn address_of(&self, name: &str) -> u64 {
        self.addresses_of(name).next().unwrap_or_else(|| panic!("there is no symbol {name}"))
    }

    /// The `PT_LOAD` segments.
    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == libc::PT_LOAD)
    }

    /// Whether a loaded segment holds `address`.
    pub fn maps(&self, address: u64) -> bool {
        self.loads().any(|segment| segment.memory.contains(&address))
    }
}

/// The file as `sstrip` would leave it: nothing but its segments.
pub fn without_section_headers(bytes: &[u8]) -> Vec<u8> {
    const SECTION_TABLE_OFFSET: Range<usize> = 0x28..0x30;
    const SECTION_TABLE_SHAPE: Range<usize> = 0x3a..0x40;
    let end = Elf::parse(bytes).segments.iter().map(|segment| segment.file.end).max();
    let mut bare = bytes[..end.expect("a program has segments") as usize].to_vec();
    bare[SECTION_TABLE_OFFSET].fill(0);
    bare[SECTION_TABLE_SHAPE].fill(0);
    bare
}
