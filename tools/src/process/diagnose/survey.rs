//! What threads are doing, as data. The JSON of `regraft threads` is made from these types.

use std::fmt::LowerHex;
use std::time::Duration;

use regraft_injector::ProcessAddress;
use regraft_injector::capture::KernelModule;
use regraft_ir::Address;
use serde::{Serialize, Serializer};

/// The threads of some processes at one moment. It displays as the text of `regraft threads`; the alternate form,
/// `{:#}`, lists every thread with its registers.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Survey {
    /// The threads, process by process.
    pub threads: Vec<Thread>,
    /// Their processes.
    pub processes: Vec<ProcessState>,
    /// The kernel's loaded modules.
    pub kernel_modules: Vec<KernelModule>,
    /// What could not be read of the system, and why.
    pub gaps: Vec<String>,
}

/// One thread.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Thread {
    /// The id of its process.
    pub pid: u32,
    /// Its own id.
    pub tid: u32,
    /// The kernel's name for it.
    pub name: String,
    /// What the scheduler makes of it.
    pub state: ThreadState,
    /// How much of it could be captured.
    pub status: CaptureStatus,
    /// What could not be read, and why.
    pub gaps: Vec<String>,
    /// The processor time that it has used in all.
    #[serde(rename = "cpu_seconds", serialize_with = "seconds")]
    pub cpu_time: Duration,
    /// The part of it in the program, to a tick of the kernel's clock.
    #[serde(rename = "user_seconds", serialize_with = "seconds")]
    pub user_time: Duration,
    /// The part of it in the kernel, likewise.
    #[serde(rename = "kernel_seconds", serialize_with = "seconds")]
    pub kernel_time: Duration,
    /// How long ago it last ran. A signal or a debugger's stop starts this again.
    #[serde(rename = "waiting_seconds", serialize_with = "optional_seconds")]
    pub waiting_time: Option<Duration>,
    /// Its general registers by name. A thread that was not stopped has none.
    #[serde(serialize_with = "registers")]
    pub registers: Vec<(String, u64)>,
    /// Its last `errno`, if it was stopped and its C library is known.
    pub errno: Option<i32>,
    /// The fatal signal that it was taking when it was dumped.
    pub signal: Option<i32>,
    /// The name of the system call that it is in.
    pub syscall: Option<String>,
    /// That call's arguments.
    #[serde(serialize_with = "hexadecimals")]
    pub arguments: Vec<u64>,
    /// What it waits for.
    pub wait: Option<Wait>,
    /// Its frames, the innermost first.
    pub stack: Vec<Frame>,
    /// The kernel's procedures that it is in, the innermost first.
    pub kernel_stack: Vec<String>,
}

/// What the scheduler makes of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ThreadState {
    /// It runs, or is ready to.
    Running,
    /// It waits, and a signal would wake it.
    Sleeping,
    /// It waits, and a signal would not wake it.
    Uninterruptible,
    /// A signal or a debugger has stopped it.
    Stopped,
    /// It has ended.
    Ended,
}

/// How much of a thread could be captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CaptureStatus {
    /// All that was asked for.
    Complete,
    /// [`Thread::gaps`] says what is missing.
    Partial,
    /// Nothing, since it had ended.
    Ended,
}

/// One call on a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Frame {
    /// Where it goes on, in the process.
    #[serde(serialize_with = "hexadecimal")]
    pub address: ProcessAddress,
    /// Its demangled name, or `sub_` and its address in the file if it has no symbol. The frame between a signal
    /// handler and what it interrupted is `<signal>`.
    pub procedure: Option<String>,
    /// The path of the file that has the code.
    pub component: Option<String>,
    /// [`address`](Self::address) as that file has it.
    #[serde(serialize_with = "optional_hexadecimal")]
    pub file_address: Option<Address>,
    /// The source file.
    pub file: Option<String>,
    /// The line in it.
    pub line: Option<u32>,
    /// The compiler put this procedure into that of the next frame.
    #[serde(rename = "inlined")]
    pub is_inlined: bool,
    /// No unwind rule led here: it was found by a frame pointer or a search of the stack, or lies above such a frame.
    #[serde(rename = "guessed")]
    pub is_guessed: bool,
}

