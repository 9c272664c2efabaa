//! Taking from a clone the files that the original has locked or has in epoll sets, before the original goes on.
//!
//! Closing a descriptor unlocks its file, or takes it out of a set, only if no process has the file any more. So while
//! a clone has one, a lock stays held, and the original can get events for what it has closed and freed.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::survey::{self, Survey};
use crate::error::Result;
use crate::linux::capture::Sockets;
use crate::linux::capture::descriptors::Info;
use crate::linux::process::Process;
use crate::linux::reflect::copy_thread::CopyThread;
use crate::requests::capture::{LISTENING, LockFamily, Protocol};
use crate::requests::reflect::{Descriptor, DescriptorKind};

/// Fewer sockets than this are described sooner than the kernel lists all of them.
const MANY_SOCKETS: usize = 32;

impl Survey {
    /// Describes connections before the pause, to keep that short.
    pub(super) fn find_connections(&mut self, original: &Process) {
        let (targets, mut numbers) = (&self.targets, HashMap::<&[u8], Vec<i32>>::new());
        for (number, target) in targets.iter().filter(|(_, target)| target.starts_with(b"socket:[")) {
            numbers.entry(target).or_default().push(*number);
        }
        if numbers.len() < MANY_SOCKETS || !targets.iter().any(|(_, target)| target == survey::EPOLL) {
            return;
        }
        // Asking a socket itself would take a duplicate of it, which does the harm that is to be avoided.
        let mut sockets = Sockets::default();
        let connection = |(target, numbers): (&[u8], Vec<i32>)| {
            let inode = str::from_utf8(target.strip_prefix(b"socket:[")?.strip_suffix(b"]")?).ok()?.parse().ok()?;
            let socket = sockets.find(original.thread, inode).filter(|it| it.state != LISTENING)?;
            let [number] = numbers[..] else { return None };
            let flags = Info::of(original.thread, number)?.flags();
            let descriptor =
                Descriptor { number, flags, target: target.to_vec(), inode, kind: DescriptorKind::Outside };
            Some((number, (descriptor, !matches!(socket.protocol, Protocol::Tcp | Protocol::Udp))))
        };
        self.connections = numbers.into_iter().filter_map(connection).collect();
    }

    /// Describes those files and closes them, except for the descriptors in `kept`.
    pub fn give_up(&mut self, copy: &CopyThread, kept: &[i32]) -> Result<()> {
        let (clone, mut others, mut seen) = (&Process::open(copy.pid())?, Vec::new(), HashSet::new());
        for (info, _) in self.details.values() {
            for ((number, ..), inode) in info.epoll_entries().filter(|(entry, _)| seen.insert(entry.0)) {
                match self.connections.remove(&number).filter(|(known, _)| Some(known.inode) == inode) {
                    Some((known, is_unix)) => {
                        self.unix_sockets.extend(is_unix.then_some(known.inode));
                        self.all.push(known);
                    }
                    None => others.extend(survey::target(clone, number)),
                }
            }
        }
        // A duplicate would hold the file as well.
        let names: HashSet<_> = others.iter().map(|(_, target)| target.clone()).collect();
        let alike = self.targets.iter().filter(|(_, target)| names.contains(target));
        others.extend(alike.filter_map(|&(number, _)| survey::target(clone, number)));
        // A regular file can wait until after the pause.
        others.retain(|(number, target)| {
            !target.starts_with(b"/") || !Path::new(&clone.path(&format!("fd/{number}"))).is_file()
        });
        // A POSIX lock belongs to the original alone.
        let is_locked = |info: &Info| info.locks().iter().any(|held| held.lock.family != LockFamily::Posix);
        let locked = self.details.iter().filter(|(_, (info, _))| is_locked(info));
        others.extend(locked.filter_map(|(&number, _)| survey::target(clone, number)));
        others.sort_by_cached_key(|&(number, _)| number as u64);
        others.dedup();
        self.add(clone, others);
        self.reopened = super::reopen(clone, self.all.iter());

        let mut numbers: Vec<_> = self.all.iter().map(|it| it.number).filter(|number| !kept.contains(number)).collect();
        numbers.sort_unstable();
        numbers.chunk_by(|a, b| a + 1 == *b).try_for_each(|run| copy.close_range(run[0], run[run.len() - 1]))
    }
}
