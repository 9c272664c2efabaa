//! Finding the processes that have a pipe, a socket, a lock or memory in common with one.

use std::collections::HashMap;
use std::time::Duration;
use std::{fs, io};

use super::clock;
use super::descriptors::{self, Info, identity, status};
use crate::linux::maps;
use crate::linux::process::{self, Process, numbers_in};
use crate::requests::capture::{Awaited, Descriptor, HeldLock, Interest, Link, Object, ProcessFacts, Socket, Through};
use crate::{Mapping, Pid};

/// How long reading the mappings of every process may take.
const LONGEST_SEARCH: Duration = Duration::from_secs(3);

/// A descriptor of some process.
#[derive(Clone, Copy)]
struct Opener {
    pid: Pid,
    thread: Pid,
    number: i32,
}

/// The processes that share a mapping of each file, by its device and inode.
type Sharers = HashMap<((u32, u32), u64), Vec<Pid>>;

/// What all the processes of the system have open.
#[derive(Default)]
pub struct Directory {
    /// By the last part of the name, since a file has other paths in other mount namespaces.
    openers: HashMap<String, Vec<Opener>>,
    /// A live thread of each process that could be read.
    processes: Vec<(Pid, Pid)>,
    sharers: Option<Sharers>,
    /// How many processes may not be looked at.
    pub hidden: usize,
}

