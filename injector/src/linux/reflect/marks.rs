//! What a process has told the kernel about ranges of its memory, beyond their protection.

use std::fs::File;
use std::ops::Range;

use nix::errno::Errno;

use super::copy_thread::CopyThread;
use super::regions::Entry;
use crate::ProcessAddress;
use crate::error::{Context, Result, failure};
use crate::linux::kernel;
use crate::linux::process::{Process, page_size};
use crate::linux::trace::RemoteCalls;
use crate::requests::reflect::{Backing, Inheritance, Mark, State};

const MAP_DROPPABLE: i32 = 0x08;

/// By their names in `smaps`.
const FLAGS: [(&str, Mark); 8] = [
    ("ss", Mark::ShadowStack),
    ("dp", Mark::Droppable),
    ("wf", Mark::WipedOnFork),
    ("dc", Mark::LeftOutOfForks),
    ("dd", Mark::LeftOutOfDumps),
    ("hg", Mark::HugePages),
    ("nh", Mark::NoHugePages),
    ("sl", Mark::Sealed),
];

impl Inheritance {
    /// Adds the marks of some mappings of a process, which are in the order of their addresses.
    pub fn add_marks(&mut self, process: &Process, entries: &[Entry]) {
        let ordinary = entries.iter().filter(|entry| ![Backing::Kernel, Backing::Device].contains(&entry.backing()));
        let (pages, category) = (File::open(process.path("pagemap")).ok(), kernel::guard_category());
        for entry in ordinary {
            let range = entry.mapping.range();
            let flags = FLAGS.iter().filter(|(flag, _)| entry.has(flag));
            self.marks.extend(flags.map(|&(_, mark)| (mark, range.clone())));
            // The kernel chooses a key by itself for code that cannot be read.
            let is_only_code = entry.mapping.protection.execute && !entry.mapping.protection.read;
            let key = (entry.key != 0 && !is_only_code).then_some(Mark::ProtectionKey(entry.key));
            self.marks.extend(key.map(|key| (key, range.clone())));
            let guards = pages.as_ref().zip(category).map(|(pages, category)| guards(process, pages, category, range));
            self.marks.extend(guards.unwrap_or_default().into_iter().map(|guard| (Mark::Guard, guard)));
        }
        self.marks.sort_by_key(|(mark, range)| (*mark, range.start));
    }

    /// Whether a copy that runs must find zeros at an address, as the child of a fork would.
    pub fn is_wiped(&self, address: ProcessAddress) -> bool {
        self.has_mark(Mark::WipedOnFork, address)
    }

    pub fn has_mark(&self, wanted: Mark, address: ProcessAddress) -> bool {
        let next = self.marks.partition_point(|(mark, range)| (*mark, range.start) <= (wanted, address));
        self.marks[..next].last().is_some_and(|(mark, range)| *mark == wanted && range.contains(&address))
    }

    /// Puts the marks on a copy, which may have some already.
    pub fn restore_marks(&self, copy: &CopyThread, state: &State) -> Result<()> {
        self.marks.iter().try_for_each(|(mark, range)| {
            restore(copy, state, *mark, range).context(format_args!("cannot restore its memory at {}", range.start))
        })
    }
}

fn guards(process: &Process, pages: &File, category: u64, range: Range<ProcessAddress>) -> Vec<Range<ProcessAddress>> {
    let found = kernel::scan_pages(pages, range, category).unwrap_or_default();
    if category == kernel::GUARD_PAGES || found.is_empty() {
        return found;
    }
    let Ok(memory) = process.memory() else { return Vec::new() };
    let starts = found.into_iter().flat_map(|part| (part.start.0..part.end.0).step_by(page_size() as usize));
    starts.map(ProcessAddress).filter(|&page| memory.word(page).is_err()).map(|page| page..page + page_size()).collect()
}

fn restore(copy: &CopyThread, state: &State, mark: Mark, range: &Range<ProcessAddress>) -> Result<()> {
    let region = state.region_at(range.start).filter(|it| range.start < range.end && range.end <= it.mapping.end);
    let region = region.ok_or_else(|| failure!(Other, "it has no such mapping"))?;
    let (start, size, protection) = (range.start.0, range.end - range.start, region.mapping.protection);
    let advise = |advice: i32| copy.try_call(libc::SYS_madvise, &[start, size, advice as u64]);
    let outcome = match mark {
        Mark::ShadowStack => return Err(failure!(Other, "it is a shadow stack, which cannot be copied")),
        // An older kernel lacks it, and the marks that it implies follow.
        Mark::Droppable => {
            _ = copy.map(range.start, size, protection, MAP_DROPPABLE | libc::MAP_FIXED, None);
            return Ok(());
        }
        Mark::WipedOnFork => advise(libc::MADV_WIPEONFORK)?,
        Mark::LeftOutOfForks => advise(libc::MADV_DONTFORK)?,
        Mark::LeftOutOfDumps => advise(libc::MADV_DONTDUMP)?,
        Mark::HugePages => advise(libc::MADV_HUGEPAGE)?.or(Ok(0)),
        Mark::NoHugePages => advise(libc::MADV_NOHUGEPAGE)?.or(Ok(0)),
        Mark::Guard => match advise(kernel::MADV_GUARD_INSTALL)? {
            Err(Errno::EINVAL) => copy.try_call(libc::SYS_mprotect, &[start, size, libc::PROT_NONE as u64])?,
            other => other,
        },
        // The kernel gives keys out in turn.
        Mark::ProtectionKey(key) => loop {
            let arguments = [start, size, protection.bits(), key.into()];
            match copy.try_call(libc::SYS_pkey_mprotect, &arguments)? {
                Err(Errno::EINVAL) => _ = copy.call(libc::SYS_pkey_alloc, &[0, 0])?,
                other => break other,
            }
        },
        Mark::Sealed => copy.try_call(syscalls::Sysno::mseal.id().into(), &[start, size, 0])?,
    };
    match outcome {
        // A clone's mapping is sealed already, with all its marks.
        Ok(_) | Err(Errno::EPERM) => Ok(()),
        Err(Errno::ENOSYS) if mark == Mark::Sealed => Err(failure!(Other, "it is sealed, which needs Linux 6.10")),
        Err(errno) => Err(errno.into()),
    }
}
