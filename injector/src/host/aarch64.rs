//! AArch64.

use regraft_ir::Architecture;

use super::aarch64_liveness::is_call_number_dead;
use super::{Job, SignalFrame, Stub, SystemCall, word_at};
use crate::ProcessAddress;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Memory;
use crate::process::{self, Pid};
use crate::trace::{Stop, Tracee, time_out, transfer};

pub const ARCHITECTURE: Architecture = Architecture::Aarch64;
pub const AUDIT_ARCHITECTURE: u32 = 0xc000_00b7;
pub const SYSTEM_CALL: &[u8] = &SVC.to_le_bytes();
/// How far a direct jump reaches, less a margin.
pub const REACH: u64 = (128 << 20) - (1 << 16);
/// The register sets beside the general one. The first that exists holds the others: SVE, then SIMD.
pub const VECTOR_SETS: [i32; 2] = [0x405, libc::NT_PRFPREG];
/// Whether the kernel forgets a system call's first argument and its way of restarting before a thread stops.
pub const FORGETS_SYSTEM_CALLS: bool = true;
/// The calls of this instruction set alone in which a program waits for something to do.
pub const OWN_WAITS: &[i64] = &[];
/// Calls that not every instruction set has, or that the `libc` crate does not name for each.
pub const EPOLL_WAIT: Option<i64> = None;
pub const POLL: Option<i64> = None;
pub const IO_PGETEVENTS: i64 = 292;
pub const SENDFILE: i64 = 71;

const SVC: u32 = 0xd400_0001;
const BTI_C: u32 = 0xd503_245f;
const RET: u32 = 0xd65f_03c0;
const SYSTEM_CALL_SET: i32 = 0x404;
const THREAD_POINTER_SET: i32 = 0x401;
const STREAMING_SET: i32 = 0x40b;
/// The size of the header of SVE's register set, and of its record in a signal frame.
const SCALABLE_HEADER: usize = 16;

/// Offsets in a signal frame.
const FRAME_LINK: usize = 136;
const FRAME_STACK_FLAGS: usize = 152;
const FRAME_MASK: usize = 168;
const FRAME_REGISTERS: usize = 312;
const FRAME_VECTORS: usize = 592;
/// The room for the vector registers' records, and the one that ends them.
const FRAME_RECORDS_SIZE: usize = 4096;
/// The magic number and the size that start the vector registers' record.
const VECTORS_HEADER: u64 = 0x4650_8001 | 528 << 32;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Registers(pub libc::user_regs_struct);

impl Registers {
    pub fn program_counter(&self) -> ProcessAddress {
        ProcessAddress(self.0.pc)
    }

    pub fn set_program_counter(&mut self, address: ProcessAddress) {
        self.0.pc = address.0;
    }

    pub fn stack_pointer(&self) -> ProcessAddress {
        ProcessAddress(self.0.sp)
    }

    pub fn result(&self) -> i64 {
        self.0.regs[0] as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.0.regs[0] = result as u64;
    }

    fn call_number(&self) -> i64 {
        (self.0.regs[8] as i32).into()
    }

    /// What a procedure returned, once the stub has begun to restore the thread.
    pub fn call_result(&self) -> u64 {
        self.0.regs[0]
    }

    pub fn system_call_arguments(&self) -> [u64; 6] {
        std::array::from_fn(|index| self.0.regs[index])
    }

    /// The call that the thread will issue again when it goes on. `code` gives the bytes at an address.
    pub fn interrupted_call(&self, code: impl Fn(ProcessAddress) -> Option<[u8; 4]>) -> Option<SystemCall> {
        (code(self.program_counter())? == SYSTEM_CALL)
            .then(|| SystemCall { number: self.call_number(), arguments: self.system_call_arguments() })
    }

    /// The call that the thread is on its way back from. One that was not seen `before` the stop, since the thread was
    /// awake in it, is given only if it is a transfer that may be short, and no handler has just returned there.
    pub fn finished_call(&self, thread: Tracee, before: Option<&SystemCall>) -> Option<SystemCall> {
        self.seen_call(thread, before).or_else(|| {
            let mut call = SystemCall { number: self.call_number(), arguments: self.system_call_arguments() };
            let is_after_call = || instruction(thread, self.program_counter().offset(-4)) == Some(SVC);
            if !transfer::may_be_short(&call, self.result()) || !is_after_call() {
                return None;
            }
            call.arguments[0] = thread.latest_first_argument()?;
            (!self.is_in_old_frame(thread)).then_some(call)
        })
    }

