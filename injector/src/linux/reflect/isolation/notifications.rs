//! Answering the system calls that a copy may not make, so that it keeps running.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::socket::{SockaddrLike, SockaddrStorage};

use crate::linux::isa::SystemCall;
use crate::linux::memory::Memory;
use crate::linux::reflect::descriptors::HARMLESS_DEVICES;
use crate::linux::reflect::private_files;
use crate::linux::reflect::regions::read_leniently;
use crate::{Pid, ProcessAddress};

/// Calls that would change the file system, by the place of their path among the arguments.
const CHANGES: [&str; 2] = [
    "unlink rename mkdir rmdir link symlink mknod truncate chmod chown lchown utime utimes setxattr lsetxattr \
     removexattr lremovexattr",
    "unlinkat renameat renameat2 mkdirat linkat mknodat fchmodat fchmodat2 fchownat utimensat futimesat",
];
/// Those that would change an open file.
const CHANGES_BY_DESCRIPTOR: &str = "fchmod fchown fsetxattr fremovexattr";

enum Answer {
    /// The kernel makes the call.
    Proceed,
    Pretend,
    Fail(Errno),
    /// With the flags that it was to be opened with.
    Give(File, i32),
}

struct Call {
    thread: Pid,
    name: &'static str,
    arguments: [u64; 6],
}

/// Answers the call that waits on `listener`. If that is a denial, it gives the call's name and what it was for.
pub fn answer_next(listener: BorrowedFd<'_>) -> Option<(&'static str, String)> {
    // SAFETY: the structure is plain integers, and the request writes one.
    let notice = unsafe {
        let mut notice: libc::seccomp_notif = std::mem::zeroed();
        Errno::result(libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notice)).ok()?;
        notice
    };
    let name = SystemCall::new(notice.data.nr.into(), &[]).name();
    let (answer, subject) = Call { thread: notice.pid as Pid, name, arguments: notice.data.args }.decide();
    send(listener, notice.id, answer);
    subject.map(|subject| (name, subject))
}

/// A failure means that the thread has been interrupted, or has ended.
fn send(listener: BorrowedFd<'_>, id: u64, answer: Answer) {
    let mut response = libc::seccomp_notif_resp { id, val: 0, error: 0, flags: 0 };
    match answer {
        Answer::Proceed => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        Answer::Pretend => {}
        Answer::Fail(errno) => response.error = -(errno as i32),
        Answer::Give(file, flags) => {
            let (srcfd, newfd_flags) = (file.as_raw_fd() as u32, (flags & libc::O_CLOEXEC) as u32);
            let gift = libc::seccomp_notif_addfd { id, flags: 0, srcfd, newfd: 0, newfd_flags };
            // SAFETY: the request reads that structure.
            let added = unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const gift) };
            match Errno::result(added) {
                Ok(number) => response.val = number.into(),
                Err(errno) => response.error = -(errno as i32),
            }
        }
    }
    // SAFETY: the request reads that structure.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
}

impl Call {
    fn decide(&self) -> (Answer, Option<String>) {
        let [first, second, third, ..] = self.arguments;
        let is_among = |names: &str| names.split_whitespace().any(|name| name == self.name);
        let shown = |path: PathBuf| path.display().to_string();
        let descriptor = || fs::read_link(self.own(&format!("fd/{}", first as i32))).map(shown).unwrap_or_default();
        let (answer, subject) = match self.name {
            "open" => return self.open(libc::AT_FDCWD, first, second as i32),
            "creat" => return self.open(libc::AT_FDCWD, first, libc::O_WRONLY | libc::O_CREAT),
            "openat" => return self.open(first as i32, second, third as i32),
            // Programs fall back on older calls.
            "openat2" | "io_uring_setup" | "an unknown system call" => (Answer::Fail(Errno::ENOSYS), String::new()),
            "flock" | "fcntl" => (Answer::Pretend, descriptor()),
            "ioctl" => (Answer::Fail(Errno::ENOTTY), descriptor()),
            "connect" => (Answer::Fail(Errno::ECONNREFUSED), self.address(1)),
            "sendto" => (Answer::Fail(Errno::ENETUNREACH), self.address(4)),
            "bind" => (Answer::Fail(Errno::EACCES), self.address(1)),
            // It may be a scratch file, which is in no folder.
            "unlink" if self.look_up(libc::AT_FDCWD, &self.path(first)).is_empty() => return (Answer::Pretend, None),
            "unlinkat" if self.look_up(first as i32, &self.path(second)).is_empty() => return (Answer::Pretend, None),
            _ if is_among(CHANGES_BY_DESCRIPTOR) => (Answer::Fail(Errno::EROFS), descriptor()),
            "symlinkat" => (Answer::Fail(Errno::EROFS), shown(self.path(third))),
            _ => match CHANGES.into_iter().position(is_among) {
                Some(place) => (Answer::Fail(Errno::EROFS), shown(self.path(self.arguments[place]))),
                None => (Answer::Fail(Errno::EPERM), String::new()),
            },
        };
        (answer, Some(subject))
    }

