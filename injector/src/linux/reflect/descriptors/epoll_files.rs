//! Taking from a clone the files that the original has in epoll sets, before the original goes on.
//!
//! Closing a descriptor takes its file out of a set only if no process has the file any more. So while a clone has
//! one, the original can get events for what it has closed, with data that it has freed.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::Positions;
use super::survey::{self, Survey, Target};
use crate::error::Result;
use crate::linux::capture::Sockets;
use crate::linux::process::Process;
use crate::linux::reflect::copy_thread::CopyThread;
use crate::requests::capture::{LISTENING, Protocol};
use crate::requests::reflect::{Descriptor, DescriptorKind};

/// Fewer sockets than this are described sooner than the kernel lists all of them.
const MANY_SOCKETS: usize = 32;

/// What is learnt before the pause, to keep that short.
pub struct EpollFiles {
    targets: Vec<Target>,
    /// By number, each with whether it is a Unix socket. None has a duplicate.
    connections: HashMap<i32, (Descriptor, bool)>,
}

impl EpollFiles {
    pub fn prepare(original: &Process, targets: Vec<Target>) -> Self {
        let mut numbers = HashMap::<&[u8], Vec<i32>>::new();
        for (number, target) in targets.iter().filter(|(_, target)| target.starts_with(b"socket:[")) {
            numbers.entry(target).or_default().push(*number);
        }
        if numbers.len() < MANY_SOCKETS || !targets.iter().any(|(_, target)| target == survey::EPOLL) {
            numbers.clear();
        }
        // Asking a socket itself would take a duplicate of it, which does the harm that is to be avoided.
        let (mut sockets, namespace) = (Sockets::default(), Sockets::namespace_of(original.thread));
        let connection = |(target, numbers): (&[u8], Vec<i32>)| {
            let inode = str::from_utf8(target.strip_prefix(b"socket:[")?.strip_suffix(b"]")?).ok()?.parse().ok()?;
            let socket = sockets.find(namespace, original.thread, inode).filter(|it| it.state != LISTENING)?;
            let [number] = numbers[..] else { return None };
            let flags = survey::flags(&survey::details(original, number));
            let descriptor =
                Descriptor { number, flags, target: target.to_vec(), inode, kind: DescriptorKind::Outside };
            Some((number, (descriptor, !matches!(socket.protocol, Protocol::Tcp | Protocol::Udp))))
        };
        Self { connections: numbers.into_iter().filter_map(connection).collect(), targets }
    }

    /// Describes the watched files and closes them, except for the descriptors in `kept`.
    pub fn give_up(
        &mut self,
        copy: &CopyThread,
        clone: &Process,
        positions: &Positions,
        kept: &[i32],
    ) -> Result<Survey> {
        let (mut survey, mut others) = (Survey::default(), Vec::new());
        for (number, inode) in positions.watched() {
            match self.connections.remove(&number).filter(|(known, _)| Some(known.inode) == inode) {
                Some((known, is_unix)) => survey.add_known(known, is_unix),
                None => others.push(number),
            }
        }
        // A duplicate would hold the file as well.
        let mut others: Vec<_> = others.into_iter().filter_map(|number| survey::target(clone, number)).collect();
        let names: HashSet<_> = others.iter().map(|(_, target)| target.clone()).collect();
        let alike = self.targets.iter().filter(|(_, target)| names.contains(target));
        others.extend(alike.filter_map(|&(number, _)| survey::target(clone, number)));
        // A regular file is opened anew later, which needs the clone's descriptor.
        others.retain(|(number, target)| {
            !target.starts_with(b"/") || !Path::new(&clone.path(&format!("fd/{number}"))).is_file()
        });
        others.sort_unstable();
        others.dedup();
        survey.add(clone, positions, others);

        let mut numbers: Vec<_> = survey.numbers().filter(|number| !kept.contains(number)).collect();
        numbers.sort_unstable();
        numbers.chunk_by(|a, b| a + 1 == *b).try_for_each(|run| copy.close_range(run[0], run[run.len() - 1]))?;
        Ok(survey)
    }
}
