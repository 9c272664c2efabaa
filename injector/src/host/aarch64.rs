//! AArch64.

use regraft_ir::Architecture;

use super::{Job, SignalFrame, Stub, SystemCall, word_at};
use crate::ProcessAddress;
use crate::error::Result;
use crate::process::{self, Pid};
use crate::trace::Tracee;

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

const SVC: u32 = 0xd400_0001;
const BTI_C: u32 = 0xd503_245f;
const RET: u32 = 0xd65f_03c0;
const SYSTEM_CALL_SET: i32 = 0x404;

/// Offsets in a signal frame.
const FRAME_LINK: usize = 136;
const FRAME_STACK_FLAGS: usize = 152;
const FRAME_MASK: usize = 168;
const FRAME_REGISTERS: usize = 312;
const FRAME_VECTORS: usize = 592;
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
            .then(|| SystemCall { number: self.0.regs[8] as i64, arguments: self.system_call_arguments() })
    }

    /// Whether the kernel has yet to move the program counter back to a system call.
    pub fn will_step_back(&self) -> bool {
        false
    }

    /// Makes a call that failed with `EINTR` start again, unless a signal handler runs first. Says whether there was one.
    ///
    /// A thread that has just come back from a handler looks the same, so the call must have been seen `before` the
    /// stop, unless it is a plain wait on an epoll set that no handler can have interrupted.
    pub fn restart_failed_call(&mut self, thread: Tracee, before: Option<&SystemCall>) -> bool {
        let (instruction, number) = (self.program_counter().offset(-4), self.0.regs[8] as i64);
        let has_failed = self.result() == -i64::from(libc::EINTR)
            && number != libc::SYS_close
            && thread.peek(instruction).is_ok_and(|word| word as u32 == SVC)
            && !thread.has_signal_to_handle();
        if !has_failed {
            return false;
        }
        let (kept, rest) = (thread.latest_first_argument(), &self.system_call_arguments()[1..]);
        let seen = before.filter(|call| call.number == number && call.arguments[1..] == *rest);
        let seen = seen.map(|call| call.arguments[0]).filter(|&first| kept.is_none_or(|kept| kept == first));
        let is_plain_wait = [libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2].contains(&number) && self.0.regs[4] == 0;
        let is_unseen_wait = |&first: &u64| is_plain_wait && is_epoll_set(thread, first) && !thread.takes_signals();
        let Some(first) = seen.or_else(|| kept.filter(is_unseen_wait)) else { return false };
        (self.0.pc, self.0.regs[0]) = (instruction.0, first);
        true
    }

    /// The kernel chooses `restart_syscall` only after the stop, so nothing here can tell.
    pub fn restart_afresh_if(&mut self, _: impl FnOnce() -> bool) -> bool {
        false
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

fn is_epoll_set(thread: Tracee, descriptor: u64) -> bool {
    let link = std::fs::read_link(format!("/proc/{}/fd/{}", thread.0, descriptor as i32));
    link.is_ok_and(|link| link.as_os_str() == "anon_inode:[eventpoll]")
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

/// No jump reaches everywhere without a register, so the stub returns from a signal frame that is made for it.
pub fn stub(thread: Tracee, original: &Registers, signal_mask: u64, job: Job) -> Result<Stub> {
    const BLR_X16: u32 = 0xd63f_0200;
    const MOVE_TO_X8: u32 = 0xd280_0008;
    let words = [if job == Job::Call { BLR_X16 } else { SVC }, MOVE_TO_X8 | (libc::SYS_rt_sigreturn as u32) << 5, SVC];

    let mut frame = vec![0; FRAME_VECTORS + 528 + 16];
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
    Ok(Stub {
        code: words.into_iter().flat_map(u32::to_le_bytes).collect(),
        stack_pointer: original.stack_pointer().offset(-(frame.len() as i64)).align_down(16),
        stack: frame,
        entry: 0,
        after_job: 4,
        restoring: 12,
    })
}

/// A frame starts this far past a multiple of 16.
pub const SIGNAL_FRAME_PHASE: u64 = 0;

/// The frame that `bytes` start with. Above it is a frame record that repeats two of its registers, which a copy of it
/// would lack.
pub fn signal_frame(bytes: &[u8], _: ProcessAddress) -> Option<SignalFrame> {
    let saved = |register: usize| FRAME_REGISTERS + 8 * register;
    if word_at(bytes, FRAME_VECTORS)? != VECTORS_HEADER || word_at(bytes, FRAME_LINK)? != 0 {
        return None;
    }
    let record = bytes.get(saved(29)..saved(31))?;
    let has_record = bytes.get(FRAME_VECTORS + 4096..)?.chunks_exact(16).any(|pair| pair == record);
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
