//! Seeing the children that crash before a survey of their family finds them.
//!
//! A crash that probes cause comes soon after the fork, and only a descriptor that was opened in time says how a reaped
//! process ended. So a thread looks at each id that the kernel gives out, which costs far less than a survey.
//! Where the kernel sends [events](ProcessEvents), it reads those instead, until some are lost.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::members::is_idle_copy;
use super::process_events::ProcessEvents;
use super::sharers::{MOST_NEW_IDS, NewIds};
use crate::linux::ending::ExitWatch;
use crate::linux::process::{self, Process, Stat};
use crate::linux::threading::{self, lock};
use crate::linux::trace::poll_until;
use crate::requests::{CRASHES, FamilyId, Region};
use crate::{Ending, Pid, ProcessId};

const SHORTEST_REST: Duration = Duration::from_millis(1);
/// The extra sleep for each process that was looked at, so that a busy machine does not cost us a core.
const REST: Duration = Duration::from_micros(200);
/// How long the news of an end is waited for.
const LONGEST_DELAY: Duration = Duration::from_millis(100);
/// Watching a child takes a descriptor.
const MOST_CHILDREN: usize = 128;
const MOST_DEATHS: usize = 128;

/// Its polling thread ends when it is dropped.
#[derive(Default)]
pub struct ChildMonitor(Option<Arc<Mutex<Children>>>);

#[derive(Default)]
struct Children {
    events: Option<ProcessEvents>,
    ids: NewIds,
    /// An id is given out a moment before its process can be seen, so these get a second look.
    unseen: Vec<Pid>,
    members: HashMap<Pid, FamilyId>,
    children: HashMap<Pid, Child>,
    ends: Ends,
}

#[derive(Default)]
pub(super) struct Ends {
    /// The children that crashed before any survey found them, each with the signal.
    pub deaths: Vec<(FamilyId, Pid, i32)>,
    /// What events have told of those that a survey did find.
    pub endings: HashMap<Pid, Ending>,
}

impl Ends {
    pub fn note_if_crash(&mut self, family: FamilyId, pid: Pid, ending: Ending) {
        if let Ending::Killed(signal) = ending
            && CRASHES.contains(&signal)
            && self.deaths.len() < MOST_DEATHS
        {
            self.deaths.retain(|death| death.1 != pid);
            self.deaths.push((family, pid, signal));
        }
    }
}

struct Child {
    id: ProcessId,
    family: FamilyId,
    found: Instant,
    watched: ExitWatch,
}

impl ChildMonitor {
    pub fn watch(&mut self, family: FamilyId, members: &[ProcessId]) {
        let state = self.0.get_or_insert_with(|| {
            let (ids, events) = (NewIds::from_now(), ProcessEvents::open());
            let method = if events.is_some() { "process events" } else { "polling /proc" };
            log::debug!("new children are found by {method}");
            let state = Arc::new(Mutex::new(Children { events, ids, ..Children::default() }));
            let weak = Arc::downgrade(&state);
            _ = threading::spawn(move || {
                while let Some(looks) = weak.upgrade().map(|state| lock(&state).look()) {
                    std::thread::sleep(SHORTEST_REST + REST * looks as u32);
                }
            });
            state
        });
        let mut state = lock(state);
        state.look();
        state.add_members(family, members);
    }

    /// How a member ended, for a kernel that keeps no status.
    pub fn ending(&self, pid: Pid) -> Option<Ending> {
        self.catch_up()?.ends.endings.get(&pid).copied()
    }

    fn catch_up(&self) -> Option<MutexGuard<'_, Children>> {
        let mut state = self.0.as_deref().map(lock)?;
        poll_until(LONGEST_DELAY, || {
            state.look();
            state.events.as_ref().is_none_or(ProcessEvents::is_up_to_date).then_some(())
        });
        Some(state)
    }

    /// Records the members that a survey found. Their ends are reported through the survey from now on, not from here.
    pub fn hand_over(&self, family: FamilyId, began: Instant, members: &[ProcessId]) {
        let Some(mut state) = self.0.as_deref().map(lock) else { return };
        state.look();
        state.members.retain(|_, other| *other != family);
        state.add_members(family, members);
        state.children.retain(|_, it| it.family != family || (it.found > began && !members.contains(&it.id)));
        state.ends.deaths.retain(|death| members.iter().all(|member| member.pid != death.1));
    }

    /// Ends the watch over a family. Gives each child that a fault or an abort ended, with the signal.
    pub fn take_deaths(&self, family: FamilyId) -> Vec<(Pid, i32)> {
        let Some(mut state) = self.catch_up() else { return Vec::new() };
        state.members.retain(|_, other| *other != family);
        state.children.retain(|_, child| child.family != family);
        state.ends.deaths.extract_if(.., |death| death.0 == family).map(|(_, id, signal)| (id, signal)).collect()
    }
}

impl Children {
    fn add_members(&mut self, family: FamilyId, members: &[ProcessId]) {
        for member in members {
            self.members.insert(member.pid, family);
            self.events.iter_mut().for_each(|events| events.add_member(family, member.pid, &mut self.ends));
        }
    }

