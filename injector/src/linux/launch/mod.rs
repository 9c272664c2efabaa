//! A launched command and its descendants.
//!
//! One thread of ours traces them all. It holds each that has just started a program, or loaded a library, until a
//! client has patched that and resumed it.

mod debuggers;
pub mod loader;
pub mod privileges;
mod spawn;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use self::debuggers::Debuggers;
use self::spawn::Pipes;
use crate::error::{Error, ErrorKind, Result, failure};
use crate::linux::process::{self, Process};
use crate::linux::threading::{self, Receiver, Sender};
use crate::linux::trace::{Holder, Stop, Stopped, Stopping, Threads, Tracee};
use crate::requests::{Moment, Reason, Spawn};
use crate::{Pid, ProcessId};

/// A process that waits to be patched.
pub struct Arrival {
    pub process: ProcessId,
    pub holder: Holder,
    pub moment: Moment,
}

/// What the following thread shares with the agent.
#[derive(Default)]
pub struct Following {
    /// The descendants that could not be followed: the names of their programs, each with the reason.
    pub unfollowed: Mutex<Vec<(Vec<String>, Reason)>>,
    /// Following stops once the next arrival is resumed.
    pub is_over: AtomicBool,
}

impl Following {
    fn give_up_on(&self, thread: Pid, reason: Reason) {
        let entry = (program_names(thread).unwrap_or_default(), reason);
        let mut all = threading::lock(&self.unfollowed);
        if let Err(index) = all.binary_search(&entry) {
            all.insert(index, entry);
        }
    }
}

/// The name of a thread's executable, and the name in its `argv[0]`.
pub fn program_names(thread: Pid) -> Result<Vec<String>> {
    let line = std::fs::read(format!("/proc/{thread}/cmdline"))?;
    let first = String::from_utf8_lossy(line.split(|&byte| byte == 0).next().unwrap_or_default());
    let paths = [std::fs::read_link(format!("/proc/{thread}/exe")).unwrap_or_default(), PathBuf::from(&*first)];
    Ok(paths.iter().filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned())).collect())
}

pub struct Launched {
    pub root: ProcessId,
    pub following: Arc<Following>,
    pub arrivals: Receiver<Arrival>,
    pub pipes: Option<Pipes>,
}

impl Launched {
    /// With `follows`, there are arrivals after the first, until the command's own process ends.
    pub fn launch(command: Spawn, follows: bool) -> Result<(Self, Arrival)> {
        let ((sender, arrivals), (outcome, has_started)) = (threading::channel(), threading::channel());
        let descendants = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
        let options = libc::PTRACE_O_TRACEEXEC | if follows { descendants } else { 0 };
        let following = Arc::new(Following { is_over: (!follows).into(), ..Following::default() });
        let shared = Arc::clone(&following);
        threading::spawn(move || match command.start(options) {
            Ok((root, pipes)) => {
                _ = outcome.send(Ok(pipes));
                follow(root, &sender, &shared);
            }
            Err(error) => _ = outcome.send(Err(error)),
        })?;
        let pipes = has_started.recv()??;
        let first = arrivals.recv().map_err(|_| match threading::lock(&following.unfollowed)[..] {
            [(_, Reason::Is32Bit)] => failure!(Gone, "it is a 32-bit program, which cannot be patched"),
            [(_, Reason::Privileged)] => {
                failure!(Gone, "it cannot be read, or would lose its set-uid or other privileges; run regraft as root")
            }
            _ => Error::gone(),
        })?;
        Ok((Self { root: first.process, following, arrivals, pipes }, first))
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        self.following.is_over.store(true, Ordering::Relaxed);
    }
}

/// Whoever is still traced when this thread ends is let go by the kernel.
fn follow(root: Tracee, arrivals: &Sender<Arrival>, following: &Following) {
    let (mut debuggers, mut has_begun) = (Debuggers::default(), false);
    while let Ok(found) = Tracee::any(true) {
        let Some((thread, stop)) = found.filter(|&(thread, stop)| !debuggers.takes(thread, stop, following)) else {
            continue;
        };
        let (moment, unfit) = match stop {
            Stop::Event(libc::PTRACE_EVENT_EXEC) => (Some(Moment::Exec), why_unpatchable(thread)),
            Stop::Signal(signal) => (loader::moment(thread, signal), None),
            _ => (None, None),
        };
        match (unfit, moment, stop) {
            // The command is refused, so it must not run.
            (Some(reason), ..) if !has_begun => {
                following.give_up_on(thread.0, reason);
                _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(root.0), nix::sys::signal::SIGKILL);
                root.wait();
                return root.reap();
            }
            (Some(Reason::Is32Bit), ..) => {
                following.give_up_on(thread.0, Reason::Is32Bit);
                debuggers.resume(thread, 0);
            }
            (Some(reason), ..) => {
                let reason = privileges::start_again(thread).map_or(Reason::DeprivedOfPrivileges, |()| reason);
                following.give_up_on(thread.0, reason);
                _ = thread.detach(0);
            }
            (None, Some(moment), _) => {
                has_begun = true;
                _ = thread.interrupt().and_then(|()| thread.resume(0));
                let Ok(held) = Stopping::in_call(thread, None).wait() else { continue };
                if !hold(held, moment, arrivals, following, &mut debuggers) {
                    return;
                }
            }
            (.., Stop::Ended(_)) if thread == root => return,
            (.., Stop::Ended(_)) => {}
            (.., Stop::Signal(signal)) => {
                _ = Stopping::in_call(thread, None).hide_interruption();
                debuggers.resume(thread, signal);
            }
            (.., Stop::Group) => _ = thread.listen(),
            (.., Stop::Interrupt | Stop::Event(_) | Stop::SystemCall) => debuggers.resume(thread, 0),
        }
    }
}

/// For a thread that has just started a program.
fn why_unpatchable(thread: Tracee) -> Option<Reason> {
    if privileges::were_withheld(thread.0) {
        return Some(Reason::Privileged);
    }
    thread.registers().is_err_and(|error| error.kind != ErrorKind::Gone).then_some(Reason::Is32Bit)
}

/// Says whether following goes on.
fn hold(
    thread: Stopped,
    moment: Moment,
    arrivals: &Sender<Arrival>,
    following: &Following,
    debuggers: &mut Debuggers,
) -> bool {
    let Some(process) = process::owner_of(thread.tracee.0).and_then(|owner| Process::open(owner).ok()) else {
        _ = thread.tracee.resume(0);
        return true;
    };
    let ((holder, jobs), mut threads) = (Holder::new(), Threads::none(process));
    threads.stopped.push(thread);
    threads.is_at_rest = moment != Moment::Loading;
    if let Err(unwanted) = arrivals.send(Arrival { process: process.id, holder, moment }) {
        // Dropping the holder waits until the jobs are dropped.
        drop((jobs, unwanted));
        return false;
    }
    jobs.serve(&mut threads);
    let goes_on = !following.is_over.load(Ordering::Relaxed);
    if goes_on {
        threads.stopped.drain(..).for_each(|thread| debuggers.resume(thread.tracee, 0));
    }
    threads.release();
    goes_on
}
