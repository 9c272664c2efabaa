//! The memory of a process.

use regraft_injector::Mapping;
use regraft_injector::requests::{Allocate, Free, LARGEST_PIECE, ListMappings, ReadMemory, WriteMemory};

use super::{Process, ProcessAddress};
use crate::error::{Result, ensure};

/// What a process may do with its memory. regraft itself can read and write any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protection {
    /// Nothing.
    None,
    /// Read it.
    Read,
    /// Read and write it.
    ReadWrite,
    /// Read and run it.
    ReadExecute,
    /// Anything.
    ReadWriteExecute,
}

/// Pages that were added to a process. They stay until they are [freed](Process::free).
#[derive(Debug)]
pub struct Allocation {
    start: ProcessAddress,
    size: u64,
}

impl Allocation {
    /// Where they start.
    pub fn address(&self) -> ProcessAddress {
        self.start
    }

    /// What was asked for, rounded up to whole pages.
    pub fn size(&self) -> u64 {
        self.size
    }
}

impl Process {
    /// Adds zeroed pages.
    ///
    /// ```
    /// # use regraft::live::{Process, Protection};
    /// let process = Process::current()?;
    /// let pages = process.allocate(100, Protection::Read)?;
    /// process.write(pages.address(), b"hello")?;
    /// assert_eq!(process.read(pages.address(), 6)?, b"hello\0");
    /// process.free(pages)?;
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn allocate(&self, size: u64, protection: Protection) -> Result<Allocation> {
        self.add_pages(size, protection, None)
    }

    /// Adds zeroed pages that a direct jump from `near` can reach: within 2 GiB on x86-64, and 128 MiB on AArch64.
    pub fn allocate_near(&self, near: ProcessAddress, size: u64, protection: Protection) -> Result<Allocation> {
        self.add_pages(size, protection, Some(near))
    }

    fn add_pages(&self, size: u64, protection: Protection, near: Option<ProcessAddress>) -> Result<Allocation> {
        let protection = regraft_injector::Protection {
            read: protection != Protection::None,
            write: matches!(protection, Protection::ReadWrite | Protection::ReadWriteExecute),
            execute: matches!(protection, Protection::ReadExecute | Protection::ReadWriteExecute),
        };
        let pages = self.ask("allocate in", Allocate { process: self.id(), size, protection, near })?;
        Ok(Allocation { start: pages.start, size: pages.end - pages.start })
    }

    /// Takes away pages that were allocated in this process.
    pub fn free(&self, pages: Allocation) -> Result<()> {
        self.ask("free memory of", Free { process: self.id(), pages: pages.start..pages.start + pages.size })
    }

    pub(crate) fn mappings(&self) -> Result<Vec<Mapping>> {
        self.ask("read", ListMappings { process: self.id() })
    }

    /// Reads while the process runs.
    pub fn read(&self, address: ProcessAddress, size: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < size {
            let (address, size) = (address + bytes.len() as u64, (size - bytes.len()).min(LARGEST_PIECE));
            let piece = self.ask("read from", ReadMemory { process: self.id(), address, size: size as u64 })?;
            ensure!(piece.len() == size, Link, "cannot read from {self}: the answer has the wrong size");
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }

    /// Writes while the process runs, whatever the memory's protection. If part of the range is not mapped, nothing
    /// is written.
    pub fn write(&self, address: ProcessAddress, bytes: &[u8]) -> Result<()> {
        self.ask("write to", WriteMemory { process: self.id(), address, bytes: bytes.to_vec() })
    }
}
