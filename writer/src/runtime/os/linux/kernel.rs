//! The numbers of Linux's interface, for the target rather than for the host.

use regraft_ir::Architecture;

/// The kernel maps nothing this close below the top of the initial stack.
pub const INITIAL_STACK: i64 = 120 << 20;

pub const AT_FDCWD: i64 = -100;
pub const AT_SECURE: i64 = 23;
pub const AT_RANDOM: i64 = 25;
pub const AT_HWCAP2: i64 = 26;
pub const AT_SYSINFO_EHDR: i64 = 33;
pub const HWCAP2_FSGSBASE: i64 = 1 << 1;
pub const FUTEX_WAIT_PRIVATE: i64 = 128;
pub const FUTEX_TID_MASK: i64 = 0x3fff_ffff;
pub const PR_GET_DUMPABLE: i64 = 3;
pub const ARCH_SET_GS: i64 = 0x1001;
pub const F_OFD_SETLKW: i64 = 38;
pub const CLOCK_MONOTONIC: i64 = 1;
pub const F_RDLCK: i64 = 0;
pub const MADV_WIPEONFORK: i64 = 18;
pub const MAP_SHARED: i64 = 0x1;
pub const MAP_PRIVATE_ANONYMOUS: i64 = 0x22;
pub const MAP_FIXED: i64 = 0x10;
pub const O_RDWR: i64 = 0o2;
pub const O_CREAT: i64 = 0o100;
pub const O_NONBLOCK: i64 = 0o4000;
pub const O_CLOEXEC: i64 = 0o2000000;
pub const O_PATH: i64 = 0o10000000;
pub const MREMAP_MAYMOVE: i64 = 0x1;
pub const PROT_READ_EXECUTE: i64 = 0x5;
pub const PROT_ALL: i64 = 0x7;
pub const PROT_READ_WRITE: i64 = 0x3;
pub const RLIMIT_FSIZE: i64 = 1;
pub const RLIMIT_AS: i64 = 9;
pub const SEEK_END: i64 = 2;
pub const SIG_SETMASK: i64 = 2;

/// `O_DIRECTORY` and `O_NOFOLLOW`.
pub fn open_flags(architecture: Architecture) -> [i64; 2] {
    match architecture {
        Architecture::X86_64 => [0o200000, 0o400000],
        Architecture::Aarch64 => [0o40000, 0o100000],
    }
}

pub const ENOENT: i64 = 2;
pub const EINTR: i64 = 4;
pub const ENOMEM: i64 = 12;
pub const EFBIG: i64 = 27;
pub const ENOSPC: i64 = 28;
pub const EOPNOTSUPP: i64 = 95;
pub const ETIMEDOUT: i64 = 110;

/// Causes that are no error of the kernel's.
pub const NO_FIXED_FOLDER: i64 = 4000;
pub const NOT_ATOMIC: i64 = 4001;

/// The errors that keep a program from its counter file.
pub const ERRORS: &[(i64, &str)] = &[
    (1, "operation not permitted"),
    (ENOENT, "no such file or directory"),
    (ENOMEM, "out of memory"),
    (13, "permission denied"),
    (20, "not a directory, or a link that a set-uid program will not follow"),
    (24, "too many open files"),
    (EFBIG, "file too large"),
    (ENOSPC, "no space left on device"),
    (30, "read-only file system"),
    (36, "file name too long"),
    (38, "a system call is missing or filtered out"),
    (40, "it is a symbolic link"),
    (122, "disk quota exceeded"),
    (NO_FIXED_FOLDER, "a set-uid program records only in a folder that --data gave when it was rewritten"),
    (NOT_ATOMIC, "its threads cannot have counters of their own here; rewrite it with --atomic-counters"),
];

/// The fields of ELF's file header, section headers and symbols.
pub mod elf {
    pub const SECTIONS: i64 = 40;
    pub const SECTION_COUNT: i64 = 60;
    pub const SECTION_SIZE: i64 = 64;
    pub const KIND: i64 = 4;
    pub const ADDRESS: i64 = 16;
    pub const OFFSET: i64 = 24;
    pub const SIZE: i64 = 32;
    pub const LINK: i64 = 40;
    pub const DYNAMIC_SYMBOLS: i64 = 11;
    pub const SYMBOL_SIZE: i64 = 24;
    pub const VALUE: i64 = 8;
}