    /// We may have more rights than the copy, so we never open a file for it.
    fn open(&self, folder: i32, path: u64, flags: i32) -> (Answer, Option<String>) {
        let path = self.path(path);
        let found = self.look_up(folder, &path);
        let is_harmless = |file: &Metadata| {
            let is_it = |device: &&str| fs::metadata(device).is_ok_and(|it| it.rdev() == file.rdev());
            file.file_type().is_char_device() && HARMLESS_DEVICES.iter().any(is_it)
        };
        let is_plain = |file: &Metadata| file.is_file() || file.is_dir() || is_harmless(file);
        let (access, replaces) =
            (flags & libc::O_ACCMODE, libc::O_TRUNC | libc::O_EXCL | (libc::O_TMPFILE & !libc::O_DIRECTORY));
        let only_reads = access == libc::O_RDONLY && flags & (libc::O_CREAT | replaces) == 0;
        let give =
            |file: std::io::Result<File>| file.map_or(Answer::Fail(Errno::EROFS), |file| Answer::Give(file, flags));
        let answer = match access {
            _ if flags & libc::O_PATH != 0 || only_reads && found.iter().all(is_plain) => {
                return (Answer::Proceed, None);
            }
            _ if only_reads => Answer::Fail(Errno::EACCES),
            _ if path == Path::new("/dev/null") => {
                return (give(File::options().read(true).write(true).open(path)), None);
            }
            libc::O_WRONLY => give(File::options().write(true).open("/dev/null")),
            _ if flags & replaces != 0 || flags & libc::O_CREAT != 0 && found.is_empty() => {
                give(private_files::empty("scratch"))
            }
            _ => Answer::Fail(if found.is_empty() { Errno::ENOENT } else { Errno::EROFS }),
        };
        (answer, Some(path.display().to_string()))
    }

    /// What a path may lead to. One way follows links as the copy's root has them, and the other follows `/proc`'s.
    fn look_up(&self, folder: i32, path: &Path) -> Vec<Metadata> {
        let base = self.own(&if folder == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{folder}") });
        let own = ["/proc/self", "/proc/thread-self"].into_iter().find_map(|prefix| path.strip_prefix(prefix).ok());
        let own = own.map(Path::to_owned).or_else(|| Some(Path::new("fd").join(path.strip_prefix("/dev/fd").ok()?)));
        if let Some(rest) = own {
            return fs::metadata(self.own("").join(rest)).into_iter().collect();
        }
        let direct = path.strip_prefix("/").map_or_else(|_| base.join(path), |rest| self.own("root").join(rest));
        let in_root = || {
            let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_IN_ROOT);
            let whole = fs::read_link(&base).unwrap_or_default().join(path);
            File::from(openat2(File::open(self.own("root")).ok()?, &whole, how).ok()?).metadata().ok()
        };
        fs::metadata(direct).into_iter().chain(in_root()).collect()
    }

    fn own(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }

    fn read(&self, address: u64, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        _ = Memory::open(self.thread).and_then(|memory| read_leniently(&memory, ProcessAddress(address), &mut bytes));
        bytes
    }

    fn path(&self, address: u64) -> PathBuf {
        let mut bytes = self.read(address, libc::PATH_MAX as usize);
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
        std::ffi::OsString::from_vec(bytes).into()
    }

    /// The socket address in an argument and the next.
    fn address(&self, index: usize) -> String {
        let bytes = self.read(self.arguments[index], size_of::<libc::sockaddr_storage>());
        let family = i32::from(u16::from_ne_bytes([bytes[0], bytes[1]]));
        if family == libc::AF_UNIX {
            let name = bytes[2..].split(|&byte| byte == 0).find(|part| !part.is_empty()).unwrap_or_default();
            return OsStr::from_bytes(name).display().to_string();
        }
        let size = bytes.len().min(self.arguments[index + 1] as u32 as usize);
        // SAFETY: the bytes are at least that many, and are only copied.
        let address = unsafe { SockaddrStorage::from_raw(bytes.as_ptr().cast(), Some(size as u32)) };
        let is_internet = matches!(family, libc::AF_INET | libc::AF_INET6);
        address.filter(|_| is_internet).map(|it| it.to_string()).unwrap_or_default()
    }
}
