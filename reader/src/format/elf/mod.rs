//! ELF programs and libraries. The program headers are the truth, as they are for the loader; section headers only
//! add names and narrow down where code is.

pub mod debug_file;
mod dynamic;
pub(crate) mod dynamic_tables;
pub mod identify;
mod linkage;
pub mod symbols;
pub mod unpack;

use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};
use regraft_ir::stored::block_map::{self, BlockMap};
use regraft_ir::{Address, Format, OperatingSystem, Span};

use super::FileFormat;
use crate::image::{Image, Segment, SymbolKind, sort_symbols};
use crate::limits::{self, Budget};
use crate::metadata::{dwarf, eh_frame};
use crate::{Cause, FileBytes, ReadError, ReadOptions};

type Sections<'a> = SectionTable<'a, FileHeader64<LE>>;

const HIGHEST_ADDRESS: u64 = 1 << 56;

pub static FORMAT: FileFormat = FileFormat {
    read,
    lines: |path, file, options| {
        dwarf::in_elf_file(file).or_else(|| dwarf::in_elf_file(&debug_file_of(path, file, options)?))
    },
    linkage: linkage::linkage,
    counts_from_base: false,
    keeps_section_names: true,
    has_tables_in_code: false,
    has_relocated_type_tables: false,
};

/// A file as its loader sees it, without static symbols or unwind records.
struct Loaded<'a> {
    image: Image,
    programs: &'a [ProgramHeader64<LE>],
    sections: Sections<'a>,
}

fn load<'a>(bytes: &'a FileBytes, warnings: &mut Vec<String>) -> Result<Loaded<'a>, Cause> {
    let file: &[u8] = bytes;
    let (header, architecture) = identify::header(file)?;
    identify::check_sizes(file)?;
    let programs = identify::program_headers(header, file)?;
    let find = |kind| programs.iter().find(|program| program.p_type(LE) == kind).map(memory_span);
    let segments = segments(programs, file.len())?;
    let sections = sections(header, file, warnings)?;

    let mut image = Image {
        bytes: bytes.clone(),
        architecture,
        os: OperatingSystem::Linux,
        format: Format::Elf,
        is_position_independent: header.e_type(LE) == elf::ET_DYN,
        entry: Some(Address(header.e_entry(LE))).filter(|entry| entry.0 != 0),
        work: Budget::of_work(segments.iter().map(|segment| segment.file.len()).sum()),
        segments,
        metadata: metadata(programs),
        protected: find(elf::PT_GNU_RELRO).unwrap_or_default(),
        probe_points: probe_points(&sections, file),
        ..Image::default()
    };
    divide(&mut image, &sections);
    if image.code.is_empty() && sections.iter().any(|section| section.sh_flags(LE).0 & elf::SHF_EXECINSTR.0 != 0) {
        return Err(Cause::NotAProgram("a debug file without code"));
    }
    image.block_maps = block_maps(&image)?;

    let tables = dynamic_tables::DynamicTables::new(architecture, file, programs);
    let is_pie = dynamic::read(&mut image, &tables, find(elf::PT_DYNAMIC).is_some(), &sections)?;
    image.is_dynamic_program = find(elf::PT_INTERP).is_some() && (is_pie || !image.is_position_independent);
    // A library's entry point is often a linker's default, and means nothing.
    if image.is_position_independent && !is_pie && find(elf::PT_INTERP).is_none() {
        image.entry = None;
    }
    Ok(Loaded { image, programs, sections })
}

/// Reads only enough to find imports and their stubs.
pub fn read_imports(bytes: FileBytes) -> Result<Image, Cause> {
    let Loaded { mut image, programs, .. } = load(&bytes, &mut Vec::new())?;
    if image.sections.is_empty() {
        add_unwind_records(&mut image, programs)?;
    }
    Ok(image)
}

fn read(path: &Path, bytes: FileBytes, options: &ReadOptions, warnings: &mut Vec<String>) -> Result<Image, Cause> {
    let (file, Loaded { mut image, programs, sections }) = (&*bytes, load(&bytes, warnings)?);

    symbols::add_static(&mut image, &sections, file, warnings);
    let original_build_id = image.block_maps.first().map(|map| map.input_build_id.clone());
    let build_id = original_build_id.or_else(|| debug_file::build_id(programs, file).map(<[u8]>::to_vec));
    let debug = debug_file::find(path, build_id.as_deref(), &sections, file, options, warnings);
    if let Some(debug) = debug.or_else(|| debug_file::embedded(&sections, file, warnings))
        && let Ok(sections) = FileHeader64::<LE>::parse(&*debug).and_then(|header| header.sections(LE, &*debug))
    {
        symbols::add_static(&mut image, &sections, &debug, warnings);
    }
    sort_symbols(&mut image.symbols);

    add_unwind_records(&mut image, programs)?;
    Ok(image)
}

