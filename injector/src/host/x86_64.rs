//! x86-64.

use std::sync::LazyLock;

use regraft_ir::Architecture;

use super::{Job, SignalFrame, Stub, SystemCall, word_at};
use crate::ProcessAddress;
use crate::error::Result;
use crate::memory::Memory;
use crate::process::{Pid, Status};
use crate::trace::{Tracee, time_out};

pub const ARCHITECTURE: Architecture = Architecture::X86_64;
pub const AUDIT_ARCHITECTURE: u32 = 0xc000_003e;
pub const SYSTEM_CALL: &[u8] = &[0x0f, 0x05];
/// How far a direct jump reaches, less a margin.
pub const REACH: u64 = (2 << 30) - (1 << 16);
/// The register sets beside the general one. The first that exists holds the others: XSAVE, then FXSAVE.
pub const VECTOR_SETS: [i32; 2] = [0x202, libc::NT_PRFPREG];
/// Whether the kernel forgets a system call's first argument and its way of restarting before a thread stops.
pub const FORGETS_SYSTEM_CALLS: bool = false;
/// The calls of this instruction set alone in which a program waits for something to do.
pub const OWN_WAITS: &[i64] = &[libc::SYS_epoll_wait, libc::SYS_poll, libc::SYS_select, libc::SYS_pause];
/// Calls that not every instruction set has, or that the `libc` crate does not name for each.
pub const EPOLL_WAIT: Option<i64> = Some(libc::SYS_epoll_wait);
pub const POLL: Option<i64> = Some(libc::SYS_poll);
pub const IO_PGETEVENTS: i64 = 333;
pub const SENDFILE: i64 = libc::SYS_sendfile;

/// The results with which the kernel reminds itself to issue a call again.
const RESTART: std::ops::RangeInclusive<i64> = -514..=-512;
const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_FROM_BLOCK: i64 = -516;

const USER_CODE_SEGMENT: u64 = 0x33;
const DIRECTION_FLAG: u64 = 1 << 10;
/// `endbr64`.
const BRANCH_TARGET: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const RED_ZONE: i64 = 128;
/// The parts of XSAVE's area that a procedure may change, from x87 to AVX-512, and where they end.
const RESTORED_STATE: u8 = 0xe7;
const RESTORED_STATE_SIZE: usize = 2688;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Registers(pub libc::user_regs_struct);

impl Registers {
    pub fn program_counter(&self) -> ProcessAddress {
        ProcessAddress(self.0.rip)
    }

    pub fn set_program_counter(&mut self, address: ProcessAddress) {
        self.0.rip = address.0;
    }

    pub fn stack_pointer(&self) -> ProcessAddress {
        ProcessAddress(self.0.rsp)
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.0.rax = result as u64;
    }

    /// That of the system call which the thread is in, or else negative.
    fn call_number(&self) -> i64 {
        (self.0.orig_rax as i32).into()
    }

    /// What a procedure returned, once the stub has begun to restore the thread.
    pub fn call_result(&self) -> u64 {
        self.0.r9
    }

