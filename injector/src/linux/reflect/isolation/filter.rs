//! The system calls that a running copy may make. All others go to its supervisor.

use std::os::fd::OwnedFd;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use syscalls::Sysno;

use crate::error::{Context, Result};
use crate::linux::isa::AUDIT_ARCHITECTURE;
use crate::linux::reflect::copy_thread::CopyThread;
use crate::linux::trace::RemoteCalls;

/// These reach only the copy's own memory, descriptors and namespaces, or only read.
const ALLOWED: &str = "\
    brk mmap munmap mremap mprotect madvise mincore msync mlock mlock2 mlockall munlock munlockall mseal membarrier \
    mbind get_mempolicy set_mempolicy pkey_alloc pkey_free pkey_mprotect map_shadow_stack memfd_create \
    process_vm_readv \
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek ftruncate fallocate sendfile \
    splice tee vmsplice copy_file_range fadvise64 readahead close close_range dup dup2 dup3 pipe pipe2 \
    io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents \
    stat lstat fstat newfstatat fstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat getdents \
    getdents64 getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr getcwd chdir fchdir umask \
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd \
    eventfd2 signalfd signalfd4 timerfd_create timerfd_settime timerfd_gettime inotify_init inotify_init1 \
    inotify_add_watch inotify_rm_watch \
    accept accept4 listen shutdown recvfrom recvmsg recvmmsg sendmsg sendmmsg getsockname getpeername getsockopt \
    setsockopt \
    clone clone3 fork vfork execve execveat exit exit_group wait4 waitid set_tid_address set_robust_list \
    get_robust_list rseq futex futex_waitv futex_wait futex_wake futex_requeue arch_prctl prctl personality \
    sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam sched_getscheduler \
    sched_setscheduler sched_getattr sched_setattr sched_get_priority_max sched_get_priority_min \
    sched_rr_get_interval getpriority setpriority ioprio_get getcpu \
    getpid getppid gettid getpgid getpgrp getsid setpgid setsid getuid geteuid getresuid getgid getegid getresgid \
    getgroups setuid setreuid setresuid setfsuid setgid setregid setresgid setfsgid setgroups capget capset \
    getrlimit setrlimit prlimit64 getrusage times sysinfo uname getrandom seccomp \
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait rt_sigqueueinfo \
    rt_tgsigqueueinfo sigaltstack kill tkill tgkill pidfd_open pidfd_send_signal pause restart_syscall \
    time gettimeofday clock_gettime clock_getres nanosleep clock_nanosleep alarm getitimer setitimer timer_create \
    timer_settime timer_gettime timer_getoverrun timer_delete \
    shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl";

/// These succeed at once, since no file that the copy writes is on a disk.
const SKIPPED: &str = "fsync fdatasync sync syncfs sync_file_range";

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const ASK: u32 = libc::SECCOMP_RET_USER_NOTIF;

/// Puts the filter on all threads of a copy, and gives the descriptor on which the other calls arrive.
pub fn install(copy: &CopyThread) -> Result<OwnedFd> {
    let program = program();
    let header = copy.put_words(&[program.len() as u64, copy.put_words(&program)?])?;
    copy.call(libc::SYS_prctl, &[libc::PR_SET_NO_NEW_PRIVS as u64, 1])?;
    let all_threads = libc::SECCOMP_FILTER_FLAG_TSYNC | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
    let arguments =
        [libc::SECCOMP_SET_MODE_FILTER.into(), libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | all_threads, header];
    copy.take(copy.try_call(libc::SYS_seccomp, &arguments)?.context("cannot filter the copy's system calls")?)
}

fn program() -> Vec<u64> {
    const NUMBER: u32 = 0;
    const ARCHITECTURE: u32 = 4;
    let argument = |index: u32| load(16 + 8 * index);
    let any_of = |values: &[i32], verdict| {
        Vec::from_iter(values.iter().map(|&value| when(value as u32, vec![give(verdict)]))).concat()
    };
    let id = |name: &str| name.parse::<Sysno>().ok().map(|call| call.id());
    let named = |names: &str, verdict| any_of(&Vec::from_iter(names.split_whitespace().filter_map(id)), verdict);
    let call = |number: i64, parts: &[Vec<u64>]| when(number as u32, parts.concat());

    let locks = [libc::F_SETLK, libc::F_SETLKW, libc::F_OFD_SETLK, libc::F_OFD_SETLKW, libc::F_SETLEASE];
    let on_descriptors = [libc::FIONREAD, libc::FIONBIO, libc::FIOASYNC, libc::FIOCLEX, libc::FIONCLEX];
    let on_terminals = [libc::TCGETS, libc::TIOCGWINSZ, libc::TIOCOUTQ];
    let requests = Vec::from_iter(on_descriptors.iter().chain(&on_terminals).map(|&it| it as i32));
    // A Unix datagram socket could send to any path, and some other families ignore the network namespace.
    let connected = [argument(1), instruction(BPF_ALU | BPF_AND, 0, 0xf)].into_iter();
    let connected = connected.chain(any_of(&[libc::SOCK_STREAM, libc::SOCK_SEQPACKET], ALLOW)).collect();
    let families = any_of(&[libc::AF_INET, libc::AF_INET6], ALLOW);
    let socket = [vec![argument(0)], families, when(libc::AF_UNIX as u32, connected), vec![give(ASK)]];
    let ours = [
        vec![load(NUMBER)],
        named(ALLOWED, ALLOW),
        // A tracer cancels a call by giving it this number.
        any_of(&[-1], ALLOW),
        named(SKIPPED, libc::SECCOMP_RET_ERRNO),
        call(libc::SYS_fcntl, &[vec![argument(1)], any_of(&locks, ASK), vec![give(ALLOW)]]),
        call(libc::SYS_ioctl, &[vec![argument(1)], any_of(&requests, ALLOW), vec![give(ASK)]]),
        // By the length of its address.
        call(libc::SYS_sendto, &[vec![argument(5)], any_of(&[0], ALLOW), vec![give(ASK)]]),
        call(libc::SYS_socket, &socket),
        call(libc::SYS_socketpair, &socket),
        vec![give(ASK)],
    ];
    let others = give(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    let unless_ours = [load(ARCHITECTURE), instruction(BPF_JMP | BPF_JEQ, 0, AUDIT_ARCHITECTURE) | 1 << 16, others];
    [&unless_ours[..], &ours.concat()].concat()
}

/// A `sock_filter`, which skips some instructions if its test fails.
fn instruction(code: u32, skips: u8, value: u32) -> u64 {
    u64::from(code) | u64::from(skips) << 24 | u64::from(value) << 32
}

fn load(offset: u32) -> u64 {
    instruction(BPF_LD | BPF_W | BPF_ABS, 0, offset)
}

fn give(verdict: u32) -> u64 {
    instruction(BPF_RET, 0, verdict)
}

/// Runs `body` if the value that was last loaded is this one.
fn when(value: u32, mut body: Vec<u64>) -> Vec<u64> {
    body.insert(0, instruction(BPF_JMP | BPF_JEQ, body.len().try_into().expect("each case is short"), value));
    body
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_call_exists_on_some_instruction_set() {
        let exists = |name: &str| {
            name.parse::<syscalls::x86_64::Sysno>().is_ok() || name.parse::<syscalls::aarch64::Sysno>().is_ok()
        };
        let unknown: Vec<_> =
            ALLOWED.split_whitespace().chain(SKIPPED.split(' ')).filter(|name| !exists(name)).collect();
        assert_eq!(unknown, [""; 0]);
    }
}
