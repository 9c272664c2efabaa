//! Making a stopped thread run system calls and procedures for us.
//!
//! It runs a stub that would put it back by itself, if we died.

use std::time::Duration;

use nix::errno::Errno;

use super::cave::{self, SCRATCH_SIZE};
use super::seccomp::Filters;
use super::{Stop, Stopped, Stopping, Tracee, patiently, spare_stack};
use crate::ProcessAddress;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::host::{self, Job, Registers, Stub, SystemCall, mmap_arguments, padded};
use crate::maps::{Mapping, Protection};
use crate::memory::Memory;
use crate::process::page_size;

/// Blocking these would make the kernel reset their handlers if one were raised.
const FAULTS: [i32; 6] = [libc::SIGILL, libc::SIGTRAP, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV, libc::SIGSYS];

/// The thread is put back when this is dropped.
pub struct Borrowed<'a> {
    thread: &'a mut Stopped,
    memory: &'a Memory,
    filters: Filters,
    stub: Stub,
    /// The scratch bytes, then the stub; and what was there.
    cave: ProcessAddress,
    displaced: Vec<u8>,
    /// The stub's stack is not the thread's own.
    has_spare_stack: bool,
    signal_mask: u64,
    vectors: Option<(i32, Vec<u8>)>,
    has_run: bool,
    child: Option<Tracee>,
}

impl<'a> Borrowed<'a> {
    pub fn new(
        thread: &'a mut Stopped,
        memory: &'a Memory,
        mappings: &[Mapping],
        overrides_seccomp: bool,
    ) -> Result<Self> {
        Self::for_job(thread, memory, mappings, overrides_seccomp, Job::SystemCall)
    }

    fn for_job(
        thread: &'a mut Stopped,
        memory: &'a Memory,
        mappings: &[Mapping],
        overrides_seccomp: bool,
        job: Job,
    ) -> Result<Self> {
        host::check_borrowing(thread.tracee)?;
        let (tracee, cave) = (thread.tracee, cave::find(mappings)?);
        if cave.contains(&thread.registers.program_counter()) {
            return Err(cave::still_in_use());
        }
        let cave = cave.start;
        let filters = Filters::of(tracee, overrides_seccomp)?;
        leave_restartable_sequence(thread, memory)?;
        let signal_mask = tracee.signal_mask()?;
        let spare_stack = spare_stack::find(thread, memory, mappings)?;
        let top = spare_stack.unwrap_or(thread.registers.stack_pointer());
        let stub = host::stub(tracee, &thread.registers, signal_mask, job, top)?;
        let vectors = host::VECTOR_SETS.into_iter().find_map(|set| Some((set, tracee.register_set(set).ok()?)));
        let displaced = memory.bytes(cave, cave::SIZE)?;
        memory.write(stub.stack_pointer, &stub.stack)?;
        memory
            .write(cave + SCRATCH_SIZE, &stub.code)
            .context("the kernel does not let us write to its code; see proc_mem.force_override")?;
        Ok(Self {
            thread,
            memory,
            filters,
            stub,
            cave,
            displaced,
            has_spare_stack: spare_stack.is_some(),
            signal_mask,
            vectors,
            has_run: false,
            child: None,
        })
    }

    /// Makes a call that moves bytes, for at most `limit`, and adds their number to the result in the thread's
    /// registers. Gives that number, or `None` if the call failed or met the end.
    pub fn transfer(
        thread: &'a mut Stopped,
        memory: &'a Memory,
        mappings: &[Mapping],
        overrides_seccomp: bool,
        call: SystemCall,
        limit: Duration,
    ) -> Result<Option<u64>> {
        const INTERRUPTED: [i64; 2] = [-512, -libc::EINTR as i64];
        let mut this = Self::for_job(thread, memory, mappings, overrides_seccomp, Job::Transfer)?;
        this.check("the rest of a transfer", call.number, &call.arguments)?;
        let (tracee, code) = (this.tracee(), this.cave + SCRATCH_SIZE + this.stub.entry);
        this.start(&this.thread.registers.for_system_call(code, this.stub.stack_pointer, call))?;
        this.run_to_system_call()?;
        tracee.resume_until_system_call(0)?;
        if patiently(limit, || tracee.poll()).is_none() {
            tracee.interrupt()?;
        }
        // The exit of a call comes before any other stop.
        if tracee.wait() != Stop::SystemCall {
            return Err(Error::gone());
        }
        let result = tracee.registers()?.result();
        let sum = this.thread.registers.result() + result.max(0);
        this.thread.registers.set_result(sum);
        Ok((result > 0 || INTERRUPTED.contains(&result)).then_some(result.max(0) as u64))
    }

    pub fn tracee(&self) -> Tracee {
        self.thread.tracee
    }

    /// Puts a few bytes where the process can read them, until the next time.
    pub fn show(&self, bytes: &[u8]) -> Result<ProcessAddress> {
        assert!(bytes.len() as u64 <= SCRATCH_SIZE);
        self.memory.write(self.cave, bytes).map(|()| self.cave)
    }

