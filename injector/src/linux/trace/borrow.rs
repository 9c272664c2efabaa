//! Borrowing a stopped thread of a live process, for [remote system calls](RemoteCalls) and calls of procedures.
//!
//! We may be killed while the thread has our registers. So it makes each call from a *stub*, which goes on to restore
//! its registers and signal mask by itself. While we live we stop it before that, and restore them when the guard drops.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use nix::errno::Errno;

use super::seccomp::Filters;
use super::stub_area::{self, SCRATCH_SIZE};
use super::{RemoteCalls, Returned, Stop, Stopped, Stopping, Tracee, wait_until};
use crate::error::{Context, Error, ErrorKind, Result, failure};
use crate::linux::isa::{self, Job, Registers, STUB_ENTRY, STUB_SIZE, Stub, SystemCall, padded};
use crate::linux::memory::Memory;
use crate::linux::process::page_size;
use crate::linux::signals::signal_set;
use crate::{Mapping, ProcessAddress, Protection};

/// Blocking these would make the kernel reset their handlers if one were raised.
const FAULTS: [i32; 6] = [libc::SIGILL, libc::SIGTRAP, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV, libc::SIGSYS];

/// What borrowing a thread needs to know of its process.
#[derive(Clone, Copy)]
pub struct BorrowContext<'a> {
    pub memory: &'a Memory,
    pub mappings: &'a [Mapping],
    pub overrides_seccomp: bool,
}

/// The thread is put back when this is dropped.
pub struct Borrowed<'a> {
    thread: &'a mut Stopped,
    memory: &'a Memory,
    filters: Filters,
    stub: Stub,
    /// Where the scratch bytes and the stub are, and the bytes that they replace.
    area: ProcessAddress,
    displaced: Vec<u8>,
    /// The stub's stack is not the thread's own.
    has_spare_stack: bool,
    signal_mask: u64,
    vectors: Option<(i32, Vec<u8>)>,
    has_run: Cell<bool>,
}

impl<'a> Borrowed<'a> {
    pub fn new(thread: &'a mut Stopped, context: BorrowContext<'a>, job: Job) -> Result<Self> {
        let BorrowContext { memory, mappings, overrides_seccomp } = context;
        isa::check_borrowing(thread.tracee)?;
        let (tracee, Range { start: area, end }) = (thread.tracee, stub_area::find(mappings)?);
        if (area..end).contains(&thread.registers.program_counter()) {
            return Err(stub_area::still_in_use());
        }
        let filters = Filters::of(tracee, overrides_seccomp)?;
        leave_restartable_sequence(thread, memory)?;
        let signal_mask = tracee.signal_mask()?;
        let spare_stack = stub_area::spare_stack(thread, memory, mappings)?;
        let top = spare_stack.unwrap_or(thread.registers.stack_pointer());
        let stub = isa::stub(tracee, &thread.registers, signal_mask, job, top)?;
        let vectors = isa::VECTOR_SETS.into_iter().find_map(|set| Some((set, tracee.register_set(set).ok()?)));
        let displaced = memory.bytes(area, stub_area::SIZE)?;
        memory.write(stub.stack_pointer, &stub.stack)?;
        memory
            .write(area + SCRATCH_SIZE, &stub.code)
            .context("the kernel does not let us write to its code; see proc_mem.force_override")?;
        Ok(Self {
            thread,
            memory,
            filters,
            stub,
            area,
            displaced,
            has_spare_stack: spare_stack.is_some(),
            signal_mask,
            vectors,
            has_run: Cell::new(false),
        })
    }