fn add_unwind_records(image: &mut Image, programs: &[ProgramHeader64<LE>]) -> Result<(), Cause> {
    let section = image.sections.iter().find(|(name, _)| &**name == ".eh_frame").map(|&(_, span)| span);
    let index = programs.iter().find(|program| program.p_type(LE) == elf::PT_GNU_EH_FRAME).map(memory_span);
    image.unwind = eh_frame::read(image, section, index)?;
    Ok(())
}

/// The separate debug file of the program whose bytes are `file`.
pub fn debug_file_of(path: &Path, file: &[u8], options: &ReadOptions) -> Option<FileBytes> {
    let (header, _) = identify::header(file).ok()?;
    let build_id = debug_file::build_id(header.program_headers(LE, file).ok()?, file);
    debug_file::find(path, build_id, &header.sections(LE, file).unwrap_or_default(), file, options, &mut Vec::new())
}

/// From an address to the end of what its segment has in the file.
pub fn bytes_at<'a>(programs: &[ProgramHeader64<LE>], file: &'a [u8], address: u64) -> &'a [u8] {
    let loaded = programs.iter().filter(|program| program.p_type(LE) == elf::PT_LOAD);
    let mut rests =
        loaded.filter_map(|it| it.data(LE, file).ok()?.get(address.checked_sub(it.p_vaddr(LE))? as usize..));
    rests.find(|rest| !rest.is_empty()).unwrap_or_default()
}

fn memory_span(program: &ProgramHeader64<LE>) -> Span {
    Span::sized(Address(program.p_vaddr(LE)), program.p_memsz(LE))
}

/// Each note of SystemTap's starts with the address of its probe.
fn probe_points(sections: &Sections<'_>, file: &[u8]) -> Vec<Address> {
    let notes = sections.section_by_name(LE, b".note.stapsdt").and_then(|(_, section)| section.notes(LE, file).ok()?);
    let notes = notes.into_iter().flatten().map_while(Result::ok).filter(|note| note.name() == b"stapsdt");
    let mut points =
        Vec::from_iter(notes.filter_map(|note| Some(Address(u64::from_le_bytes(*note.desc().first_chunk()?)))));
    points.sort_unstable();
    points
}

fn metadata(programs: &[ProgramHeader64<LE>]) -> Vec<Span> {
    /// Code that walks the dynamic section starts within its first two entries.
    const DYNAMIC_START: u64 = 32;
    const MOST_SPANS: usize = 16;
    let spans = programs.iter().filter_map(|program| match (program.p_type(LE), memory_span(program)) {
        (elf::PT_INTERP | elf::PT_NOTE, span) => Some(span),
        (elf::PT_DYNAMIC, span) => Some(Span::sized(span.start, span.size().min(DYNAMIC_START))),
        _ => None,
    });
    let mut spans = Vec::from_iter(spans.take(MOST_SPANS));
    spans.sort_unstable();
    spans
}

fn segments(programs: &[ProgramHeader64<LE>], file_size: usize) -> Result<Vec<Segment>, Cause> {
    let mut segments: Vec<Segment> = Vec::new();
    for program in programs.iter().filter(|program| program.p_type(LE) == elf::PT_LOAD && program.p_memsz(LE) != 0) {
        let (span, (offset, size)) = (memory_span(program), program.file_range(LE));
        let offset = if size == 0 { 0 } else { offset };
        let end = offset.checked_add(size).filter(|&end| end <= file_size as u64);
        let end = end.ok_or(Cause::cut_short("a segment reaches", offset))?;
        if size > span.size() || span.end.0 > HIGHEST_ADDRESS {
            return Err(Cause::damaged("a segment has an impossible size or address", span.start));
        }
        if let Some(previous) = segments.last_mut().filter(|previous| previous.span.end > span.start) {
            // patchelf makes segments that map the same bytes to the same place. The later one's rights hold there.
            let kept = span.start - previous.span.start;
            let agrees = previous.span.start < span.start
                && previous.file.start as u64 + kept == offset
                && previous.file.len() as u64 == previous.span.size();
            if !agrees {
                return Err(Cause::damaged("its segments overlap or are out of order", span.start));
            }
            (previous.span.end, previous.file.end) = (span.start, offset as usize);
        }
        let has = |flag: elf::ProgramFlags| program.p_flags(LE).0 & flag.0 != 0;
        let file = offset as usize..end as usize;
        segments.push(Segment { span, file, is_executable: has(elf::PF_X), is_writable: has(elf::PF_W) });
    }
    let (first, last) =
        segments.first().zip(segments.last()).ok_or(Cause::Implausible("it has no loadable segment"))?;
    limits::IMAGE_SIZE.check(last.span.end - first.span.start)?;
    if segments.iter().map(|segment| segment.file.len()).sum::<usize>() > 2 * file_size {
        return Err(Cause::Implausible("its segments map the same bytes many times"));
    }
    Ok(segments)
}