    /// Fails if the thread's filters would not allow a call.
    pub fn check(&self, name: &str, number: i64, arguments: &[u64]) -> Result<()> {
        let after = self.cave + SCRATCH_SIZE + self.stub.entry + host::SYSTEM_CALL.len() as u64;
        self.filters.check(name, &SystemCall::new(number, arguments), after.0)
    }

    pub fn system_call(&mut self, name: &str, number: i64, arguments: &[u64]) -> Result<u64> {
        match self.raw_system_call(name, number, arguments)? {
            Ok(result) => Ok(result),
            Err(errno) => {
                Err(Error::new(ErrorKind::Other, format!("{name} failed in it: {}", std::io::Error::from(errno))))
            }
        }
    }

    /// Tells the call's own failure from ours.
    pub fn raw_system_call(&mut self, name: &str, number: i64, arguments: &[u64]) -> Result<Result<u64, Errno>> {
        self.check(name, number, arguments)?;
        let (code, call) = (self.cave + SCRATCH_SIZE + self.stub.entry, SystemCall::new(number, arguments));
        self.start(&self.thread.registers.for_system_call(code, self.stub.stack_pointer, call))?;
        self.run_to_system_call()?;
        self.run_to_system_call()?;
        Ok(self.tracee().registers()?.outcome())
    }

    /// Where its stack is free.
    pub fn stack_pointer(&self) -> ProcessAddress {
        self.stub.stack_pointer
    }

    /// From what is [shown](Self::show) to the stub's system call, after which the thread would put itself back.
    pub fn distance_to_system_call(&self) -> u64 {
        SCRATCH_SIZE + self.stub.entry
    }

    /// Makes a `clone` with code that has been shown, since the child must not run the stub. Gives the child, which
    /// we trace, and the id that the process knows it by.
    pub fn clone_from(&mut self, code: ProcessAddress, flags: i32) -> Result<Result<(Tracee, u64), Errno>> {
        /// A signal was pending, and the kernel would have started the call again.
        const RESTART: i64 = -513;
        self.check("clone", libc::SYS_clone, &[flags as u64])?;
        let (tracee, call) = (self.tracee(), SystemCall::new(libc::SYS_clone, &[flags as u64]));
        tracee.set_options(self.filters.options | libc::PTRACE_O_TRACECLONE)?;
        let result = loop {
            self.start(&self.thread.registers.for_system_call(code, self.stub.stack_pointer, call))?;
            self.run_to_system_call()?;
            self.run_to_system_call()?;
            match tracee.registers()?.result() {
                RESTART => {}
                result => break result,
            }
        };
        tracee.set_options(self.filters.options)?;
        Ok(self.child.take().map(|child| (child, result as u64)).ok_or(Errno::from_raw(-result as i32)))
    }

    pub fn map(
        &mut self,
        at: ProcessAddress,
        size: u64,
        protection: Protection,
        flags: i32,
        file: Option<(u64, u64)>,
    ) -> Result<ProcessAddress> {
        match self.raw_system_call("mmap", libc::SYS_mmap, &mmap_arguments(at, size, protection, flags, file))? {
            Ok(address) => Ok(ProcessAddress(address)),
            Err(Errno::EEXIST) => {
                Err(Error::new(ErrorKind::Changed, format!("it has just mapped something else at {at}")))
            }
            Err(errno) => Err(errno).context("mmap failed in it"),
        }
    }

    pub fn unmap(&mut self, at: ProcessAddress, size: u64) -> Result<()> {
        self.system_call("munmap", libc::SYS_munmap, &[at.0, size]).map(drop)
    }

    /// Sets the thread off to end its process. Its end cannot be seen until the other threads have been let go.
    pub fn exit(mut self, status: u8) -> Result<()> {
        self.check("exit_group", libc::SYS_exit_group, &[status.into()])?;
        let call = SystemCall::new(libc::SYS_exit_group, &[status.into()]);
        let code = self.cave + SCRATCH_SIZE + self.stub.entry;
        self.start(&self.thread.registers.for_system_call(code, self.stub.stack_pointer, call))?;
        self.run_to_system_call()?;
        self.has_run = false;
        self.tracee().detach(0)
    }

    /// Calls a procedure on the thread's own stack, with signals blocked. The caller has chosen a thread that holds
    /// none of the locks that it needs.
    pub fn call(&mut self, procedure: ProcessAddress, arguments: &[u64]) -> Result<u64> {
        // A call may outlive us by long, so its stub gets a page that no later regraft will use.
        let page = self.map(ProcessAddress(0), page_size(), Protection::CODE, libc::MAP_PRIVATE, None)?;
        let top = self.thread.registers.stack_pointer();
        let stub = host::stub(self.tracee(), &self.thread.registers, self.signal_mask, Job::Call, top)?;
        // A sleep of the procedure's would replace what the kernel remembers of the thread's own.
        self.thread.may_use_restart = false;
        self.memory.write(page, &stub.code)?;
        self.memory.write(stub.stack_pointer, &stub.stack)?;
        self.start(&self.thread.registers.for_call(
            page + stub.entry,
            stub.stack_pointer,
            procedure,
            padded(arguments),
        ))?;
        let result = self.run_to_return(page + stub.after_job, page + stub.restoring);
        self.unmap(page, page_size()).and(result)
    }

