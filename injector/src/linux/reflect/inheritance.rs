//! Reading what a clone inherits from the original, and giving the same to a process that is resumed from a dump.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use super::copy_thread::CopyThread;
use super::descriptors::Originals;
use super::private_files;
use crate::Mapping;
use crate::error::{Result, failure};
use crate::linux::process::{self, Process, Status};
use crate::linux::trace::RemoteCalls;
use crate::requests::reflect::{DeletedFile, Descriptor, DescriptorKind, Inheritance, Mark, Region, State};

/// How many bytes of deleted files a dump of one process holds.
const MOST_FILE_BYTES: u64 = 8 << 20;

impl Inheritance {
    /// Adds the settings that a clone has got from the original, and the contents of those of `files` that are deleted.
    pub fn read_clone(&mut self, clone: &Process, state: &State, files: &Originals) -> Result<()> {
        let text = |name| process::text(clone.thread, name);
        let umask = Status::of(clone.thread)?.text("Umask").and_then(|text| u32::from_str_radix(text, 8).ok());
        let personality = text("personality").ok().and_then(|text| u32::from_str_radix(text.trim(), 16).ok());
        (self.umask, self.personality) = (umask.unwrap_or(0o022), personality.unwrap_or(0));
        self.limits = text("limits")?.lines().skip(1).map_while(limits).collect();
        let mut room = MOST_FILE_BYTES;
        for descriptor in &state.descriptors {
            let DescriptorKind::File { size, is_deleted: true, .. } = descriptor.kind else { continue };
            let Some(file) = files.get(&descriptor.number) else { continue };
            let is_confidential = mappings_of(state, descriptor).any(|region| region.is_confidential);
            if size > room || is_confidential || is_in_memory(state, descriptor, size) {
                continue;
            }
            let mut bytes = vec![0; size as usize];
            if file.read_exact_at(&mut bytes, 0).is_ok() {
                room -= size;
                self.deleted_files.push(DeletedFile { descriptor: descriptor.number, bytes });
            }
        }
        Ok(())
    }

    /// Tells of memory that a clone does not get as it was in the pause.
    pub fn warning(&self, state: &State) -> Option<String> {
        let is_late = |region: &&Region| {
            let Mapping { start, protection, name, .. } = &region.mapping;
            let is_unforked = self.has_mark(Mark::LeftOutOfForks, *start) || self.is_wiped(*start);
            protection.write && (region.reaches_outside || is_unforked) && !name.starts_with(b"/memfd:regraft-")
        };
        let mut late = state.regions.iter().filter(is_late).filter(|region| region.saved_bytes() != 0);
        let (start, others) = (late.next()?.mapping.start, late.count());
        let others = if others == 0 { String::new() } else { format!(" and {others} more") };
        Some(format!("memory that is shared or left out of forks (at {start}{others}) may be newer than the rest"))
    }

    /// What stands for a deleted file of `size` bytes. `None` if its mappings will fill it.
    pub fn deleted_file(&self, state: &State, descriptor: &Descriptor, size: u64) -> Result<Option<File>> {
        match self.deleted_files.iter().find(|file| file.descriptor == descriptor.number) {
            Some(DeletedFile { bytes, .. }) => {
                let mut file = private_files::empty("deleted")?;
                file.write_all(bytes)?;
                private_files::seal(&file, self.seals_of(descriptor.number))?;
                // Like any original, it is open only for reading, at its start.
                private_files::reopen(&file, true, false).map(Some)
            }
            None if is_in_memory(state, descriptor, size) => Ok(None),
            None => {
                let (name, most) = (descriptor.name(), MOST_FILE_BYTES >> 20);
                Err(failure!(
                    NotFound,
                    "it had the deleted file {name} open, with {size} bytes that the dump lacks; a dump holds {most} MiB \
                     of such files, and none that is marked MADV_DONTDUMP"
                ))
            }
        }
    }

    /// Gives the settings to the process from which the copy will inherit them. No limit rises above our own.
    pub fn restore_settings(&self, keeper: &CopyThread) -> Result<()> {
        keeper.call(libc::SYS_umask, &[self.umask.into()])?;
        if self.personality != 0 {
            keeper.call(libc::SYS_personality, &[self.personality.into()])?;
        }
        for (resource, limits) in (0..).zip(&self.limits).filter(|&(it, _)| it != libc::RLIMIT_CORE as u64) {
            // This kernel may know fewer resources.
            let Ok([_, most]) = keeper.limits(resource) else { break };
            keeper.set_limits(resource, limits.map(|limit| limit.min(most)))?;
        }
        Ok(())
    }
}

/// A line of the `limits` file, whose first column has a fixed width.
fn limits(line: &str) -> Option<[u64; 2]> {
    let mut values = line.get(26..)?.split_whitespace().map(|word| word.parse().unwrap_or(u64::MAX));
    Some([values.next()?, values.next()?])
}

fn mappings_of<'a>(state: &'a State, file: &'a Descriptor) -> impl Iterator<Item = &'a Region> {
    state.regions.iter().filter(|region| region.mapping.inode == file.inode && region.mapping.name == file.target)
}

/// Whether all of a file is in shared mappings, and so is saved as memory.
fn is_in_memory(state: &State, file: &Descriptor, size: u64) -> bool {
    let shared = mappings_of(state, file).filter(|region| region.reaches_outside).map(|region| &region.mapping);
    let mut parts: Vec<_> = shared.map(|it| (it.offset, it.offset.saturating_add(it.size()))).collect();
    parts.sort_unstable();
    parts.into_iter().fold(0, |covered, (start, end)| if start <= covered { covered.max(end) } else { covered }) >= size
}
