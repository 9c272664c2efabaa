//! Files in memory that stand for the files and the shared memory that a copy must not write.

use std::collections::HashMap;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, PermissionsExt};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::descriptors::Channel;
use super::regions::{LARGEST_COPIED_FILE, each_piece};
use crate::error::Result;
use crate::linux::trace::RemoteCalls;
use crate::requests::reflect::inheritance::Attributes;
use crate::requests::reflect::{Backing, Descriptor, Region};

/// A file's name and inode, on which all its descriptors and mappings agree.
type Key = (Vec<u8>, u64);

pub struct PrivateFiles {
    files: HashMap<Key, File>,
    seals: HashMap<Key, i32>,
}

pub fn empty(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?.into())
}

/// Without `seals` it becomes like a file that allows none.
pub fn seal(file: &File, seals: Option<i32>) -> Result<()> {
    const SEAL_EXEC: i32 = 0x20;
    let seals = seals.unwrap_or(libc::F_SEAL_SEAL);
    // On an executable file that seal would bring the one against writing with it.
    if seals & (SEAL_EXEC | libc::F_SEAL_WRITE) == SEAL_EXEC {
        file.set_permissions(Permissions::from_mode(0o666))?;
    }
    let add = |seals| fcntl(file, FcntlArg::F_ADD_SEALS(SealFlag::from_bits_retain(seals)));
    // Linux before 6.3 lacks `F_SEAL_EXEC`.
    Ok(add(seals).or_else(|_| add(seals & !SEAL_EXEC)).map(drop)?)
}

impl PrivateFiles {
    pub fn new(descriptors: &[Descriptor], attributes: &Attributes) -> Self {
        let seals = |it: &Descriptor| Some(((it.target.clone(), it.inode), attributes.seals_of(it.number)?));
        Self { files: HashMap::new(), seals: descriptors.iter().filter_map(seals).collect() }
    }

    /// Comes last, since a seal may forbid what filling and mapping the files needs.
    pub fn seal(self) -> Result<()> {
        self.files.iter().try_for_each(|(key, file)| seal(file, self.seals.get(key).copied()))
    }

    /// Opens it anew, with an offset of its own.
    pub fn open(&mut self, name: &[u8], inode: u64, original: Option<&File>) -> Result<File> {
        let key = (name.to_vec(), inode);
        if !self.files.contains_key(&key) {
            let base = name.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            let base = base.strip_prefix(b"memfd:").unwrap_or(base);
            let mut file = empty(&String::from_utf8_lossy(&base[..base.len().min(64)]).replace('\0', ""))?;
            original.map(|mut original| io::copy(&mut original, &mut file)).transpose()?;
            self.files.insert(key.clone(), file);
        }
        Ok(File::options().read(true).write(true).open(format!("/proc/self/fd/{}", self.files[&key].as_raw_fd()))?)
    }

    /// Replaces a shared mapping by one with the same contents, which only the copy and its children see. It may give a
    /// warning.
    pub fn unshare(&mut self, channel: &Channel<'_>, region: &Region) -> Result<Option<String>> {
        let (copy, mapping, mut warning) = (channel.copy, &region.mapping, None);
        let (descriptor, sharing) = if region.backing == Backing::File {
            (copy.open(&mapping.name)?, libc::MAP_PRIVATE | libc::MAP_NORESERVE)
        } else {
            let end = mapping.offset.saturating_add(mapping.size());
            // The program may grow its mapping to the end of the file, as the event log does.
            let lacks_rest = region.file_size.is_some_and(|size| size > end)
                && !self.files.contains_key(&(mapping.name.clone(), mapping.inode));
            let original = (lacks_rest && region.file_size <= Some(LARGEST_COPIED_FILE))
                .then(|| copy.open(&mapping.name).and_then(|it| copy.take(it)).map(File::from).ok())
                .flatten()
                .filter(|file| file.metadata().is_ok_and(|it| it.is_file() && it.len() <= LARGEST_COPIED_FILE));
            warning = (lacks_rest && original.is_none()).then(|| {
                let path = mapping.path().display();
                format!("{path} is too large to copy or cannot be read, so the copy has zeros beyond what is mapped")
            });
            let file = self.open(&mapping.name, mapping.inode, original.as_ref())?;
            let end = region.file_size.unwrap_or(end);
            file.set_len(end.max(file.metadata()?.len()))?;
            each_piece(copy.memory(), &region.saved, |address, bytes| {
                let offset = mapping.offset.saturating_add(address - mapping.start);
                Ok(file.write_all_at(&bytes[..bytes.len().min(end.saturating_sub(offset) as usize)], offset)?)
            })?;
            // A file cannot be sealed against writing while a mapping of it could be made writable.
            let seals = self.seals.get(&(mapping.name.clone(), mapping.inode)).copied().unwrap_or(0);
            let is_read_only = !mapping.protection.write && seals & libc::F_SEAL_WRITE != 0;
            let file = if is_read_only { File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))? } else { file };
            (channel.give(file.as_fd())?, libc::MAP_SHARED)
        };
        let file = Some((descriptor, mapping.offset));
        copy.map(mapping.start, mapping.size(), mapping.protection, sharing | libc::MAP_FIXED, file)?;
        copy.close(descriptor).map(|()| warning)
    }
}
