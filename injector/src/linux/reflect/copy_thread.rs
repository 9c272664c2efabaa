//! A thread of a copy that is being made. It runs only the [system calls](RemoteCalls) that we give it.
//!
//! Nothing of it needs restoring, so it has no stub: it is killed when its guard drops, or when we die. A *workspace* is
//! mapped into it for arguments, and for the *scripts* of calls that it goes on with alone once we let it go.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use nix::errno::Errno;

use crate::error::{Context, Error, Result, failure};
use crate::linux::isa::{self, Registers, SystemCall};
use crate::linux::memory::{Memory, bytes_of};
use crate::linux::trace::{RemoteCalls, Returned, Stop, Tracee, poll_until};
use crate::linux::{kernel, process};
use crate::{Mapping, Pid, ProcessAddress, Protection};

/// A multiple of every page size.
const PART: u64 = 64 << 10;
/// Code, then scripts, then room for arguments.
pub const WORKSPACE_SIZE: u64 = 3 * PART;
pub const LARGEST_ARGUMENT: usize = PART as usize / 2;

/// What the threads of one address space have in common.
struct Space {
    memory: Memory,
    /// A system call instruction.
    site: Cell<ProcessAddress>,
    workspace: Cell<ProcessAddress>,
    arguments_used: Cell<u64>,
    scripts_used: Cell<u64>,
}

pub struct CopyThread {
    pub tracee: Tracee,
    space: Rc<Space>,
    registers: Registers,
    is_ours: bool,
}

impl CopyThread {
    /// Takes over a stopped process, which has a system call instruction at `site`.
    pub fn new(tracee: Tracee, site: ProcessAddress) -> Result<Self> {
        // The filters that it has inherited were meant for the program's own calls.
        let options = libc::PTRACE_O_EXITKILL | libc::PTRACE_O_TRACECLONE;
        tracee.set_options(options | libc::PTRACE_O_SUSPEND_SECCOMP).or_else(|_| tracee.set_options(options))?;
        tracee.set_signal_mask(u64::MAX)?;
        let (memory, site) = (Memory::open(tracee.0)?, Cell::new(site));
        let [arguments_used, scripts_used] = Default::default();
        let space = Rc::new(Space { memory, site, workspace: Cell::default(), arguments_used, scripts_used });
        Ok(Self { tracee, space, registers: tracee.registers()?, is_ours: true })
    }

    /// Takes back a process that was [left with a script](Self::leave).
    pub fn reattach(pid: Pid, workspace: ProcessAddress) -> Result<Self> {
        let tracee = Tracee(pid);
        tracee.seize(0)?;
        tracee.interrupt()?;
        wait(tracee)?;
        let this = Self::new(tracee, workspace + isa::SCRIPT_SYSTEM_CALL)?;
        this.space.workspace.set(workspace);
        Ok(this)
    }

    pub fn pid(&self) -> Pid {
        self.tracee.0
    }

    pub fn workspace(&self) -> ProcessAddress {
        self.space.workspace.get()
    }

    /// `place` must be free.
    pub fn map_workspace(&self, place: ProcessAddress) -> Result<()> {
        let flags = libc::MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE;
        // A process may be forbidden to make memory executable later, but not to map it so.
        let start = self.map(place, WORKSPACE_SIZE, Protection::CODE, flags, None)?;
        self.map(start + PART, 2 * PART, Protection::DATA, libc::MAP_PRIVATE | libc::MAP_FIXED, None)?;
        self.memory().write(start, isa::script_runner())?;
        self.space.workspace.set(start);
        self.space.site.set(start + isa::SCRIPT_SYSTEM_CALL);
        Ok(())
    }

    /// Opens a file for reading, with the copy's own rights.
    pub fn open(&self, path: &[u8]) -> Result<u64> {
        let arguments = [libc::AT_FDCWD as u64, self.put_text(path)?, (libc::O_RDONLY | libc::O_NONBLOCK) as u64];
        self.try_call(libc::SYS_openat, &arguments)?
            .context(format_args!("cannot open {}", String::from_utf8_lossy(path)))
    }

    /// Before Linux 5.9, which added `close_range`, the descriptors are closed one by one.
    pub fn close_range(&self, first: i32, last: i32) -> Result<()> {
        if self.try_call(libc::SYS_close_range, &[first as u64, last as u64, 0])?.is_ok() {
            return Ok(());
        }
        (first..=last).try_for_each(|number| self.close(number as u64))
    }

