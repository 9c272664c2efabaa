//! Windows programs and DLLs. Every address is relative to the image base, so the image counts as position-independent.

mod loader;
pub mod symbols;

use std::path::Path;

use object::LittleEndian as LE;
use object::pe::{self, ImageDosHeader, ImageFileHeader, ImageNtHeaders64, ImageSectionHeader};
use object::read::coff::CoffHeader;
use object::read::pe::{DataDirectories, ImageNtHeaders, SectionTable};
use regraft_ir::stored::block_map::{self, BlockMap};
use regraft_ir::{Address, Architecture, Format, OperatingSystem, Span, Width};

use super::FileFormat;
use crate::error::Place;
use crate::image::{Image, Segment, sort_symbols};
use crate::limits::{self, Budget};
use crate::metadata::{dwarf, pdata, pdb};
use crate::{Cause, FileBytes, Lines, ReadOptions};

pub static FORMAT: FileFormat = FileFormat {
    read,
    lines,
    linkage: |_| None,
    counts_from_base: true,
    keeps_section_names: false,
    has_tables_in_code: true,
    has_relocated_type_tables: true,
};

pub struct Headers<'a> {
    pub file: &'a [u8],
    nt: &'a ImageNtHeaders64,
    directories: DataDirectories<'a>,
    pub sections: SectionTable<'a>,
}

impl Headers<'_> {
    /// Empty if the file has no such table.
    pub fn directory(&self, index: usize) -> Span {
        let (start, size) = self.directories.get(index).map_or((0, 0), |directory| directory.address_range());
        Span::sized(Address(start.into()), size.into())
    }

    /// What a pointer in the file means, if it leads into the image.
    fn address_of(&self, pointer: u64) -> Option<Address> {
        let optional = &self.nt.optional_header;
        let offset = pointer.checked_sub(optional.image_base.get(LE))?;
        (offset <= optional.size_of_image.get(LE).into()).then_some(Address(offset))
    }
}

/// The 32-bit address at `place`, unless it is 0.
fn address_at(image: &Image, place: Address) -> Option<Address> {
    image.read(place, Width::W32).filter(|&value| value != 0).map(Address)
}

fn read(path: &Path, bytes: FileBytes, options: &ReadOptions, warnings: &mut Vec<String>) -> Result<Image, Cause> {
    limits::FILE_SIZE.check(bytes.len())?;
    let (headers, names) = (identify(&bytes)?, Budget::of_names(&bytes));
    limits::SEGMENTS.check(headers.sections.len())?;
    let entry = Some(Address(headers.nt.optional_header.address_of_entry_point.get(LE).into()));
    let entry = entry.filter(|entry| entry.0 != 0);
    let is_library = headers.nt.file_header.characteristics.get(LE).0 & pe::IMAGE_FILE_DLL.0 != 0;
    let mut image = Image {
        bytes: bytes.clone(),
        architecture: Architecture::X86_64,
        os: OperatingSystem::Windows,
        format: Format::Pe,
        is_position_independent: true,
        is_dynamic_program: !is_library,
        entry,
        called_by_loader: entry.into_iter().collect(),
        ..Image::default()
    };
    add_sections(&mut image, &headers)?;
    image.work = Budget::of_work(image.segments.iter().map(|segment| segment.file.len()).sum());
    image.block_maps = block_maps(&image)?;
    loader::add_imports(&mut image, &headers, &names)?;
    loader::add_exports(&mut image, &headers, &names)?;
    loader::add_relocations(&mut image, &headers)?;
    loader::add_tls_callbacks(&mut image, &headers);
    let long_jump_returns = loader::add_guarded_procedures(&mut image, &headers)?;

    symbols::add_coff(&mut image, &headers, &names, warnings)?;
    pdb::add_symbols(&mut image, &headers, path, options, warnings);
    sort_symbols(&mut image.symbols);
    pdata::add(&mut image, headers.directory(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION), long_jump_returns, &names)?;
    image.called_by_loader.sort_unstable();
    image.called_by_loader.dedup();
    Ok(image)
}

/// From the file's PDB, or else from the DWARF that MinGW leaves in it.
fn lines(path: &Path, file: &FileBytes, options: &ReadOptions) -> Option<Lines> {
    let headers = identify(file).ok()?;
    pdb::lines(&headers, path, options).or_else(|| {
        let strings = headers.nt.file_header.symbols(&**file).ok()?.strings();
        dwarf::in_sections(file, headers.nt.optional_header.image_base.get(LE), &|name| {
            Some(segment(headers.sections.section_by_name(strings, name.as_bytes())?.1, file.len()).ok()?.file)
        })
    })
}

