//! Taking from a clone the files that the original has locked or may have in epoll sets, before the original goes on.
//!
//! Closing a descriptor unlocks its file, or takes it out of a set, only if no process has the file any more. So while
//! a clone has one, a lock stays held, and the original can get events for what it has closed and freed.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::survey::{self, Survey, Target};
use crate::error::Result;
use crate::linux::capture::Sockets;
use crate::linux::capture::descriptors::Info;
use crate::linux::kernel;
use crate::linux::process::{Process, numbers_in};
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
        let (clone, mut others) = (&Process::open(copy.pid())?, Vec::new());
        let entries = self.details.values().flat_map(|(info, _)| info.epoll_entries());
        let watched: HashMap<_, _> = entries.map(|((number, ..), inode)| (number, inode)).collect();
        let has_set = self.targets.iter().any(|(_, target)| target == survey::EPOLL);
        let handle = kernel::process_handle(clone.id.pid).ok();
        let open =
            if has_set { numbers_in(&format!("/proc/{}/fd", clone.thread)).unwrap_or_default() } else { Vec::new() };
        for number in open {
            // A socket or a pipe that is in no set yet may be about to be added, as after `accept`.
            let may_be_watched = |(_, target): &Target| {
                watched.contains_key(&number) || target.starts_with(b"socket:") || target.starts_with(b"pipe:")
            };
            let is_same = |(known, _): &(Descriptor, bool)| match watched.get(&number) {
                Some(&inode) => inode == Some(known.inode),
                None => survey::target(clone, number).is_some_and(|(_, target)| target == known.target),
            };
            let Some((known, is_unix)) = self.connections.remove(&number).filter(is_same) else {
                others.extend(survey::target(clone, number).filter(may_be_watched));
                continue;
            };
            // An event loop's sockets never wait, so their time-outs are not worth a longer pause.
            if known.flags & libc::O_NONBLOCK == 0 {
                self.read_socket(handle.as_ref(), number);
            }
            self.unix_sockets.extend(is_unix.then_some(known.inode));
            self.all.push(known);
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
