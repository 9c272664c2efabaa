//! From bytes to the IR. Internal to `regraft`: any release may change it.
//!
//! A file format gives an `Image`. Discovery follows all its code once, keeping only an outline of each procedure.
//! A procedure is lifted from its outline when its body is first wanted.
//!
//! `isa`, `format`, `os` and `metadata` each state an interface in their `mod.rs`. `discover`, `lift` and `stack` ask
//! those, and never test which instruction set, format or system they have.

pub mod stack;

mod assemble;
mod discover;
mod error;
mod file_bytes;
mod format;
mod image;
mod isa;
mod lift;
mod limits;
mod metadata;
mod os;
mod parallel;
mod spans;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use regraft_ir::{Address, Component, ProcedureId};

pub use error::{Cause, Fault, Place, ReadError};
pub use file_bytes::FileBytes;
pub use format::core as core_file;
pub use format::elf::dynamic_tables::{Definition, DynamicTables, split_version};
pub use format::elf::{find_procedures, open_with_build_id, segments_in_file};
pub use metadata::dwarf::signatures::{FOREIGN_TYPE, VECTOR_TYPE};
pub use metadata::lines::{Function, Line, Lines, Scope, SourceTable};
pub use os::linux::process_traits_of_library;

#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// Where to look for separate debug files, before `/usr/lib/debug`.
    pub debug_dirs: Vec<PathBuf>,
    pub focus: Option<Focus>,
}

/// The only procedures that will be lifted. All others may come with [`Obstacle::OutOfFocus`](regraft_ir::Obstacle).
#[derive(Clone)]
pub struct Focus {
    /// Tests a name, a symbol or an alias.
    pub names: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    pub addresses: Vec<Address>,
}

impl fmt::Debug for Focus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Focus").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}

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
    (isa::of(component.architecture).patterns.hidden_user_of)(component, import)
}

fn read(path: &Path, bytes: FileBytes, options: &ReadOptions) -> Result<Input, Cause> {
    let mut warnings = Vec::new();
    let mut image = (format::detect(&bytes).read)(path, bytes.clone(), options, &mut warnings)?;
    discover::runtimes::refuse_unsupported(&image)?;
    discover::find_stubs(&mut image);
    let found = discover::procedures(&image, options.focus.as_ref())?;
    image.work.close()?;
    Ok(Input { component: assemble::component(path, image, found), bytes, warnings })
}