    pub fn system_call_arguments(&self) -> [u64; 6] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9]
    }

    /// The call that the thread will issue again when it goes on. `code` gives the bytes at an address.
    pub fn interrupted_call(&self, _code: impl Fn(ProcessAddress) -> Option<[u8; 4]>) -> Option<SystemCall> {
        let (number, result) = (self.call_number(), self.result());
        (number >= 0 && (RESTART.contains(&result) || result == RESTART_FROM_BLOCK))
            .then(|| SystemCall { number, arguments: self.system_call_arguments() })
    }

    /// The call that the thread is on its way back from.
    pub fn finished_call(&self, _: Tracee, _before: Option<&SystemCall>) -> Option<SystemCall> {
        let number = self.call_number();
        (number >= 0).then(|| SystemCall { number, arguments: self.system_call_arguments() })
    }

    /// Makes an interrupted call return instead.
    pub fn end_call(&mut self, result: i64) {
        self.set_result(result);
    }

    /// The [mark](time_out) of an interrupted call. It is the upper half of the call's number, which the result
    /// replaces.
    pub fn mark(&self) -> Option<u32> {
        Some((self.0.orig_rax >> 32) as u32).filter(|&bits| time_out::is_mark(bits))
    }

    pub fn set_mark(&mut self, _: Tracee, mark: u32, _has_filter: bool) {
        /// Older kernels ignore that half only in some processes, and an emulated one may not at all.
        static IS_IGNORED: LazyLock<bool> = LazyLock::new(|| {
            // SAFETY: the call takes no arguments, and changes nothing.
            super::kernel_is_at_least(5, 14) && unsafe { libc::syscall(1 << 32 | libc::SYS_getpid) } > 0
        });
        if *IS_IGNORED {
            self.0.orig_rax = u64::from(mark) << 32 | self.call_number() as u64;
        }
    }

    /// The registers already say so.
    pub fn go_on_by_restart(&mut self) {}

    /// Whether the kernel has yet to move the program counter back to a system call.
    pub fn will_step_back(&self) -> bool {
        self.interrupted_call(|_| None).is_some()
    }

    /// Makes a call that failed with `EINTR` start again, unless a signal handler runs first. Says whether there was one.
    pub fn restart_failed_call(&mut self, _: Tracee, _before: Option<&SystemCall>) -> bool {
        // A descriptor is gone even if closing it was interrupted.
        let number = self.call_number();
        let has_failed = number >= 0 && number != libc::SYS_close && self.result() == -i64::from(libc::EINTR);
        if has_failed {
            self.0.rax = RESTART_UNLESS_HANDLED as u64;
        }
        has_failed
    }

    /// Makes a call that would go on through `restart_syscall` start afresh instead. Says whether it did.
    pub fn restart_afresh_if(&mut self, _: Tracee, is_wanted: impl FnOnce() -> bool) -> Result<bool> {
        let changes = self.call_number() >= 0 && self.result() == RESTART_FROM_BLOCK && is_wanted();
        if changes {
            self.0.rax = RESTART_UNLESS_HANDLED as u64;
        }
        Ok(changes)
    }

    fn at(mut self, code: ProcessAddress, stack: ProcessAddress) -> Self {
        (self.0.rip, self.0.rsp, self.0.orig_rax) = (code.0, stack.0, u64::MAX);
        self
    }

    pub fn for_system_call(self, code: ProcessAddress, stack: ProcessAddress, call: SystemCall) -> Self {
        let Self(mut new) = self.at(code, stack);
        new.rax = call.number as u64;
        [new.rdi, new.rsi, new.rdx, new.r10, new.r8, new.r9] = call.arguments;
        Self(new)
    }

    pub fn for_call(
        self,
        code: ProcessAddress,
        stack: ProcessAddress,
        callee: ProcessAddress,
        arguments: [u64; 6],
    ) -> Self {
        let Self(mut new) = self.at(code, stack);
        (new.r11, new.rax, new.eflags) = (callee.0, 0, new.eflags & !DIRECTION_FLAG);
        [new.rdi, new.rsi, new.rdx, new.rcx, new.r8, new.r9] = arguments;
        Self(new)
    }
}

/// The kernel itself ends a wait that is to start afresh, if a handler runs first.
pub fn end_wait_for_signal(_: Tracee, _: Registers) -> Result<bool> {
    Ok(false)
}

/// A system call destroys no state here.
pub fn check_borrowing(_: Tracee) -> Result<()> {
    Ok(())
}

/// Where a C library has the thread's own storage, which starts with its own address.
pub fn thread_storage(_: Tracee, registers: &Registers, memory: &Memory) -> Option<ProcessAddress> {
    Some(ProcessAddress(registers.0.fs_base)).filter(|&base| memory.word(base).is_ok_and(|word| word == base.0))
}

pub fn has_shadow_stack(thread: Pid) -> Result<bool> {
    Ok(Status::of(thread)?.text("x86_Thread_features").is_some_and(|features| features.contains("shstk")))
}

/// At a system call's entry, makes the call do nothing, and the thread go on elsewhere. A filter sees what takes its
/// place, so that is a `munmap` of no bytes.
pub fn cancel_system_call(thread: Tracee, onward: ProcessAddress) -> Result<()> {
    let mut registers = thread.registers()?;
    (registers.0.orig_rax, registers.0.rsi, registers.0.rip) = (libc::SYS_munmap as u64, 0, onward.0);
    thread.set_registers(&registers)
}