    fn seen_call(&self, thread: Tracee, before: Option<&SystemCall>) -> Option<SystemCall> {
        let is_same = |call: &SystemCall| call.number == self.call_number() && call.arguments[1..] == self.0.regs[1..6];
        before
            .copied()
            .filter(|call| is_same(call) && instruction(thread, self.program_counter().offset(-4)) == Some(SVC))
    }

    /// Makes an interrupted call return instead.
    pub fn end_call(&mut self, result: i64) {
        self.0.pc += 4;
        self.set_result(result);
    }

    /// The [mark](time_out) of an interrupted call. It is the upper half of the call's number if the program is done
    /// with that, or else of a first argument that has 32 bits, which the result replaces.
    pub fn mark(&self) -> Option<u32> {
        [8, 0].map(|register| (self.0.regs[register] >> 32) as u32).into_iter().find(|&bits| time_out::is_mark(bits))
    }

    /// A filter sees all of an argument.
    pub fn set_mark(&mut self, thread: Tracee, mark: u32, has_filter: bool) {
        use libc::{SYS_futex, SYS_io_getevents, SYS_nanosleep, SYS_rt_sigtimedwait};
        const WITH_ADDRESS_FIRST: [i64; 5] =
            [SYS_futex, SYS_io_getevents, IO_PGETEVENTS, SYS_nanosleep, SYS_rt_sigtimedwait];
        let register = match self.mark() {
            Some(_) => return,
            None if is_call_number_dead(self.program_counter() + 4, |at| instruction(thread, at)) => 8,
            None if WITH_ADDRESS_FIRST.contains(&self.call_number()) => return,
            None if has_filter && crate::trace::has_filter(thread.0) => return,
            None => 0,
        };
        self.0.regs[register] = u64::from(mark) << 32 | u64::from(self.0.regs[register] as u32);
    }

    /// Does for an interrupted sleep what the kernel would have done, if the thread had not run since.
    pub fn go_on_by_restart(&mut self) {
        self.0.regs[8] = libc::SYS_restart_syscall as u64;
    }

    fn call_at(&self, thread: Tracee) -> Option<SystemCall> {
        self.interrupted_call(|at| instruction(thread, at).map(u32::to_le_bytes))
    }

    /// Whether the kernel has yet to move the program counter back to a system call.
    pub fn will_step_back(&self) -> bool {
        false
    }

    /// Makes a call that failed with `EINTR` start again, unless a signal handler runs first. Says whether there was one.
    ///
    /// A thread that has just come back from a handler looks the same, but has lost the call's first argument. So the
    /// call must have been seen `before` the stop, or else nothing may suggest a handler.
    pub fn restart_failed_call(&mut self, thread: Tracee, before: Option<&SystemCall>) -> bool {
        let (place, number) = (self.program_counter().offset(-4), self.call_number());
        let has_failed = self.result() == -i64::from(libc::EINTR)
            && number != libc::SYS_close
            && instruction(thread, place) == Some(SVC)
            && !thread.has_signal_to_handle();
        if !has_failed {
            return false;
        }
        let kept = thread.latest_first_argument();
        let seen = self.seen_call(thread, before).map(|call| call.arguments[0]);
        let seen = seen.filter(|&first| kept.is_none_or(|kept| kept == first));
        let is_unseen = |&first: &u64| suits_as_first_argument(thread, number, first) && !self.is_in_old_frame(thread);
        let Some(first) = seen.or_else(|| kept.filter(is_unseen)) else { return false };
        (self.0.pc, self.0.regs[0]) = (place.0, first);
        true
    }

    /// Whether a signal frame just below the stack pointer has these very registers.
    fn is_in_old_frame(&self, thread: Tracee) -> bool {
        const LARGEST_FRAME: u64 = 80 << 10;
        let Ok(memory) = Memory::open(thread.0) else { return true };
        let words = self.0.regs.into_iter().chain([self.0.sp, self.0.pc]);
        let (saved, mut below) = (words.flat_map(u64::to_ne_bytes).collect::<Vec<_>>(), Vec::new());
        for size in (4096..=LARGEST_FRAME).step_by(4096) {
            let mut piece = vec![0; 4096];
            memory.read_some(self.stack_pointer().offset(-(size as i64)), &mut piece);
            below.splice(..0, piece);
        }
        memchr::memmem::find(&below, &saved).is_some()
    }