/// What a thread waits for.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Wait {
    /// Its kind.
    pub kind: WaitKind,
    /// The same in words that follow the thread's name: "waits for the mutex table_lock, held by thread 12".
    pub description: String,
    /// It ends by itself at some time.
    #[serde(rename = "timed")]
    pub is_timed: bool,
    /// The address of a lock or a condition. In every document, a field of this name is a string or absent.
    #[serde(serialize_with = "optional_hexadecimal", skip_serializing_if = "Option::is_none")]
    pub address: Option<ProcessAddress>,
    /// The variable at that address, with an offset if it is inside one.
    pub symbol: Option<String>,
    /// The threads that it waits for, where single ones are known.
    pub threads: Vec<u32>,
    /// The processes of which any thread might end it.
    pub processes: Vec<u32>,
    /// The descriptors of its pending I/O, with those of an epoll set in place of the set. Each is one of
    /// [`ProcessState::files`].
    pub descriptors: Vec<i32>,
}

/// The kinds of wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WaitKind {
    /// For a mutex that names its owner.
    Mutex,
    /// For a read-write lock.
    ReadWriteLock,
    /// For a lock that does not name its owner.
    Lock,
    /// For a thread to end.
    Join,
    /// On a condition variable, a semaphore in memory or another futex.
    Condition,
    /// On a System V semaphore.
    Semaphore,
    /// To read or write a pipe.
    Pipe,
    /// To receive, send, connect or accept.
    Socket,
    /// For any of several descriptors.
    Poll,
    /// For a file, a device or an io_uring.
    Io,
    /// For a lock on a file.
    FileLock,
    /// For a child to end or stop.
    Child,
    /// For the child of a `vfork` to start a program.
    Vfork,
    /// For a signal.
    Signal,
    /// For time to pass.
    Sleep,
    /// In another system call, or in a page fault.
    Other,
}

/// What belongs to a process as a whole.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ProcessState {
    /// Its id.
    pub pid: u32,
    /// The kernel's name for it.
    pub name: String,
    /// Its command line.
    pub command: String,
    /// How much of its memory is resident.
    pub resident_bytes: u64,
    /// Its descriptors, by number.
    pub files: Vec<OpenFile>,
    /// Its locks on files, and those of its mutexes and read-write locks that someone waits for.
    pub locks: Vec<HeldLock>,
    /// Its program and libraries.
    pub components: Vec<ComponentIdentity>,
    /// What could not be read, and why.
    pub gaps: Vec<String>,
}

/// An open descriptor.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OpenFile {
    /// Its number.
    pub descriptor: i32,
    /// What is behind it.
    pub kind: FileKind,
    /// A path, or the kernel's word for it, such as `pipe:[7]`.
    pub name: String,
    /// All that is known of it, in words.
    pub description: String,
    /// It was opened for reading.
    #[serde(rename = "readable")]
    pub is_readable: bool,
    /// It was opened for writing.
    #[serde(rename = "writable")]
    pub is_writable: bool,
    /// The offset of the next read or write.
    pub position: u64,
    /// The type of the file system that it is on.
    pub file_system: Option<String>,
    /// The device that it is, or is on.
    pub device: Option<String>,
    /// That device's driver.
    pub driver: Option<String>,
    /// A socket's state and addresses.
    pub connection: Option<Connection>,
    /// The processes that have the other end of a pipe or a socket.
    pub peers: Vec<u32>,
    /// The descriptors in an epoll set.
    pub watched: Vec<i32>,
    /// The operations that wait in an io_uring.
    pub pending: Vec<String>,
}