    /// Makes a call that moves bytes, for at most `limit`, and adds their number to the result in the thread's
    /// registers. Gives that number, or `None` if the call failed or met the end.
    pub fn transfer(
        thread: &'a mut Stopped,
        context: BorrowContext<'a>,
        call: SystemCall,
        limit: Duration,
    ) -> Result<Option<u64>> {
        const INTERRUPTED: [i64; 2] = [-512, -libc::EINTR as i64];
        let this = Self::new(thread, context, Job::Transfer)?;
        let tracee = this.tracee();
        this.set_up(call)?;
        this.run_to_system_call()?;
        tracee.resume_until_system_call(0)?;
        if !wait_until(limit, &mut || tracee.poll().is_some()) {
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

    /// Fails if the thread's filters would not allow a call.
    pub fn check(&self, number: i64, arguments: &[u64]) -> Result<()> {
        let after = self.entry() + isa::SYSTEM_CALL.len() as u64;
        self.filters.check(&SystemCall::new(number, arguments), after.0)
    }

    fn entry(&self) -> ProcessAddress {
        self.area + SCRATCH_SIZE + STUB_ENTRY
    }

    /// Where its stack is free.
    pub fn stack_pointer(&self) -> ProcessAddress {
        self.stub.stack_pointer
    }

    /// Makes a `clone` with `code` that has been [put](Self::put), since the child must not run the stub. Gives the
    /// child, which we trace, and the id that the process knows it by.
    pub fn clone_from(&self, code: ProcessAddress, flags: i32) -> Result<Result<(Tracee, u64), Errno>> {
        /// A signal was pending, and the kernel would have started the call again.
        const RESTART: i64 = -513;
        self.check(libc::SYS_clone, &[flags as u64])?;
        let (tracee, call) = (self.tracee(), SystemCall::new(libc::SYS_clone, &[flags as u64]));
        tracee.set_options(self.filters.options | libc::PTRACE_O_TRACECLONE)?;
        let Returned { registers, child } = loop {
            self.start(&self.thread.registers.for_system_call(code, self.stub.stack_pointer, call))?;
            let returned = self.finish_call()?;
            if returned.registers.result() != RESTART {
                break returned;
            }
        };
        tracee.set_options(self.filters.options)?;
        Ok(registers.outcome().and_then(|id| child.map(|child| (child, id)).ok_or(Errno::ECHILD)))
    }

    /// Sets the thread off to end its process. Its end cannot be seen until the other threads have been let go.
    pub fn exit(self, status: u8) -> Result<()> {
        self.set_up(SystemCall::new(libc::SYS_exit_group, &[status.into()]))?;
        self.run_to_system_call()?;
        self.has_run.set(false);
        self.tracee().detach(0)
    }

    /// Calls a procedure on the thread's own stack, with signals blocked. The caller has chosen a thread that holds
    /// none of the locks that it needs.
    pub fn call_procedure(&mut self, procedure: ProcessAddress, arguments: &[u64]) -> Result<u64> {
        // A call may outlive us by long, so its stub gets a page that no later regraft will use.
        let page = self.map(ProcessAddress(0), page_size(), Protection::CODE, libc::MAP_PRIVATE, None)?;
        let top = self.thread.registers.stack_pointer();
        let stub = isa::stub(self.tracee(), &self.thread.registers, self.signal_mask, Job::Call, top)?;
        // A sleep of the procedure's would replace what the kernel remembers of the thread's own.
        self.thread.may_use_restart = false;
        self.memory.write(page, &stub.code)?;
        self.memory.write(stub.stack_pointer, &stub.stack)?;
        let entry = page + STUB_ENTRY;
        self.start(&self.thread.registers.for_call(entry, stub.stack_pointer, procedure, padded(arguments)))?;
        let result = self.run_to_return(page);
        self.unmap(page, page_size()).and(result)
    }

    /// Runs through the first system call of the stub at `page`, which [shows](Job::Call) the result.
    fn run_to_return(&self, page: ProcessAddress) -> Result<u64> {
        while self.run_to_system_call().and_then(|_| self.tracee().registers())?.program_counter() - page > STUB_SIZE {}
        self.run_to_system_call()?;
        Ok(self.tracee().registers()?.system_call_arguments()[5])
    }

    /// Sets the registers before it blocks signals: if we die between the two, only the stub restores the mask.
    fn start(&self, registers: &Registers) -> Result<()> {
        self.tracee().set_registers(registers)?;
        if !self.has_run.replace(true) {
            self.tracee().set_signal_mask(!signal_set(&FAULTS) | self.signal_mask)?;
        }
        Ok(())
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
        tracee.set_signal_mask(self.signal_mask)?;
        tracee.set_registers(&original)?;
        if call.is_none() || !isa::FORGETS_SYSTEM_CALLS || self.thread.is_in_group_stop {
            return Ok(());
        }
        // The call is entered and interrupted anew, so that a signal which is waiting by now ends it as it should.
        if isa::end_wait_for_signal(tracee, original)? {
            return tracee.registers().map(|registers| self.thread.registers = registers);
        }
        tracee.resume_until_system_call(0)?;
        Stopping::in_call(tracee, call).wait().map(|stopped| *self.thread = stopped)
    }
}

impl RemoteCalls for Borrowed<'_> {
    fn tracee(&self) -> Tracee {
        self.thread.tracee
    }

    fn memory(&self) -> &Memory {
        self.memory
    }

    /// There is room for one short argument, which the process can only read.
    fn put(&self, bytes: &[u8]) -> Result<u64> {
        assert!(bytes.len() as u64 <= SCRATCH_SIZE);
        self.memory.write(self.area, bytes).map(|()| self.area.0)
    }

    fn set_up(&self, call: SystemCall) -> Result<()> {
        self.check(call.number, &call.arguments)?;
        self.start(&self.thread.registers.for_system_call(self.entry(), self.stub.stack_pointer, call))
    }

    fn on_stop(&self, stop: Stop) -> Result<i32> {
        match stop {
            Stop::Ended(_) => Err(Error::gone()),
            Stop::Signal(fault) if FAULTS.contains(&fault) && self.tracee().signal_information()?.si_code > 0 => {
                let place = self.tracee().registers()?.program_counter();
                Err(failure!(Other, "the code that it ran for us raised signal {fault} at {place}, and was abandoned"))
            }
            Stop::Signal(other) => Ok(other),
            _ => Ok(0),
        }
    }

    fn failure(call: &SystemCall, errno: Errno) -> Error {
        let cause = Error::from(errno);
        let (kind, message) = match (call.number, errno) {
            (libc::SYS_mmap, Errno::EEXIST) => {
                (ErrorKind::Changed, format!("it has just mapped something else at {:#x}", call.arguments[0]))
            }
            (libc::SYS_mmap, _) => (cause.kind, format!("mmap failed in it: {cause}")),
            // Callers take `Denied` for the verdict of a filter.
            _ => (ErrorKind::Other, format!("{} failed in it: {cause}", call.name())),
        };
        Error::new(kind, message).caused_by(cause)
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        // If the thread could not be put back, it has ended or still needs the stub.
        if !self.has_run.get() || self.put_back().is_ok() {
            _ = self.memory.write(self.area, &self.displaced);
            let Stub { stack, stack_pointer, .. } = &self.stub;
            let is_ours = || self.memory.bytes(*stack_pointer, stack.len() as u64).is_ok_and(|found| found == *stack);
            // An old frame would look as if a handler had returned, when the thread is next stopped at that place.
            if (self.has_spare_stack || isa::FORGETS_SYSTEM_CALLS) && is_ours() {
                _ = self.memory.write(*stack_pointer, &vec![0; stack.len()]);
            }
        }
    }
}

/// The kernel aborts an `rseq` critical section that a thread was stopped in, but not once it has run elsewhere.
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
