//! Turning a process that has the right memory into a copy that runs.
//!
//! That process stays behind as the *keeper*. It makes the first process of a new pid namespace, which makes the copy,
//! unless the copy must itself be the first. All three share one address space. The keeper waits on its lifeline, and
//! then kills its child, whose end takes the whole namespace with it.

use std::collections::HashSet;
use std::mem::take;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::attributes::restore_timer;
use super::copy_thread::{CopyThread, WORKSPACE_SIZE};
use super::descriptors::{self, Channel, Originals, Rebuilt};
use super::headroom::Headroom;
use super::isolation::{filter, proc_folder};
use super::private_files::{self, PrivateFiles};
use super::supervisor::Supervisor;
use super::threads::{self, Capabilities};
use crate::error::{Result, failure};
use crate::linux::patch::gate;
use crate::linux::process::{Process, page_size};
use crate::linux::trace::RemoteCalls;
use crate::requests::reflect::{Backing, Continuation, Inheritance, RunOptions, State};
use crate::requests::{Opened, Started};
use crate::{Pid, Protection};

/// The name of a mapping that only a running copy has.
const MARK: &str = "regraft-copy";

const THREAD: i32 = libc::CLONE_THREAD | libc::CLONE_SIGHAND | libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SYSVSEM;

pub struct Plan<'a> {
    pub state: &'a State,
    pub continuation: &'a Continuation,
    pub inheritance: &'a Inheritance,
    pub options: &'a RunOptions,
    pub capabilities: Capabilities,
}

/// Whether a process is a running copy, whose filter allows all that a borrowed thread is asked to do.
pub fn is_copy(thread: Pid) -> bool {
    let mappings = Process::open(thread).and_then(|process| process.mappings()).unwrap_or_default();
    mappings.iter().any(|mapping| mapping.name.strip_prefix(b"/memfd:") == Some(MARK.as_bytes()))
}

/// We hold a descriptor for many of the copy's.
pub fn allow_many_files() {
    _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
}

/// The keeper has [entered its namespaces](super::isolation::namespaces::enter), and has only the shared descriptors open.
pub fn start(keeper: CopyThread, plan: &Plan<'_>, files: Originals) -> Result<(Supervisor, Started)> {
    let Plan { state, continuation, inheritance, options, capabilities } = *plan;
    restrict(&keeper)?;
    let (child, known_as) = keeper.spawn(0, 1)?;
    child.call(libc::SYS_prctl, &[libc::PR_SET_PDEATHSIG as u64, libc::SIGKILL as u64])?;
    let (first, mut copy) = match continuation.inner_pid {
        1 => (None, child),
        pid => {
            let copy = child.spawn(0, pid)?.0;
            (Some(child), copy)
        }
    };
    copy.call(libc::SYS_setsid, &[])?;
    let id = Process::open(copy.pid())?.id;
    proc_folder::replace(&copy, first.as_ref(), state, continuation.inner_pid)?;
    // The threads come before the descriptors, some of which may be their files in `/proc`.
    let (main, others): (Vec<_>, Vec<_>) =
        state.threads.iter().partition(|thread| thread.inner_id == continuation.inner_pid);
    let mut new_threads = Vec::new();
    others.iter().try_for_each(|thread| copy.spawn(THREAD, thread.inner_id).map(|(new, _)| new_threads.push(new)))?;

    let channel = Channel::open(&copy, &state.descriptors, &options.shared)?;
    let mut rebuilt = make_independent(&channel, plan, files)?;
    inheritance.restore_descriptor_settings(&copy)?;
    gate::open_in_copy(copy.memory(), &Vec::from_iter(state.regions.iter().map(|region| region.mapping.clone())))?;
    inheritance.restore_marks(&copy, state)?;
    if let Some(word) = options.sign {
        copy.memory().write(word, &1u32.to_ne_bytes())?;
    }
    let listener = filter::install(&copy)?;
    channel.close()?;

    continuation.timers.iter().try_for_each(|timer| restore_timer(&copy, timer).map(drop))?;
    if inheritance.attributes.is_subreaper {
        copy.call(libc::SYS_prctl, &[libc::PR_SET_CHILD_SUBREAPER as u64, 1])?;
    }
    let (pid, mut warnings) = (continuation.inner_pid as u64, take(&mut rebuilt.warnings));
    warnings.extend(inheritance.supplement.lacks.iter().map(|what| format!("the copy lacks the original's {what}")));
    inheritance.restore_signals(&copy, 0, &[pid], &mut warnings)?;
    for (new, thread) in new_threads.iter().zip(others).chain([&copy].into_iter().zip(main.first().copied())) {
        inheritance.restore_signals(new, thread.id, &[pid, thread.inner_id as u64], &mut warnings)?;
        inheritance.restore_scheduling(new, thread.id, &mut warnings)?;
        threads::restore(new, thread, &continuation.processor, capabilities)?;
    }

    for idle in first.iter().chain([&keeper]) {
        idle.close_all_but(&[])?;
        threads::limit(idle, capabilities)?;
        idle.call(libc::SYS_prctl, &[libc::PR_SET_NAME as u64, idle.put_text(b"regraft-keeper")?])?;
    }
    // It never reaps the copy, so the way in which that ended can still be read.
    first.map(|first| first.leave(&[&[libc::SYS_ppoll as u64]])).transpose()?;
    let kill = [libc::SYS_kill as u64, known_as, libc::SIGKILL as u64];
    let lifeline = keeper.leave_on_lifeline(&[&kill, &[libc::SYS_wait4 as u64, known_as, 0, libc::__WALL as u64]])?;
    // The original's main thread may have ended.
    if main.is_empty() { copy.leave(&[]) } else { copy.release() }?;
    new_threads.iter_mut().for_each(|new| _ = new.release());
    let mut seen = HashSet::new();
    warnings.retain(|warning| seen.insert(warning.clone()));
    let (twins, cut_off) = (take(&mut rebuilt.twins), take(&mut rebuilt.cut_off));
    let started = Started { copy: Opened::new(id), pause: Duration::ZERO, twins, cut_off, warnings };
    Ok((Supervisor::of_running(id, lifeline, listener, rebuilt)?, started))
}