/// A system call changes no vector register, so only a call's stub restores those. Its stack is below `top`.
pub fn stub(thread: Tracee, original: &Registers, signal_mask: u64, job: Job, top: ProcessAddress) -> Result<Stub> {
    let mut old = original.0;
    if let Some(call) = original.interrupted_call(|_| None) {
        old.rax = if original.result() == RESTART_FROM_BLOCK { libc::SYS_restart_syscall } else { call.number } as u64;
        old.rip -= SYSTEM_CALL.len() as u64;
    }
    let mut code = signal_mask.to_le_bytes().to_vec();
    let (entry, mut stack) = (code.len() as u64, Vec::new());
    if job == Job::Call {
        code.extend([0x41, 0xff, 0xd3, 0x49, 0x89, 0xc1]); // call r11; mov r9, rax
        code.extend([0xb8, RESTORED_STATE, 0, 0, 0, 0x31, 0xd2]); // mov eax, the state's parts; xor edx, edx
        let whole = thread.register_set(VECTOR_SETS[0]);
        code.extend([0x48, 0x0f, 0xae, if whole.is_ok() { 0x2c } else { 0x0c }, 0x24]); // xrstor or fxrstor [rsp]
        stack = whole.or_else(|_| thread.register_set(VECTOR_SETS[1]))?;
        stack.truncate(RESTORED_STATE_SIZE);
    } else {
        code.extend(SYSTEM_CALL);
    }
    if job == Job::Transfer {
        code.extend([0x48, 0x85, 0xc0, 0x78, 4, 0x48, 0x01, 0x04, 0x24]); // test rax, rax; js on; add [rsp], rax
        stack = old.rax.to_le_bytes().to_vec();
    }
    let after_job = code.len() as u64;
    code.extend([0x48, 0x8d, 0x35]); // lea rsi, [the mask]
    code.extend((-(code.len() as i32 + 4)).to_le_bytes());
    // The registers edi, edx, r10d and eax, for `rt_sigprocmask`.
    for (opcode, value) in [(&[0xbf][..], libc::SIG_SETMASK), (&[0xba], 0), (&[0x41, 0xba], 8), (&[0xb8], 14)] {
        code.extend(opcode.iter().chain(&value.to_le_bytes()));
    }
    code.extend(SYSTEM_CALL);
    let restoring = code.len() as u64;
    code.push(0x68); // push the flags; popf
    code.extend((old.eflags as u32).to_le_bytes());
    code.push(0x9d);
    let low = [old.rax, old.rcx, old.rdx, old.rbx, old.rsp, old.rbp, old.rsi, old.rdi];
    let high = [old.r8, old.r9, old.r10, old.r11, old.r12, old.r13, old.r14, old.r15];
    for (number, value) in (0u8..).zip(low.into_iter().chain(high)) {
        if number == 0 && job == Job::Transfer {
            code.push(0x58); // pop rax
            continue;
        }
        code.extend([0x48 | number >> 3, 0xb8 | number & 7].into_iter().chain(value.to_le_bytes()));
    }
    code.extend([0xff, 0x25, 0, 0, 0, 0].into_iter().chain(old.rip.to_le_bytes())); // jmp [the next word]
    let stack_pointer = top.offset(-RED_ZONE - stack.len() as i64).align_down(64);
    Ok(Stub { code, stack, stack_pointer, entry, after_job, restoring })
}

/// The call with which a stub puts its thread back.
pub const LAST_CALL_OF_STUB: SystemCall =
    SystemCall { number: libc::SYS_rt_sigprocmask, arguments: [libc::SIG_SETMASK as u64, 8, 0, 8, 0, 0] };

/// The word that says where a stub goes on, if its code is at `code`.
pub fn return_slot(stub: &Stub, code: ProcessAddress) -> ProcessAddress {
    code + (stub.code.len() as u64 - 8)
}

/// A frame starts this far past a multiple of 16.
pub const SIGNAL_FRAME_PHASE: u64 = 8;
/// The offset and the value of a word that every frame has: the segment registers.
pub const FRAME_SIGNATURE: (usize, u64) = (48 + 8 * libc::REG_CSGSFS as usize, 0x2b << 48 | USER_CODE_SEGMENT);
/// Where a frame describes the alternate stack.
pub const FRAME_STACK: usize = 24;

