//! Whether a process's seccomp filters allow the system calls that a patch's own code can make.

use std::collections::HashSet;

use super::perform;
use crate::error::{ErrorKind, Result, failure};
use crate::linux::isa::{self, SystemCall};
use crate::linux::process::{Process, Status};
use crate::linux::trace::{Filters, Threads, Tracee};
use crate::requests::{AddedCall, AddedCalls, CheckCalls};
use crate::{Pid, ProcessId};

impl AddedCalls {
    fn all(&self) -> Vec<AddedCall> {
        use libc::*;
        let call = |number: c_long, known: &[(usize, i32)]| {
            let argument = |index| known.iter().find(|(other, _)| *other == index).map(|&(_, value)| value as u64);
            AddedCall { number: number as u32, arguments: std::array::from_fn(argument) }
        };
        let mut all = self.calls.clone();
        if self.loads_library {
            all.extend([SYS_read, SYS_pread64, SYS_newfstatat, SYS_close, SYS_munmap, SYS_brk].map(|it| call(it, &[])));
            all.push(call(SYS_openat, &[(0, AT_FDCWD), (2, O_RDONLY | O_CLOEXEC)]));
            all.push(call(SYS_mmap, &[(2, PROT_READ | PROT_EXEC), (3, MAP_PRIVATE | MAP_FIXED | MAP_DENYWRITE)]));
            all.push(call(SYS_mprotect, &[(2, PROT_READ)]));
        }
        if self.has_library_probes {
            all.extend([SYS_mremap, SYS_munmap, SYS_gettid, SYS_sigaltstack].map(|it| call(it, &[])));
            all.push(call(SYS_write, &[(0, STDERR_FILENO)]));
            all.extend(isa::THREAD_POINTER_QUERY.map(|(number, first)| call(number, &[(0, first)])));
        }
        all
    }
}

/// The threads that have passed, each with its number of filters.
#[derive(Default)]
struct Passed(HashSet<(ProcessId, Pid, Option<i64>, AddedCalls)>);

perform!(CheckCalls, |request, agent| {
    let mut outcome = Ok(());
    for thread in Process::find(request.process)?.threads()? {
        let Ok(status) = Status::of(thread) else { continue };
        let key = (request.process, thread, status.number("Seccomp_filters"), request.calls.clone());
        if status.number("Seccomp").unwrap_or(0) != 0 && !agent.state::<Passed>().0.contains(&key) {
            let calls = request.calls.all();
            match agent.with_threads(request.process, move |threads| check(threads, Tracee(thread), &calls)) {
                // Another thread may still show a filter that forbids them.
                Err(error) if error.kind == ErrorKind::Busy => outcome = Err(error),
                // Before Linux 5.9 nothing shows that it has gained another.
                other => other.map(|()| agent.state::<Passed>().0.extend(key.2.is_some().then_some(key)))?,
            }
        }
    }
    outcome
});

fn check(threads: &mut Threads, thread: Tracee, calls: &[AddedCall]) -> Result<()> {
    if !threads.is_held {
        threads.stop(thread.0)?;
    }
    if !threads.stopped.iter().any(|other| other.tracee == thread) {
        return Ok(());
    }
    let is_strict = Status::of(thread.0)?.number("Seccomp") == Some(libc::SECCOMP_MODE_STRICT.into());
    // A filter can be suspended for our own calls, but not for those that the patch makes later.
    let filters = match Filters::of(thread, false) {
        Err(_) if threads.overrides_seccomp && !is_strict => return Ok(()),
        filters => filters?,
    };
    let is_forbidden = |call: &&AddedCall| {
        let with = |unknown| SystemCall {
            number: call.number.into(),
            arguments: call.arguments.map(|it| it.unwrap_or(unknown)),
        };
        [0, u64::MAX].into_iter().any(|unknown| filters.check(&with(unknown), 0).is_err())
    };
    calls.iter().find(is_forbidden).map_or(Ok(()), |call| {
        let name = SystemCall::new(call.number.into(), &[]).name();
        Err(failure!(Denied, "its seccomp filter forbids {name}, which the probes may call; allow that in the filter"))
    })
}
