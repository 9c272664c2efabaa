//! The results of a live patch, as files of a data folder.
//!
//! A patch's note is a file's name, a zero byte, and the header and description that the file starts with. It comes
//! back from the process, so nothing in it is trusted.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use regraft_injector::requests::{PatchId, ReadShared};
use regraft_ir::Architecture;
use regraft_ir::stored::counter_file::{Header, SHARED_SLOT};
use regraft_ir::stored::event_log::READINGS;
use regraft_writer::CounterStore;

use super::{Process, event_log};
use crate::error::{Error, ErrorKind, Result};

/// No live patch shares more.
const LARGEST_SLOT: u64 = 2 << 30;
/// What a piece costs to keep, besides its bytes.
const PIECE_COST: u64 = 4096;

pub fn note(architecture: Architecture, store: &CounterStore) -> Vec<u8> {
    // No rewritten file counts in a file with such a name.
    let name = store.file_name.rsplit_once('.').map(|(stem, extension)| format!("{stem}-live.{extension}"));
    [name.unwrap_or_default().as_bytes(), &[0], &store.header(architecture).encode(), &store.description].concat()
}

/// What a patch has recorded.
pub(crate) struct Download<'a> {
    pub name: &'a str,
    preamble: &'a [u8],
    header: Header,
    /// The pieces that may not be zero: for each slot, their offsets in it.
    slots: Vec<Vec<(u64, Vec<u8>)>>,
}

impl<'a> Download<'a> {
    /// `None` if the patch records nothing. With `is_final`, what has been fetched is not fetched again.
    pub fn fetch(process: &Process, patch: PatchId, note: &'a [u8], is_final: bool) -> Result<Option<Self>> {
        if note.is_empty() {
            return Ok(None);
        }
        let attempt = format!("cannot fetch the results of {process}");
        let mut this = Self::empty(note)
            .ok_or_else(|| Error::new(ErrorKind::Read, format!("{attempt}: their description is damaged")))?;
        let (mut slot, mut end, mut budget) = (Vec::new(), 0, 2 * LARGEST_SLOT);
        let refusal = |cause| regraft_injector::Error::new(regraft_injector::ErrorKind::Other, cause);
        let mut take = |piece: &[u8]| {
            budget = budget.checked_sub(PIECE_COST + piece.len() as u64).ok_or_else(|| refusal("they exceed 4 GiB"))?;
            let Some((&offset, bytes)) = piece.split_first_chunk() else {
                this.slots.push(std::mem::take(&mut slot));
                end = 0;
                return Ok(());
            };
            let offset = u64::from_le_bytes(offset);
            if !(end..=this.header.slot_size.saturating_sub(bytes.len() as u64)).contains(&offset) || bytes.is_empty() {
                return Err(refusal("they do not fit their description"));
            }
            end = offset + bytes.len() as u64;
            slot.push((offset, bytes.to_vec()));
            Ok(())
        };
        let fetched = process.system().injector().stream(ReadShared { patch, is_final }, &mut take);
        fetched.map_err(|error| Error::of_injector(error).during(attempt))?;
        let log = this.header.log(process.opened().isa);
        if !log.is_empty() && !this.is_zero() {
            let readings = (log.start + READINGS, event_log::readings(process)?);
            this.slots.iter_mut().for_each(|slot| slot.push(readings.clone()));
        }
        Ok(Some(this))
    }

    fn empty(note: &'a [u8]) -> Option<Self> {
        let (name, preamble) = note.split_at(note.iter().position(|&byte| byte == 0)?);
        let (name, preamble) = (str::from_utf8(name).ok()?, &preamble[1..]);
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._+-".contains(&byte));
        let is_ours =
            !name.starts_with(['.', '-']) && ["-live.counts", "-live.results"].iter().any(|end| name.ends_with(end));
        let header = Header::decode(preamble).ok().filter(|header| header.slot_size <= LARGEST_SLOT)?;
        let fits = (preamble.len() as u64..preamble.len() as u64 + (64 << 10)).contains(&header.slots_offset);
        (is_plain && is_ours && fits).then_some(Self { name, preamble, header, slots: Vec::new() })
    }

    pub fn is_zero(&self) -> bool {
        self.slots.iter().flatten().all(|(_, bytes)| bytes.iter().all(|&byte| byte == 0))
    }

    /// Adds them to a data folder.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let path = folder.join(self.name);
        let open = || File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let saved = fs::create_dir_all(folder).and_then(|()| open()).and_then(|file| {
            file.lock()?;
            let length = file.metadata()?.len();
            self.append(&file, length)
                .inspect_err(|_| _ = if length == 0 { fs::remove_file(&path) } else { file.set_len(length) })
        });
        saved.map_err(|error| {
            Error::wrap(ErrorKind::Write, error).during(format_args!("cannot write {}", path.display()))
        })
    }

    /// A temporary file with only these results.
    pub fn to_file(&self) -> Result<File> {
        let file = tempfile::tempfile()?;
        self.append(&file, 0)?;
        Ok(file)
    }

    fn append(&self, file: &File, length: u64) -> io::Result<()> {
        let mut found = Vec::new();
        file.take(self.preamble.len() as u64).read_to_end(&mut found)?;
        if !self.preamble.starts_with(&found) {
            return Err(io::Error::other("it holds the results of something else"));
        }
        file.write_all_at(&self.preamble[found.len()..], found.len() as u64)?;
        let first = length.saturating_sub(self.header.slots_offset).div_ceil(self.header.slot_size).max(SHARED_SLOT);
        for (slot, pieces) in (first..).zip(&self.slots) {
            pieces
                .iter()
                .try_for_each(|(offset, bytes)| file.write_all_at(bytes, self.header.slot_offset(slot) + offset))?;
        }
        io::Seek::rewind(&mut &*file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_cannot_choose_a_path() {
        let preamble = Header::new(Architecture::X86_64, 1, 0).encode();
        let is_taken = |name: &str| Download::empty(&[name.as_bytes(), &[0], &preamble].concat()).is_some();
        assert!(is_taken("lua5.4-00ff-live.counts"));
        for name in ["../x-live.counts", "/x-live.counts", ".x-live.counts", "x.counts", "authorized_keys", ""] {
            assert!(!is_taken(name), "{name}");
        }
    }
}
