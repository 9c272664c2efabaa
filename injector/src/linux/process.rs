//! What `/proc` says of a process. Its files are read as bytes, since a target chooses some of their contents.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use crate::error::{Error, ErrorKind, Result, failure};
use crate::linux::memory::Memory;
use crate::linux::trace::permission;
use crate::linux::{kernel, maps};
use crate::{Ending, Mapping, Pid, ProcessId};

impl Ending {
    pub(crate) fn of_wait_status(status: i32) -> Self {
        if libc::WIFEXITED(status) {
            Self::Exited(libc::WEXITSTATUS(status))
        } else {
            Self::Killed(libc::WTERMSIG(status))
        }
    }
}

/// One of a thread's files in `/proc`.
pub fn read(thread: Pid, name: &str) -> Result<Vec<u8>> {
    fs::read(format!("/proc/{thread}/{name}")).map_err(|error| explain(thread, error))
}

/// The same, with invalid UTF-8 replaced.
pub fn text(thread: Pid, name: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&read(thread, name)?).into_owned())
}

/// The values of the `key: value` lines of a file such as `status` or `fdinfo`.
pub fn fields<'a>(text: &'a str, key: &str) -> impl Iterator<Item = &'a str> {
    text.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(':')).map(str::trim)
}

/// The children that one thread of a process has started.
pub fn children(pid: Pid, thread: Pid) -> Vec<Pid> {
    let list = text(pid, &format!("task/{thread}/children")).unwrap_or_default();
    list.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

pub fn explain(thread: Pid, error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::ESRCH) => Error::gone().caused_by(error),
        Some(libc::EACCES | libc::EPERM) => permission::refusal(thread).caused_by(error),
        _ => error.into(),
    }
}

/// The `stat` file.
pub struct Stat {
    pub name: String,
    fields: Vec<String>,
}

impl Stat {
    pub fn of(thread: Pid) -> Result<Self> {
        Self::parse(&text(thread, "stat")?).ok_or_else(Error::gone)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        Some(Self { name: name.to_owned(), fields: rest.split_whitespace().map(str::to_owned).collect() })
    }

    pub fn state(&self) -> char {
        self.fields.first().and_then(|state| state.chars().next()).unwrap_or('X')
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state(), 'Z' | 'X')
    }

    /// A field by its number in proc_pid_stat(5), from 4 up.
    pub fn number(&self, field: usize) -> u64 {
        self.fields.get(field - 3).and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    pub fn parent(&self) -> Pid {
        self.number(4) as Pid
    }

    pub fn started(&self) -> u64 {
        self.number(22)
    }

    pub fn age(&self) -> Duration {
        // `/proc` counts a hundred ticks a second, whatever the kernel's own rate is.
        kernel::since_boot().saturating_sub(Duration::from_millis(self.started().saturating_mul(10)))
    }

    /// Whether it has started no program since its fork.
    pub fn has_only_forked(&self) -> bool {
        const FORKNOEXEC: u64 = 0x40;
        self.number(9) & FORKNOEXEC != 0
    }

    pub fn is_kernel_thread(&self) -> bool {
        self.number(9) & 0x20_0000 != 0
    }
}

/// The `status` file.
pub struct Status(pub(crate) String);

impl Status {
    pub fn of(thread: Pid) -> Result<Self> {
        text(thread, "status").map(Self)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        fields(&self.0, key).next()
    }

    /// The first number of a line.
    pub fn number(&self, key: &str) -> Option<i64> {
        self.text(key)?.split_whitespace().next()?.parse().ok()
    }

    /// A size such as `VmRSS`, which the file gives in KiB. It is 0 if the line is missing.
    pub fn bytes(&self, key: &str) -> u64 {
        self.number(key).unwrap_or(0) as u64 * 1024
    }

    /// The ids of a line such as `NSpid`, from the outermost pid namespace to the process's own.
    pub fn ids(&self, key: &str) -> impl Iterator<Item = Pid> {
        self.text(key).unwrap_or_default().split_whitespace().filter_map(|id| id.parse().ok())
    }

    /// A set of signals or capabilities.
    pub fn bits(&self, key: &str) -> u64 {
        self.text(key).and_then(|text| u64::from_str_radix(text, 16).ok()).unwrap_or(0)
    }
}

/// The id of a thread in its own pid namespace.
pub fn inner_id(thread: Pid) -> Option<Pid> {
    Status::of(thread).ok()?.ids("NSpid").last()
}

/// The process that a thread belongs to.
pub fn owner_of(thread: Pid) -> Option<Pid> {
    Status::of(thread).ok()?.ids("Tgid").next()
}

/// The thread that traces one.
pub fn tracer_of(thread: Pid) -> Option<Pid> {
    Status::of(thread).ok()?.ids("TracerPid").find(|&tracer| tracer != 0)
}

pub fn is_alive(thread: Pid) -> bool {
    Stat::of(thread).is_ok_and(|stat| !stat.has_ended())
}

/// The entries of a folder in `/proc` that are numbers, in the kernel's order.
pub fn numbers_in(folder: &str) -> io::Result<Vec<i32>> {
    Ok(fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

/// A process that was alive a moment ago.
#[derive(Clone, Copy, Debug, Default)]
pub struct Process {
    pub id: ProcessId,
    /// A thread that has not ended. The main one may have, and then has no memory and no files.
    pub thread: Pid,
}

impl Process {
    pub fn open(pid: Pid) -> Result<Self> {
        let stat = Stat::of(pid).map_err(|error| match error.kind {
            ErrorKind::Gone => failure!(Gone, "there is no such process; `regraft ps` lists them"),
            _ => error,
        })?;
        let mut this = Self { id: ProcessId { pid, started: stat.started() }, thread: pid };
        if stat.has_ended() {
            this.thread = this.threads()?.into_iter().find(|&thread| is_alive(thread)).ok_or_else(Error::gone)?;
        }
        Ok(this)
    }

    pub fn find(id: ProcessId) -> Result<Self> {
        match Self::open(id.pid) {
            Ok(this) if this.id == id => Ok(this),
            Err(error) if error.kind != ErrorKind::Gone => Err(error),
            _ => Err(Error::gone()),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        read(self.thread, name)
    }

    pub fn threads(&self) -> Result<Vec<Pid>> {
        numbers_in(&format!("/proc/{}/task", self.id.pid)).map_err(|error| explain(self.id.pid, error))
    }

    pub fn mappings(&self) -> Result<Vec<Mapping>> {
        Ok(maps::parse(&self.read("maps")?))
    }

    pub fn memory(&self) -> Result<Memory> {
        Memory::open(self.thread)
    }

    /// An entry of the auxiliary vector.
    pub fn auxiliary(&self, key: u64) -> Result<Option<u64>> {
        Ok(crate::reflect::state::auxiliary(&self.read("auxv")?, key))
    }

    /// The soft limit whose line in the `limits` file starts with `name`, unless there is none.
    pub fn limit(&self, name: &str) -> Option<u64> {
        let text = text(self.thread, "limits").ok()?;
        text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
    }
}

/// The time in the unit of [`Stat::started`].
pub fn ticks_now() -> u64 {
    kernel::since_boot().as_millis() as u64 / 10
}

pub fn page_size() -> u64 {
    // SAFETY: `sysconf` only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}
