//! Following families through the kernel's process events, which miss no fork and no end until the socket overflows.
//!
//! The kernel sends them only to its first pid, user and network namespaces, and before Linux 6.6 only to root.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, NetlinkAddr, bind, recv, send, setsockopt, sockopt};

use super::child_monitor::Ends;
use super::members::IDLE_COPIES;
use crate::linux::kernel;
use crate::linux::process::Process;
use crate::requests::FamilyId;
use crate::{Ending, Pid};

/// From `linux/connector.h` and `linux/cn_proc.h`.
const PROCESSES: u32 = 1;
const LISTEN: u32 = 1;
const ACKNOWLEDGEMENT: u32 = 0;
const FORK: u32 = 1;
const EXEC: u32 = 2;
const RENAME: u32 = 0x200;
const EXIT: u32 = 1 << 31;

pub struct ProcessEvents {
    socket: OwnedFd,
    has_overflowed: bool,
    relatives: HashMap<Pid, Relative>,
    /// The relatives in which a thread has ended, and which may so be gone.
    leaving: Vec<Pid>,
}

struct Relative {
    /// `None` once it has started another program.
    family: Option<FamilyId>,
    /// `None` once a survey has found it.
    parent: Option<Pid>,
}

struct Event {
    answers: u32,
    kind: u32,
    fields: [i32; 6],
}

impl ProcessEvents {
    pub fn open() -> Option<Self> {
        let socket = kernel::netlink_socket(libc::SOCK_DGRAM, libc::NETLINK_CONNECTOR).ok()?;
        let room = 8 << 20;
        _ = setsockopt(&socket, sockopt::RcvBufForce, &room).or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &room));
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, PROCESSES)).ok()?;
        // Netlink's header, the connector's, and the order.
        let tag = std::process::id();
        let order = [40, libc::NLMSG_DONE as u32, 0, 0, PROCESSES, PROCESSES, 0, tag, 4, LISTEN];
        send(socket.as_raw_fd(), order.map(u32::to_le_bytes).as_flattened(), MsgFlags::empty()).ok()?;
        let mut this = Self::new(socket);
        // In another pid namespace we get no answer, but may get events whose ids mean nothing here.
        let answer = std::iter::from_fn(|| this.next()).find(|it| (it.kind, it.answers) == (ACKNOWLEDGEMENT, tag + 1));
        (answer?.fields[0] == 0).then_some(this)
    }

    pub(super) fn new(socket: OwnedFd) -> Self {
        Self { socket, has_overflowed: false, relatives: HashMap::new(), leaving: Vec::new() }
    }

    fn next(&mut self) -> Option<Event> {
        let mut bytes = [0; 128];
        while let Err(errno) = recv(self.socket.as_raw_fd(), &mut bytes, MsgFlags::MSG_DONTWAIT) {
            (errno == Errno::ENOBUFS).then_some(())?;
            self.has_overflowed = true;
        }
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        Some(Event { answers: word(7), kind: word(9), fields: std::array::from_fn(|index| word(13 + index) as i32) })
    }

    /// A survey has found it, and it may have ended since.
    pub fn add_member(&mut self, family: FamilyId, pid: Pid, ends: &mut Ends) {
        let family = self.relatives.get(&pid).map_or(Some(family), |it| it.family.and(Some(family)));
        self.relatives.insert(pid, Relative { family, parent: None });
        if let Some(&(.., signal)) = ends.deaths.iter().find(|death| death.1 == pid) {
            self.note_end_of_thread(pid, Ending::Killed(signal), ends);
        } else if Process::open(pid).is_err() {
            self.leaving.push(pid);
        }
    }

    /// Whether it has heard of every end. A parent is told a moment before we are.
    pub fn is_up_to_date(&self) -> bool {
        self.relatives.keys().all(|&pid| Process::open(pid).is_ok())
    }

    /// Gives `false` once the kernel has dropped events, since the rest cannot be relied on.
    pub fn listen(&mut self, ends: &mut Ends) -> bool {
        let gone = Vec::from_iter(self.leaving.drain(..).filter(|&pid| Process::open(pid).is_err()));
        while let Some(Event { kind, fields, .. }) = self.next() {
            match (kind, fields) {
                (FORK, [_, parent, thread, child, ..]) if thread == child => {
                    self.relatives.remove(&child);
                    if let Some(family) = self.relatives.get(&parent).and_then(|it| it.family) {
                        log::debug!("{child} joins the family: it is a fork of {parent}");
                        self.relatives.insert(child, Relative { family: Some(family), parent: Some(parent) });
                    }
                    ends.endings.remove(&child);
                }
                (EXEC, [_, pid, ..]) => _ = self.relatives.entry(pid).and_modify(|it| it.family = None),
                // A copy is no part of the family. Its keeper gets that name before it runs.
                (RENAME, [_, pid, name @ ..]) => {
                    let name = name.map(i32::to_le_bytes);
                    if IDLE_COPIES.iter().any(|idle| name.as_flattened().starts_with(idle.as_bytes())) {
                        self.relatives.retain(|&other, it| other != pid && it.parent != Some(pid));
                    }
                }
                (EXIT, [_, pid, status, ..]) => self.note_end_of_thread(pid, Ending::of_wait_status(status), ends),
                _ => {}
            }
        }
        // Only now have we read the events of all their threads.
        gone.iter().for_each(|pid| _ = self.relatives.remove(pid));
        !self.has_overflowed
    }

    fn note_end_of_thread(&mut self, pid: Pid, ending: Ending, ends: &mut Ends) {
        match self.relatives.get(&pid) {
            None => return,
            Some(Relative { parent: None, .. }) => _ = ends.endings.insert(pid, ending),
            Some(it) => it.family.into_iter().for_each(|family| ends.note_if_crash(family, pid, ending)),
        }
        self.leaving.push(pid);
    }
}
