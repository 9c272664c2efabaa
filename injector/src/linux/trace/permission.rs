//! Why the kernel will not let us trace a process, and what would cure that.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::Pid;
use crate::error::{Error, ErrorKind};
use crate::linux::process::{self, Stat, Status};

const CAP_SYS_PTRACE: u64 = 1 << 19;

/// The process that traces a thread, unless that is none or this one.
pub fn other_tracer(thread: Pid) -> Option<Error> {
    let tracer = process::tracer_of(thread)?;
    let owner = process::owner_of(tracer).unwrap_or(tracer);
    let name = Stat::of(owner).map_or_else(|_| "another process".to_owned(), |stat| stat.name);
    let message = format!("{name} ({owner}) is tracing it; end or detach that first");
    (owner != std::process::id() as Pid).then(|| Error::new(ErrorKind::Busy, message))
}

pub fn refusal(thread: Pid) -> Error {
    let (Ok(theirs), Ok(ours)) = (Status::of(thread), Status::of(std::process::id() as Pid)) else {
        return Error::gone();
    };
    let is_capable = ours.bits("CapEff") & CAP_SYS_PTRACE != 0;
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let differs = |key| {
        let own = ours.text(key).and_then(|ids| ids.split_whitespace().next());
        theirs.text(key).is_some_and(|ids| ids.split_whitespace().any(|id| Some(id) != own))
    };
    let owner = fs::metadata(format!("/proc/{thread}/mem")).map(|metadata| i64::from(metadata.uid())).ok();
    const CURE: &str = "run regraft as root, or with CAP_SYS_PTRACE";
    let message = match yama.trim() {
        "3" => "Yama forbids all tracing (kernel.yama.ptrace_scope is 3), until the next boot".to_owned(),
        _ if !is_capable && (differs("Uid") || differs("Gid")) => {
            let user = theirs.number("Uid").unwrap_or_default();
            format!("permission denied: it runs as user {user}, or in another group; run regraft as that user, as root, or with CAP_SYS_PTRACE")
        }
        _ if !is_capable && (owner != ours.number("Uid") || theirs.bits("CapPrm") & !ours.bits("CapPrm") != 0) => {
            format!("permission denied: it has privileges, or has made itself undumpable; {CURE}")
        }
        scope @ ("1" | "2") if !is_capable => {
            format!("Yama forbids it (kernel.yama.ptrace_scope is {scope}); set that to 0, or {CURE}")
        }
        _ => match other_tracer(thread) {
            Some(error) => return error,
            None => "permission denied by a security module or by the container; allow `ptrace` there (for Docker: --cap-add SYS_PTRACE)".to_owned(),
        },
    };
    Error::new(ErrorKind::Denied, message)
}