    /// Makes a call that would go on through `restart_syscall` start afresh instead. Says whether it did.
    ///
    /// The kernel keeps that choice to itself until the thread goes on. So the thread is let enter the call, which is
    /// skipped, and is stopped anew. That drops a signal that it was about to take, so it must be one that is ignored.
    pub fn restart_afresh_if(&mut self, thread: Tracee, is_wanted: impl FnOnce() -> bool) -> Result<bool> {
        let is_sleep = self.call_at(thread).is_some_and(|call| call.goes_on_by_restart());
        if !is_sleep || !is_wanted() || thread.poll() == Some(Stop::Group) {
            return Ok(false);
        } else if matches!(thread.poll(), Some(Stop::Signal(_))) && thread.has_signal_that_matters() {
            return Ok(false);
        }
        // Only `SIGSTOP` can then come between.
        let run = |resume: &dyn Fn(i32) -> Result<()>, is_there: &dyn Fn(Stop) -> bool| {
            let mut signal = 0;
            loop {
                resume(signal)?;
                signal = match thread.wait() {
                    Stop::Ended(_) => return Err(Error::gone()),
                    stop if is_there(stop) => return Ok(()),
                    Stop::Signal(signal) => signal,
                    _ => 0,
                };
            }
        };
        let mask = thread.signal_mask()?;
        thread.set_signal_mask(u64::MAX)?;
        run(&|signal| thread.resume_and_skip_system_call(signal), &|stop| stop == Stop::SystemCall)?;
        thread.set_registers(self)?;
        let stop_anew = |signal| thread.interrupt().and_then(|()| thread.resume(signal));
        run(&stop_anew, &|stop| matches!(stop, Stop::Interrupt | Stop::Group))?;
        thread.set_signal_mask(mask).map(|()| true)
    }

    fn at(mut self, code: ProcessAddress, stack: ProcessAddress, arguments: [u64; 6]) -> Self {
        const BRANCH_TYPE: u64 = 3 << 10;
        (self.0.pc, self.0.sp, self.0.pstate) = (code.0, stack.0, self.0.pstate & !BRANCH_TYPE);
        self.0.regs[..6].copy_from_slice(&arguments);
        self
    }

    pub fn for_system_call(self, code: ProcessAddress, stack: ProcessAddress, call: SystemCall) -> Self {
        let mut new = self.at(code, stack, call.arguments);
        new.0.regs[8] = call.number as u64;
        new
    }

    pub fn for_call(
        self,
        code: ProcessAddress,
        stack: ProcessAddress,
        callee: ProcessAddress,
        arguments: [u64; 6],
    ) -> Self {
        let mut new = self.at(code, stack, arguments);
        new.0.regs[16] = callee.0;
        new
    }
}

fn instruction(thread: Tracee, at: ProcessAddress) -> Option<u32> {
    // A whole word from there might reach into a page that is not mapped.
    thread.peek(at.align_down(8)).ok().map(|word| (word >> (at.0 % 8 * 8)) as u32)
}

/// Whether a call that a mere stop can end may have had this first argument. What a handler leaves there seldom does.
#[expect(non_upper_case_globals, reason = "they are the kernel's names")]
fn suits_as_first_argument(thread: Tracee, number: i64, first: u64) -> bool {
    use libc::*;
    let leads_to = |name: &str| {
        let link = std::fs::read_link(format!("/proc/{}/fd/{}", thread.0, first as i32));
        link.is_ok_and(|link| link.as_os_str().as_encoded_bytes().starts_with(name.as_bytes()))
    };
    match number {
        SYS_epoll_pwait | SYS_epoll_pwait2 => leads_to("anon_inode:[eventpoll]"),
        SYS_io_uring_enter => leads_to("anon_inode:[io_uring]"),
        SYS_rt_sigtimedwait | SYS_io_getevents => thread.peek(ProcessAddress(first)).is_ok() && !thread.takes_signals(),
        SYS_semop | SYS_semtimedop => !thread.takes_signals(),
        _ => {
            matches!(time_out::Kind::of(&SystemCall::new(number, &[])), Some(time_out::Kind::Descriptors { .. }))
                && leads_to("socket:")
        }
    }
}

