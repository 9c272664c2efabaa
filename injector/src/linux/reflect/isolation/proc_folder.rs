//! Giving a copy a `/proc` in which its own ids lead to itself.
//!
//! That takes a mount namespace. A debugger enters a process's mount namespace to open its libraries, which only root
//! may do. So an ordinary user's copy stays in the original's, and takes as its root that of its keeper, who has the
//! new one.

use std::fs;

use nix::errno::Errno;
use nix::sys::statfs::{PROC_SUPER_MAGIC, statfs};
use nix::sys::statvfs::FsFlags;

use super::namespaces;
use crate::Pid;
use crate::error::{Context, Result};
use crate::linux::reflect::copy_thread::CopyThread;
use crate::linux::trace::RemoteCalls;
use crate::requests::reflect::State;

/// `first` is the first process of the copy's pid namespace, unless the copy is. The copy has no other thread yet.
pub fn replace(copy: &CopyThread, first: Option<&CopyThread>, state: &State, inner_pid: Pid) -> Result<()> {
    let old = statfs(format!("/proc/{}/root/proc", copy.pid()).as_str());
    let Some(old) = old.ok().filter(|old| old.filesystem_type() == PROC_SUPER_MAGIC) else { return Ok(()) };
    let flags = mount_flags(old.flags());
    if let Some(first) = first.filter(|_| has_ordinary_debugger(copy))
        && mount_new(first, flags)?
    {
        return borrow_root(copy, first, inner_pid);
    }
    if mount_new(copy, flags)? {
        return Ok(());
    }
    // A container or a service manager hides parts of the old one, so the kernel gives no new one.
    for id in state.threads.iter().map(|thread| thread.inner_id).chain([inner_pid]) {
        match mount(copy, "/proc/self", &format!("/proc/{id}"), libc::MS_BIND)? {
            Ok(_) | Err(Errno::ENOENT) => {}
            Err(errno) => return Err(errno).context(REFUSAL),
        }
    }
    Ok(())
}

const REFUSAL: &str = "a running copy needs a /proc of its own, and it may not mount one";

/// A user namespace may not lift what is set on the old mount.
fn mount_flags(old: FsFlags) -> u64 {
    let kept = [
        (FsFlags::ST_RDONLY, libc::MS_RDONLY),
        (FsFlags::ST_NOATIME, libc::MS_NOATIME),
        (FsFlags::ST_NODIRATIME, libc::MS_NODIRATIME),
    ];
    let kept = kept.into_iter().filter(|(flag, _)| old.contains(*flag)).map(|(_, flag)| flag);
    kept.fold(libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC, |all, flag| all | flag)
}

/// Whether our user's debugger can open the copy's files only while that is in this mount namespace.
fn has_ordinary_debugger(copy: &CopyThread) -> bool {
    const SYS_ADMIN: u64 = 1 << 21;
    let place = |process: &str| ["ns/mnt", "root"].map(|name| fs::read_link(format!("/proc/{process}/{name}")).ok());
    namespaces::capabilities(std::process::id() as Pid).is_ok_and(|[effective, ..]| effective & SYS_ADMIN == 0)
        && place(&copy.pid().to_string()) == place("self")
}

/// Moves a process to a new mount namespace, and says whether it got a new `/proc` there.
fn mount_new(process: &CopyThread, flags: u64) -> Result<bool> {
    namespaces::unshare(process, &namespaces::MOUNTS)?;
    // Without this, what is mounted there could appear in the original's namespace too.
    mount(process, "none", "/proc", libc::MS_SLAVE | libc::MS_REC)?.context(REFUSAL)?;
    Ok(mount(process, "proc", "/proc", flags)?.is_ok())
}

fn mount(process: &CopyThread, source: &str, place: &str, flags: u64) -> Result<Result<u64, Errno>> {
    let [source, place, kind] = [source, place, "proc"].map(|text| process.put_text(text.as_bytes()));
    process.try_call(libc::SYS_mount, &[source?, place?, kind?, flags, 0])
}

fn borrow_root(copy: &CopyThread, first: &CopyThread, inner_pid: Pid) -> Result<()> {
    // A process is shown only the mounts of its own namespace that lie below its root, which would be none.
    for list in ["mounts", "mountinfo"] {
        mount(first, &format!("/proc/1/{list}"), &format!("/proc/{inner_pid}/{list}"), libc::MS_BIND)?
            .context(REFUSAL)?;
    }
    let path = |name: &str| copy.put_text(format!("/proc/{}/{name}", first.pid()).as_bytes());
    // It may be unable to search its own working folder, and then keeps that as it is.
    _ = copy.try_call(libc::SYS_chdir, &[path("cwd")?])?;
    copy.call(libc::SYS_chroot, &[path("root")?]).map(drop)
}

/// Where a copy finds what the original had open at `path`, if that was about the original itself.
pub fn own_path(path: &[u8], state: &State, inner_pid: Pid) -> Option<String> {
    let mut parts = str::from_utf8(path).ok()?.strip_prefix("/proc")?.split('/');
    let inner = |part: &str| {
        let id: Pid = part.parse().ok()?;
        let ids = || state.threads.iter().map(|it| (it.id, it.inner_id)).chain([(state.pid, inner_pid)]);
        ids().find(|it| it.1 == id).or_else(|| ids().find(|it| it.0 == id)).map(|(_, inner)| inner)
    };
    let mut own = String::from("/proc");
    parts.next().filter(|rest| rest.is_empty())?;
    let Some(process) = parts.next() else { return Some(own) };
    own += &format!("/{}", inner(process)?);
    for part in parts {
        let thread = if own.ends_with("/task") { inner(part) } else { None };
        own += &format!("/{}", thread.map_or_else(|| part.to_owned(), |id| id.to_string()));
    }
    Some(own)
}
