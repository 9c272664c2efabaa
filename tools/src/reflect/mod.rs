//! Copies of running processes, and core files. `docs/reflection.md` is the manual.

mod core_file;
mod dump;
mod own;
mod reflection;
mod resume;
mod scan;
mod snapshot;

pub use core_file::check_core;
pub use core_file::is_core_file;
pub use dump::DumpOptions;
pub use own::{Reflected, reflect_self};
pub use reflection::{CopyReport, Denial, ReflectOptions, Reflection, Twin};
pub use scan::Match;
pub use snapshot::Snapshot;