    /// Gives the number of processes that it has looked at.
    fn look(&mut self) -> usize {
        if let Some(events) = &mut self.events {
            if events.listen(&mut self.ends) {
                return 0;
            }
            log::warn!("the kernel dropped process events, so a child that has just crashed may go unreported");
            // Any process may be a child whose fork went unheard.
            (self.events, self.ids) = (None, NewIds::from_now());
            self.unseen = process::numbers_in("/proc").unwrap_or_default();
        }
        let (before, now) = self.ids.advance().unwrap_or_default();
        // The ids may have wrapped.
        let new = (if before <= now { before } else { 0 }).max(now - MOST_NEW_IDS) + 1..=now;
        let looks = self.unseen.len() + new.clone().count() + self.children.len();
        std::mem::take(&mut self.unseen).into_iter().for_each(|pid| _ = self.admit(pid));
        self.unseen = new.filter(|&pid| self.admit(pid).is_none()).collect();
        self.children.retain(|&pid, child| {
            let ending = child.watched.ending(Duration::ZERO);
            let stat = Stat::of(pid).ok().filter(|stat| stat.started() == child.id.started);
            if stat.is_some_and(|stat| !runs_inherited_code(&stat)) {
                return false;
            }
            ending.into_iter().for_each(|ending| self.ends.note_if_crash(child.family, pid, ending));
            ending.is_none()
        });
        looks
    }

    /// `None` if there is no such process.
    fn admit(&mut self, pid: Pid) -> Option<()> {
        let stat = Stat::of(pid).ok()?;
        let parent = stat.parent();
        let family = self.members.get(&parent).copied().or_else(|| self.children.get(&parent).map(|it| it.family));
        let is_new = !self.members.contains_key(&pid) && self.children.len() < MOST_CHILDREN;
        // A thread has no exit signal.
        let is_forked = stat.number(38) == libc::SIGCHLD as u64 && runs_inherited_code(&stat);
        if let Some(family) = family.filter(|_| is_new && is_forked) {
            let id = ProcessId { pid, started: stat.started() };
            let child = Child { id, family, found: Instant::now(), watched: ExitWatch::new(id, false) };
            // The parent may have started another program since the last survey.
            if has_patch(pid).or_else(|| has_patch(parent)) == Some(true) {
                log::debug!("{pid} joins the family: it is a fork of {parent}, and has its patch");
                self.children.insert(pid, child);
            }
        }
        Some(())
    }
}

fn runs_inherited_code(stat: &Stat) -> bool {
    stat.has_only_forked() && !is_idle_copy(stat)
}

/// `None` if it has no memory any more, or we may not see that.
fn has_patch(pid: Pid) -> Option<bool> {
    let mappings = Process::open(pid).and_then(|process| process.mappings()).ok().filter(|all| !all.is_empty())?;
    Some(mappings.iter().any(Region::starts_at))
}

#[cfg(test)]
mod tests {
    use std::os::fd::{AsRawFd, OwnedFd};

    use nix::sys::signal::{Signal, kill};
    use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, sockopt};
    use nix::unistd::{ForkResult, fork};

    use super::*;

    /// The connector is not to be had everywhere, but any netlink socket overflows in the same way.
    fn overflowed_socket() -> OwnedFd {
        let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
        let socket = socket::socket(family, SockType::Datagram, SockFlag::SOCK_CLOEXEC, protocol).unwrap();
        socket::setsockopt(&socket, sockopt::RcvBuf, &1).unwrap();
        let nothing = [16, (libc::NLMSG_NOOP | (libc::NLM_F_REQUEST | libc::NLM_F_ACK) << 16) as u32, 0, 0];
        for _ in 0..100 {
            socket::send(socket.as_raw_fd(), nothing.map(u32::to_ne_bytes).as_flattened(), MsgFlags::empty()).unwrap();
        }
        socket
    }

    #[test]
    fn a_child_whose_fork_event_was_lost_is_found_in_proc() {
        let patch = nix::sys::memfd::memfd_create("regraft-patch", nix::sys::memfd::MFdFlags::MFD_CLOEXEC).unwrap();
        // SAFETY: the mapping is new and never touched, and the child only sleeps.
        let child = unsafe {
            libc::mmap(std::ptr::null_mut(), 4096, libc::PROT_NONE, libc::MAP_PRIVATE, patch.as_raw_fd(), 0);
            let ForkResult::Parent { child } = fork().unwrap() else { libc::_exit(libc::pause()) };
            child
        };
        let mut state = Children { events: Some(ProcessEvents::new(overflowed_socket())), ..Children::default() };
        let own = Process::open(std::process::id() as Pid).unwrap().id;
        state.add_members(FamilyId::new(own), &[own]);
        state.look();
        kill(child, Signal::SIGKILL).unwrap();
        nix::sys::wait::waitpid(child, None).unwrap();
        assert!(state.events.is_none() && state.children.contains_key(&child.as_raw()));
    }
}
