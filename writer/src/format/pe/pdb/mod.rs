//! A program database with one module, which has a procedure and a public symbol for each name.

mod container;
mod index;
mod symbols;

use object::LittleEndian as LE;
use object::pe::{self, ImageSectionHeader};

use crate::metadata::Symbol;
use symbols::Records;

pub const AGE: u32 = 1;
/// The first stream in the file has this and the name of the program, so that regraft knows what it may replace.
const MARK: &[u8] = b"regraft pdb 1\n";
const NO_STREAM: u16 = u16::MAX;

/// The first five have fixed numbers.
#[derive(Clone, Copy)]
enum Stream {
    Mark = 5,
    Names,
    Globals,
    Publics,
    Records,
    Sections,
    Module,
}

/// A stream or a record, made of little-endian fields.
#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn words(mut self, words: &[u32]) -> Self {
        self.0.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        self
    }

    fn halves(mut self, halves: &[u16]) -> Self {
        self.0.extend(halves.iter().flat_map(|half| half.to_le_bytes()));
        self
    }

    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    /// Pads with zeros to a multiple of four bytes.
    fn padded(mut self) -> Vec<u8> {
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self.0
    }
}

fn words(words: &[u32]) -> Fields {
    Fields::default().words(words)
}

/// Whether a PDB is one that regraft wrote for a file called `owner`.
pub fn is_written_for(pdb: &[u8], owner: &[u8]) -> bool {
    pdb.get(container::FIRST_DATA..).is_some_and(|data| data.starts_with(&[MARK, owner, b"\0"].concat()))
}

pub fn write(owner: &[u8], guid: [u8; 16], sections: &[ImageSectionHeader], symbols: Vec<Symbol>) -> Vec<u8> {
    let records = Records::new(sections, &symbols);
    let streams = [
        Vec::new(),
        information(guid),
        no_types(),
        debug_information(sections, records.module.len() as u32),
        no_types(),
        [MARK, owner, b"\0"].concat(),
        no_names(),
        index::by_name(&records.references),
        index::of_publics(&records.publics),
        records.global,
        object::bytes_of_slice(sections).to_vec(),
        // It ends with an empty list of references to global symbols.
        [records.module, vec![0; 4]].concat(),
    ];
    container::write(&streams, Stream::Mark as usize)
}

fn information(guid: [u8; 16]) -> Vec<u8> {
    const VERSION: u32 = 20_000_404;
    const HAS_ID_STREAM: u32 = 20_140_508;
    const NAME: &[u8] = b"/names\0";
    const BUCKETS: u32 = 4;
    let bucket = index::hash(b"/names") as u16 as u32 % BUCKETS;
    let head = words(&[VERSION, 0, AGE]).bytes(&guid).words(&[NAME.len() as u32]).bytes(NAME);
    // A hash table with one name: its size, its buckets, those in use, those deleted, and the pair.
    head.words(&[1, BUCKETS, 1, 1 << bucket, 0, 0, Stream::Names as u32]).words(&[0, HAS_ID_STREAM]).0
}

fn no_types() -> Vec<u8> {
    const VERSION: u32 = 20_040_203;
    const FIRST_TYPE: u32 = 0x1000;
    const BUCKETS: u32 = 0x3ffff;
    words(&[VERSION, 56, FIRST_TYPE, FIRST_TYPE, 0]).halves(&[NO_STREAM; 2]).words(&[4, BUCKETS]).words(&[0; 6]).0
}

/// A table of strings that has only the empty one.
fn no_names() -> Vec<u8> {
    const SIGNATURE: u32 = 0xeffe_effe;
    words(&[SIGNATURE, 1, 1]).bytes(&[0]).words(&[1, 0, 0]).0
}

fn debug_information(sections: &[ImageSectionHeader], module_size: u32) -> Vec<u8> {
    const VERSION: u32 = 19_990_903;
    const CONTRIBUTIONS_VERSION: u32 = 0xeffe_0000 + 19_970_605;
    /// The current form of this header, from version 14.11 of the tools.
    const BUILD: u16 = 0x8000 | 14 << 8 | 11;
    const SECTION_HEADERS: usize = 5;

    let numbered = || sections.iter().zip(1u16..);
    let contribution = |(section, number): (&ImageSectionHeader, u16)| {
        let (size, flags) = (section.virtual_size.get(LE), section.characteristics.get(LE).0);
        Fields::default().halves(&[number, 0]).words(&[0, size, flags]).halves(&[0, 0]).words(&[0, 0]).0
    };
    let is_code = |(section, _): &(&ImageSectionHeader, u16)| has(section, pe::IMAGE_SCN_MEM_EXECUTE);
    let code: Vec<Vec<u8>> = numbered().filter(is_code).map(contribution).collect();

    let module = words(&[0]).bytes(code.first().map_or(&[0; 28], |first| first)).halves(&[0, Stream::Module as u16]);
    let module = module.words(&[module_size, 0, 0]).halves(&[0, 0]).words(&[0, 0, 0]).bytes(b"regraft\0regraft\0");
    let map = numbered().fold(Fields::default().halves(&[sections.len() as u16; 2]), |map, (section, number)| {
        map.halves(&[access(section), 0, 0, number, u16::MAX, u16::MAX]).words(&[0, section.virtual_size.get(LE)])
    });
    // One module, with no source file.
    let files = Fields::default().halves(&[1, 0, 0, 0]);
    let parts = [module.padded(), words(&[CONTRIBUTIONS_VERSION]).bytes(&code.concat()).0, map.0, files.0];
    let names = no_names();
    let mut more_streams = [NO_STREAM; 11];
    more_streams[SECTION_HEADERS] = Stream::Sections as u16;

    let [globals, publics, records] = [Stream::Globals, Stream::Publics, Stream::Records].map(|stream| stream as u16);
    let header = words(&[u32::MAX, VERSION, AGE]).halves(&[globals, BUILD, publics, 0, records, 0]);
    let header = header.words(&parts.each_ref().map(|part| part.len() as u32));
    let header = header.words(&[0, 0, size_of_val(&more_streams) as u32, names.len() as u32]);
    let header = header.halves(&[0, pe::IMAGE_FILE_MACHINE_AMD64.0]).words(&[0]);
    header.bytes(&parts.concat()).bytes(&names).halves(&more_streams).0
}

fn has(section: &ImageSectionHeader, flag: pe::SectionFlags) -> bool {
    section.characteristics.get(LE).0 & flag.0 != 0
}

/// A section's flags in the section map.
fn access(section: &ImageSectionHeader) -> u16 {
    const WIDE_SELECTOR: u16 = 0x108;
    let rights = [pe::IMAGE_SCN_MEM_READ, pe::IMAGE_SCN_MEM_WRITE, pe::IMAGE_SCN_MEM_EXECUTE].into_iter().zip(0..);
    rights.fold(WIDE_SELECTOR, |flags, (right, bit)| flags | u16::from(has(section, right)) << bit)
}