/// Ends a wait that is to start afresh, if a handler will run first. Says whether it did.
#[expect(non_upper_case_globals, reason = "they are the kernel's names")]
pub fn end_wait_for_signal(thread: Tracee, mut registers: Registers) -> Result<bool> {
    use libc::*;
    let [first, second, third, fourth, ..] = registers.system_call_arguments();
    let is_never_restarted = match registers.call_number() {
        SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_ppoll | SYS_pselect6 | SYS_rt_sigtimedwait | SYS_semop
        | SYS_semtimedop | SYS_io_getevents | SYS_io_uring_enter => true,
        // The kernel may not have written the remainder of any other sleep.
        SYS_nanosleep => second == 0 || second == first,
        SYS_clock_nanosleep => fourth == 0 || fourth == third,
        _ => false,
    };
    let ends = is_never_restarted && registers.call_at(thread).is_some() && thread.has_signal_to_handle();
    if ends {
        registers.end_call((-EINTR).into());
        thread.set_registers(&registers)?;
    }
    Ok(ends)
}

/// The registers in a set of SVE's or SME's, unless the thread has only SIMD's, with the length of a vector.
fn scalable_registers(thread: Tracee, set: i32) -> Option<(u16, Vec<u8>)> {
    let bytes = thread.register_set(set).ok()?;
    let header = word_at(&bytes, 8)?;
    let (length, is_in_use) = (header as u16, header >> 32 & 1 != 0);
    // There are 32 vectors, and 17 predicates with a bit for each byte.
    let registers = bytes.get(SCALABLE_HEADER..)?.get(..usize::from(length) / 8 * (32 * 8 + 17))?;
    is_in_use.then(|| (length, registers.to_vec()))
}

/// A system call ends streaming mode, and cuts vectors down to SIMD's. Only what fits in a signal frame comes back.
pub fn check_borrowing(thread: Tracee) -> Result<()> {
    const LONGEST_VECTOR: u16 = 96;
    let state = if scalable_registers(thread, STREAMING_SET).is_some() {
        "is in SME's streaming mode"
    } else if scalable_registers(thread, VECTOR_SETS[0]).is_some_and(|(length, _)| length > LONGEST_VECTOR) {
        "has very long SVE vectors in use"
    } else {
        return Ok(());
    };
    let message = format!("its thread {} {state}, so it cannot make system calls; try again when it waits", thread.0);
    Err(Error::new(ErrorKind::Busy, message))
}

/// Where a C library has the thread's own storage.
pub fn thread_storage(thread: Tracee, _: &Registers, _: &Memory) -> Option<ProcessAddress> {
    word_at(&thread.register_set(THREAD_POINTER_SET).ok()?, 0).map(ProcessAddress)
}

/// Only its mapping shows a guarded control stack without a stop.
pub fn has_shadow_stack(thread: Pid) -> Result<bool> {
    const HAS_GCS: u64 = 1 << 32;
    // SAFETY: it only reads the process's auxiliary vector.
    if unsafe { libc::getauxval(libc::AT_HWCAP) } & HAS_GCS == 0 {
        return Ok(false);
    }
    let text = std::fs::read(format!("/proc/{thread}/smaps")).map_err(|error| process::explain(thread, error))?;
    let mut flags = text.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"VmFlags:"));
    Ok(flags.any(|flags| flags.split(|&byte| byte == b' ').any(|flag| flag == b"ss")))
}

/// At a system call's entry, makes the call do nothing, and the thread go on elsewhere. A filter sees what takes its
/// place, so that is a `munmap` of no bytes.
pub fn cancel_system_call(thread: Tracee, onward: ProcessAddress) -> Result<()> {
    let mut registers = thread.registers()?;
    (registers.0.regs[1], registers.0.pc) = (0, onward.0);
    thread.set_registers(&registers)?;
    thread.set_register_set(SYSTEM_CALL_SET, &(libc::SYS_munmap as i32).to_ne_bytes())
}

