//! Looking after a copy: answering its system calls, swallowing its output, relaying its twins, and ending it before
//! memory runs out.

use std::collections::HashSet;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use tempfile::TempDir;

use super::descriptors::Rebuilt;
use super::headroom::Headroom;
use super::isolation::notifications;
use super::relay::Relay;
use crate::ProcessId;
use crate::error::{Context, Error, Result};
use crate::linux::process::{Process, numbers_in};
use crate::linux::threading::lock;
use crate::requests::reflect::Record;

/// Denied calls are counted by path or address. Beyond this many, they are counted by name alone.
const MOST_SUBJECTS: usize = 200;
/// How fast a copy and its original are taken to be able to use memory up, in bytes a millisecond.
const FASTEST_GROWTH: u64 = 8 << 20;

const STOP: u64 = u64::MAX;
const SYSTEM_CALL: u64 = u64::MAX - 1;
const RELAY: u64 = u64::MAX - 2;

impl Record {
    fn deny(&mut self, call: &str, subject: String, count: u64) {
        let key = (call.to_owned(), subject);
        let has_room = self.denied.len() < MOST_SUBJECTS || self.denied.contains_key(&key);
        *self.denied.entry(if has_room { key } else { (key.0, String::new()) }).or_default() += count;
    }
}

/// Dropping it ends the copy.
#[derive(Default)]
pub struct Supervisor {
    copy: ProcessId,
    lifeline: Option<OwnedFd>,
    headroom: Headroom,
    listener: Option<OwnedFd>,
    sinks: Vec<(UnixStream, String)>,
    twins: Option<TempDir>,
    relay: Option<Relay>,
    record: Arc<Mutex<Record>>,
}

impl Supervisor {
    pub fn of_held(copy: ProcessId, lifeline: OwnedFd) -> Self {
        // If memory runs out all the same, the kernel should choose the copy.
        _ = std::fs::write(format!("/proc/{}/oom_score_adj", copy.pid), "1000");
        Self { copy, lifeline: Some(lifeline), headroom: Headroom::of(copy.pid), ..Self::default() }
    }

    /// `listener` is where the calls arrive that the filter does not allow.
    pub fn of_running(copy: ProcessId, lifeline: OwnedFd, listener: OwnedFd, rebuilt: Rebuilt) -> Result<Self> {
        let Rebuilt { sinks, folder, proxies, .. } = rebuilt;
        let relay = (!proxies.is_empty()).then(|| Relay::new(proxies)).transpose()?;
        Ok(Self { listener: Some(listener), sinks, twins: folder, relay, ..Self::of_held(copy, lifeline) })
    }

    pub fn start(mut self) -> Result<SupervisorThread> {
        let ((stopped, stop), record) = (io::pipe()?, self.record.clone());
        let epoll = self.events()?;
        epoll.add(&stopped, EpollEvent::new(EpollFlags::EPOLLIN, STOP))?;
        let thread = std::thread::Builder::new().name("supervisor".into()).spawn(move || {
            crate::linux::signals::block_all();
            self.watch(&epoll);
            self
        })?;
        Ok(SupervisorThread { stop: (stopped, stop), thread, record })
    }

