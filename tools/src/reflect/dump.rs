//! Writing a snapshot as a core file.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use regraft_injector::dump;
use regraft_injector::reflect::{Backing, is_zero};

use super::Snapshot;
use crate::{Error, ErrorKind, Result, output_file};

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
        let failure =
            |error: io::Error| Error::new(ErrorKind::Write, format!("cannot write {}: {error}", path.display()));
        let output = Output::create(path).map_err(failure)?;
        let mut file = &output.file;
        if options.compresses {
            let mut packer = zstd::Encoder::new(file, 1).map_err(failure)?;
            packer.include_checksum(true).map_err(failure)?;
            self.write_core(options, |bytes| packer.write_all(bytes).map_err(failure))?;
            packer.finish().map_err(failure)?;
        } else if let Place::Stream = output.place {
            self.write_core(options, |bytes| file.write_all(bytes).map_err(failure))?;
        } else {
            let mut sparse = SparseFile::new(file);
            self.write_core(options, |bytes| sparse.append(bytes).map_err(failure))?;
            sparse.finish().map_err(failure)?;
        }
        output.publish().map_err(failure)
    }

    fn write_core(&self, options: &DumpOptions, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut state = self.state().clone();
        for region in state.regions.iter_mut().filter(|region| region.is_confidential && !options.includes_all) {
            if region.backing != Backing::File && !std::mem::take(&mut region.saved).is_empty() {
                region.backing = Backing::Omitted;
            }
        }
        write(&dump::header(&state))?;
        let parts: Vec<_> = state.regions.into_iter().flat_map(|region| region.saved).collect();
        self.each_piece(&parts, |_, bytes| write(bytes))
    }
}

/// Leaves holes for the blocks that are zero.
pub struct SparseFile<'a> {
    file: &'a File,
    size: u64,
}

impl<'a> SparseFile<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, size: 0 }
    }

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

/// A dump takes long enough to be interrupted, so it has no name until it is whole.
struct Output {
    file: File,
    place: Place,
}

enum Place {
    /// A pipe or a device.
    Stream,
    Unnamed(PathBuf),
    /// For a file system that has no files without names.
    Temporary(tempfile::TempPath, PathBuf),
}

impl Output {
    fn create(path: &Path) -> io::Result<Self> {
        if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return Ok(Self { file: File::options().write(true).open(path)?, place: Place::Stream });
        }
        let path = output_file::follow_links(path)?;
        if let Ok(file) = File::options().write(true).custom_flags(libc::O_TMPFILE).mode(0o600).open(folder_of(&path)) {
            return Ok(Self { file, place: Place::Unnamed(path) });
        }
        let create = |name: &Path| File::options().write(true).create_new(true).mode(0o600).open(name);
        let (file, temporary) = temporary_names().make_in(folder_of(&path), create)?.into_parts();
        Ok(Self { file, place: Place::Temporary(temporary, path) })
    }

    fn publish(self) -> io::Result<()> {
        let (temporary, path) = match self.place {
            Place::Stream => return Ok(()),
            Place::Unnamed(path) => {
                (temporary_names().make_in(folder_of(&path), |name| link(&self.file, name))?.into_temp_path(), path)
            }
            Place::Temporary(temporary, path) => (temporary, path),
        };
        Ok(temporary.persist(path)?)
    }
}

fn temporary_names() -> tempfile::Builder<'static, 'static> {
    let mut names = tempfile::Builder::new();
    names.prefix(".regraft-");
    names
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn link(file: &File, name: &Path) -> io::Result<()> {
    let (old, new) =
        (CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?, CString::new(name.as_os_str().as_bytes())?);
    // SAFETY: both are strings that end in a zero.
    match unsafe { libc::linkat(libc::AT_FDCWD, old.as_ptr(), libc::AT_FDCWD, new.as_ptr(), libc::AT_SYMLINK_FOLLOW) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
