//! The pause: making a stopped process clone itself, unseen by it and by its parent.

use nix::errno::Errno;

use super::machine;
use super::puppet::{self, Puppet};
use crate::ProcessAddress;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Memory;
use crate::trace::{Borrowed, Tracee};

/// Stands for the place of a call's answer among its arguments.
pub const ANSWER: u64 = u64::MAX;

/// Makes a call that writes at most four words. `None` if it fails, or if the thread's filter forbids it.
pub fn ask(thread: &mut Borrowed, memory: &Memory, number: i64, arguments: &[u64]) -> Option<[u64; 4]> {
    let place = thread.stack_pointer().offset(-32);
    let arguments: Vec<_> =
        arguments.iter().map(|&argument| if argument == ANSWER { place.0 } else { argument }).collect();
    let before = memory.bytes(place, 32).ok()?;
    let answer = thread.system_call("a query", number, &arguments).and_then(|_| puppet::words(memory, place));
    memory.write(place, &before).and(answer).ok()
}

pub struct Forked {
    pub copy: Puppet,
    /// If the copy is the original's child: the id by which the original can reap it.
    pub as_child: Option<u64>,
}

/// The copy is an orphan, unless it would then be adopted by the original, which `is_first` in its namespace.
pub fn fork(thread: &mut Borrowed, memory: &Memory, is_first: bool) -> Result<Forked> {
    if is_first {
        let (child, id, site) = clone(thread, 0)?;
        return Ok(Forked { copy: adopt(child, site)?, as_child: Some(id) });
    }
    let reaps_orphans = ask(thread, memory, libc::SYS_prctl, &[libc::PR_GET_CHILD_SUBREAPER as u64, ANSWER]);
    let reaps_orphans = reaps_orphans.is_some_and(|answer| answer[0] as u32 != 0);
    thread.check("clone", libc::SYS_clone, &[0])?;
    // The go-between shares all that it can, so that only one address space is copied.
    let (child, id, site) = clone(thread, libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_FS)?;
    let go_between = adopt(child, site);
    let copy =
        go_between.as_ref().map_err(Clone::clone).and_then(|parent| adopt(parent.fork()?.map_err(explain)?, site));
    let set_reaping = |thread: &mut Borrowed, is_on: bool| {
        if reaps_orphans {
            _ = thread.system_call("prctl", libc::SYS_prctl, &[libc::PR_SET_CHILD_SUBREAPER as u64, is_on.into()]);
        }
    };
    set_reaping(thread, false);
    drop(go_between);
    set_reaping(thread, true);
    reap(thread, id)?;
    Ok(Forked { copy: copy?, as_child: None })
}

/// For a child that has ended.
pub fn reap(thread: &mut Borrowed, child: u64) -> Result<()> {
    thread.raw_system_call("wait4", libc::SYS_wait4, &reaping(child)).map(drop)
}

fn reaping(child: u64) -> [u64; 3] {
    [child, 0, (libc::__WALL | libc::WNOHANG) as u64]
}

/// Gives a child that sends no signal when it ends, its id for the process, and the place of the system call.
fn clone(thread: &mut Borrowed, flags: i32) -> Result<(Tracee, u64, ProcessAddress)> {
    thread.check("wait4", libc::SYS_wait4, &reaping(1))?;
    let site = thread.show(&machine::clone_and_reap(thread.distance_to_system_call()))?;
    let (child, id) = thread.clone_from(site, flags)?.map_err(explain)?;
    puppet::wait(child).map(|_| (child, id, site))
}

fn adopt(child: Tracee, site: ProcessAddress) -> Result<Puppet> {
    Puppet::new(child, site).inspect_err(|_| puppet::end(child))
}

fn explain(errno: Errno) -> Error {
    let cause = match errno {
        Errno::EAGAIN => "it may have no more processes (ulimit -u, or pids.max of its cgroup)".to_owned(),
        Errno::ENOMEM => "the kernel will not promise a copy that much memory (vm.overcommit_memory)".to_owned(),
        other => format!("it cannot clone itself: {}", std::io::Error::from(other)),
    };
    Error::new(ErrorKind::Other, cause)
}