    fn events(&self) -> Result<Epoll> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let sinks = self.sinks.iter().map(|(socket, _)| socket.as_fd()).zip(0..);
        let listener = self.listener.as_ref().map(|listener| (listener.as_fd(), SYSTEM_CALL));
        let relay = self.relay.as_ref().map(|relay| (relay.readiness(), RELAY));
        for (source, token) in sinks.chain(listener).chain(relay) {
            epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN, token))?;
        }
        Ok(epoll)
    }

    /// Until it is told to stop, or the copy has ended.
    fn watch(&mut self, epoll: &Epoll) {
        let (mut events, mut buffer, mut next_look) = ([EpollEvent::empty(); 64], vec![0; 64 << 10], Instant::now());
        loop {
            if next_look <= Instant::now() {
                let spare = self.headroom.spare();
                if Process::find(self.copy).is_err() {
                    return;
                }
                if spare == 0 {
                    lock(&self.record).ran_out_of_memory = true;
                    return self.cut_lifeline();
                }
                next_look = Instant::now() + Duration::from_millis((spare / FASTEST_GROWTH).clamp(2, 200));
            }
            let limit = next_look.saturating_duration_since(Instant::now()).as_millis() as u16 + 1;
            let count = epoll.wait(&mut events, limit).unwrap_or(0);
            let refused = |client| lock(&self.record).deny("accept", client, 1);
            for event in &events[..count] {
                match event.data() {
                    STOP => return,
                    SYSTEM_CALL => self.answer(epoll, event.events()),
                    RELAY => self.relay.iter_mut().for_each(|relay| relay.work(0, &mut buffer, &refused)),
                    index => self.swallow(epoll, index as usize, &mut buffer),
                }
            }
        }
    }

    /// A fork of this process may hold the pipe open too, so it gets a byte as well.
    pub fn cut_lifeline(&mut self) {
        _ = self.lifeline.take().map(|lifeline| nix::unistd::write(lifeline, &[0]));
    }

    /// Counts the output that is still on its way.
    pub fn finish(mut self) -> Record {
        self.relay.take().into_iter().for_each(Relay::finish);
        let mut record = lock(&self.record);
        for (socket, name) in &self.sinks {
            let mut rest = Vec::new();
            _ = socket.take(16 << 20).read_to_end(&mut rest);
            if !rest.is_empty() {
                record.deny("write", name.clone(), rest.len() as u64);
            }
        }
        record.clone()
    }

    fn answer(&self, epoll: &Epoll, events: EpollFlags) {
        let Some(listener) = &self.listener else { return };
        if !events.contains(EpollFlags::EPOLLIN) {
            _ = epoll.delete(listener);
        } else if let Some((call, subject)) = notifications::answer_next(listener.as_fd()) {
            lock(&self.record).deny(call, subject, 1);
        }
    }

    fn swallow(&self, epoll: &Epoll, index: usize, buffer: &mut [u8]) {
        let (socket, name) = &self.sinks[index];
        match (&*socket).read(buffer) {
            Ok(size @ 1..) => lock(&self.record).deny("write", name.clone(), size as u64),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => _ = epoll.delete(socket),
        }
    }

    /// Moves to a process of its own, which outlives us. That runs `afterwards` when the copy has ended.
    pub fn leave_behind(mut self, afterwards: impl FnOnce()) -> Result<()> {
        const REFUSAL: &str = "cannot start a process to look after the copy";
        // SAFETY: the children only allocate and start threads, which glibc and musl allow after a fork. They take no
        // lock that another thread may have held, and never return.
        let child = unsafe {
            let ForkResult::Parent { child } = fork().context(REFUSAL)? else {
                libc::_exit(match fork() {
                    Ok(ForkResult::Child) => self.live_alone(afterwards),
                    other => i32::from(other.is_err()),
                })
            };
            child
        };
        if let Ok(WaitStatus::Exited(_, 1)) = waitpid(child, None) {
            return Err(Errno::EAGAIN).context(REFUSAL);
        }
        _ = self.twins.take().map(TempDir::keep);
        Ok(())
    }

    fn live_alone(mut self, afterwards: impl FnOnce()) -> i32 {
        let mut own = HashSet::<i32>::from_iter(self.relay.as_ref().map(Relay::descriptors).unwrap_or_default());
        own.extend(self.sinks.iter().map(|(socket, _)| socket.as_raw_fd()));
        own.extend(self.lifeline.iter().chain(&self.listener).map(AsRawFd::as_raw_fd));
        for number in numbers_in("/proc/self/fd").unwrap_or_default().into_iter().filter(|it| !own.contains(it)) {
            // SAFETY: this process never returns to the code that owns the other descriptors.
            unsafe { libc::close(number) };
        }
        // The logger's descriptor is closed, and another thread may have held its lock at the fork.
        log::set_max_level(log::LevelFilter::Off);
        _ = nix::unistd::setsid();
        _ = self.events().map(|epoll| self.watch(&epoll));
        self.cut_lifeline();
        self.relay.take().into_iter().for_each(Relay::finish);
        drop(self);
        afterwards();
        0
    }
}

/// A supervisor at work on a thread.
pub struct SupervisorThread {
    stop: (PipeReader, PipeWriter),
    thread: JoinHandle<Supervisor>,
    record: Arc<Mutex<Record>>,
}

impl SupervisorThread {
    pub fn record(&self) -> Record {
        lock(&self.record).clone()
    }

    pub fn stop(mut self) -> Result<Supervisor> {
        _ = self.stop.1.write(&[0]);
        self.thread.join().map_err(|_| Error::gone())
    }
}
