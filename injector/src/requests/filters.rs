//! Whether a process's seccomp filters allow the system calls that a patch's own code can make.

use serde::{Deserialize, Serialize};

use crate::ProcessId;

/// A system call, with those of its arguments that are always the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AddedCall {
    pub number: u32,
    pub arguments: [Option<u64>; 6],
}

/// All that a patch may ask of the kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AddedCalls {
    pub calls: Vec<AddedCall>,
    /// The process is to `dlopen` a library for it.
    pub loads_library: bool,
    /// It calls probes that are in a library.
    pub has_library_probes: bool,
}

/// Fails if a filter of any thread forbids one. Asking again stops a thread only if it has gained a filter.
#[derive(Serialize, Deserialize)]
pub struct CheckCalls {
    pub process: ProcessId,
    pub calls: AddedCalls,
}

impl AddedCalls {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
