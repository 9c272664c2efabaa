//! What a probe's own machinery asks of the processor and the kernel, without a C library.

use std::arch::asm;

crate::setting!(pub static IS_WINDOWS: bool);
crate::setting!(pub static HAS_THREAD_POINTER: bool);
// A seccomp filter may kill the program for any call that it does not make itself.
crate::setting!(pub static MAY_FILTER_CALLS: bool);
// The process's `AT_HWCAP2`, or 0 if that is not known.
crate::setting!(pub static CAPABILITIES_2: u64);

/// Never 0. Probes may not use thread-local storage, and the inversion shows the engine that this read is no such use.
///
/// # Safety
/// On x86-64 the thread must have a base in FS.
#[inline(always)]
pub unsafe fn inverted_thread_pointer() -> usize {
    let pointer;
    // SAFETY: the word at a thread's base holds that base, and the register is always readable.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {0}, fs:[0]", "not {0}", out(reg) pointer, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {0}, tpidr_el0", "mvn {0}, {0}", out(reg) pointer, options(nostack, nomem, preserves_flags));
    }
    pointer
}

/// A static program runs some code before it has one.
#[inline(always)]
pub fn has_thread_pointer() -> bool {
    #[cfg(target_arch = "x86_64")]
    if !IS_WINDOWS.get() && !HAS_THREAD_POINTER.get() {
        const ARCH_GET_FS: usize = 0x1003;
        const HWCAP2_FSGSBASE: u64 = 1 << 1;
        let mut base = 0usize;
        if CAPABILITIES_2.get() & HWCAP2_FSGSBASE != 0 {
            // SAFETY: the kernel has said that it allows the instruction, which only copies a register.
            unsafe { asm!("rdfsbase {0}", out(reg) base, options(nostack, nomem, preserves_flags)) };
        } else {
            // SAFETY: the call writes one word.
            unsafe { system_call(libc::SYS_arch_prctl, ARCH_GET_FS, &raw mut base as usize, 0) };
        }
        return base != 0;
    }
    true
}

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only copies a register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {0}, rsp", out(reg) pointer, options(nostack, nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mov {0}, sp", out(reg) pointer, options(nostack, nomem, preserves_flags));
    }
    pointer
}

#[inline(always)]
pub fn may_be_on_signal_stack() -> bool {
    if MAY_FILTER_CALLS.get() {
        return true;
    }
    let mut stack = std::mem::MaybeUninit::<libc::stack_t>::uninit();
    // SAFETY: the call fills in the structure if it succeeds.
    unsafe {
        !IS_WINDOWS.get()
            && system_call(libc::SYS_sigaltstack, 0, stack.as_mut_ptr() as usize, 0) == 0
            && (*stack.as_ptr()).ss_flags & libc::SS_ONSTACK != 0
    }
}

/// Under a filter, all threads without a thread pointer count as one.
#[inline(always)]
pub fn thread_id() -> usize {
    if MAY_FILTER_CALLS.get() {
        return 1;
    }
    // SAFETY: the call has no arguments.
    unsafe { system_call(libc::SYS_gettid, 0, 0, 0) }
}

#[inline(always)]
pub fn write_to_standard_error(text: &str) {
    if !IS_WINDOWS.get() && !MAY_FILTER_CALLS.get() {
        // SAFETY: the call reads the text.
        unsafe { system_call(libc::SYS_write, 2, text.as_ptr() as usize, text.len()) };
    }
}

/// Leaves `errno` alone.
#[inline(always)]
unsafe fn system_call(number: libc::c_long, first: usize, second: usize, third: usize) -> usize {
    let result;
    // SAFETY: these are the registers that the kernel uses; the caller vouches for the call.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inout("rax") number as usize => result, in("rdi") first, in("rsi") second, in("rdx") third,
            out("rcx") _, out("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inout("x0") first => result, in("x1") second, in("x2") third, options(nostack));
    }
    result
}