/// The headers are mapped too, and code finds the image base as their address.
fn add_sections(image: &mut Image, headers: &Headers<'_>) -> Result<(), Cause> {
    let size = headers.file.len().min(headers.nt.optional_header.size_of_headers.get(LE) as usize);
    let span = Span::sized(Address(0), size.max(1) as u64);
    image.segments.push(Segment { span, file: 0..size, is_executable: false, is_writable: false });
    image.sections.push(("headers".into(), span));

    let strings = headers.nt.file_header.symbols(headers.file).map(|symbols| symbols.strings()).unwrap_or_default();
    for section in headers.sections.iter() {
        let segment = segment(section, headers.file.len())?;
        if segment.span.is_empty() {
            continue;
        }
        if image.segments.last().is_some_and(|previous| previous.span.end > segment.span.start) {
            return Err(Cause::damaged("its sections overlap or are out of order", segment.span.start));
        }
        limits::IMAGE_SIZE.check(segment.span.end.0)?;
        if segment.is_executable && !segment.file.is_empty() {
            image.code.push(Span::sized(segment.span.start, segment.file.len() as u64));
        }
        let name = section.name(strings).unwrap_or(section.raw_name());
        image.sections.push((symbols::text(name), segment.span));
        image.segments.push(segment);
    }
    if image.segments.iter().map(|segment| segment.file.len()).sum::<usize>() > 2 * headers.file.len() {
        return Err(Cause::Implausible("its sections map the same bytes many times"));
    }
    Ok(())
}

fn segment(section: &ImageSectionHeader, file_size: usize) -> Result<Segment, Cause> {
    let stored = section.size_of_raw_data.get(LE);
    let size = Some(section.virtual_size.get(LE)).filter(|&size| size != 0).unwrap_or(stored);
    let start = section.pointer_to_raw_data.get(LE) as usize;
    let file = if start == 0 || stored == 0 { 0..0 } else { start..start + stored.min(size) as usize };
    if file.end > file_size {
        return Err(Cause::cut_short("a section reaches", start as u64));
    }
    let has = |flag: pe::SectionFlags| section.characteristics.get(LE).0 & flag.0 != 0;
    Ok(Segment {
        span: Span::sized(Address(section.virtual_address.get(LE).into()), size.into()),
        file,
        is_executable: has(pe::IMAGE_SCN_MEM_EXECUTE),
        is_writable: has(pe::IMAGE_SCN_MEM_WRITE),
    })
}

/// A block map starts its section.
fn block_maps(image: &Image) -> Result<Vec<BlockMap>, Cause> {
    let contents = image.segments.iter().map(|segment| &image.bytes[segment.file.clone()]);
    let maps = contents.filter(|bytes| bytes.starts_with(&block_map::MAGIC)).map(BlockMap::decode);
    Ok(maps.collect::<Result<_, _>>()?)
}

const SIGNATURE: &[u8] = b"PE\0\0";
const PAGE: u32 = 4096;

/// A kind of Windows file that we cannot use is refused by name.
fn identify(file: &[u8]) -> Result<Headers<'_>, Cause> {
    let cut_short = |offset| Cause::cut_short("its headers reach", offset);
    let mut offset =
        u64::from(ImageDosHeader::parse(file).map_err(|error| cut_short(0).because(error))?.nt_headers_offset());
    let rest = file.get(offset as usize..).filter(|rest| rest.len() >= size_of::<ImageNtHeaders64>());
    let rest = rest.ok_or(cut_short(offset))?.strip_prefix(SIGNATURE);
    let rest = rest.ok_or(Cause::Unsupported("an MS-DOS or 16-bit Windows program"))?;
    let (header, _) = object::from_bytes::<ImageFileHeader>(rest).map_err(|()| cut_short(offset))?;

    let is_managed = |directories: Option<object::read::pe::DataDirectories<'_>>| {
        directories.is_some_and(|directories| directories.get(pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR).is_some())
    };
    // Most assemblies say that they are 32-bit files, whatever they run on.
    let narrow = pe::ImageNtHeaders32::parse(file, &mut offset.clone()).ok();
    let place = Place::Offset(offset);
    let wide = ImageNtHeaders64::parse(file, &mut offset);
    if is_managed(narrow.map(|(_, directories)| directories).or(wide.ok().map(|(_, directories)| directories))) {
        return Err(Cause::Unsupported("a .NET assembly"));
    }
    match header.machine.get(LE) {
        pe::IMAGE_FILE_MACHINE_AMD64 => {}
        pe::IMAGE_FILE_MACHINE_ARM64 => return Err(Cause::Unsupported("an ARM64 Windows file")),
        _ if narrow.is_some() => return Err(Cause::Unsupported("a 32-bit Windows file")),
        other => return Err(Cause::OtherMachine(format!("PE machine {:#x}", other.0))),
    }

    let (nt, directories) =
        wide.map_err(|error| Cause::damaged("its optional header cannot be read", place).because(error))?;
    let sections = nt
        .sections(file, offset)
        .map_err(|error| Cause::cut_short("its section headers reach", offset).because(error))?;
    let optional = &nt.optional_header;
    let subsystem = optional.subsystem.get(LE);
    if subsystem != pe::IMAGE_SUBSYSTEM_WINDOWS_CUI && subsystem != pe::IMAGE_SUBSYSTEM_WINDOWS_GUI {
        return Err(Cause::Unsupported("a driver, firmware or another file that runs outside the Windows subsystem"));
    }
    let (in_memory, in_file) = (optional.section_alignment.get(LE), optional.file_alignment.get(LE));
    if !in_memory.is_power_of_two() || !in_file.is_power_of_two() || in_file > in_memory.min(64 << 10) {
        return Err(Cause::damaged("its sections have an impossible alignment", place));
    }
    if in_memory < PAGE {
        return Err(Cause::Unsupported("a Windows file whose sections share pages"));
    }
    Ok(Headers { file, nt, directories, sections })
}