    pub fn close_all_but(&self, kept: &[i32]) -> Result<()> {
        if kept.is_empty() && self.try_call(libc::SYS_close_range, &[0, u32::MAX.into(), 0])?.is_ok() {
            return Ok(());
        }
        let open = process::numbers_in(&format!("/proc/{}/fd", self.pid()))?;
        open.into_iter().filter(|number| !kept.contains(number)).try_for_each(|number| self.close(number as u64))
    }

    /// The soft and the hard limit of a resource.
    pub fn limits(&self, resource: u64) -> Result<[u64; 2]> {
        let place = self.put_words(&[0; 2])?;
        self.call(libc::SYS_prlimit64, &[0, resource, 0, place])?;
        self.words(place)
    }

    pub fn set_limits(&self, resource: u64, limits: [u64; 2]) -> Result<()> {
        self.call(libc::SYS_prlimit64, &[0, resource, self.put_words(&limits)?]).map(drop)
    }

    /// Makes a call that gives two descriptors, whose address follows `before`.
    pub fn pair(&self, number: i64, before: &[u64]) -> Result<[u64; 2]> {
        let place = self.put_words(&[0])?;
        self.call(number, &[before, &[place]].concat())?;
        self.words(place).map(|[both]| [both & u64::from(u32::MAX), both >> 32])
    }

    /// Moves one of its descriptors to us.
    pub fn take(&self, descriptor: u64) -> Result<OwnedFd> {
        let ours = kernel::duplicate(self.pid(), descriptor as i32);
        self.close(descriptor).and(ours.context("cannot take a descriptor from the copy"))
    }

    /// Makes a process with a copy of its memory, which sends no signal when it ends.
    pub fn fork(&self, flags: i32) -> Result<Result<Tracee, Errno>> {
        self.set_up(SystemCall::new(libc::SYS_clone, &[flags as u64]))?;
        let Returned { registers, child } = self.finish_call()?;
        registers.outcome().map_or_else(|errno| Ok(Err(errno)), |_| await_child(child).map(Ok))
    }

    /// Makes a thread or a process in the same memory, with a chosen id. Also gives the id that this one knows it by.
    pub fn spawn(&self, flags: i32, id: Pid) -> Result<(Self, u64)> {
        let (flags, ids) = ((flags | libc::CLONE_VM) as u64, self.put(&id.to_ne_bytes())?);
        let arguments = [flags, 0, 0, 0, 0, 0, 0, 0, ids, 1];
        self.set_up(SystemCall::new(libc::SYS_clone3, &[self.put_words(&arguments)?, size_of_val(&arguments) as u64]))?;
        let Returned { registers, child } = self.finish_call()?;
        let known_as = registers.outcome().context(format_args!("cannot make a thread with the id {id}"))?;
        let (tracee, space) = (await_child(child)?, self.space.clone());
        Ok((Self { tracee, space, registers: self.registers, is_ours: true }, known_as))
    }

    /// Gives its *lifeline*, a pipe. When that gets a byte or is closed, the thread makes `last_calls` and exits.
    pub fn leave_on_lifeline(self, last_calls: &[&[u64]]) -> Result<OwnedFd> {
        let [theirs, other] = self.pair(libc::SYS_pipe2, &[])?;
        // As a reader too, we get no `SIGPIPE` once it has ended.
        let lifeline = File::options().read(true).write(true).open(format!("/proc/{}/fd/{other}", self.pid()))?;
        self.close(other)?;
        let await_end = [libc::SYS_read as u64, theirs, self.put_words(&[0])?, 1];
        self.leave(&[&[&await_end[..]], last_calls].concat()).map(|()| lifeline.into())
    }

    /// Lets it make these calls, each a number and its arguments, and then exit.
    pub fn leave(mut self, calls: &[&[u64]]) -> Result<()> {
        let pad =
            |call: &&[u64]| Vec::from_iter((0..isa::SCRIPT_CALL_WORDS).map(|at| call.get(at).map_or(0, |it| *it)));
        let words = Vec::from_iter([calls, &[&[libc::SYS_exit as u64]]].concat().iter().map(pad)).concat();
        let script = self.workspace() + PART + self.space.scripts_used.get();
        self.space.scripts_used.update(|used| used + 8 * words.len() as u64);
        self.memory().write(script, &bytes_of(&words))?;
        let nothing = SystemCall::new(0, &[]);
        self.tracee.set_registers(&self.registers.for_system_call(self.workspace(), script, nothing))?;
        self.release()
    }

