//! One traced thread.

use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::wait::{Id, WaitPidFlag, waitid};

use crate::error::{Result, failure};
use crate::linux::isa::Registers;
use crate::linux::process::{self, Stat, Status};
use crate::linux::signals::IGNORED_BY_DEFAULT;
use crate::{Ending, Pid, ProcessAddress};

/// Enough for AMX, and for the longest SVE vectors.
const LARGEST_REGISTER_SET: usize = 16 << 10;
const GET_SIGNAL_MASK: u32 = 0x420a;
const SET_SIGNAL_MASK: u32 = 0x420b;
const GET_SECCOMP_FILTER: u32 = 0x420c;
const GET_RSEQ_CONFIGURATION: u32 = 0x420f;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// About to take this signal, if it is passed on.
    Signal(i32),
    /// Because we asked, or because it is new.
    Interrupt,
    /// With its whole process, as by `SIGSTOP`.
    Group,
    SystemCall,
    /// One of the `PTRACE_EVENT`s.
    Event(i32),
    Ended(Ending),
}

/// nix has no type for real-time signals or for register sets of unknown size, so most requests are made raw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracee(pub Pid);

impl Tracee {
    /// # Safety
    /// If the request takes `address` or `data` as a pointer into this process, it must be valid for that request.
    pub unsafe fn request(self, request: u32, address: usize, data: usize) -> Result<i64, Errno> {
        // SAFETY: the caller vouches for the pointers.
        Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request as usize, self.0 as usize, address, data) })
    }

    pub fn command(self, request: impl TryInto<u32>, data: i32) -> Result<(), Errno> {
        // SAFETY: the requests that come here take a plain number.
        unsafe { self.request(request.try_into().map_err(|_| Errno::EINVAL)?, 0, data as usize) }.map(drop)
    }

    /// Without the first option, a thread would get `SIGTRAP` if we died while it was in a system call stop.
    pub fn seize(self, options: i32) -> Result<(), Errno> {
        self.command(libc::PTRACE_SEIZE, libc::PTRACE_O_TRACESYSGOOD | options)
    }

    pub fn set_options(self, options: i32) -> Result<()> {
        Ok(self.command(libc::PTRACE_SETOPTIONS, libc::PTRACE_O_TRACESYSGOOD | options)?)
    }

    pub fn interrupt(self) -> Result<()> {
        Ok(self.command(libc::PTRACE_INTERRUPT, 0)?)
    }

    pub fn resume(self, signal: i32) -> Result<()> {
        Ok(self.command(libc::PTRACE_CONT, signal)?)
    }

    pub fn resume_until_system_call(self, signal: i32) -> Result<()> {
        Ok(self.command(libc::PTRACE_SYSCALL, signal)?)
    }

    /// Leaves it in its group stop until the process is continued.
    pub fn listen(self) -> Result<()> {
        Ok(self.command(libc::PTRACE_LISTEN, 0)?)
    }

    pub fn detach(self, signal: i32) -> Result<()> {
        Ok(self.command(libc::PTRACE_DETACH, signal)?)
    }

    /// # Safety
    /// `place` must be valid for `size` bytes, and for writing if the request gets the set.
    unsafe fn transfer(self, request: u32, set: i32, place: *mut u8, size: usize) -> Result<usize> {
        let mut vector = libc::iovec { iov_base: place.cast(), iov_len: size };
        // SAFETY: the kernel stays within the vector, which the caller vouches for.
        unsafe { self.request(request, set as usize, (&raw mut vector).addr()) }?;
        Ok(vector.iov_len)
    }

    pub fn registers(self) -> Result<Registers> {
        let (mut registers, size) = (MaybeUninit::<Registers>::zeroed(), size_of::<Registers>());
        let place = registers.as_mut_ptr().cast();
        // SAFETY: the place has that size.
        if unsafe { self.transfer(libc::PTRACE_GETREGSET as _, libc::NT_PRSTATUS, place, size) }? != size {
            return Err(failure!(Other, "it is a 32-bit program"));
        }
        // SAFETY: registers are plain integers.
        Ok(unsafe { registers.assume_init() })
    }

    pub fn set_registers(self, registers: &Registers) -> Result<()> {
        let place = std::ptr::from_ref(registers).cast_mut().cast();
        // SAFETY: the place has that size, and is only read.
        unsafe { self.transfer(libc::PTRACE_SETREGSET as _, libc::NT_PRSTATUS, place, size_of::<Registers>()) }
            .map(drop)
    }

    /// A set by the type of its note in a core file.
    pub fn register_set(self, set: i32) -> Result<Vec<u8>> {
        let mut bytes = vec![0; LARGEST_REGISTER_SET];
        // SAFETY: the place has that size.
        let size = unsafe { self.transfer(libc::PTRACE_GETREGSET as _, set, bytes.as_mut_ptr(), bytes.len()) }?;
        bytes.truncate(size);
        Ok(bytes)
    }

    pub fn set_register_set(self, set: i32, bytes: &[u8]) -> Result<()> {
        // SAFETY: the place has that size, and is only read.
        unsafe { self.transfer(libc::PTRACE_SETREGSET as _, set, bytes.as_ptr().cast_mut(), bytes.len()) }.map(drop)
    }

    /// # Safety
    /// The request must write no more than a `T`, and any bytes must be a valid `T`.
    pub unsafe fn fetch<T>(self, request: u32, address: usize) -> Result<T> {
        let mut value = MaybeUninit::<T>::zeroed();
        // SAFETY: the caller vouches for the type.
        unsafe {
            self.request(request, address, value.as_mut_ptr().expose_provenance())?;
            Ok(value.assume_init())
        }
    }

    /// The thread's lasting mask, not one that a call such as `ppoll` has set for the moment.
    pub fn signal_mask(self) -> Result<u64> {
        // SAFETY: the request writes as many bytes as it is told.
        unsafe { self.fetch(GET_SIGNAL_MASK, size_of::<u64>()) }
    }

    pub fn set_signal_mask(self, mask: u64) -> Result<()> {
        // SAFETY: the request reads as many bytes as it is told.
        Ok(unsafe { self.request(SET_SIGNAL_MASK, size_of::<u64>(), (&raw const mask).expose_provenance()) }
            .map(drop)?)
    }

    /// What goes with the event that it has stopped at, such as the id of a new thread.
    pub fn event_message(self) -> Result<u64> {
        // SAFETY: the request writes one word.
        unsafe { self.fetch(libc::PTRACE_GETEVENTMSG as _, 0) }
    }

    pub fn signal_information(self) -> Result<libc::siginfo_t> {
        // SAFETY: that is what the request writes.
        unsafe { self.fetch(libc::PTRACE_GETSIGINFO as _, 0) }
    }

    pub fn peek(self, address: ProcessAddress) -> Result<u64> {
        // SAFETY: the raw request writes one word.
        unsafe { self.fetch(libc::PTRACE_PEEKDATA as _, address.0 as usize) }
    }

    /// Whether it is about to take a signal that it does not ignore.
    pub fn has_signal_that_matters(self) -> bool {
        let Ok(status) = Status::of(self.0) else { return true };
        self.next_signals(&status) & !(status.bits("SigIgn") | IGNORED_BY_DEFAULT & !status.bits("SigCgt")) != 0
    }

    pub fn next_signals(self, status: &Status) -> u64 {
        let taking = self.signal_information().ok().filter(|signal| signal.si_code >> 8 != libc::PTRACE_EVENT_STOP);
        let pending = (status.bits("SigPnd") | status.bits("ShdPnd")) & !status.bits("SigBlk");
        pending | taking.map_or(0, |signal| 1 << (signal.si_signo - 1))
    }

    /// The address, size and signature of its area for restartable sequences, if it has one.
    pub fn rseq_area(self) -> Option<(ProcessAddress, u32, u32)> {
        // SAFETY: the request writes as many bytes as it is told.
        let [area, rest, _] = unsafe { self.fetch::<[u64; 3]>(GET_RSEQ_CONFIGURATION, 24) }.ok()?;
        (area != 0).then_some((ProcessAddress(area), rest as u32, (rest >> 32) as u32))
    }

    /// `None` if it has no filter with that index.
    pub fn seccomp_filter(self, index: usize) -> Result<Option<Vec<libc::sock_filter>>> {
        let mut filter = vec![libc::sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; libc::BPF_MAXINSNS as usize];
        // SAFETY: no filter has more instructions than that.
        match unsafe { self.request(GET_SECCOMP_FILTER, index, filter.as_mut_ptr().expose_provenance()) } {
            Ok(length) => Ok(Some(filter[..length as usize].to_vec())),
            Err(Errno::ENOENT) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Its stop, if it is in one.
    pub fn poll(self) -> Option<Stop> {
        self.look(libc::WNOHANG)
    }

    pub fn has_ended(self) -> bool {
        matches!(self.poll(), Some(Stop::Ended(_)))
    }

    pub fn wait(self) -> Stop {
        loop {
            if let Some(stop) = self.look(0) {
                return stop;
            }
        }
    }

    fn look(self, flags: i32) -> Option<Stop> {
        observe(libc::P_PID, self.0, flags).map_or(Some(Stop::Ended(Ending::Unknown)), |found| Some(found?.1))
    }

    /// A stop of any thread that the calling thread traces. An error means that there is none left.
    pub fn any(blocks: bool) -> Result<Option<(Self, Stop)>, Errno> {
        let found = observe(libc::P_ALL, 0, libc::__WNOTHREAD | if blocks { 0 } else { libc::WNOHANG })?;
        Ok(found.inspect(|&(thread, stop)| thread.accept_exec(stop)))
    }

    /// An `exec` gives its thread the main thread's id, and the kernel refuses requests for that id until the stop is
    /// consumed. That keeps work on the old main thread from reaching the new program, so none of it may call this.
    pub(super) fn accept_exec(self, stop: Stop) {
        if stop == Stop::Event(libc::PTRACE_EVENT_EXEC) && self.event_message().is_err() {
            let only_stops = WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG | WaitPidFlag::__WALL;
            _ = waitid(Id::Pid(nix::unistd::Pid::from_raw(self.0)), only_stops);
        }
    }

    /// Consumes the report of its stop or its end. Only then does its parent hear of an end.
    pub fn reap(self) {
        // SAFETY: the status may be null.
        unsafe { libc::waitpid(self.0, std::ptr::null_mut(), libc::__WALL | libc::WNOHANG) };
    }

    /// Whether the calling thread traces it.
    pub fn is_ours(self) -> bool {
        process::tracer_of(self.0) == Some(nix::unistd::gettid().as_raw())
    }

    fn is_own_child(self) -> bool {
        Stat::of(self.0).is_ok_and(|stat| stat.parent() == std::process::id() as Pid)
            && process::owner_of(self.0) == Some(self.0)
    }
}

/// Leaves a stop unconsumed, or its signal would be lost if we died before passing it on. The end of our own child is
/// left for whoever waits for it.
fn observe(kind: libc::idtype_t, id: Pid, flags: i32) -> Result<Option<(Tracee, Stop)>, Errno> {
    let mut information = MaybeUninit::<libc::siginfo_t>::zeroed();
    let flags = flags | libc::WEXITED | libc::WNOWAIT | libc::__WALL;
    // SAFETY: the structure is zeroed, and the kernel fills in the fields of a child's signal, or none.
    let (thread, code, status) = unsafe {
        match Errno::result(libc::waitid(kind, id as libc::id_t, information.as_mut_ptr(), flags)) {
            Err(Errno::EINTR) => return Ok(None),
            other => other?,
        };
        let information = information.assume_init();
        (Tracee(information.si_pid()), information.si_code, information.si_status())
    };
    let stop = match (code, status >> 8, status & 0xff) {
        _ if thread.0 == 0 => return Ok(None),
        (libc::CLD_EXITED, ..) => Stop::Ended(Ending::Exited(status)),
        (libc::CLD_KILLED | libc::CLD_DUMPED, ..) => Stop::Ended(Ending::Killed(status)),
        (_, libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupt,
        (_, libc::PTRACE_EVENT_STOP, _) => Stop::Group,
        (_, 0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::SystemCall,
        (_, 0, signal) => Stop::Signal(signal),
        (_, event, _) => Stop::Event(event),
    };
    if matches!(stop, Stop::Ended(_)) && !thread.is_own_child() {
        thread.reap();
    }
    Ok(Some((thread, stop)))
}

/// Says whether `is_done` held before the time was up, asking after ever longer naps. `waitid` has no time-out, and a
/// library may not set a signal handler to give it one.
pub fn wait_until(limit: Duration, is_done: &mut dyn FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !is_done() {
        let waited = began.elapsed();
        if waited >= limit {
            return false;
        }
        std::thread::sleep((waited / 16).clamp(Duration::from_micros(10), Duration::from_millis(2)));
    }
    true
}

/// As [`wait_until`], for an attempt that gives a result.
pub fn poll_until<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let mut result = None;
    wait_until(limit, &mut || attempt().map(|found| result = Some(found)).is_some());
    result
}