/// No jump reaches everywhere without a register, so the stub returns from a signal frame that is made for it,
/// below `top`.
pub fn stub(thread: Tracee, original: &Registers, signal_mask: u64, job: Job, top: ProcessAddress) -> Result<Stub> {
    const BLR_X16: u32 = 0xd63f_0200;
    const MOVE_TO_X8: u32 = 0xd280_0008;
    const SCALABLE_MAGIC: u64 = 0x5356_4501;
    /// The part of a load or a store that names x9 and the frame's x0.
    const SAVED_RESULT: u32 = (FRAME_REGISTERS as u32 / 8) << 10 | 31 << 5 | 9;
    let mut words = match job {
        Job::SystemCall => vec![SVC],
        // Unless x0 is negative: ldr x9; add x9, x9, x0; str x9
        Job::Transfer => vec![SVC, 0xb7f8_0080, 0xf940_0000 | SAVED_RESULT, 0x8b00_0129, 0xf900_0000 | SAVED_RESULT],
        Job::Call => vec![BLR_X16],
    };
    let after_job = 4 * words.len() as u64;
    words.extend([MOVE_TO_X8 | (libc::SYS_rt_sigreturn as u32) << 5, SVC]);

    let mut frame = vec![0; FRAME_VECTORS + 528];
    let mut put = |offset: usize, bytes: &[u8]| frame[offset..][..bytes.len()].copy_from_slice(bytes);
    // The kernel ignores an invalid alternate stack, and so keeps the thread's.
    put(FRAME_STACK_FLAGS, &0x7fu32.to_ne_bytes());
    put(FRAME_MASK, &signal_mask.to_ne_bytes());
    let libc::user_regs_struct { regs, sp, pc, pstate } = original.0;
    put(FRAME_REGISTERS, &regs.into_iter().chain([sp, pc, pstate]).flat_map(u64::to_ne_bytes).collect::<Vec<_>>());
    let vectors = thread.register_set(libc::NT_PRFPREG)?;
    put(FRAME_VECTORS, &VECTORS_HEADER.to_ne_bytes());
    put(FRAME_VECTORS + 8, &vectors[512..520]);
    put(FRAME_VECTORS + 16, &vectors[..512]);
    if let Some((length, registers)) = scalable_registers(thread, VECTOR_SETS[0]) {
        let size = (SCALABLE_HEADER + registers.len()).next_multiple_of(16);
        frame.extend([SCALABLE_MAGIC | (size as u64) << 32, length.into()].into_iter().flat_map(u64::to_ne_bytes));
        frame.extend(registers);
    }
    // An empty record ends them.
    frame.resize(frame.len().next_multiple_of(16) + 16, 0);
    Ok(Stub {
        code: words.into_iter().flat_map(u32::to_le_bytes).collect(),
        stack_pointer: top.offset(-(frame.len() as i64)).align_down(16),
        stack: frame,
        entry: 0,
        after_job,
        restoring: after_job + 8,
    })
}

/// The call with which a stub puts its thread back.
pub const LAST_CALL_OF_STUB: SystemCall = SystemCall { number: libc::SYS_rt_sigreturn, arguments: [0; 6] };

/// The word that says where a stub goes on.
pub fn return_slot(stub: &Stub, _code: ProcessAddress) -> ProcessAddress {
    stub.stack_pointer + (FRAME_REGISTERS as u64 + 8 * 32)
}

/// A frame starts this far past a multiple of 16.
pub const SIGNAL_FRAME_PHASE: u64 = 0;
/// The offset and the value of a word that every frame has.
pub const FRAME_SIGNATURE: (usize, u64) = (FRAME_VECTORS, VECTORS_HEADER);
/// Where a frame describes the alternate stack.
pub const FRAME_STACK: usize = FRAME_STACK_FLAGS - 8;

/// The frame that `bytes` start with. Above it is a frame record that repeats two of its registers, which a copy of it
/// would lack.
pub fn signal_frame(bytes: &[u8], _: ProcessAddress) -> Option<SignalFrame> {
    let saved = |register: usize| FRAME_REGISTERS + 8 * register;
    if word_at(bytes, FRAME_VECTORS)? != VECTORS_HEADER || word_at(bytes, FRAME_LINK)? != 0 {
        return None;
    }
    let record = bytes.get(saved(29)..saved(31))?;
    let has_record = bytes.get(FRAME_VECTORS + FRAME_RECORDS_SIZE..)?.chunks_exact(16).any(|pair| pair == record);
    has_record.then(|| SignalFrame { program_counter: saved(32), stack_pointer: saved(31) })
}

