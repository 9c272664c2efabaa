//! An output that only its owner can read, since it holds what was in a process.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::{folder_of, follow_links, open_stream, temporary, temporary_file};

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
        if let Some(file) = open_stream(path)? {
            return Ok(Self { file, place: Place::Stream });
        }
        let path = follow_links(path)?;
        if let Ok(file) = File::options().write(true).custom_flags(libc::O_TMPFILE).mode(0o600).open(folder_of(&path)) {
            return Ok(Self { file, place: Place::Unnamed(path) });
        }
        let (file, temporary) = temporary_file(&path, 0o600)?.into_parts();
        Ok(Self { file, place: Place::Temporary(temporary, path) })
    }

    /// Whether it cannot seek.
    pub fn is_stream(&self) -> bool {
        matches!(self.place, Place::Stream)
    }

    pub fn publish(self) -> io::Result<()> {
        match self.place {
            Place::Stream => Ok(()),
            Place::Unnamed(path) => {
                Ok(temporary(&path, &|name| link(&self.file, name))?.into_temp_path().persist(path)?)
            }
            Place::Temporary(temporary, path) => Ok(temporary.persist(path)?),
        }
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
