//! Who waits for whom.
//!
//! A wait has one or more needs, and any one of a need's wakers can meet it. A thread is stuck for good if it has a
//! need that only stuck threads could meet. Whatever we cannot see, such as a time-out, a remote peer or a hidden
//! process, leaves a need open. So a deadlock is proved, never guessed.

use std::collections::{BTreeMap, HashMap, HashSet};

use regraft_injector::Pid;
use regraft_injector::capture::{
    Awaited, Call, Capture, Futex, Interest, MOST_AWAITED, Object, ProcessFacts, Role, ThreadFacts, Through,
};

use super::WaitKind;
use super::cycles::final_cycles;
use super::purpose::Locker;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Waker {
    Thread(Pid),
    /// Any of its threads.
    Process(Pid),
}

#[derive(Clone, Debug, Default)]
pub struct Need {
    pub wakers: Vec<Waker>,
    /// Something else could meet it too.
    pub is_open: bool,
}

pub struct Node<'a> {
    pub process: &'a ProcessFacts,
    pub thread: &'a ThreadFacts,
    /// `None` if it does not wait.
    pub kind: Option<WaitKind>,
    pub needs: Vec<Need>,
    /// The owner of its lock, by the id in the lock, if no thread has that id.
    pub lost_owner: Option<Pid>,
    /// It waits for a signal from any process that it shares memory with, and for no input. PostgreSQL waits so for
    /// its locks.
    pub awaits_latch: bool,
}

pub struct Graph<'a> {
    pub capture: &'a Capture,
    /// Those that have not ended, by id.
    pub nodes: BTreeMap<Pid, Node<'a>>,
}

impl<'a> Node<'a> {
    pub fn futex(&self) -> Option<&'a Futex> {
        if let Awaited::Futex(futex) = self.thread.awaited() { Some(futex) } else { None }
    }

    /// What tells apart the things that threads of one process wait for.
    pub fn lock(&self) -> Option<u64> {
        let call = self.thread.call.as_ref().filter(|_| self.kind.is_some())?;
        Some(self.futex().map_or(call.arguments[0], |futex| futex.address.0))
    }

    /// The wakers that it is held up by. Those who might notify an idle thread hold nobody up.
    pub fn awaited(&self) -> Vec<Waker> {
        let needs = self.needs.iter().filter(|_| self.kind != Some(WaitKind::Condition));
        Vec::from_iter(needs.map(|need| &need.wakers[..])).concat()
    }

    /// Whether a healthy thread would not stay in this wait for long.
    pub fn is_held_up(&self) -> bool {
        use WaitKind::*;
        let (thread, call) = (self.thread, self.thread.call.as_ref());
        let opens_to_write = |call: &Call| match &*call.name {
            "open" => call.arguments[1] & libc::O_ACCMODE as u64 != 0,
            "openat" => call.arguments[2] & libc::O_ACCMODE as u64 != 0,
            _ => false,
        };
        let wants_room = || match self.process.awaited_descriptors(thread)[..] {
            [(_, interest)] => interest.write,
            // Only the kernel knows which side of a `splice` is not ready.
            _ => {
                thread.kernel_stack.iter().any(|name| name == "pipe_wait_writable") || call.is_some_and(opens_to_write)
            }
        };
        match self.kind {
            Some(Mutex | ReadWriteLock | Lock | FileLock | Vfork) => true,
            Some(Pipe | Socket) => wants_room(),
            Some(Io | Other) if wants_room() => true,
            _ => matches!(thread.state, 'D' | 'T' | 't'),
        }
    }
}

impl<'a> Graph<'a> {
    /// `locker` says whether a thread's stack shows it taking a lock.
    pub fn new(capture: &'a Capture, locker: &dyn Fn(Pid) -> Option<Locker>) -> Self {
        let mut nodes = BTreeMap::new();
        for process in &capture.processes {
            let own = process.living().map(|thread| (thread.inner_tid, thread.tid)).collect();
            let resolver = Resolver { capture, process, own };
            for thread in process.living() {
                let mut node =
                    Node { process, thread, kind: None, needs: Vec::new(), lost_owner: None, awaits_latch: false };
                match &thread.call {
                    // A stopped thread needs whoever stopped it, whatever call it is in.
                    _ if matches!(thread.state, 'T' | 't') => {}
                    Some(call) => resolver.resolve(&mut node, call, locker(thread.tid)),
                    None => node.kind = thread.place.map(|_| WaitKind::Other),
                }
                nodes.insert(thread.tid, node);
            }
        }
        Self { capture, nodes }
    }