    /// Brings it to a stop in which all its registers can be set, as they cannot be at a system call.
    pub fn stop_plainly(&self) -> Result<()> {
        self.tracee.interrupt()?;
        self.tracee.resume(0)?;
        wait(self.tracee).map(drop)
    }

    pub fn release(&mut self) -> Result<()> {
        self.tracee.detach(0).map(|()| self.is_ours = false)
    }
}

impl RemoteCalls for CopyThread {
    fn tracee(&self) -> Tracee {
        self.tracee
    }

    /// The room is used as a ring, so an argument lasts for the next few calls.
    fn put(&self, bytes: &[u8]) -> Result<u64> {
        if bytes.len() > LARGEST_ARGUMENT {
            return Err(Errno::E2BIG.into());
        }
        let size = bytes.len().next_multiple_of(16) as u64;
        let offset = Some(self.space.arguments_used.get()).filter(|used| used + size <= PART).unwrap_or(0);
        self.space.arguments_used.set(offset + size);
        let address = self.workspace() + 2 * PART + offset;
        self.memory().write(address, bytes).map(|()| address.0)
    }

    fn memory(&self) -> &Memory {
        &self.space.memory
    }

    fn set_up(&self, call: SystemCall) -> Result<()> {
        self.tracee.set_registers(&self.registers.for_system_call(self.space.site.get(), ProcessAddress(0), call))
    }

    fn on_stop(&self, stop: Stop) -> Result<i32> {
        match stop {
            Stop::Ended(_) => Err(killed()),
            Stop::Signal(libc::SIGSYS) => {
                Err(failure!(Denied, "its seccomp filter forbids a call that the copy must make"))
            }
            Stop::Signal(fault @ (libc::SIGSEGV | libc::SIGILL | libc::SIGBUS)) => {
                Err(failure!(Other, "the copy raised signal {fault} before it ran"))
            }
            _ => Ok(0),
        }
    }

    fn failure(call: &SystemCall, errno: Errno) -> Error {
        Error::from(errno).during(&format_args!("{} failed in the copy", call.name()))
    }
}

impl Drop for CopyThread {
    fn drop(&mut self) {
        if self.is_ours {
            end(self.tracee);
        }
    }
}

/// The middle of the widest gap, where nothing will be mapped soon.
pub fn middle_of_widest_gap<'a>(mappings: impl IntoIterator<Item = &'a Mapping>) -> ProcessAddress {
    let mut taken: Vec<_> =
        mappings.into_iter().filter(|it| it.name != b"[vsyscall]").map(|it| (it.start.0, it.end.0)).collect();
    taken.sort_unstable();
    let mut bottom = 0;
    let gaps = taken.into_iter().map(|(start, end)| {
        let gap = (start.saturating_sub(bottom), bottom);
        bottom = bottom.max(end);
        gap
    });
    ProcessAddress(gaps.max().map_or(0, |(size, start)| start + size / 2)).align_down(PART)
}

/// Kills a process that we trace, and passes the news on to its parent.
pub fn end(tracee: Tracee) {
    // Its id cannot be given to another before we have seen its end.
    if !matches!(tracee.poll(), Some(Stop::Ended(_))) {
        _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(tracee.0), nix::sys::signal::SIGKILL);
        poll_until(Duration::from_secs(5), || tracee.poll().filter(|stop| matches!(stop, Stop::Ended(_))));
    }
}

pub fn wait(tracee: Tracee) -> Result<Stop> {
    match tracee.wait() {
        Stop::Ended(_) => Err(killed()),
        stop => Ok(stop),
    }
}

fn killed() -> Error {
    failure!(Other, "the copy was killed while it was being made")
}

fn await_child(child: Option<Tracee>) -> Result<Tracee> {
    let child = child.ok_or_else(|| failure!(Other, "the kernel did not report the new thread"))?;
    wait(child).map(|_| child)
}
