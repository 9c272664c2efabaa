//! Telling what kind of Windows file this is, so that one we cannot use is refused by name.

use object::LittleEndian as LE;
use object::pe::{self, ImageDosHeader, ImageFileHeader, ImageNtHeaders64};
use object::read::pe::ImageNtHeaders;

use super::Headers;
use crate::Cause;
use crate::error::Place;

const SIGNATURE: &[u8] = b"PE\0\0";
const PAGE: u32 = 4096;

pub(super) fn headers(file: &[u8]) -> Result<Headers<'_>, Cause> {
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