    pub fn threads_of(&self, waker: Waker) -> Vec<&Node<'a>> {
        match waker {
            Waker::Thread(tid) => self.nodes.get(&tid).into_iter().collect(),
            Waker::Process(pid) => self.capture.process(pid).map_or(Vec::new(), |process| {
                process.living().filter_map(|thread| self.nodes.get(&thread.tid)).collect()
            }),
        }
    }

    pub fn process_of(&self, waker: Waker) -> Option<Pid> {
        match waker {
            Waker::Thread(tid) => self.nodes.get(&tid).map(|node| node.process.id.pid),
            Waker::Process(pid) => Some(pid),
        }
    }

    /// The threads and processes that can never go on, sorted. It starts from all of them, and removes each that one
    /// which is not stuck could wake.
    pub fn stuck(&self) -> Vec<Waker> {
        let processes = self.capture.processes.iter().filter(|process| process.living().next().is_some());
        let mut stuck: HashSet<Waker> = processes.map(|process| Waker::Process(process.id.pid)).collect();
        stuck.extend(self.nodes.keys().copied().map(Waker::Thread));
        loop {
            let before = stuck.len();
            for (&tid, node) in &self.nodes {
                let is_hopeless = |need: &Need| !need.is_open && need.wakers.iter().all(|waker| stuck.contains(waker));
                if !(node.thread.is_still && node.needs.iter().any(is_hopeless)) {
                    stuck.remove(&Waker::Thread(tid));
                    stuck.remove(&Waker::Process(node.process.id.pid));
                }
            }
            if stuck.len() == before {
                let mut stuck = Vec::from_iter(stuck);
                stuck.sort_unstable();
                return stuck;
            }
        }
    }

    /// The cycles among stuck threads, without those that only wait behind another.
    pub fn deadlocks(&self) -> Vec<Vec<Pid>> {
        let stuck = self.stuck();
        let awaited = |&from: &Waker| {
            let targets: Vec<Waker> = match from {
                Waker::Thread(tid) => self.nodes[&tid].awaited(),
                Waker::Process(_) => self.threads_of(from).iter().map(|node| Waker::Thread(node.thread.tid)).collect(),
            };
            let mut seen = HashSet::new();
            targets.iter().filter_map(|to| stuck.binary_search(to).ok()).filter(|&to| seen.insert(to)).collect()
        };
        let thread = |index: usize| if let Waker::Thread(tid) = stuck[index] { Some(tid) } else { None };
        let cycles = final_cycles(&Vec::from_iter(stuck.iter().map(awaited)));
        let mut deadlocks: Vec<Vec<_>> =
            cycles.into_iter().map(|it| it.into_iter().filter_map(thread).collect()).collect();
        deadlocks.sort_by_cached_key(|cycle| cycle.first().map_or(0, |&tid| tid as u64));
        deadlocks
    }
}

struct Resolver<'a> {
    capture: &'a Capture,
    process: &'a ProcessFacts,
    /// From the ids that the process knows its threads by.
    own: HashMap<Pid, Pid>,
}

fn any_of(mut pids: Vec<Pid>) -> Need {
    pids.sort_unstable();
    pids.dedup();
    Need { is_open: pids.is_empty(), wakers: pids.into_iter().map(Waker::Process).collect() }
}

