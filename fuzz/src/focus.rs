//! Where to change an input. Programs, cores and counter files are mostly zeros, and full of offsets that any
//! insertion would spoil, so only a window of their bytes is changed, in place.

use std::ops::Range;

use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::read::pe::PeFile64;
use object::{LittleEndian as LE, Object, ObjectSection, elf};

/// Ranges of an input. Each is as likely to be changed as any other, whatever its size.
pub type Parts = Vec<Range<usize>>;

/// A few bytes of one part, which are not all zero if that can be helped. `None` if there is no part.
pub fn window(bytes: &[u8], parts: &Parts, seed: u32) -> Option<Range<usize>> {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let parts: Vec<_> = parts.iter().filter(|part| !part.is_empty() && part.end <= bytes.len()).collect();
    let part = random.choice(parts)?;
    let mut windows = std::iter::repeat_with(|| {
        let start = random.usize(part.clone());
        start..part.end.min(start + (8 << random.u32(..5)))
    });
    let used = windows.by_ref().take(64).find(|window| bytes[window.clone()].iter().any(|&byte| byte != 0));
    used.or_else(|| windows.next())
}

/// The sections of an ELF or PE file whose names are wanted.
pub fn sections(bytes: &[u8], is_wanted: impl Fn(&str) -> bool) -> Parts {
    fn within<'a>(file: &impl Object<'a>, is_wanted: impl Fn(&str) -> bool) -> Parts {
        let wanted = file.sections().filter(|section| section.name().is_ok_and(&is_wanted));
        wanted.filter_map(|section| section.file_range()).map(range).collect()
    }
    match ElfFile64::<LE>::parse(bytes) {
        Ok(file) => within(&file, is_wanted),
        Err(_) => PeFile64::parse(bytes).map(|file| within(&file, is_wanted)).unwrap_or_default(),
    }
}

/// The segments of an ELF file that are of one kind.
pub fn segments(bytes: &[u8], kind: elf::ProgramType) -> Parts {
    let headers = elf::FileHeader64::<LE>::parse(bytes).and_then(|header| header.program_headers(LE, bytes));
    let wanted = headers.unwrap_or_default().iter().filter(|header| header.p_type(LE) == kind);
    wanted.map(|header| range(header.file_range(LE))).collect()
}

/// The first kilobyte, where any format has its headers.
pub fn headers(bytes: &[u8]) -> Range<usize> {
    0..bytes.len().min(1024)
}

fn range((start, size): (u64, u64)) -> Range<usize> {
    start as usize..start.saturating_add(size) as usize
}
