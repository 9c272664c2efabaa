//! Linux's system calls on each instruction set, for the target rather than for the host.

use super::{Architecture, Register, RegisterSet, SystemCallConvention, general};

static X86_64: SystemCallConvention = SystemCallConvention {
    number: Register::general(0),
    arguments: general![7, 6, 2, 10, 8, 9],
    clobbers: RegisterSet::of(&general![0, 1, 11]),
};

static AARCH64: SystemCallConvention = SystemCallConvention {
    number: Register::general(8),
    arguments: general![0, 1, 2, 3, 4, 5],
    clobbers: RegisterSet::of(&general![0]),
};

pub fn system_calls(architecture: Architecture) -> &'static SystemCallConvention {
    match architecture {
        Architecture::X86_64 => &X86_64,
        Architecture::Aarch64 => &AARCH64,
    }
}

/// A system call's number on x86-64, and on AArch64.
#[derive(Clone, Copy, Debug)]
pub struct Call(i64, i64);

impl Call {
    pub fn number(self, architecture: Architecture) -> i64 {
        match architecture {
            Architecture::X86_64 => self.0,
            Architecture::Aarch64 => self.1,
        }
    }
}

pub const READ: Call = Call(0, 63);
pub const WRITE: Call = Call(1, 64);
pub const CLOSE: Call = Call(3, 57);
pub const LSEEK: Call = Call(8, 62);
pub const MMAP: Call = Call(9, 222);
pub const MPROTECT: Call = Call(10, 226);
pub const MREMAP: Call = Call(25, 216);
pub const MUNMAP: Call = Call(11, 215);
pub const SIGPROCMASK: Call = Call(14, 135);
pub const SIGRETURN: Call = Call(15, 139);
pub const PREAD: Call = Call(17, 67);
pub const PWRITE: Call = Call(18, 68);
pub const SCHED_YIELD: Call = Call(24, 124);
pub const MADVISE: Call = Call(28, 233);
pub const GETPID: Call = Call(39, 172);
pub const EXIT: Call = Call(60, 93);
pub const EXIT_GROUP: Call = Call(231, 94);
pub const FCNTL: Call = Call(72, 25);
pub const GETCWD: Call = Call(79, 17);
pub const SIGALTSTACK: Call = Call(131, 132);
pub const FSTATFS: Call = Call(138, 44);
pub const MUNLOCK: Call = Call(150, 229);
pub const PRCTL: Call = Call(157, 167);
pub const FUTEX: Call = Call(202, 98);
pub const GET_ROBUST_LIST: Call = Call(274, 100);
pub const GETTID: Call = Call(186, 178);
pub const TKILL: Call = Call(200, 130);
pub const CLOCK_GETTIME: Call = Call(228, 113);
/// Only on x86-64.
pub const ARCH_PRCTL: Call = Call(158, -1);
pub const OPENAT: Call = Call(257, 56);
pub const MKDIRAT: Call = Call(258, 34);
pub const FALLOCATE: Call = Call(285, 47);
pub const PRLIMIT: Call = Call(302, 261);