fn sections<'a>(header: &FileHeader64<LE>, file: &'a [u8], warnings: &mut Vec<String>) -> Result<Sections<'a>, Cause> {
    let table_size = u64::from(header.e_shnum(LE)) * u64::from(header.e_shentsize(LE));
    if header.e_shoff(LE) != 0 && header.e_shoff(LE).saturating_add(table_size) > file.len() as u64 {
        return Err(Cause::cut_short("its section headers reach", header.e_shoff(LE)));
    }
    Ok(header.sections(LE, file).unwrap_or_else(|error| {
        warnings.push(format!("its section headers are damaged, and were ignored ({error})"));
        Sections::default()
    }))
}

/// Finds the named parts of the image, and the parts that hold code.
fn divide(image: &mut Image, sections: &Sections<'_>) {
    let mut parts = Vec::new();
    for section in sections.iter() {
        let has = |flag: elf::SectionFlags| section.sh_flags(LE).0 & flag.0 != 0;
        let span = Span::sized(Address(section.sh_addr(LE)), section.sh_size(LE));
        let is_inside = image.segment(span.start).is_some_and(|segment| span.end <= segment.span.end);
        if has(elf::SHF_ALLOC) && !has(elf::SHF_TLS) && !span.is_empty() && is_inside {
            let name = String::from_utf8_lossy(sections.section_name(LE, section).unwrap_or_default());
            let is_in_file = span.size() <= image.bytes_at(span.start).len() as u64;
            parts.push((span, name, has(elf::SHF_EXECINSTR) && image.is_executable(span.start) && is_in_file));
        }
    }
    parts.sort_by_key(|part| part.0);
    for (span, name, is_code) in parts {
        if image.sections.last().is_some_and(|(_, previous)| previous.end > span.start) {
            continue;
        }
        match &*name {
            ".plt" | ".plt.got" | ".plt.sec" | ".plt.bnd" | ".iplt" if is_code => image.stub_areas.push(span),
            _ if is_code => image.code.push(span),
            _ => {}
        }
        image.sections.push((name.into(), span));
    }
    // Sections that describe none of a segment say nothing about where its code is.
    for segment in image.segments.iter().filter(|segment| segment.is_executable && !segment.file.is_empty()) {
        if !image.sections.iter().any(|(_, span)| span.overlaps(segment.span)) {
            image.code.push(Span::sized(segment.span.start, segment.file.len() as u64));
        }
    }
    image.code.sort_unstable();
}

/// A block map starts its segment, unless program headers come before it.
fn block_maps(image: &Image) -> Result<Vec<BlockMap>, Cause> {
    const FURTHEST: usize = 4096;
    let headers = [elf::PT_PHDR, elf::PT_LOAD].map(|kind| kind.0.to_le_bytes());
    let map_in = |segment: &Segment| {
        let bytes = &image.bytes[segment.file.clone()];
        let mut places = (0..bytes.len().min(FURTHEST)).step_by(size_of::<ProgramHeader64<LE>>());
        let place = places.find(|&place| bytes[place..].starts_with(&block_map::MAGIC))?;
        (place == 0 || headers.iter().any(|it| bytes.starts_with(it))).then(|| BlockMap::decode(&bytes[place..]))
    };
    let constant = image.segments.iter().filter(|segment| !segment.is_writable && segment.file.start != 0);
    Ok(constant.filter_map(map_in).collect::<Result<_, _>>()?)
}

/// The procedures with this symbol, exported or not, each with whether it is an ifunc's resolver.
pub fn find_procedures(bytes: FileBytes, name: &str) -> Vec<(Address, bool)> {
    let image = read(Path::new(""), bytes, &ReadOptions::default(), &mut Vec::new());
    let symbols = image.iter().flat_map(|image| &image.symbols);
    let named = symbols.filter(|it| matches!(it.kind, SymbolKind::Code | SymbolKind::Resolver) && &*it.name == name);
    named.map(|it| (it.span.start, it.kind == SymbolKind::Resolver)).collect()
}

/// An ELF file's bytes, and its build id, which is empty if it has none.
pub fn open_with_build_id(path: &Path) -> Result<(FileBytes, Vec<u8>), ReadError> {
    let with_id = |bytes: FileBytes| {
        let programs = identify::program_headers(identify::header(&bytes)?.0, &bytes)?;
        Ok((bytes.clone(), debug_file::build_id(programs, &bytes).unwrap_or_default().to_vec()))
    };
    FileBytes::open(path).and_then(with_id).map_err(|cause| cause.in_file(path))
}

/// The addresses that each segment of an ELF file fills, with its offset.
pub fn segments_in_file(file: &[u8]) -> Vec<(Span, u64)> {
    let programs = identify::header(file).ok().and_then(|(header, _)| header.program_headers(LE, file).ok());
    let loaded = programs.into_iter().flatten().filter(|program| program.p_type(LE) == elf::PT_LOAD);
    loaded.map(|it| (Span::sized(Address(it.p_vaddr(LE)), it.p_filesz(LE)), it.p_offset(LE))).collect()
}
