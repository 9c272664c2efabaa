//! Finding the processes that have a pipe, a socket, a lock or memory in common with one.

use std::collections::HashMap;
use std::time::Duration;
use std::{fs, io};

use super::descriptors::{self, Info};
use super::{Awaited, Descriptor, Link, Object, ProcessFacts, Through, clock};
use crate::maps::{self, Mapping};
use crate::process::{self, Pid, Process, numbers_in};

/// For reading the mappings of every process.
const LONGEST_SEARCH: Duration = Duration::from_secs(3);

/// A descriptor of some process.
#[derive(Clone, Copy)]
struct Holder {
    pid: Pid,
    thread: Pid,
    number: i32,
}

/// A file that is mapped, by device and inode.
type Sharers = HashMap<((u32, u32), u64), Vec<Pid>>;

/// What all the processes of the system have open.
#[derive(Default)]
pub struct Directory {
    /// By the last part of the name, since a file has other paths in other mount namespaces.
    holders: HashMap<String, Vec<Holder>>,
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
                        this.holders.entry(key(&name).to_owned()).or_default().push(Holder { pid, thread, number });
                    }
                }
                Err(error) => this.hidden += usize::from(error.kind() == io::ErrorKind::PermissionDenied),
            }
        }
        this
    }

    pub fn links(&mut self, process: &ProcessFacts, mappings: &[Mapping]) -> Vec<Link> {
        let pid = process.id.pid;
        let mut links = Vec::new();
        let mut known = Known::new();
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
        links.extend(semaphore_links(process));
        links
    }

    fn through(&self, pid: Pid, own: &Descriptor, known: &mut Known) -> Vec<Link> {
        let descriptor = own.number;
        let named = |name: &str| self.holders.get(key(name)).into_iter().flatten().copied();
        let others = || named(&own.name).filter(|holder| (holder.pid, holder.number) != (pid, descriptor));
        let link = |holder: Holder, through| Link { pid: holder.pid, through };
        let mut links = Vec::new();
        match own.object {
            Object::Pipe { .. } => {
                for holder in named(&own.name) {
                    let Some(seen) = Seen::of(holder, known).filter(|seen| seen.identity == own.identity) else {
                        continue;
                    };
                    let access = seen.info.access();
                    links.extend(
                        access.complements(own.access).then(|| link(holder, Through::Pipe { descriptor, access })),
                    );
                }
            }
            Object::Socket(Some(super::Socket { peer: Some(peer), .. })) => {
                links.extend(
                    named(&format!("socket:[{peer}]")).map(|holder| link(holder, Through::Socket { descriptor })),
                );
            }
            Object::Event { id: Some(id), .. } => {
                for holder in others().filter(|holder| holder.pid != pid) {
                    let is_same = Seen::of(holder, known).is_some_and(|seen| seen.info.event_id() == Some(id));
                    links.extend(is_same.then(|| link(holder, Through::Event { descriptor })));
                }
            }
            Object::File { .. } => {
                for holder in others() {
                    let Some(seen) = Seen::of(holder, known).filter(|seen| seen.identity == own.identity) else {
                        continue;
                    };
                    links.extend(
                        seen.info.locks().into_iter().map(|held| link(holder, Through::Lock { descriptor, held })),
                    );
                }
            }
            _ => {}
        }
        links
    }

    fn sharers(&mut self) -> &Sharers {
        let search = |processes: Vec<(Pid, Pid)>| {
            let mut sharers = Sharers::new();
            for (pid, thread) in processes {
                let mappings = maps::parse(&process::read(thread, "maps").unwrap_or_default());
                // Anonymous inodes, such as the rings of io_uring, may all have one number.
                for mapping in mappings.iter().filter(|mapping| mapping.is_shared && mapping.name.starts_with(b"/")) {
                    let list = sharers.entry((mapping.device, mapping.inode)).or_default();
                    list.extend((list.last() != Some(&pid)).then_some(pid));
                }
            }
            sharers
        };
        self.sharers.get_or_insert_with(|| {
            let processes = self.processes.clone();
            clock::within(LONGEST_SEARCH, move || search(processes)).unwrap_or_default()
        })
    }
}

/// What has been read of other descriptors, by process and number.
type Known = HashMap<(Pid, i32), Option<Seen>>;

struct Seen {
    identity: ((u32, u32), u64),
    info: Info,
}

impl Seen {
    fn of(Holder { pid, thread, number }: Holder, known: &mut Known) -> Option<&Self> {
        let read = || {
            let identity = descriptors::identity(&descriptors::status(thread, number)?);
            Some(Self { identity, info: Info::of(thread, number)? })
        };
        known.entry((pid, number)).or_insert_with(read).as_ref()
    }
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
fn semaphore_links(process: &ProcessFacts) -> Vec<Link> {
    const MOST_IN_A_SET: i32 = 256;
    let namespace = |pid: &dyn std::fmt::Display| fs::read_link(format!("/proc/{pid}/ns/ipc")).ok();
    let awaited = process.threads.iter().filter_map(|thread| match thread.call.as_ref()?.awaited {
        Awaited::Semaphores { id } => Some(id),
        _ => None,
    });
    let mut links = Vec::new();
    for id in awaited.filter(|_| namespace(&process.id.pid) == namespace(&"self")) {
        // SAFETY: this command takes no fourth argument, and changes nothing.
        let users = (0..MOST_IN_A_SET).map(|index| unsafe { libc::semctl(id, index, libc::GETPID) });
        for pid in users.take_while(|&pid| pid >= 0).filter(|&pid| pid != 0 && pid != process.id.pid) {
            let link = Link { pid, through: Through::Semaphores { id } };
            links.extend((!links.contains(&link)).then_some(link));
        }
    }
    links
}
