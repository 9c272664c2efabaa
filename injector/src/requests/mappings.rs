//! The address space of a process: its mappings, and the components that are loaded in them.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::ProcessAddress;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protection {
    pub read: bool,
    pub write: bool,
    pub execute: bool,
}

impl Protection {
    pub const READ: Self = Self { read: true, write: false, execute: false };
    pub const DATA: Self = Self { write: true, ..Self::READ };
    pub const CODE: Self = Self { execute: true, ..Self::READ };

    /// As `mmap` takes it.
    pub fn bits(self) -> u64 {
        u64::from(self.read) | u64::from(self.write) << 1 | u64::from(self.execute) << 2
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub start: ProcessAddress,
    pub end: ProcessAddress,
    pub protection: Protection,
    pub is_shared: bool,
    pub offset: u64,
    /// Major and minor.
    pub device: (u32, u32),
    pub inode: u64,
    /// A path, a word such as `[stack]`, or nothing.
    #[serde(with = "serde_bytes")]
    pub name: Vec<u8>,
    pub is_deleted: bool,
}

impl Mapping {
    pub fn range(&self) -> Range<ProcessAddress> {
        self.start..self.end
    }

    pub fn size(&self) -> u64 {
        self.end - self.start
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.name))
    }

    pub fn has_file_of(&self, other: &Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }

    /// The one that holds an address, in a sorted list.
    pub fn at(mappings: &[Self], address: ProcessAddress) -> Option<&Self> {
        mappings
            .get(mappings.partition_point(|mapping| mapping.end <= address))
            .filter(|mapping| mapping.start <= address)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loaded {
    /// The mapping of its headers, which has its path.
    pub first: Mapping,
    pub end: ProcessAddress,
    /// What was added to the addresses in its file.
    pub bias: u64,
    pub entry: Option<ProcessAddress>,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
    /// It is the program, not a library.
    pub is_main: bool,
}

/// No larger file of a component is sent or taken.
pub const LARGEST_FILE: u64 = 2 << 30;

/// Where the bytes of a fetched component came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    File,
    /// It has no section headers, and so only the names that it exports.
    Memory,
}
