//! The pages that a patch shares with us. We read them as a file, since a mapping would let the target end us by
//! shortening it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Whence, lseek};

use crate::ProcessAddress;
use crate::error::Result;
use crate::linux::memory::Memory;
use crate::requests::Sink;

const PIECE: u64 = 1 << 20;

#[derive(Clone)]
pub struct Shared {
    pub(super) file: Arc<File>,
    pub(super) size: u64,
}

impl Shared {
    /// Where the file cannot be [opened](Self::open): moves what the pages hold into a file of our own.
    pub fn drain(memory: &Memory, start: ProcessAddress, size: u64) -> Result<Self> {
        let this = Self { file: File::from(memfd_create("regraft-results", MFdFlags::MFD_CLOEXEC)?).into(), size };
        for offset in (0..this.size).step_by(PIECE as usize) {
            let address = start + offset;
            let mut bytes = memory.bytes(address, PIECE.min(this.size - offset))?;
            if bytes.iter().any(|&byte| byte != 0) {
                this.file.write_all_at(&bytes, offset)?;
                bytes.fill(0);
                memory.write(address, &bytes)?;
            }
        }
        Ok(this)
    }

    /// Gives each piece that was ever touched, after its offset as a little-endian word.
    pub fn read(&self, sink: Sink<'_>) -> Result<()> {
        let seek =
            |from: u64, what| lseek(&self.file, from as i64, what).ok().map(|found| (found as u64).min(self.size));
        let mut offset = 0;
        while let Some(start) = seek(offset, Whence::SeekData).filter(|&start| start < self.size) {
            offset = seek(start, Whence::SeekHole).unwrap_or(self.size).clamp(start + 1, start + PIECE);
            let mut piece = vec![0; (8 + offset - start) as usize];
            piece[..8].copy_from_slice(&start.to_le_bytes());
            self.file.read_exact_at(&mut piece[8..], start)?;
            sink(&piece)?;
        }
        Ok(())
    }

    /// So that nothing is collected twice from a forked child, or from a patch that is used again.
    pub fn clear(&self) -> Result<()> {
        let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        Ok(fallocate(&self.file, flags, 0, self.size as i64)?)
    }
}
