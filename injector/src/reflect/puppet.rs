//! A thread of a copy that is being made. It runs only the system calls that we give it, and dies if we do.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use nix::errno::Errno;

use super::{kernel, machine};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::host::{Registers, SystemCall, mmap_arguments};
use crate::memory::Memory;
use crate::process::{self, Pid};
use crate::trace::{Stop, Tracee, patiently};
use crate::{Mapping, ProcessAddress, Protection};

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

pub struct Puppet {
    pub tracee: Tracee,
    space: Rc<Space>,
    registers: Registers,
    is_ours: bool,
}

impl Puppet {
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
    pub fn recall(pid: Pid, workspace: ProcessAddress) -> Result<Self> {
        let tracee = Tracee(pid);
        tracee.seize(0)?;
        tracee.interrupt()?;
        wait(tracee)?;
        let this = Self::new(tracee, workspace + machine::SCRIPT_SYSTEM_CALL)?;
        this.space.workspace.set(workspace);
        Ok(this)
    }

    pub fn pid(&self) -> Pid {
        self.tracee.0
    }

    pub fn memory(&self) -> &Memory {
        &self.space.memory
    }

    pub fn workspace(&self) -> ProcessAddress {
        self.space.workspace.get()
    }

    /// Gives it code and room of its own, at a place that is free.
    pub fn settle(&self, place: ProcessAddress) -> Result<()> {
        let flags = libc::MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE;
        // A process may be forbidden to make memory executable later, but not to map it so.
        let start = self.map(place, WORKSPACE_SIZE, Protection::CODE, flags, None)?;
        self.map(start + PART, 2 * PART, Protection::DATA, libc::MAP_PRIVATE | libc::MAP_FIXED, None)?;
        self.memory().write(start, machine::SCRIPT_RUNNER)?;
        self.space.workspace.set(start);
        self.space.site.set(start + machine::SCRIPT_SYSTEM_CALL);
        Ok(())
    }

    /// Puts an argument in its memory, where it stays for the next few calls, and gives its address.
    pub fn put(&self, bytes: &[u8]) -> Result<u64> {
        if bytes.len() > LARGEST_ARGUMENT {
            return Err(Errno::E2BIG.into());
        }
        let size = bytes.len().next_multiple_of(16) as u64;
        let offset = Some(self.space.arguments_used.get()).filter(|used| used + size <= PART).unwrap_or(0);
        self.space.arguments_used.set(offset + size);
        let address = self.workspace() + 2 * PART + offset;
        self.memory().write(address, bytes).map(|()| address.0)
    }

    pub fn put_words(&self, words: &[u64]) -> Result<u64> {
        self.put(&bytes_of(words))
    }

    pub fn put_text(&self, text: &[u8]) -> Result<u64> {
        self.put(&[text, &[0]].concat())
    }