/// Where to write which bytes, so that a procedure which only returns goes to `to` instead.
pub fn jump_over_empty_procedure(
    code: &[u8],
    at: ProcessAddress,
    to: ProcessAddress,
) -> Option<(ProcessAddress, Vec<u8>)> {
    let body = code.strip_prefix(&BTI_C.to_le_bytes()).unwrap_or(code);
    let place = at + (code.len() - body.len()) as u64;
    let jump = 0x1400_0000 | ((to - place) >> 2) as u32 & 0x3ff_ffff;
    body.starts_with(&RET.to_le_bytes()).then(|| (place, jump.to_le_bytes().to_vec()))
}

/// A procedure that raises a signal in its own thread, even a blocked one, with `mark` as the call's last argument.
/// It changes no register, since its callers may know that the one it replaces changes none.
pub fn raising_procedure(signal: u8, mark: u16) -> Vec<u8> {
    let set = |register: u32, value: i64| 0xd280_0000 | (value as u32) << 5 | register;
    let call = |number| vec![set(8, number), SVC];
    // x1 and x2 get the stack pointer.
    let set_mask = |how: i32| {
        [vec![set(0, how.into()), 0x9100_03e1, 0x9100_03e2, set(3, 8)], call(libc::SYS_rt_sigprocmask)].concat()
    };
    let words = [
        vec![0xa9bf_07e0, 0xa9bf_0fe2, 0xa9bf_23e5], // push x0 to x3, x5 and x8
        vec![set(0, 1 << ((signal - 1) % 16)) | u32::from((signal - 1) / 16) << 21],
        vec![0xf81f_0fe0], // push that set, which the old mask replaces
        set_mask(libc::SIG_UNBLOCK),
        call(libc::SYS_gettid),
        vec![set(1, signal.into()), set(5, mark.into())],
        call(libc::SYS_tkill),
        set_mask(libc::SIG_SETMASK),
        vec![0x9100_43ff, 0xa8c1_23e5, 0xa8c1_0fe2, 0xa8c1_07e0, RET], // drop the set; pop the rest
    ];
    words.concat().into_iter().flat_map(u32::to_le_bytes).collect()
}

/// For code that only jumps through an entry of a table: the word that points at the table, and the entry's offset.
pub fn jump_through_table(code: &[u8], at: ProcessAddress) -> Option<(ProcessAddress, u64)> {
    let body = code.strip_prefix(&BTI_C.to_le_bytes()).unwrap_or(code);
    let [page, table, entry] = body.as_chunks().0.first_chunk()?.map(u32::from_le_bytes);
    let load_offset = |word: u32| (word >> 22 == 0x3e5).then_some(u64::from(word >> 10 & 0xfff) * 8);
    let pages = i64::from(((page >> 5 << 2 | page >> 29 & 3) << 11) as i32 >> 11);
    let base = (at + (code.len() - body.len()) as u64).align_down(4096).offset(pages << 12);
    (page & 0x9f00_0000 == 0x9000_0000).then_some((base + load_offset(table)?, load_offset(entry)?))
}

/// Code for `at` that goes to `onward`, and what to write over its start so that it calls `callee` first.
pub fn detour(at: ProcessAddress, callee: ProcessAddress, onward: ProcessAddress) -> (Vec<u8>, Vec<u8>) {
    let words = [0xd503_201f_u32, 0x5800_0070, 0xd61f_0200, 0]; // nop; ldr x16, what follows; br x16
    let call = 0x9400_0000 | ((callee - at) >> 2) as u32 & 0x3ff_ffff;
    (words.into_iter().flat_map(u32::to_le_bytes).chain(onward.0.to_le_bytes()).collect(), call.to_le_bytes().to_vec())
}

/// The clock that probes read.
pub fn ticks() -> u64 {
    let ticks;
    // SAFETY: Linux lets every program read this register, and nothing else changes.
    unsafe { std::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
    ticks
}
