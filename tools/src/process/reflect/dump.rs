//! Writing a snapshot as a core file.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use regraft_injector::dump;
use regraft_injector::reflect::{Backing, is_zero};

use super::Snapshot;
use crate::error::{Error, ErrorKind, Result};
use crate::output_file::PrivateFile;

/// How to write a core file.
#[derive(Clone, Debug, Default)]
pub struct DumpOptions {
    compresses: bool,
    includes_all: bool,
}

impl DumpOptions {
    /// Compresses it with zstd. regraft reads it as it is, and gdb after `zstd -d`.
    pub fn compress(self, compresses: bool) -> Self {
        Self { compresses, ..self }
    }

    /// Includes the memory that the process has marked with `MADV_DONTDUMP`.
    pub fn include_all(self, includes_all: bool) -> Self {
        Self { includes_all, ..self }
    }
}

impl Snapshot {
    /// Writes an ELF core file that only its owner can read. It appears whole or not at all.
    pub fn dump(&self, path: impl AsRef<Path>, options: &DumpOptions) -> Result<()> {
        let path = path.as_ref();
        let failure = |error: io::Error| {
            Error::wrap(ErrorKind::Write, error).during(format_args!("cannot write {}", path.display()))
        };
        let output = PrivateFile::create(path).map_err(failure)?;
        let mut file = &output.file;
        if options.compresses {
            let mut packer = zstd::Encoder::new(file, 1).map_err(failure)?;
            packer.include_checksum(true).map_err(failure)?;
            self.write_core(options, &mut |bytes| packer.write_all(bytes).map_err(failure))?;
            packer.finish().map_err(failure)?;
        } else if output.is_stream() {
            self.write_core(options, &mut |bytes| file.write_all(bytes).map_err(failure))?;
        } else {
            let mut sparse = SparseFile { file, size: 0 };
            self.write_core(options, &mut |bytes| sparse.append(bytes).map_err(failure))?;
            sparse.finish().map_err(failure)?;
        }
        output.publish().map_err(failure)
    }

    fn write_core(&self, options: &DumpOptions, write: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut state = self.state().clone();
        for region in state.regions.iter_mut().filter(|region| region.is_confidential && !options.includes_all) {
            if region.backing != Backing::File && !std::mem::take(&mut region.saved).is_empty() {
                region.backing = Backing::Omitted;
            }
        }
        write(&dump::header(&state, self.inheritance()?.as_deref()))?;
        self.each_piece(&state.saved(&|_| true), &mut |_, bytes| write(bytes))
    }
}

/// Leaves holes for the blocks that are zero.
pub struct SparseFile<'a> {
    pub file: &'a File,
    pub size: u64,
}

impl SparseFile<'_> {
    pub fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        const BLOCK: usize = 4096;
        while let Some(is_hole) = bytes.chunks(BLOCK).next().map(is_zero) {
            let alike = bytes.chunks(BLOCK).take_while(|block| is_zero(block) == is_hole);
            let (run, rest) = bytes.split_at(alike.map(<[u8]>::len).sum());
            if !is_hole {
                self.file.write_all_at(run, self.size)?;
            }
            (self.size, bytes) = (self.size + run.len() as u64, rest);
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        self.file.set_len(self.size)
    }
}