    fn run_to_return(&mut self, after_job: ProcessAddress, restoring: ProcessAddress) -> Result<u64> {
        loop {
            self.run_to_system_call()?;
            let registers = self.tracee().registers()?;
            if registers.program_counter() == restoring {
                // If we die now, the stub must still restore all of the thread.
                host::cancel_system_call(self.tracee(), after_job)?;
                return self.run_to_system_call().map(|()| registers.call_result());
            }
        }
    }

    /// The registers come first, since only the stub would restore the mask.
    fn start(&mut self, registers: &Registers) -> Result<()> {
        self.tracee().set_registers(registers)?;
        if !std::mem::replace(&mut self.has_run, true) {
            let faults = FAULTS.iter().fold(0, |set, signal| set | 1 << (signal - 1));
            self.tracee().set_signal_mask(!faults | self.signal_mask)?;
        }
        Ok(())
    }

    /// Runs to the next entry or exit.
    fn run_to_system_call(&mut self) -> Result<()> {
        let (tracee, mut signal) = (self.tracee(), 0);
        loop {
            tracee.resume_until_system_call(std::mem::take(&mut signal))?;
            match tracee.wait() {
                Stop::SystemCall => return Ok(()),
                Stop::Ended(_) => return Err(Error::gone()),
                Stop::Signal(fault) if FAULTS.contains(&fault) && tracee.signal_information()?.si_code > 0 => {
                    let place = tracee.registers()?.program_counter();
                    let message =
                        format!("the code that it ran for us raised signal {fault} at {place}, and was abandoned");
                    return Err(Error::new(ErrorKind::Other, message));
                }
                Stop::Signal(other) => signal = other,
                Stop::Event(libc::PTRACE_EVENT_CLONE) => self.child = Some(Tracee(tracee.event_message()? as i32)),
                Stop::Interrupt | Stop::Group | Stop::Event(_) => {}
            }
        }
    }

    /// Only from an interrupt stop does the kernel restart the thread's own system call.
    fn put_back(&mut self) -> Result<()> {
        let (tracee, mut original) = (self.tracee(), self.thread.registers);
        tracee.interrupt()?;
        tracee.resume(0)?;
        self.thread.is_in_group_stop = Stopping::in_call(tracee, None).wait()?.is_in_group_stop;
        if let Some((set, bytes)) = &self.vectors {
            tracee.set_register_set(*set, bytes)?;
        }
        if self.thread.may_use_restart {
            original.go_on_by_restart();
            self.thread.registers = original;
        }
        let call = self.thread.interrupted_call(self.memory);
        if call.is_none() || !host::FORGETS_SYSTEM_CALLS || self.thread.is_in_group_stop {
            tracee.set_signal_mask(self.signal_mask)?;
            return tracee.set_registers(&original);
        }
        // The call is entered and interrupted anew, so that a signal which is waiting by now ends it as it should.
        tracee.set_signal_mask(self.signal_mask)?;
        tracee.set_registers(&original)?;
        if host::end_wait_for_signal(tracee, original)? {
            return tracee.registers().map(|registers| self.thread.registers = registers);
        }
        tracee.resume_until_system_call(0)?;
        let stopping = Stopping::in_call(tracee, call);
        *self.thread = match stopping.advance(tracee.wait())? {
            Some(stopped) => stopped,
            None => stopping.wait()?,
        };
        Ok(())
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        // If the thread could not be put back, it has ended or still needs the stub.
        if !self.has_run || self.put_back().is_ok() {
            _ = self.memory.write(self.cave, &self.displaced);
            let Stub { stack, stack_pointer, .. } = &self.stub;
            let is_ours = || self.memory.bytes(*stack_pointer, stack.len() as u64).is_ok_and(|found| found == *stack);
            // An old frame would look as if a handler had returned, when the thread is next stopped at that place.
            if (self.has_spare_stack || host::FORGETS_SYSTEM_CALLS) && is_ours() {
                _ = self.memory.write(*stack_pointer, &vec![0; stack.len()]);
            }
        }
    }
}

/// The kernel would abort a sequence that was stopped in, but forgets it once the thread has run elsewhere.
fn leave_restartable_sequence(thread: &mut Stopped, memory: &Memory) -> Result<()> {
    let Some((area, ..)) = thread.tracee.rseq_area() else { return Ok(()) };
    let sequence = ProcessAddress(memory.word(area + 8).unwrap_or(0));
    match [8, 16, 24].map(|field| memory.word(sequence + field)) {
        [Ok(start), Ok(length), Ok(abort)] if thread.registers.program_counter().0.wrapping_sub(start) < length => {
            thread.move_to(ProcessAddress(abort))
        }
        _ => Ok(()),
    }
}
