//! The file of a loaded component.

use serde::{Deserialize, Serialize};

use crate::{Loaded, ProcessId};

/// No larger file is sent or taken.
pub const LARGEST_FILE: u64 = 2 << 30;

/// Streams the very file that was loaded. If that cannot be had, it streams as much of it as memory holds.
#[derive(Serialize, Deserialize)]
pub struct FetchFile {
    pub process: ProcessId,
    pub component: Loaded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    File,
    /// It has no section headers, and so only the names that it exports.
    Memory,
}
