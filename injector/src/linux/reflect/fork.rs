//! The pause: making a stopped process clone itself, unseen by it and by its parent.

use std::{fs, iter};

use nix::errno::Errno;

use super::copy_thread::{self, CopyThread};
use crate::error::{Error, ErrorKind, Result, failure};
use crate::linux::isa;
use crate::linux::process::Stat;
use crate::linux::trace::{Borrowed, RemoteCalls, Tracee};
use crate::{Pid, ProcessAddress};

/// Stands for the place of a call's answer among its arguments.
pub const ANSWER: u64 = u64::MAX;

/// Makes a call that writes at most four words. `None` if it fails, or if the thread's filter forbids it.
pub fn query(thread: &Borrowed, number: i64, arguments: &[u64]) -> Option<[u64; 4]> {
    let (memory, place) = (thread.memory(), thread.stack_pointer().offset(-32));
    let arguments: Vec<_> =
        arguments.iter().map(|&argument| if argument == ANSWER { place.0 } else { argument }).collect();
    let before = memory.bytes(place, 32).ok()?;
    let answer = thread.call(number, &arguments).and_then(|_| memory.words(place));
    memory.write(place, &before).and(answer).ok()
}

pub fn is_subreaper(thread: &Borrowed) -> bool {
    let answer = query(thread, libc::SYS_prctl, &[libc::PR_GET_CHILD_SUBREAPER as u64, ANSWER]);
    answer.is_some_and(|answer| answer[0] as u32 != 0)
}

/// Whether a process's orphans go to a process 1 that we descend from too. Any other is a container's own program,
/// which may take a strange child's end for that of its own.
pub fn shares_our_init(pid: Pid) -> bool {
    let ancestors = iter::successors(Some(std::process::id() as Pid), |&it| Some(Stat::of(it).ok()?.parent()));
    fs::read_link(format!("/proc/{pid}/ns/pid")).ok() == fs::read_link("/proc/self/ns/pid").ok()
        && ancestors.take_while(|&it| it != 1).all(|it| it != 0)
}

/// The copy is an orphan, unless it `must_be_child` of the original. `as_child` then gets the id by which the original
/// can reap it, even when this fails later.
///
/// `close_files` gets a process with the copy's descriptors. Where it can, it runs before the memory is copied, since
/// a process that dies with us frees all its memory before it closes any file.
pub fn fork(
    thread: &Borrowed,
    must_be_child: bool,
    reaps_orphans: bool,
    as_child: &mut Option<u64>,
    close_files: &mut dyn FnMut(&CopyThread) -> Result<()>,
) -> Result<CopyThread> {
    // A clone there would be the namespace's first process, or keep that from ending. Old kernels lack the link.
    let [own, new] = ["pid", "pid_for_children"].map(|name| format!("/proc/{}/ns/{name}", thread.tracee().0));
    if fs::symlink_metadata(&new).is_ok() && fs::read_link(new).ok() != fs::read_link(own).ok() {
        return Err(failure!(Other, "its children start in another pid namespace, which a copy could break"));
    }
    if must_be_child {
        let (child, id, site) = clone(thread, 0)?;
        *as_child = Some(id);
        let copy = adopt(child, site)?;
        return close_files(&copy).map(|()| copy);
    }
    thread.check(libc::SYS_clone, &[libc::CLONE_FILES as u64])?;
    // Before Linux 5.16, a filter that killed the intermediate process would kill all that share its memory.
    let may_close = [libc::SYS_close, libc::SYS_close_range].iter().all(|&call| thread.check(call, &[]).is_ok());
    // The intermediate process shares the original's memory and the copy's descriptors, so each is copied only once.
    let (child, id, site) = clone(thread, libc::CLONE_VM | libc::CLONE_FS)?;
    let intermediate = adopt(child, site);
    let forked = intermediate.as_ref().map_err(Clone::clone).and_then(|parent| {
        let closed = may_close.then(|| close_files(parent)).transpose()?;
        let copy = adopt(parent.fork(libc::CLONE_FILES)?.map_err(explain)?, site)?;
        closed.map_or_else(|| close_files(&copy), Ok).map(|()| copy)
    });
    let set_reaping = |thread: &Borrowed, is_on: bool| {
        if reaps_orphans {
            _ = thread.call(libc::SYS_prctl, &[libc::PR_SET_CHILD_SUBREAPER as u64, is_on.into()]);
        }
    };
    set_reaping(thread, false);
    drop(intermediate);
    set_reaping(thread, true);
    reap(thread, id).and(forked)
}

/// For a child that has ended.
pub fn reap(thread: &Borrowed, child: u64) -> Result<()> {
    thread.try_call(libc::SYS_wait4, &reaping(child)).map(drop)
}

fn reaping(child: u64) -> [u64; 3] {
    [child, 0, (libc::__WALL | libc::WNOHANG) as u64]
}

/// Gives a child that sends no signal when it ends, its id for the process, and the place of the system call.
fn clone(thread: &Borrowed, flags: i32) -> Result<(Tracee, u64, ProcessAddress)> {
    thread.check(libc::SYS_wait4, &reaping(1))?;
    let site = ProcessAddress(thread.put(isa::clone_and_reap())?);
    let (child, id) = thread.clone_from(site, flags)?.map_err(explain)?;
    copy_thread::wait(child).map(|_| (child, id, site))
}

fn adopt(child: Tracee, site: ProcessAddress) -> Result<CopyThread> {
    CopyThread::new(child, site).inspect_err(|_| copy_thread::end(child))
}

fn explain(errno: Errno) -> Error {
    let cause = match errno {
        Errno::EAGAIN => "it may have no more processes (ulimit -u, or pids.max of its cgroup)".to_owned(),
        Errno::ENOMEM => "the kernel will not promise a copy that much memory (vm.overcommit_memory)".to_owned(),
        other => format!("it cannot clone itself: {}", std::io::Error::from(other)),
    };
    Error::new(ErrorKind::Other, cause)
}
