//! `.gnu_debugdata`: a small ELF file of symbols, packed with xz, which Fedora and Android keep in stripped files.

use object::LittleEndian as LE;
use object::read::elf::SectionHeader;

use super::{Sections, sizes};
use crate::FileBytes;

/// It may unpack to this, and this many times the size of the file that holds it.
const UNPACKED_BYTES: u64 = 64 << 20;
const TIMES_THE_FILE: u64 = 2;

pub fn unpack(sections: &Sections<'_>, file: &[u8], warnings: &mut Vec<String>) -> Option<FileBytes> {
    let packed = sections.section_by_name(LE, b".gnu_debugdata")?.1.data(LE, file).ok().filter(|it| !it.is_empty())?;
    let most = UNPACKED_BYTES + TIMES_THE_FILE * file.len() as u64;
    let problem = match super::unpack::xz(packed, most) {
        Ok(bytes) if bytes.len() as u64 == most => "it unpacks to far more than the file's size".to_owned(),
        Ok(bytes) => match sizes::check(&bytes) {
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
