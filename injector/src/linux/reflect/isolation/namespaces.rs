//! Moving a copy into namespaces of its own, where its threads can have the original's ids.

use std::fs;

use libc::{CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWPID, CLONE_NEWUTS};
use nix::errno::Errno;

use crate::Pid;
use crate::error::{Context, Error, ErrorKind, Result, failure};
use crate::linux::process::Status;
use crate::linux::reflect::copy_thread::CopyThread;
use crate::linux::trace::RemoteCalls;

/// A kind of namespace: its flag, and its name in the sysctl that limits their number.
type Namespace = (i32, &'static str);

const USERS: Namespace = (libc::CLONE_NEWUSER, "user");
pub const MOUNTS: Namespace = (libc::CLONE_NEWNS, "mnt");
const ISOLATING: [Namespace; 4] =
    [(CLONE_NEWUTS, "uts"), (CLONE_NEWIPC, "ipc"), (CLONE_NEWNET, "net"), (CLONE_NEWPID, "pid")];

/// Gives the keeper's future children new namespaces, and gives it the right to choose their ids.
pub fn enter(keeper: &CopyThread) -> Result<()> {
    let all = ISOLATING.iter().fold(0, |all, namespace| all | namespace.0);
    if keeper.try_call(libc::SYS_unshare, &[all as u64])?.is_ok() {
        return Ok(());
    }
    let inner = [libc::SYS_geteuid, libc::SYS_getegid].map(|number| keeper.call(number, &[]));
    unshare(keeper, &USERS)?;
    // Any wider map would let the owner of the namespace become another user.
    let [user, group] = inner.map(|id| id.map(|id| format!("{id} {id} 1")));
    for (name, text) in [("setgroups", "deny".to_owned()), ("uid_map", user?), ("gid_map", group?)] {
        match write_own(keeper, name, &text) {
            // AppArmor may give a user namespace, but no rights in it.
            Err(error) if error.kind == ErrorKind::Denied => return Err(refusal(&USERS, Errno::EPERM)),
            other => other.context(format_args!("cannot write the copy's {name}"))?,
        }
    }
    // One at a time, so that a refusal names the right limit.
    ISOLATING.iter().try_for_each(|namespace| unshare(keeper, namespace))
}

pub fn unshare(process: &CopyThread, namespace: &Namespace) -> Result<()> {
    process.try_call(libc::SYS_unshare, &[namespace.0 as u64])?.map(drop).map_err(|errno| refusal(namespace, errno))
}

/// Only a process of the old user namespace or of the new one may write these files, and their owner may be root.
pub fn write_own(keeper: &CopyThread, name: &str, text: &str) -> Result<()> {
    fs::write(format!("/proc/{}/{name}", keeper.pid()), text).or_else(|_| {
        let path = keeper.put_text(format!("/proc/self/{name}").as_bytes())?;
        let file = keeper.call(libc::SYS_openat, &[libc::AT_FDCWD as u64, path, libc::O_WRONLY as u64])?;
        keeper.call(libc::SYS_write, &[file, keeper.put(text.as_bytes())?, text.len() as u64])?;
        keeper.close(file)
    })
}

fn refusal(namespace: &Namespace, errno: Errno) -> Error {
    let setting = |name: &str| fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok();
    let cure = cure(namespace, errno, setting);
    failure!(Denied, "a running copy needs namespaces of its own, and {cure}. `dump`, `leaks` and `scan` need none")
}

/// `setting` reads one of the kernel's sysctls.
fn cure((_, name): &Namespace, errno: Errno, setting: impl Fn(&str) -> Option<u32>) -> String {
    const OTHER_WAY: &str = "or dump it and resume the dump as root";
    match errno {
        Errno::ENOSPC | Errno::EUSERS => format!(
            "the limit on {name} namespaces allows no more; raise it with `sysctl user.max_{name}_namespaces=N`"
        ),
        Errno::EINVAL => format!("this kernel was built without {name} namespaces"),
        _ if setting("unprivileged_userns_clone") == Some(0) => format!(
            "only root may make a user namespace here; run `sysctl kernel.unprivileged_userns_clone=1`, {OTHER_WAY}"
        ),
        _ if setting("apparmor_restrict_unprivileged_userns") == Some(1) => format!(
            "AppArmor restricts user namespaces here; give the program (for `resume`, regraft) a profile with the rule \
             `userns,`, or run `sysctl kernel.apparmor_restrict_unprivileged_userns=0`, {OTHER_WAY}"
        ),
        _ => format!(
            "it may not make a {name} namespace ({}), as in a container, under chroot or with systemd's \
             RestrictNamespaces; allow `unshare` there, or give it CAP_SYS_ADMIN, {OTHER_WAY} outside",
            errno.desc().to_lowercase()
        ),
    }
}

pub fn capabilities(pid: Pid) -> Result<[u64; 3]> {
    let status = Status::of(pid)?;
    Ok(["CapEff", "CapPrm", "CapInh"].map(|set| status.bits(set)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distributions_restriction_is_named_with_its_cure() {
        let cure_if = |name: &str, value| cure(&USERS, Errno::EPERM, |asked| (asked == name).then_some(value));
        assert!(cure_if("apparmor_restrict_unprivileged_userns", 1).contains("unprivileged_userns=0"));
        assert!(cure_if("unprivileged_userns_clone", 0).contains("unprivileged_userns_clone=1"));
        assert!(!cure_if("apparmor_restrict_unprivileged_userns", 0).contains("sysctl"));
        assert!(!cure_if("unprivileged_userns_clone", 1).contains("sysctl"));
    }
}
