//! An output that only its owner can read, since it holds what was in a process.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::{folder_of, follow_links, temporary_names};

/// A dump takes long enough to be interrupted, so the file has no name until it is whole.
pub struct PrivateFile {
    pub file: File,
    place: Place,
}

enum Place {
    /// A pipe or a device.
    Stream,
    Unnamed(PathBuf),
    /// For a file system that has no files without names.
    Temporary(tempfile::TempPath, PathBuf),
}

impl PrivateFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return Ok(Self { file: File::options().write(true).open(path)?, place: Place::Stream });
        }
        let path = follow_links(path)?;
        if let Ok(file) = File::options().write(true).custom_flags(libc::O_TMPFILE).mode(0o600).open(folder_of(&path)) {
            return Ok(Self { file, place: Place::Unnamed(path) });
        }
        let create = |name: &Path| File::options().write(true).create_new(true).mode(0o600).open(name);
        let (file, temporary) = temporary_names().make_in(folder_of(&path), create)?.into_parts();
        Ok(Self { file, place: Place::Temporary(temporary, path) })
    }

    /// Whether it cannot seek.
    pub fn is_stream(&self) -> bool {
        matches!(self.place, Place::Stream)
    }

    pub fn publish(self) -> io::Result<()> {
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

fn link(file: &File, name: &Path) -> io::Result<()> {
    let (old, new) =
        (CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?, CString::new(name.as_os_str().as_bytes())?);
    // SAFETY: both are strings that end in a zero.
    match unsafe { libc::linkat(libc::AT_FDCWD, old.as_ptr(), libc::AT_FDCWD, new.as_ptr(), libc::AT_SYMLINK_FOLLOW) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
