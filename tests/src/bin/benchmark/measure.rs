//! What a command costs.

use std::process::Stdio;
use std::time::Instant;
use std::{fs, mem};

use regraft_tests::process::Run;

#[derive(Clone, Copy)]
pub struct Cost {
    /// That of its children too.
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    pub peak_mib: f64,
}

/// The lowest costs of each command. They take turns, so that noise hits all alike.
pub fn best<'a, const N: usize>(turns: u32, commands: [&'a str; N], prepare: impl Fn(&'a str) -> Run) -> [Cost; N] {
    let mut lowest = commands.map(|command| cost(prepare(command)));
    for _ in 1..turns {
        for (lowest, command) in lowest.iter_mut().zip(commands) {
            let next = cost(prepare(command));
            lowest.cpu_seconds = lowest.cpu_seconds.min(next.cpu_seconds);
            lowest.wall_seconds = lowest.wall_seconds.min(next.wall_seconds);
            lowest.peak_mib = lowest.peak_mib.min(next.peak_mib);
        }
    }
    lowest
}

pub fn cost(run: Run) -> Cost {
    let mut command = run.into_command();
    // A child's peak starts from its parent's, so ours is forgotten first.
    fs::write("/proc/self/clear_refs", "5").expect("the peak can be reset");
    let began = Instant::now();
    let id = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("the command starts").id();
    let pid = libc::pid_t::try_from(id).expect("a process id fits its type");
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, for which zero is valid.
    let mut usage: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: both pointers are to live locals of the right types.
    let waited = unsafe { libc::wait4(pid, &raw mut status, 0, &raw mut usage) };
    let wall_seconds = began.elapsed().as_secs_f64();
    assert!(waited == pid && status == 0, "{command:?} failed with wait status {status}");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Cost {
        cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        wall_seconds,
        peak_mib: usage.ru_maxrss as f64 / 1024.0,
    }
}
