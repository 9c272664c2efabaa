//! The stub of a borrowed thread on x86-64, and the kernel's signal frames.
//!
//! A stub is the thread's signal mask, the job, a call that restores the mask, and a load of each register.

use super::code::{jump_through_next_word, load, push};
use super::registers::RESTART_FROM_BLOCK;
use crate::ProcessAddress;
use crate::error::Result;
use crate::linux::isa::assembly::assemble;
use crate::linux::isa::{Job, Registers, SYSTEM_CALL, SignalFrame, Stub, SystemCall, VECTOR_SETS, word_at};
use crate::linux::trace::Tracee;

/// Where a stub's job starts.
pub const STUB_ENTRY: u64 = 8;
const USER_CODE_SEGMENT: u64 = 0x33;
const RED_ZONE: i64 = 128;
/// The parts of XSAVE's area that a procedure may change, from x87 to AVX-512, and where they end.
const RESTORED_STATE: u8 = 0xe7;
const RESTORED_STATE_SIZE: usize = 2688;

/// Defines the start of a stub, up to the call that restores the mask.
macro_rules! job {
    ($name:ident = [$($line:expr),*] $($constants:tt)*) => {
        assemble!(fn $name = [
            ".quad 0", $($line,)*
            "mov edi, {how}", "lea rsi, [rip + 98b]", "xor edx, edx", "mov r10d, 8", "mov eax, {set_mask}", "syscall",
        ], how = libc::SIG_SETMASK, set_mask = libc::SYS_rt_sigprocmask $($constants)*);
    };
}
job!(system_call_job = ["syscall"]);
job!(transfer_job = ["syscall", "test rax, rax", "js 2f", "add [rsp], rax", "2:"]);
job!(
    call_with_fxsave = ["call r11", "mov r9, rax", "fxrstor64 [rsp]", "xor esi, esi", "mov eax, {munmap}", "syscall"],
    munmap = libc::SYS_munmap
);
job!(
    call_with_xsave = [
        "call r11",
        "mov r9, rax",
        "mov eax, {parts}",
        "xor edx, edx",
        "xrstor64 [rsp]",
        "xor esi, esi",
        "mov eax, {munmap}",
        "syscall"
    ],
    parts = RESTORED_STATE,
    munmap = libc::SYS_munmap
);
assemble!(fn pop_flags = ["popfq"]);
assemble!(fn pop_result = ["pop rax"]);

/// A system call changes no vector register, so only a call's stub restores those. Its stack is below `top`.
pub fn stub(thread: Tracee, original: &Registers, signal_mask: u64, job: Job, top: ProcessAddress) -> Result<Stub> {
    let mut old = original.0;
    if let Some(call) = original.interrupted_call(|_| None) {
        old.rax = if original.result() == RESTART_FROM_BLOCK { libc::SYS_restart_syscall } else { call.number } as u64;
        old.rip -= SYSTEM_CALL.len() as u64;
    }
    let (start, stack) = match job {
        Job::SystemCall => (system_call_job(), Vec::new()),
        Job::Transfer => (transfer_job(), old.rax.to_le_bytes().to_vec()),
        Job::Call => match thread.register_set(VECTOR_SETS[0]) {
            Ok(state) => (call_with_xsave(), state[..state.len().min(RESTORED_STATE_SIZE)].to_vec()),
            Err(_) => (call_with_fxsave(), thread.register_set(VECTOR_SETS[1])?),
        },
    };
    let mut code =
        [&signal_mask.to_le_bytes(), &start[STUB_ENTRY as usize..], &push(old.eflags as u32), pop_flags()].concat();
    let low = [old.rax, old.rcx, old.rdx, old.rbx, old.rsp, old.rbp, old.rsi, old.rdi];
    let high = [old.r8, old.r9, old.r10, old.r11, old.r12, old.r13, old.r14, old.r15];
    code.extend(if job == Job::Transfer { pop_result().to_vec() } else { load(0, old.rax) });
    for (number, value) in (0..).zip(low.into_iter().chain(high)).skip(1) {
        code.extend(load(number, value));
    }
    code.extend(jump_through_next_word().iter().chain(&old.rip.to_le_bytes()));
    let stack_pointer = top.offset(-RED_ZONE - stack.len() as i64).align_down(64);
    Ok(Stub { code, stack, stack_pointer })
}

/// The call with which a stub puts its thread back.
pub const LAST_CALL_OF_STUB: SystemCall =
    SystemCall { number: libc::SYS_rt_sigprocmask, arguments: [libc::SIG_SETMASK as u64, 8, 0, 8, 0, 0] };

/// The word that says where a stub goes on, if its code is at `code`.
pub fn return_slot(stub: &Stub, code: ProcessAddress) -> ProcessAddress {
    code + (stub.code.len() as u64 - 8)
}

const fn saved(register: i32) -> usize {
    48 + 8 * register as usize
}

pub const SIGNAL_FRAME: SignalFrame = SignalFrame {
    phase: 8,
    signature: (saved(libc::REG_CSGSFS), 0x2b << 48 | USER_CODE_SEGMENT),
    alternate_stack: 24,
    program_counter: saved(libc::REG_RIP),
    stack_pointer: saved(libc::REG_RSP),
};

/// Whether `bytes`, which are at `address`, start with a frame. It points at the vector registers just above itself,
/// which a copy of it would not.
pub fn is_signal_frame(bytes: &[u8], address: ProcessAddress) -> bool {
    word_at(bytes, saved(libc::REG_CR2 + 1)).is_some_and(|it| (440..=520).contains(&it.wrapping_sub(address.0)))
        && word_at(bytes, saved(libc::REG_CSGSFS)).is_some_and(|segments| segments & 0xffff == USER_CODE_SEGMENT)
        && word_at(bytes, 16) == Some(0)
}
