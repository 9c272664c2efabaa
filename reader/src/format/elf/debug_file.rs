//! Separate debug files, found where gdb looks for them: by build id, then by debug link. A stripped file may
//! also embed a small one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{self, ProgramHeader64};
use object::read::elf::{ElfFile64, ElfSection64, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, Object};
use regraft_ir::stored::block_map::RETIRED_PREFIX;

use super::{Sections, identify};
use crate::{FileBytes, ReadOptions};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

pub fn build_id<'a>(programs: &[ProgramHeader64<LE>], file: &'a [u8]) -> Option<&'a [u8]> {
    const MOST_NOTES: usize = 1024;
    let notes = programs.iter().filter_map(|program| program.notes(LE, file).ok()?).flatten().map_while(Result::ok);
    notes
        .take(MOST_NOTES)
        .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)
        .map(|note| note.desc())
}

pub fn find(
    path: &Path,
    build_id: Option<&[u8]>,
    sections: &Sections<'_>,
    file: &[u8],
    options: &ReadOptions,
    warnings: &mut Vec<String>,
) -> Option<FileBytes> {
    let folders = || options.debug_dirs.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_FOLDER)]);
    let mut open = |candidate: PathBuf, matches: &dyn Fn(&[u8]) -> bool| {
        let bytes = FileBytes::open(&candidate)
            .inspect_err(|why| log::debug!("no debug file at {}: {why}", candidate.display()));
        let bytes = bytes.ok().filter(|bytes| **bytes != *file)?;
        if let Err(cause) = identify::check_sizes(&bytes) {
            warnings.push(format!("{} was ignored: {cause}", candidate.display()));
            return None;
        }
        if !matches(&bytes) {
            warnings.push(format!("{} belongs to another build, and was ignored", candidate.display()));
            return None;
        }
        log::debug!("{}: using the debug file {}", path.display(), candidate.display());
        Some(bytes)
    };

    if let Some(id @ [first, rest @ ..]) = build_id {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        let has_id = |bytes: &[u8]| ElfFile64::<LE>::parse(bytes).is_ok_and(|debug| debug.build_id() == Ok(Some(id)));
        let name = format!(".build-id/{first:02x}/{rest}.debug");
        if let Some(found) = folders().find_map(|folder| open(folder.join(&name), &has_id)) {
            return Some(found);
        }
    }

    let (name, checksum) = debug_link(sections, file)?;
    let home = path.canonicalize().ok()?.parent()?.to_owned();
    let below_root = home.strip_prefix("/").unwrap_or(&home);
    let elsewhere = folders().flat_map(|folder| [folder.to_owned(), folder.join(below_root)]);
    let mut places = [home.clone(), home.join(".debug")].into_iter().chain(elsewhere);
    places.find_map(|folder| open(folder.join(name), &|bytes| crc32fast::hash(bytes) == checksum))
}

/// A section of DWARF, also if a rewrite has hidden it from debuggers.
pub fn dwarf_section<'a, 'f>(file: &'f ElfFile64<'a, LE>, name: &str) -> Option<ElfSection64<'a, 'f, LE>> {
    // Older toolchains mark a compressed section by a `z` in its name.
    let names = [name.to_owned(), name.replacen('.', ".z", 1), format!("{RETIRED_PREFIX}{name}")];
    names.iter().find_map(|name| file.section_by_name(name))
}

/// The link is a file's name and its checksum. Any folder in the name is dropped, since the file is untrusted.
fn debug_link<'a>(sections: &Sections<'a>, file: &'a [u8]) -> Option<(&'a OsStr, u32)> {
    let names = ["", RETIRED_PREFIX].map(|prefix| format!("{prefix}.gnu_debuglink"));
    let link = names.iter().find_map(|name| sections.section_by_name(LE, name.as_bytes()))?.1.data(LE, file).ok()?;
    let name = Path::new(OsStr::from_bytes(&link[..memchr::memchr(0, link)?])).file_name()?;
    Some((name, u32::from_le_bytes(*link.last_chunk()?)))
}

/// `.gnu_debugdata`: a small ELF file of symbols, packed with xz, which Fedora and Android keep in stripped files.
pub fn embedded(sections: &Sections<'_>, file: &[u8], warnings: &mut Vec<String>) -> Option<FileBytes> {
    /// It may unpack to this, and this many times the size of the file that holds it.
    const UNPACKED_BYTES: u64 = 64 << 20;
    const TIMES_THE_FILE: u64 = 2;
    let packed = sections.section_by_name(LE, b".gnu_debugdata")?.1.data(LE, file).ok().filter(|it| !it.is_empty())?;
    let most = UNPACKED_BYTES + TIMES_THE_FILE * file.len() as u64;
    let problem = match super::unpack::xz(packed, most) {
        Ok(bytes) if bytes.len() as u64 == most => "it unpacks to far more than the file's size".to_owned(),
        Ok(bytes) => match identify::check_sizes(&bytes) {
            Ok(()) => {
                log::debug!("there is no debug file, so the symbols in .gnu_debugdata are used");
                return Some(bytes.into());
            }
            Err(cause) => cause.to_string(),
        },
        Err(error) => error.to_string(),
    };
    warnings.push(format!("its packed symbols (.gnu_debugdata) were ignored: {problem}"));
    None
}