fn key(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

impl Directory {
    /// Our own process is left out, unless it is `wanted`.
    pub fn read(wanted: &[Pid]) -> Self {
        let (mut this, own) = (Self::default(), std::process::id() as Pid);
        for pid in numbers_in("/proc").unwrap_or_default().into_iter().filter(|pid| *pid != own || wanted.contains(pid))
        {
            match open_numbers(pid) {
                Ok((thread, numbers)) => {
                    this.processes.push((pid, thread));
                    for number in numbers {
                        let Some(name) = descriptors::name(thread, number) else { continue };
                        this.openers.entry(key(&name).to_owned()).or_default().push(Opener { pid, thread, number });
                    }
                }
                Err(error) => this.hidden += usize::from(error.kind() == io::ErrorKind::PermissionDenied),
            }
        }
        this
    }

    pub fn links(&mut self, process: &ProcessFacts, mappings: &[Mapping]) -> Vec<Link> {
        let (pid, mut links, mut known) = (process.id.pid, Vec::new(), Known::new());
        for descriptor in &process.descriptors {
            let mut found = self.through(pid, descriptor, &mut known);
            found.dedup();
            links.append(&mut found);
        }
        for mapping in mappings.iter().filter(|mapping| mapping.is_shared && mapping.protection.write) {
            let name = String::from_utf8_lossy(&mapping.name).into_owned();
            let others = self.sharers().get(&(mapping.device, mapping.inode)).into_iter().flatten();
            let through = Through::Memory { range: mapping.range(), name };
            links.extend(others.filter(|&&other| other != pid).map(|&pid| Link { pid, through: through.clone() }));
        }
        add_semaphore_links(process, &mut links);
        links
    }

    fn through(&self, pid: Pid, own: &Descriptor, known: &mut Known) -> Vec<Link> {
        let descriptor = own.number;
        let named = |name: &str| self.openers.get(key(name)).into_iter().flatten().copied();
        match own.object {
            Object::Socket(Some(Socket { peer: Some(peer), .. })) => {
                let link = |opener: Opener| Link { pid: opener.pid, through: Through::Socket { descriptor } };
                return named(&format!("socket:[{peer}]")).map(link).collect();
            }
            Object::Pipe { .. } | Object::Event { id: Some(_), .. } | Object::File { .. } => {}
            _ => return Vec::new(),
        }
        let uses = known.entry(own.identity).or_insert_with(|| uses(own, named(&own.name)));
        let link = |(opener, kind): &(Opener, Use)| {
            let through = match (kind, &own.object) {
                (&Use::End(access), _) if access.complements(own.access) => Through::Pipe { descriptor, access },
                (&Use::Event(other), &Object::Event { id, .. }) if id == Some(other) && opener.pid != pid => {
                    Through::Event { descriptor }
                }
                (Use::Lock(held), _) if (opener.pid, opener.number) != (pid, descriptor) => {
                    Through::Lock { descriptor, held: held.clone() }
                }
                _ => return None,
            };
            Some(Link { pid: opener.pid, through })
        };
        uses.iter().filter_map(link).collect()
    }

    fn sharers(&mut self) -> &Sharers {
        self.sharers.get_or_insert_with(|| {
            let (processes, mut sharers) = (self.processes.clone(), Sharers::new());
            let search = move || {
                for (pid, thread) in processes {
                    let mappings = maps::parse(&process::read(thread, "maps").unwrap_or_default());
                    // Anonymous inodes, such as the rings of io_uring, may all have one number.
                    for mapping in mappings.iter().filter(|it| it.is_shared && it.name.starts_with(b"/")) {
                        let list = sharers.entry((mapping.device, mapping.inode)).or_default();
                        list.extend((list.last() != Some(&pid)).then_some(pid));
                    }
                }
                sharers
            };
            clock::within(LONGEST_SEARCH, search).unwrap_or_default()
        })
    }
}

/// The uses of each file, by its identity. A process that leaks descriptors may have thousands of one file.
type Known = HashMap<((u32, u32), u64), Vec<(Opener, Use)>>;

/// A way of having a file open that couples processes.
#[derive(PartialEq)]
enum Use {
    End(Interest),
    /// All eventfds are one file.
    Event(u64),
    Lock(HeldLock),
}

/// The uses that these descriptors make of the file of `own`. A process's repeated ones count once.
fn uses(own: &Descriptor, openers: impl Iterator<Item = Opener>) -> Vec<(Opener, Use)> {
    let is_same = |it: &Opener| status(it.thread, it.number).as_ref().map(identity) == Some(own.identity);
    let mut uses: Vec<(Opener, Use)> = Vec::new();
    for opener in openers.filter(is_same) {
        let Some(info) = Info::of(opener.thread, opener.number) else { continue };
        let kinds = match own.object {
            Object::Pipe { .. } => vec![Use::End(info.access())],
            Object::Event { .. } => info.number("eventfd-id", 10).map(Use::Event).into_iter().collect(),
            _ => info.locks().into_iter().map(Use::Lock).collect(),
        };
        for kind in kinds {
            if !uses.iter().rev().take_while(|(other, _)| other.pid == opener.pid).any(|(_, other)| *other == kind) {
                uses.push((opener, kind));
            }
        }
    }
    uses
}

/// A process whose main thread has ended shows its descriptors only through another.
fn open_numbers(pid: Pid) -> io::Result<(Pid, Vec<i32>)> {
    let numbers = numbers_in(&format!("/proc/{pid}/fd"))?;
    match numbers.is_empty().then(|| Process::open(pid)) {
        Some(Ok(Process { thread, .. })) if thread != pid => Ok((thread, numbers_in(&format!("/proc/{thread}/fd"))?)),
        _ => Ok((pid, numbers)),
    }
}

/// Nothing lists the users of System V semaphores, but each one remembers its last.
fn add_semaphore_links(process: &ProcessFacts, links: &mut Vec<Link>) {
    const MOST_IN_A_SET: i32 = 256;
    let namespace = |pid: &dyn std::fmt::Display| fs::read_link(format!("/proc/{pid}/ns/ipc")).ok();
    for thread in &process.threads {
        let Awaited::Semaphores { id } = *thread.awaited() else { continue };
        if namespace(&process.id.pid) != namespace(&"self") {
            return;
        }
        // SAFETY: this command takes no fourth argument, and changes nothing.
        let users = (0..MOST_IN_A_SET).map(|index| unsafe { libc::semctl(id, index, libc::GETPID) });
        for pid in users.take_while(|&pid| pid >= 0).filter(|&pid| pid != 0 && pid != process.id.pid) {
            let link = Link { pid, through: Through::Semaphores { id } };
            links.extend((!links.contains(&link)).then_some(link));
        }
    }
}