/// The frame that `bytes`, which are at `address`, start with. It points at the vector registers just above itself,
/// which a copy of it would not.
pub fn signal_frame(bytes: &[u8], address: ProcessAddress) -> Option<SignalFrame> {
    let saved = |register: i32| 48 + 8 * register as usize;
    let vectors = word_at(bytes, saved(libc::REG_CR2 + 1))?.wrapping_sub(address.0);
    let is_frame = (440..=520).contains(&vectors)
        && word_at(bytes, saved(libc::REG_CSGSFS))? & 0xffff == USER_CODE_SEGMENT
        && word_at(bytes, 16)? == 0;
    is_frame.then(|| SignalFrame { program_counter: saved(libc::REG_RIP), stack_pointer: saved(libc::REG_RSP) })
}

/// Where to write which bytes, so that a procedure which only returns goes to `to` instead.
pub fn jump_over_empty_procedure(
    code: &[u8],
    at: ProcessAddress,
    to: ProcessAddress,
) -> Option<(ProcessAddress, Vec<u8>)> {
    let body = code.strip_prefix(&BRANCH_TARGET).unwrap_or(code);
    let is_padded = matches!(
        body,
        [0xc3, 0x66, 0x66 | 0x2e | 0x0f, ..] | [0xc3, 0x0f, 0x1f, 0x40..=0xff, ..] | [0xc3, 0xcc, 0xcc, 0xcc, 0xcc, ..]
    );
    let place = at + (code.len() - body.len()) as u64;
    is_padded.then(|| (place, [0xe9].into_iter().chain(((to - (place + 5)) as u32).to_le_bytes()).collect()))
}

/// A procedure that raises a signal in its own thread, even a blocked one, with `mark` as the call's last argument.
/// It changes no register but the flags, since its callers may know that the one it replaces changes none.
pub fn raising_procedure(signal: u8, mark: u16) -> Vec<u8> {
    let set = |register: &[u8], value: i64| [register, &(value as u32).to_le_bytes()].concat();
    let call = |number| [&set(&[0xb8], number)[..], SYSTEM_CALL].concat(); // mov eax, number
    let set_mask = |how: i32| {
        [set(&[0xbf], how.into()), vec![0x48, 0x89, 0xe6, 0x48, 0x89, 0xe2], call(libc::SYS_rt_sigprocmask)].concat()
    };
    [
        vec![0x50, 0x51, 0x52, 0x56, 0x57, 0x41, 0x51, 0x41, 0x52, 0x41, 0x53], // push rax, rcx, rdx, rsi, rdi, r9 to r11
        set(&[0x68], 1 << (signal - 1)), // push the set, which the old mask replaces
        set(&[0x41, 0xba], 8),           // mov r10d, its size
        set_mask(libc::SIG_UNBLOCK),
        call(libc::SYS_gettid),
        [vec![0x89, 0xc7], set(&[0xbe], signal.into()), set(&[0x41, 0xb9], mark.into())].concat(), // edi, esi, r9d
        call(libc::SYS_tkill),
        set_mask(libc::SIG_SETMASK),
        vec![0x58, 0x41, 0x5b, 0x41, 0x5a, 0x41, 0x59, 0x5f, 0x5e, 0x5a, 0x59, 0x58, 0xc3], // pop all; ret
    ]
    .concat()
}

/// For code that only jumps through an entry of a table: the word that points at the table, and the entry's offset.
pub fn jump_through_table(code: &[u8], at: ProcessAddress) -> Option<(ProcessAddress, u64)> {
    let body = code.strip_prefix(&BRANCH_TARGET).unwrap_or(code);
    // mov rax, [rip + table]; jmp [rax + offset]
    let &[0x48, 0x8b, 0x05, a, b, c, d, 0xff, 0xa0, e, f, g, h, ..] = body else { return None };
    let next = at + (code.len() - body.len() + 7) as u64;
    Some((next.offset(i32::from_le_bytes([a, b, c, d]).into()), u32::from_le_bytes([e, f, g, h]).into()))
}

/// Code for `at` that goes to `onward`, and what to write over its start so that it calls `callee` first.
pub fn detour(at: ProcessAddress, callee: ProcessAddress, onward: ProcessAddress) -> (Vec<u8>, Vec<u8>) {
    let code = [&[0x0f, 0x1f, 0x44, 0, 0, 0xff, 0x25, 0, 0, 0, 0][..], &onward.0.to_le_bytes()].concat(); // nop; jmp [next]
    (code, [0xe8].into_iter().chain(((callee - (at + 5)) as u32).to_le_bytes()).collect())
}

/// The clock that probes read.
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it changes nothing.
    unsafe { std::arch::x86_64::_rdtsc() }
}
