//! Seccomp filters that cannot be read, but are the very ones that regraft runs under, as in a container.
//!
//! An equal number of filters proves nothing by itself. Both processes must have got them from one source. What they
//! allow is then found by trying each call in a child of ours.

use std::ffi::c_void;
use std::sync::Mutex;

use nix::errno::Errno;

use crate::Pid;
use crate::linux::isa::SystemCall;
use crate::linux::process::{self, Stat, Status};
use crate::linux::{kernel, threading};

/// How many filters a thread has. Before Linux 5.9 the kernel does not say, but one that may add none has only those
/// that it was started with, which count as one.
fn count(status: &Status) -> Option<i64> {
    const SYS_ADMIN: u64 = 1 << 21;
    let may_add_none = status.number("NoNewPrivs") == Some(0) && status.bits("CapBnd") & SYS_ADMIN == 0;
    status
        .number("Seccomp_filters")
        .or_else(|| status.number("Seccomp").filter(|_| may_add_none).map(|mode| mode.min(1)))
}

/// The eldest ancestor from which a thread has all its filters, and whether that was started from outside its pid
/// namespace.
fn source(mut status: Status) -> Option<(Pid, bool)> {
    let own = count(&status)?;
    loop {
        let (pid, parent) = (status.number("Tgid")? as Pid, status.number("PPid")? as Pid);
        match Status::of(parent) {
            Ok(elder) if parent != 0 && count(&elder) == Some(own) => status = elder,
            _ => return Some((pid, parent == 0)),
        }
    }
}

/// Whether a thread's filters are ours.
pub fn are_ours(thread: Pid, status: Status) -> bool {
    /// By a process, its start, and the number of its thread's filters.
    static KNOWN: Mutex<Vec<([i64; 3], bool)>> = Mutex::new(Vec::new());
    let (Some(pid), Some(filters)) = (status.number("Tgid"), count(&status)) else { return false };
    let Ok(stat) = Stat::of(pid as Pid) else { return false };
    let compare = || {
        let ours = Status::of(nix::unistd::gettid().as_raw()).ok().filter(|ours| count(ours) == Some(filters))?;
        let ((one, is_one_outer), (other, is_other_outer)) = (source(ours)?, source(status)?);
        // A container's runtime gives one filter to each process that it starts there.
        let surroundings = |pid: Pid| {
            Some((process::read(pid, "cgroup").ok()?, std::fs::read_link(format!("/proc/{pid}/ns/mnt")).ok()?))
        };
        let is_one_container = || Some(surroundings(thread)? == surroundings(std::process::id() as Pid)?);
        Some(one == other || is_one_outer && is_other_outer && is_one_container()?)
    };
    remembered(&KNOWN, [pid, stat.started() as i64, filters], || compare() == Some(true))
}

/// Whether our own filters let a process live that makes this call.
pub fn spare(call: &SystemCall) -> bool {
    static KNOWN: Mutex<Vec<(SystemCall, bool)>> = Mutex::new(Vec::new());
    remembered(&KNOWN, *call, || survives_in_child(call))
}

fn remembered<K: PartialEq>(known: &Mutex<Vec<(K, bool)>>, key: K, find_out: impl FnOnce() -> bool) -> bool {
    let mut known = threading::lock(known);
    let earlier = known.iter().find(|(other, _)| *other == key).map(|&(_, answer)| answer);
    let answer = earlier.unwrap_or_else(find_out);
    known.extend(earlier.is_none().then_some((key, answer)));
    answer
}

fn survives_in_child(call: &SystemCall) -> bool {
    // Before Linux 5.16, a process that a filter kills takes along all that share its memory.
    let sharing = if kernel::is_at_least(5, 16) { libc::CLONE_VM | libc::CLONE_FILES } else { 0 };
    let (mut stack, mut status) = (vec![0u128; 4096], -1);
    // SAFETY: the child has its own stack and makes only system calls, and this thread waits until it has ended. It
    // sends no signal then, so nobody else waits for it.
    unsafe {
        let (top, argument) = (stack.as_mut_ptr_range().end.cast(), std::ptr::from_ref(call).cast_mut().cast());
        let child = libc::clone(attempt, top, sharing | libc::CLONE_VFORK | libc::CLONE_UNTRACED, argument);
        while child > 0 && libc::waitpid(child, &raw mut status, libc::__WALL) < 0 && Errno::last() == Errno::EINTR {}
    }
    status == 0
}

/// Makes a call under one more filter, which fails it. So it has no effect, but a harsher verdict still prevails.
extern "C" fn attempt(call: *mut c_void) -> i32 {
    use libc::*;
    // SAFETY: it is the argument that `survives_in_child` gave.
    let SystemCall { number, arguments: [a, b, c, d, e, f] } = unsafe { *call.cast::<SystemCall>() };
    // With nothing to restart, that call fails in the same way. Letting it through shows a filter that fails it too.
    let verdict = if number == SYS_restart_syscall { SECCOMP_RET_ALLOW } else { SECCOMP_RET_ERRNO | EINTR as u32 };
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, SYS_exit as u32),
        step(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW),
        step(BPF_RET | BPF_K, 0, verdict),
    ];
    let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // A limit of 1 also keeps a dump from a program that collects them.
    let (all_signals, no_dump) = (u64::MAX, rlimit { rlim_cur: 1, rlim_max: 1 });
    // SAFETY: the pointers are to the locals above, and the last call is made only once the filter stops it.
    let has_survived = unsafe {
        syscall(SYS_rt_sigprocmask, SIG_SETMASK, &raw const all_signals, 0usize, size_of_val(&all_signals));
        syscall(SYS_prlimit64, 0, RLIMIT_CORE, &raw const no_dump, 0usize);
        prctl(PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize) == 0
            && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER as usize, &raw const filter) == 0
            && (number == SYS_exit || syscall(number, a, b, c, d, e, f) == -1 && Errno::last() == Errno::EINTR)
    };
    i32::from(!has_survived)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_gives_a_count_only_for_a_process_that_can_add_no_filter() {
        let count_of = |rest: &str| count(&Status(format!("Seccomp:\t2\n{rest}")));
        let in_container = "NoNewPrivs:\t0\nCapBnd:\t00000000a80425fb\n";
        assert_eq!(count_of(in_container), Some(1));
        assert_eq!(count_of(&format!("{in_container}Seccomp_filters:\t3\n")), Some(3));
        assert_eq!(count_of("NoNewPrivs:\t1\nCapBnd:\t00000000a80425fb\n"), None);
        assert_eq!(count_of("NoNewPrivs:\t0\nCapBnd:\t000001ffffffffff\n"), None);
    }
}
