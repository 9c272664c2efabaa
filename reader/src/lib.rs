//! From bytes to the IR. Internal to `regraft`: any release may change it.
//!
//! A file format gives an `Image`. Discovery follows all its code once, keeping only an outline of each procedure.
//! A procedure is lifted from its outline when its body is first wanted.

pub mod core_file;
pub mod stack;

mod aarch64;
mod assemble;
mod decode;
mod discover;
mod dynamic_tables;
mod elf;
mod error;
mod expand;
mod file_bytes;
mod glance;
mod habits;
mod image;
mod lift;
mod limits;
mod lines;
mod options;
mod pe;
mod runtimes;
mod signatures;
mod span_index;
mod unwind;
mod x86_64;

use std::path::Path;

use regraft_ir::{Architecture, Component, ProcedureId};

pub use dynamic_tables::{Definition, DynamicTables, split_version};
pub use error::{Cause, ReadError};
pub use file_bytes::FileBytes;
pub use glance::{find_procedures, open_with_build_id, segments_in_file};
pub use habits::habits_of_library;
pub use lines::{Function, Line, Lines, Scope, SourceTable};
pub use options::{Focus, ReadOptions};
pub use signatures::{FOREIGN_TYPE, VECTOR_TYPE, signatures};

pub struct Input {
    /// All procedures are found, and none is lifted.
    pub component: Component,
    pub bytes: FileBytes,
    pub warnings: Vec<String>,
}

pub fn read_file(path: &Path, options: &ReadOptions) -> Result<Input, ReadError> {
    FileBytes::open(path).and_then(|bytes| read(path, bytes, options)).map_err(|cause| cause.in_file(path))
}

/// Reads `bytes` as if they were the file at `path`.
pub fn read_bytes(path: &Path, bytes: impl Into<FileBytes>, options: &ReadOptions) -> Result<Input, ReadError> {
    read(path, bytes.into(), options).map_err(|cause| cause.in_file(path))
}

/// A procedure that computes an import's address from numbers, so that no instruction of it names the import.
pub fn hidden_user_of(component: &Component, import: &str) -> Option<ProcedureId> {
    match component.architecture {
        Architecture::X86_64 => x86_64::large_model::user_of(component, import),
        Architecture::Aarch64 => None,
    }
}

fn read(path: &Path, bytes: FileBytes, options: &ReadOptions) -> Result<Input, Cause> {
    let mut warnings = Vec::new();
    let read_format = if pe::is_pe(&bytes) { pe::read } else { elf::read };
    let mut image = read_format(path, bytes.clone(), options, &mut warnings)?;
    runtimes::refuse_unsupported(&image)?;
    discover::find_stubs(&mut image);
    let found = discover::procedures(&image, options.focus.as_ref())?;
    image.work.settle()?;
    Ok(Input { component: assemble::component(path, image, found), bytes, warnings })
}
