//! Zeroing the results in a data folder, while programs may be recording there.
//!
//! Counts are cancelled, and flags overwritten. An event log has to be cut off its file, which would kill a program
//! that has it mapped, so that is refused while one does.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use super::results::{SiteKind, totals};
use super::slots::CounterFileError;
use super::{counter_file, folder};
use crate::error::Result;

/// Gives the number of files that it reset.
pub fn reset(folder: &Path) -> Result<usize> {
    folder::for_each_file(folder, "reset", reset_file)
}

fn reset_file(path: &Path) -> Result<(), CounterFileError> {
    let file = File::options().read(true).write(true).open(path)?;
    if folder::holds_block_counts(path) {
        return Ok(counter_file::open(file)?.0.cancel_sums()?);
    }
    let (slots, description) = totals::open(file)?;
    if !slots.header.log(description.heading.architecture).is_empty() {
        return Ok(cut(path, &slots.file, slots.header.slots_offset)?);
    }
    let has_only_counters = description.sites_of(SiteKind::Counter) as u64 == description.words();
    Ok(if has_only_counters { slots.cancel_sums() } else { slots.zero() }?)
}

/// Keeps only the first `length` bytes of the open file at `path`. Fails if a program is using it.
fn cut(path: &Path, file: &File, length: u64) -> io::Result<()> {
    let is_lock_reliable = mapping_keeps_lock(path)?;
    // From now on, programs that start wait for us.
    if !try_lock(file, libc::F_WRLCK, 0)? || (!is_lock_reliable && is_mapped(path, file)?) {
        return Err(io::Error::other("a program is still recording events in it"));
    }
    if is_lock_reliable { file.set_len(length) } else { replace(path, file, length) }
}

/// A program closes the file once it has locked and mapped it. On overlayfs and under gVisor, that ends the lock.
fn mapping_keeps_lock(path: &Path) -> io::Result<bool> {
    // No program locks the first byte.
    let open = || File::options().read(true).write(true).open(path);
    let file = open()?;
    if !try_lock(&file, libc::F_RDLCK, 1)? {
        return Ok(false);
    }
    // SAFETY: nothing reads the mapping, so it does not matter that others may change the file.
    let _mapping = unsafe { memmap2::MmapOptions::new().len(1).map(&file) }?;
    drop(file);
    Ok(!try_lock(&open()?, libc::F_WRLCK, 1)?)
}

/// Locks the first `length` bytes, or all for 0, until the file is closed.
fn try_lock(file: &File, kind: i32, length: i64) -> io::Result<bool> {
    let lock = libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: length, l_pid: 0 };
    // SAFETY: the descriptor is open, and `lock` is of the type that this command reads.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) } == 0 {
        return Ok(true);
    }
    match io::Error::last_os_error() {
        error if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        error => Err(error),
    }
}

/// Whether any process that we may look at maps the file. Through another mount, only its name and inode are the same.
fn is_mapped(path: &Path, file: &File) -> io::Result<bool> {
    let (name, inode) = (path.file_name().unwrap_or_default().as_bytes(), file.metadata()?.ino().to_string());
    let whole = fs::canonicalize(path)?;
    let is_ours = |line: &[u8]| {
        let has_inode = line.split(|&byte| byte == b' ').nth(4) == Some(inode.as_bytes());
        line.ends_with(whole.as_os_str().as_bytes()) || (has_inode && line.ends_with(name))
    };
    let mut lists = fs::read_dir("/proc")?.filter_map(|entry| fs::read(entry.ok()?.path().join("maps")).ok());
    Ok(lists.any(|list| list.split(|&byte| byte == b'\n').any(is_ours)))
}

/// Puts a shorter copy in the file's place. A program that we cannot see keeps the old one, and comes to no harm.
fn replace(path: &Path, mut file: &File, length: u64) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.rewind()?;
    io::copy(&mut file.take(length), &mut new)?;
    let old = file.metadata()?;
    new.as_file().set_permissions(old.permissions())?;
    fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
    new.persist(path)?;
    Ok(())
}
