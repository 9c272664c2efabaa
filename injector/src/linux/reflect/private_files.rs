//! Files in memory that stand for the files and the shared memory that a copy must not write.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, PermissionsExt};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::descriptors::Channel;
use super::regions::{LARGEST_COPIED_FILE, each_piece};
use super::running::Plan;
use crate::error::Result;
use crate::linux::trace::RemoteCalls;
use crate::requests::reflect::{Backing, Descriptor, Region};

/// A file's name and inode, on which all its descriptors and mappings agree.
type Key = (Vec<u8>, u64);

pub struct PrivateFiles {
    files: HashMap<Key, File>,
    seals: HashMap<Key, i32>,
    /// The files that the copy can both read and write. Its other descriptors of them must see what it writes.
    pub written: HashSet<Key>,
}

pub fn empty(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?.into())
}

/// Opens a file of ours again, with an offset and access of its own.
pub fn reopen(file: &dyn AsRawFd, reads: bool, writes: bool) -> Result<File> {
    Ok(File::options().read(reads).write(writes).open(format!("/proc/self/fd/{}", file.as_raw_fd()))?)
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
    pub fn new(plan: &Plan<'_>) -> Self {
        let key = |it: &Descriptor| (it.target.clone(), it.inode);
        let own = || plan.state.descriptors.iter().filter(|it| !plan.options.shared.contains(&it.number));
        let is_written = |it: &&Descriptor| it.can_read() && it.can_write() && it.target.starts_with(b"/");
        let mapped = plan.state.regions.iter().filter(|it| it.reaches_outside).map(|it| &it.mapping);
        let written = own().filter(is_written).map(key).chain(mapped.map(|it| (it.name.clone(), it.inode))).collect();
        let seals = own().filter_map(|it| Some((key(it), plan.inheritance.seals_of(it.number)?))).collect();
        Self { files: HashMap::new(), seals, written }
    }

    /// Whether the whole of the file that a region maps has been copied.
    pub fn has_file_of(&self, region: &Region) -> bool {
        region.file_size.is_some_and(|size| size <= LARGEST_COPIED_FILE)
            && self.files.contains_key(&(region.mapping.name.clone(), region.mapping.inode))
    }

    /// Comes last, since a seal may forbid what filling and mapping the files needs.
    pub fn seal(self) -> Result<()> {
        self.files.iter().try_for_each(|(key, file)| seal(file, self.seals.get(key).copied()))
    }

    /// Opens it anew, with an offset of its own.
    pub fn open(&mut self, key: &Key, original: Option<&File>, writes: bool) -> Result<File> {
        if !self.files.contains_key(key) {
            let base = key.0.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            let base = base.strip_prefix(b"memfd:").unwrap_or(base);
            let mut file = empty(&String::from_utf8_lossy(&base[..base.len().min(64)]).replace('\0', ""))?;
            original.map(|mut original| io::copy(&mut original, &mut file)).transpose()?;
            self.files.insert(key.clone(), file);
        }
        reopen(&self.files[key], true, writes)
    }

    /// Replaces a shared mapping by one with the same contents, which only the copy and its children see. It may give a
    /// warning.
    pub fn unshare(&mut self, channel: &Channel<'_>, region: &Region) -> Result<Option<String>> {
        let (copy, mapping, mut warning) = (channel.copy, &region.mapping, None);
        let key = (mapping.name.clone(), mapping.inode);
        let (descriptor, sharing) = if region.backing == Backing::File && !self.has_file_of(region) {
            (copy.open(&mapping.name)?, libc::MAP_PRIVATE | libc::MAP_NORESERVE)
        } else {
            let end = mapping.offset.saturating_add(mapping.size());
            // The program may grow its mapping to the end of the file, as the event log does.
            let is_part = region.file_size.is_some_and(|size| size > end || mapping.offset != 0);
            let lacks_rest = is_part && !self.files.contains_key(&key);
            let original = (lacks_rest && region.file_size <= Some(LARGEST_COPIED_FILE))
                .then(|| copy.open(&mapping.name).and_then(|it| copy.take(it)).map(File::from).ok())
                .flatten()
                .filter(|file| file.metadata().is_ok_and(|it| it.is_file() && it.len() <= LARGEST_COPIED_FILE));
            warning = (lacks_rest && original.is_none()).then(|| {
                let path = mapping.path().display();
                format!("{path} is too large to copy or cannot be read, so the copy has zeros beyond what is mapped")
            });
            let file = self.open(&key, original.as_ref(), true)?;
            let end = region.file_size.unwrap_or(end);
            file.set_len(end.max(file.metadata()?.len()))?;
            each_piece(copy.memory(), &region.saved, &mut |address, bytes| {
                let offset = mapping.offset.saturating_add(address - mapping.start);
                Ok(file.write_all_at(&bytes[..bytes.len().min(end.saturating_sub(offset) as usize)], offset)?)
            })?;
            // A file cannot be sealed against writing while a mapping of it could be made writable.
            let is_sealed = self.seals.get(&key).is_some_and(|seals| seals & libc::F_SEAL_WRITE != 0);
            let file = reopen(&file, true, mapping.protection.write || !is_sealed)?;
            (channel.give(file.as_fd())?, libc::MAP_SHARED)
        };
        let file = Some((descriptor, mapping.offset));
        copy.map(mapping.start, mapping.size(), mapping.protection, sharing | libc::MAP_FIXED, file)?;
        copy.close(descriptor).map(|()| warning)
    }
}
