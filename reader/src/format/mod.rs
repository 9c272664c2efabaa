//! File formats. Each reads a program into an [`Image`], and answers the rest through its [`FileFormat`] table.
//! Core files hold a process and no program, so they have an interface of their own.

pub mod core;
pub mod elf;
pub mod pe;

use std::path::Path;

use regraft_ir::{Format, Linkage};

use crate::image::Image;
use crate::{Cause, FileBytes, Lines, ReadOptions};

pub struct FileFormat {
    pub read: Read,
    /// Finds the file's debug information, inside it or beside it.
    pub lines: fn(&Path, &FileBytes, &ReadOptions) -> Option<Lines>,
    pub linkage: fn(&Image) -> Option<Linkage>,
    /// Whether code and tables state addresses as 32-bit offsets from the image's start, which is address 0.
    pub counts_from_base: bool,
    /// Whether linkers keep a program's own sections apart and named, so that it can use one as a table.
    pub keeps_section_names: bool,
    /// Whether the usual compilers put jump tables among instructions, which a straight pass would decode.
    pub has_tables_in_code: bool,
    /// Whether an exception table may name types by words that the loader relocates, as Clang's for MinGW do.
    pub has_relocated_type_tables: bool,
}

/// The last argument collects warnings.
type Read = fn(&Path, FileBytes, &ReadOptions, &mut Vec<String>) -> Result<Image, Cause>;

#[inline]
pub fn of(format: Format) -> &'static FileFormat {
    match format {
        Format::Elf => &elf::FORMAT,
        Format::Pe => &pe::FORMAT,
    }
}

/// The format that a file's first bytes claim. ELF's reader names whatever else a file may be.
pub fn detect(file: &[u8]) -> &'static FileFormat {
    of(if file.starts_with(b"MZ") { Format::Pe } else { Format::Elf })
}

/// As many whole items as some bytes hold.
fn items<T: object::Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(items, _)| items)
}
