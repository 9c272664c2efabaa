//! Moving a copy into namespaces of its own, where its threads can have the original's ids.
//!
//! It keeps the original's mount namespace, so that an ordinary user's debugger can open its libraries.

use std::fs;

use nix::errno::Errno;

use crate::error::{Context, Error, ErrorKind, Result};
use crate::process::{Pid, Status};
use crate::reflect::puppet::Puppet;

const NAMESPACES: i32 = libc::CLONE_NEWPID | libc::CLONE_NEWNET | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS;

/// Gives the keeper's future children new namespaces, and gives it the right to choose their ids.
pub fn enter(keeper: &Puppet) -> Result<()> {
    let unshare = |flags: i32| keeper.try_call(libc::SYS_unshare, &[flags as u64]);
    if unshare(NAMESPACES)?.is_ok() {
        return Ok(());
    }
    let inner = [libc::SYS_geteuid, libc::SYS_getegid].map(|number| keeper.call("geteuid", number, &[]));
    unshare(NAMESPACES | libc::CLONE_NEWUSER)?.map_err(refusal)?;
    // Any wider map would let the owner of the namespace become another user.
    let [user, group] = inner.map(|id| id.map(|id| format!("{id} {id} 1")));
    for (name, text) in [("setgroups", "deny".to_owned()), ("uid_map", user?), ("gid_map", group?)] {
        write_own(keeper, name, &text).context(format_args!("cannot write the copy's {name}"))?;
    }
    Ok(())
}

/// Only a process of the old user namespace or of the new one may write these files, and their owner may be root.
pub fn write_own(keeper: &Puppet, name: &str, text: &str) -> Result<()> {
    fs::write(format!("/proc/{}/{name}", keeper.pid()), text).or_else(|_| {
        let path = keeper.put_text(format!("/proc/self/{name}").as_bytes())?;
        let file = keeper.call("openat", libc::SYS_openat, &[libc::AT_FDCWD as u64, path, libc::O_WRONLY as u64])?;
        keeper.call("write", libc::SYS_write, &[file, keeper.put(text.as_bytes())?, text.len() as u64])?;
        keeper.close(file)
    })
}

fn refusal(errno: Errno) -> Error {
    let message = format!(
        "a running copy needs namespaces of its own, and it may not make them ({}); allow user namespaces, or give it \
         CAP_SYS_ADMIN. `dump`, `leaks` and `scan` need none",
        errno.desc().to_lowercase()
    );
    Error::new(ErrorKind::Denied, message)
}

pub fn capabilities(pid: Pid) -> Result<[u64; 3]> {
    let status = Status::of(pid)?;
    Ok(["CapEff", "CapPrm", "CapInh"].map(|set| status.bits(set)))
}