impl Resolver<'_> {
    fn resolve(&self, node: &mut Node<'_>, call: &Call, locker: Option<Locker>) {
        let process = self.process;
        let (kind, needs) = match &call.awaited {
            Awaited::Futex(futex) => self.futex(futex, locker, &mut node.lost_owner),
            Awaited::Descriptors(_) => self.descriptors(node, call),
            Awaited::FileLock { descriptor, wanted } => {
                let mut holders = Vec::from_iter(process.blocking_locks(*descriptor, wanted));
                holders.sort_by_cached_key(|(_, held)| held.lock.bytes.start);
                holders.sort_by_cached_key(|(_, held)| held.taker as u64);
                let locks =
                    holders.chunk_by(|(_, a), (_, b)| (a.taker, a.lock.bytes.start) == (b.taker, b.lock.bytes.start));
                (WaitKind::FileLock, locks.map(|holders| any_of(holders.iter().map(|it| it.0).collect())).collect())
            }
            Awaited::Child(_) => (WaitKind::Child, vec![any_of(process.awaited_children(node.thread))]),
            Awaited::Vfork => (WaitKind::Vfork, vec![any_of(process.awaited_children(node.thread))]),
            Awaited::Semaphores { .. } => (WaitKind::Semaphore, Vec::new()),
            Awaited::Path(_) => (WaitKind::Io, Vec::new()),
            Awaited::Signal => (WaitKind::Signal, Vec::new()),
            Awaited::Time if call.is_timed => (WaitKind::Sleep, Vec::new()),
            Awaited::Time => (WaitKind::Signal, Vec::new()),
            Awaited::Other => (WaitKind::Other, Vec::new()),
        };
        (node.kind, node.needs) = (Some(kind), needs);
        node.needs.iter_mut().for_each(|need| need.is_open |= call.is_timed);
    }

    fn futex(&self, futex: &Futex, locker: Option<Locker>, lost_owner: &mut Option<Pid>) -> (WaitKind, Vec<Need>) {
        let sharers = || self.process.sharers(futex.address).filter(|_| futex.is_shared);
        let find = |inner: Pid| {
            let mut others = sharers().filter_map(|pid| self.capture.process(pid)).flat_map(ProcessFacts::living);
            self.own.get(&inner).copied().or_else(|| Some(others.find(|thread| thread.inner_tid == inner)?.tid))
        };
        let thread = |tid| Need { wakers: vec![Waker::Thread(tid)], is_open: false };
        let anyone = || any_of(sharers().chain([self.process.id.pid]).collect());
        let mut owned_by = |owner| match find(owner) {
            Some(tid) => thread(tid),
            None if sharers().any(|pid| self.capture.process(pid).is_none()) => Need { is_open: true, ..anyone() },
            None => {
                *lost_owner = Some(owner);
                Need::default()
            }
        };
        let (kind, need) = match futex.role {
            _ if locker == Some(Locker::Ownerless) => (WaitKind::Lock, anyone()),
            Role::Mutex { owner } => (WaitKind::Mutex, owned_by(owner)),
            Role::WriteLocked { owner } => (WaitKind::ReadWriteLock, owned_by(owner)),
            Role::PerhapsMutex { owner } if let Some(tid) = find(owner) => (WaitKind::Mutex, thread(tid)),
            Role::PerhapsJoin { thread: id } if let Some(&tid) = self.own.get(&id) => (WaitKind::Join, thread(tid)),
            Role::ReadLocked { .. } => (WaitKind::ReadWriteLock, anyone()),
            _ if locker.is_some() => (WaitKind::Lock, anyone()),
            // A handler may post a semaphore, and a process may come to map a shared one.
            _ => (WaitKind::Condition, Need { is_open: futex.is_shared, ..anyone() }),
        };
        (kind, vec![need])
    }

    fn descriptors(&self, node: &mut Node<'_>, call: &Call) -> (WaitKind, Vec<Need>) {
        let awaited = self.process.awaited_descriptors(node.thread);
        let object = |it: &(i32, Interest)| self.process.object(it.0);
        let kind = match Vec::from_iter(awaited.iter().map(object))[..] {
            [Object::Pipe { .. }] => WaitKind::Pipe,
            [Object::Socket(_)] => WaitKind::Socket,
            _ if call.is_poll() => WaitKind::Poll,
            _ => WaitKind::Io,
        };
        if awaited.len() > MOST_AWAITED {
            return (kind, Vec::new());
        }
        let ends = |&(number, interest): &(i32, Interest)| self.process.other_ends(number, interest);
        // Anyone may open a named pipe.
        let is_open = |it: &_| ends(it).next().is_none() || matches!(object(it), Object::Pipe { is_named: true });
        // A pipe that only its own process has is the usual way for a signal handler to wake a thread.
        let is_for_handler = |it: &(i32, Interest)| {
            self.process.handles_signals && ends(it).all(|pid| pid == self.process.id.pid) && it.1.read
        };
        let name = |number| self.process.descriptor(number).map_or("", |descriptor| &descriptor.name);
        let shares_memory = self.process.links.iter().any(|link| matches!(link.through, Through::Memory { .. }));
        let is_latch = |it: &(i32, Interest)| {
            shares_memory && (name(it.0).ends_with("[signalfd]") || !is_open(it) && is_for_handler(it))
        };
        let is_socket = |it: &(i32, Interest)| matches!(object(it), Object::Socket(_));
        node.awaits_latch = awaited.iter().any(is_latch) && !awaited.iter().any(is_socket);
        // If something unseen could be what a poll is meant for, nobody is blamed for having sent nothing. Such a poll
        // often includes a pipe that only tells of a parent's death.
        let is_own = |number| ["[eventfd]", "[timerfd]"].iter().any(|kind| name(number).ends_with(kind));
        let has_unseen_source = awaited.iter().any(|it| is_latch(it) || ends(it).next().is_none() && !is_own(it.0));
        let mut pids = Vec::new();
        awaited.iter().filter(|it| !has_unseen_source || it.1.write).for_each(|it| pids.extend(ends(it)));
        let mut need = any_of(pids);
        need.is_open |= awaited.iter().any(|it| is_open(it) || is_for_handler(it));
        (kind, vec![need])
    }
}