/// What is behind a descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FileKind {
    /// An ordinary file.
    File,
    /// A directory.
    Folder,
    /// A character or block device.
    Device,
    /// A pipe, with or without a name.
    Pipe,
    /// A socket.
    Socket,
    /// An eventfd.
    Event,
    /// An epoll set.
    Epoll,
    /// An io_uring.
    IoUring,
    /// Anything else, such as a timer.
    Other,
}

/// A TCP, UDP or Unix socket.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Connection {
    /// `tcp`, `udp` or `unix`.
    pub protocol: &'static str,
    /// `established`, `listening`, `unconnected` or another of TCP's states.
    pub state: &'static str,
    /// Its own address.
    pub local: Option<String>,
    /// Its peer's address.
    pub remote: Option<String>,
    /// The bytes that wait to be read, or for a listener the connections that wait to be accepted.
    pub unread: u64,
    /// The bytes that the peer has yet to take.
    pub unsent: u64,
}

/// A lock that a process holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HeldLock {
    /// [`WaitKind::FileLock`], [`WaitKind::Mutex`] or [`WaitKind::ReadWriteLock`].
    pub kind: WaitKind,
    /// The lock in words, with its symbol or its file.
    pub description: String,
    /// The thread that holds a lock in memory.
    pub tid: Option<u32>,
    /// The descriptor that holds a lock on a file.
    pub descriptor: Option<i32>,
}

/// A program or a library in a process.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ComponentIdentity {
    /// Its path, as the process knows it.
    pub path: String,
    /// Where it starts.
    #[serde(serialize_with = "hexadecimal")]
    pub address: ProcessAddress,
    /// Its build id in hexadecimal.
    pub build_id: Option<String>,
}

impl Survey {
    /// The thread with this id.
    pub fn thread(&self, tid: u32) -> Option<&Thread> {
        self.threads.iter().find(|thread| thread.tid == tid)
    }

    /// The process with this id.
    pub fn process(&self, pid: u32) -> Option<&ProcessState> {
        self.processes.iter().find(|process| process.pid == pid)
    }

    /// The threads in groups that have one process, one stack and one kind of wait, in the order of their first ones.
    pub fn groups(&self) -> Vec<Vec<&Thread>> {
        grouped(&Vec::from_iter(&self.threads))
    }

    /// The threads of one process, or of the first.
    pub(super) fn threads_of(&self, pid: Option<u32>) -> Vec<&Thread> {
        let pid = pid.or(self.processes.first().map(|first| first.pid));
        self.threads.iter().filter(|thread| Some(thread.pid) == pid).collect()
    }
}

pub(super) fn grouped<'a>(threads: &[&'a Thread]) -> Vec<Vec<&'a Thread>> {
    let (mut groups, mut places) = (Vec::new(), std::collections::HashMap::new());
    for &thread in threads {
        let addresses: Vec<_> = thread.stack.iter().map(|frame| frame.address).collect();
        let key = (thread.pid, addresses, &thread.syscall, &thread.kernel_stack);
        let place = *places.entry(key).or_insert(groups.len());
        groups.resize(places.len(), Vec::new());
        groups[place].push(thread);
    }
    groups
}

fn hexadecimal<S: Serializer>(address: &impl LowerHex, serializer: S) -> Result<S::Ok, S::Error> {
    format!("{address:#x}").serialize(serializer)
}

fn optional_hexadecimal<S: Serializer>(address: &Option<impl LowerHex>, serializer: S) -> Result<S::Ok, S::Error> {
    address.as_ref().map(|it| format!("{it:#x}")).serialize(serializer)
}

fn hexadecimals<S: Serializer>(numbers: &[u64], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(numbers.iter().map(|it| format!("{it:#x}")))
}

fn registers<S: Serializer>(registers: &[(String, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(registers.iter().map(|(name, value)| (name, format!("{value:#x}"))))
}

pub(super) fn seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    time.as_secs_f64().serialize(serializer)
}

pub(super) fn optional_seconds<S: Serializer>(time: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs_f64()).serialize(serializer)
}