/// It must not leave a core file, or take the processor from the original.
fn restrict(keeper: &CopyThread) -> Result<()> {
    // Only a limit of one byte also stops a core that goes to a program.
    for size in [1, 0] {
        let arguments = [0, libc::RLIMIT_CORE as u64, keeper.put_words(&[size, size])?];
        if keeper.try_call(libc::SYS_prlimit64, &arguments)?.is_ok() {
            break;
        }
    }
    let ordinary = [0, libc::SCHED_OTHER as u64, keeper.put_words(&[0])?];
    keeper.try_call(libc::SYS_sched_setscheduler, &ordinary).map(drop)
}

fn make_independent(channel: &Channel<'_>, plan: &Plan<'_>, files: Originals) -> Result<Rebuilt> {
    let (copy, Plan { state, options, .. }) = (channel.copy, plan);
    let is_open = |number: &i32| state.descriptors.binary_search_by_key(number, |descriptor| descriptor.number).is_ok();
    if let Some(number) = options.shared.iter().find(|number| !is_open(number)) {
        return Err(failure!(NotFound, "it has no descriptor {number} to share"));
    }
    let shared = || state.regions.iter().filter(|region| region.reaches_outside && region.backing != Backing::Device);
    let size = shared().map(|region| region.saved_bytes()).sum();
    Headroom::of(copy.pid()).require(size, "a copy of its shared memory")?;

    let mut private = PrivateFiles::new(plan);
    let mut rebuilt = descriptors::rebuild(channel, files, &mut private, plan)?;
    for region in shared() {
        rebuilt.warnings.extend(private.unshare(channel, region)?);
    }
    // A mapping that can only be read must show what the copy writes to its file.
    for region in state.regions.iter().filter(|it| it.mapping.is_shared && !it.reaches_outside) {
        if region.backing == Backing::File && private.has_file_of(region) {
            private.unshare(channel, region)?;
        }
    }
    private.seal()?;
    let mark = channel.give(private_files::empty(MARK)?.as_fd())?;
    let place = copy.workspace() + WORKSPACE_SIZE;
    copy.map(place, page_size(), Protection::default(), libc::MAP_PRIVATE, Some((mark, 0)))?;
    copy.close(mark).map(|()| rebuilt)
}