    pub fn words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        words(self.memory(), ProcessAddress(address))
    }

    pub fn call(&self, name: &str, number: i64, arguments: &[u64]) -> Result<u64> {
        self.try_call(number, arguments)?.context(format_args!("{name} failed in the copy"))
    }

    /// Tells the call's own failure from ours.
    pub fn try_call(&self, number: i64, arguments: &[u64]) -> Result<Result<u64, Errno>> {
        self.run(number, arguments).map(|(result, _)| result)
    }

    fn run(&self, number: i64, arguments: &[u64]) -> Result<(Result<u64, Errno>, Option<Tracee>)> {
        let call = SystemCall::new(number, arguments);
        self.tracee.set_registers(&self.registers.for_system_call(self.space.site.get(), ProcessAddress(0), call))?;
        let (mut child, mut stops) = (None, 0);
        while stops < 2 {
            self.tracee.resume_until_system_call(0)?;
            match wait(self.tracee)? {
                Stop::SystemCall => stops += 1,
                Stop::Event(libc::PTRACE_EVENT_CLONE) => child = Some(Tracee(self.tracee.event_message()? as Pid)),
                Stop::Signal(libc::SIGSYS) => {
                    return Err(Error::new(
                        ErrorKind::Denied,
                        "its seccomp filter forbids a call that the copy must make",
                    ));
                }
                Stop::Signal(fault @ (libc::SIGSEGV | libc::SIGILL | libc::SIGBUS)) => {
                    return Err(Error::new(ErrorKind::Other, format!("the copy raised signal {fault} before it ran")));
                }
                _ => {}
            }
        }
        Ok((self.tracee.registers()?.outcome(), child))
    }

    pub fn map(
        &self,
        at: ProcessAddress,
        size: u64,
        protection: Protection,
        flags: i32,
        file: Option<(u64, u64)>,
    ) -> Result<ProcessAddress> {
        self.call("mmap", libc::SYS_mmap, &mmap_arguments(at, size, protection, flags, file)).map(ProcessAddress)
    }

    /// Opens a file for reading, with the copy's own rights.
    pub fn open(&self, path: &[u8]) -> Result<u64> {
        let arguments = [libc::AT_FDCWD as u64, self.put_text(path)?, (libc::O_RDONLY | libc::O_NONBLOCK) as u64];
        self.try_call(libc::SYS_openat, &arguments)?
            .context(format_args!("cannot open {}", String::from_utf8_lossy(path)))
    }

    pub fn close(&self, descriptor: u64) -> Result<()> {
        self.try_call(libc::SYS_close, &[descriptor]).map(drop)
    }

    /// Linux before 5.9 has no call for it.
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

    /// Makes a call that gives two descriptors, whose address follows `before`.
    pub fn pair(&self, name: &str, number: i64, before: &[u64]) -> Result<[u64; 2]> {
        let place = self.put_words(&[0])?;
        self.call(name, number, &[before, &[place]].concat())?;
        self.words(place).map(|[both]| [both & u64::from(u32::MAX), both >> 32])
    }

    /// Moves one of its descriptors to us.
    pub fn take(&self, descriptor: u64) -> Result<OwnedFd> {
        let ours = kernel::duplicate_from(kernel::process_handle(self.pid())?.as_fd(), descriptor as i32);
        self.close(descriptor).and(ours.context("cannot take a descriptor from the copy"))
    }

    /// Makes a process with a copy of its memory, which sends no signal when it ends.
    pub fn fork(&self, flags: i32) -> Result<Result<Tracee, Errno>> {
        let (result, child) = self.run(libc::SYS_clone, &[flags as u64])?;
        result.map_or_else(|errno| Ok(Err(errno)), |_| born(child).map(Ok))
    }

    /// Makes a thread or a process in the same memory, with a chosen id. Also gives the id that this one knows it by.
    pub fn spawn(&self, flags: i32, id: Pid) -> Result<(Self, u64)> {
        let (flags, ids) = ((flags | libc::CLONE_VM) as u64, self.put(&id.to_ne_bytes())?);
        let arguments = [flags, 0, 0, 0, 0, 0, 0, 0, ids, 1];
        let (result, child) =
            self.run(libc::SYS_clone3, &[self.put_words(&arguments)?, size_of_val(&arguments) as u64])?;
        let known_as = result.context(format_args!("cannot make a thread with the id {id}"))?;
        Ok((
            Self { tracee: born(child)?, space: self.space.clone(), registers: self.registers, is_ours: true },
            known_as,
        ))
    }

    /// Makes it wait for a byte from, or the end of, the pipe that this gives, then make the calls in `farewell`, and exit.
    pub fn leave_on_lifeline(self, farewell: &[&[u64]]) -> Result<OwnedFd> {
        let [theirs, other] = self.pair("pipe2", libc::SYS_pipe2, &[])?;
        // As a reader too, we get no `SIGPIPE` once it has ended.
        let lifeline = File::options().read(true).write(true).open(format!("/proc/{}/fd/{other}", self.pid()))?;
        self.close(other)?;
        let await_end = [libc::SYS_read as u64, theirs, self.put_words(&[0])?, 1];
        self.leave(&[&[&await_end[..]], farewell].concat()).map(|()| lifeline.into())
    }

    /// Lets it make these calls, each a number and its arguments, and then exit.
    pub fn leave(mut self, calls: &[&[u64]]) -> Result<()> {
        let step = if cfg!(target_arch = "aarch64") { 8 } else { 7 };
        let calls = calls.iter().copied().chain([&[libc::SYS_exit as u64][..]]);
        let words: Vec<u64> =
            calls.flat_map(|call| call.iter().copied().chain(std::iter::repeat(0)).take(step)).collect();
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

impl Drop for Puppet {
    fn drop(&mut self) {
        if self.is_ours {
            end(self.tracee);
        }
    }
}

/// The middle of the widest gap, where nothing will be mapped soon.
pub fn lonely_place<'a>(mappings: impl IntoIterator<Item = &'a Mapping>) -> ProcessAddress {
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
        patiently(Duration::from_secs(5), || tracee.poll().filter(|stop| matches!(stop, Stop::Ended(_))));
    }
}

pub fn wait(tracee: Tracee) -> Result<Stop> {
    match tracee.wait() {
        Stop::Ended(_) => Err(Error::new(ErrorKind::Other, "the copy was killed while it was being made")),
        stop => Ok(stop),
    }
}

fn born(child: Option<Tracee>) -> Result<Tracee> {
    let child = child.ok_or_else(|| Error::new(ErrorKind::Other, "the kernel did not report the new thread"))?;
    wait(child).map(|_| child)
}

pub fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().copied().flat_map(u64::to_ne_bytes).collect()
}

pub fn words<const N: usize>(memory: &Memory, address: ProcessAddress) -> Result<[u64; N]> {
    let bytes = memory.bytes(address, 8 * N as u64)?;
    Ok(std::array::from_fn(|index| u64::from_ne_bytes(bytes.as_chunks().0[index])))
}
