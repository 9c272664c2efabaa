//! A file's contents, shared between the IR and whoever writes it out again.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;

use crate::Cause;

#[derive(Clone)]
pub struct FileBytes(Arc<Storage>);

enum Storage {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl FileBytes {
    pub fn open(path: &Path) -> Result<Self, Cause> {
        // Asked before opening, which would block on a pipe.
        let metadata = fs::metadata(path).map_err(Cause::Io)?;
        if !metadata.is_file() {
            return Err(Cause::NotAProgram(if metadata.is_dir() { "a directory" } else { "a device, pipe or socket" }));
        }
        if metadata.len() == 0 {
            return Ok(Vec::new().into());
        }
        Self::of(&File::open(path).map_err(Cause::Io)?)
    }

    pub(crate) fn of(mut file: &File) -> Result<Self, Cause> {
        // SAFETY: the mapping is read-only, and regraft replaces files by renaming, never by writing into them. As
        // with any linker, another program must not change an input while it is being read.
        match unsafe { Mmap::map(file) } {
            Ok(mapping) => Ok(Self(Arc::new(Storage::Mapped(mapping)))),
            Err(_) => {
                let mut bytes = Vec::new();
                file.read_to_end(&mut bytes).map(|_| bytes.into()).map_err(Cause::Io)
            }
        }
    }
}

impl Default for FileBytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<Vec<u8>> for FileBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Storage::Owned(bytes)))
    }
}

impl Deref for FileBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.0 {
            Storage::Mapped(mapping) => mapping,
            Storage::Owned(bytes) => bytes,
        }
    }
}
