//! The names and numbers of Windows' interface.

pub const LIBRARY: &str = "KERNEL32.dll";
pub const FUNCTIONS: &str = "CloseHandle CreateDirectoryW CreateFileMappingW CreateFileW GetEnvironmentVariableW \
    GetFileSizeEx GetStdHandle LockFile MapViewOfFile SwitchToThread TlsAlloc VirtualAlloc VirtualProtect WriteFile";

/// Fields of the thread environment block, which GS points at.
pub mod thread {
    pub const SELF: i64 = 0x30;
    pub const PROCESS: i64 = 0x60;
    pub const LAST_ERROR: i64 = 0x68;
    pub const TLS_SLOTS: i64 = 0x1480;
    /// Further slots are reached through a pointer.
    pub const DIRECT_TLS_SLOTS: i64 = 64;
}

/// A byte of the page that the kernel shares with every process. It says whether `xsave` may be used.
pub const HAS_XSAVE: i64 = 0x7ffe_0274 + 17;
/// A view of a file starts at a multiple of this.
pub const GRANULARITY: i64 = 64 << 10;

pub const FILE_ATTRIBUTE_NORMAL: i64 = 0x80;
pub const FILE_MAP_WRITE: i64 = 2;
pub const FILE_SHARE_ALL: i64 = 7;
pub const GENERIC_READ_WRITE: i64 = 0xc000_0000;
pub const INVALID_HANDLE: i64 = -1;
pub const MEM_RESERVE_COMMIT: i64 = 0x3000;
pub const OPEN_ALWAYS: i64 = 4;
pub const PAGE_EXECUTE_READ: i64 = 0x20;
pub const PAGE_EXECUTE_READWRITE: i64 = 0x40;
pub const PAGE_READWRITE: i64 = 4;
pub const STD_ERROR_HANDLE: i64 = -12;

pub const ERROR_PATH_NOT_FOUND: i64 = 3;
pub const ERROR_LOCK_VIOLATION: i64 = 33;

/// The errors that keep a program from its counter file.
pub const ERRORS: &[(i64, &str)] = &[
    (ERROR_PATH_NOT_FOUND, "its folder cannot be made"),
    (5, "access is denied"),
    (8, "out of memory"),
    (19, "the disk is write-protected"),
    (112, "the disk is full"),
    (123, "the name is not valid"),
    (206, "the name is too long"),
];
