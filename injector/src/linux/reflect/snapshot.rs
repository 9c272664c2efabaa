//! Taking a process's state, with a copy of its memory that never runs.

use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use super::copy_thread::{CopyThread, WORKSPACE_SIZE, middle_of_widest_gap};
use super::descriptors::{self, Originals, Survey};
use super::regions::{self, Entry, each_piece};
use super::{attributes, fork, resume, threads};
use crate::error::{Error, Result};
use crate::linux::memory::Memory;
use crate::linux::process::{self, Process, Stat, Status, page_size};
use crate::linux::trace::{RemoteCalls, Threads, imports, stub_area};
use crate::linux::{isa, kernel};
use crate::requests::reflect::{Backing, Continuation, Descriptor, DescriptorKind, Inheritance, Region, State};
use crate::{Mapping, Pid};

/// A clone of a process, cut off from the original's descriptors.
pub struct Taken {
    pub copy: CopyThread,
    pub state: State,
    pub inheritance: Inheritance,
    pub pause: Duration,
    /// Empty unless the copy is to run.
    pub files: Originals,
}

/// `run_with` lists the descriptors that a running copy shares with the original, and is `None` for a held copy.
/// If the copy is the original's child, `as_child` gets its id, even when this fails later.
pub fn take(threads: &mut Threads, run_with: Option<&[i32]>, as_child: &mut Option<u64>) -> Result<Taken> {
    let (original, will_run) = (threads.process, run_with.is_some());
    let (memory, mappings) = (original.memory()?, original.mappings()?);
    threads.check_stopping()?;
    stub_area::clear(threads, &memory, &mappings)?;
    let mut state = outline(&original, !will_run)?;
    let inner_pid = process::inner_id(original.id.pid).unwrap_or(original.id.pid);
    let inner_ids = inner_ids(&original);
    let mut continuation =
        Continuation { inner_pid, timers: attributes::list_timers(&original), ..Continuation::default() };
    let vdso = mappings.iter().find(|mapping| mapping.name == b"[vdso]");
    continuation.vdso = vdso.map_or(Ok(Vec::new()), |vdso| memory.bytes(vdso.start, vdso.size()))?;
    let (mut survey, mut inheritance) = (Survey::prepare(&original), Inheritance::default());
    let is_child = |&child: &Pid| child != std::process::id() as Pid;
    if inner_ids.keys().any(|&thread| process::children(original.id.pid, thread).iter().any(is_child)) {
        inheritance.add_lack("child processes");
    }
    // The copy's threads start with the priority of the one that clones, and may be allowed only to lower theirs.
    let rank = |id| (attributes::policy(id) == libc::SCHED_IDLE, attributes::nice(id).unwrap_or(i32::MAX));
    let ranked = Vec::from_iter(inner_ids.keys().map(|&id| (rank(id), id)));
    let preferred = ranked.iter().min().filter(|best| ranked.iter().any(|it| it.0 != best.0)).map(|best| best.1);
    let shared = run_with.unwrap_or_default();
    let must_be_child = inner_pid == 1 || !fork::shares_our_init(original.id.pid);

    let began = Instant::now();
    // A process that copies itself needs its own thread too, which does nothing but wait for our answer.
    threads.spared = None;
    threads.stop_all()?;
    if let Some(index) = threads.stopped.iter().position(|it| Some(it.tracee.0) == preferred && !threads.is_held) {
        threads.stopped.swap(0, index);
    }
    let tracees: Vec<_> = threads.stopped.iter().map(|thread| thread.tracee).collect();
    let borrowed = threads.borrow(&memory, &mappings)?;
    for &tracee in &tracees {
        state.threads.push(threads::record(tracee, inner_ids.get(&tracee.0).copied())?);
    }
    inheritance.read_signals(&tracees);
    let own = state.threads.iter_mut().find(|thread| thread.id == borrowed.tracee().0).ok_or_else(Error::gone)?;
    own.alternate_stack = threads::alternate_stack(&borrowed);
    let own = own.inner_id;
    threads::find_end_words(&mut state.threads, &borrowed, own);
    attributes::read_timers(&mut continuation.timers, &borrowed);
    survey.read_in_pause(&original)?;
    // The first process of a pid namespace adopts orphans in any case.
    let is_subreaper = inner_pid != 1 && fork::is_subreaper(&borrowed);
    inheritance.attributes.is_subreaper = is_subreaper;
    let copy = fork::fork(&borrowed, must_be_child, is_subreaper, as_child, &mut |it| survey.give_up(it, shared))?;
    drop(borrowed);
    threads.keep_only(&[]);
    let pause = threads.pause().min(began.elapsed());

    let clone = Process::open(copy.pid())?;
    copy.map_workspace(middle_of_widest_gap(&mappings))?;
    // Signals to the original's process group must not reach it.
    copy.call(libc::SYS_setsid, &[])?;
    state.descriptors = survey.finish(&clone, &mut inheritance);
    let is_needed = |it: &&Descriptor| will_run || matches!(it.kind, DescriptorKind::File { is_deleted: true, .. });
    let mut files = descriptors::reopen(&clone, state.descriptors.iter().filter(is_needed));
    files.extend(survey.reopened.drain());
    copy.close_all_but(shared)?;
    kernel::drop_priority();

    allow_our_tracing(&copy, &original, inner_pid)?;
    // The clone was made with our stub in its vDSO.
    vdso.map(|vdso| copy.memory().write(vdso.start, &continuation.vdso)).transpose()?;
    state.regions = complete_memory(&copy, &original, &mappings, will_run, &mut inheritance)?;
    inheritance.read_attributes(&state, &files);
    inheritance.read_descriptor_settings(&state, &survey, shared);
    drop(survey);
    let deleted = if will_run { Originals::new() } else { std::mem::take(&mut files) };
    inheritance.read_clone(&clone, &state, &deleted)?;
    complete(&mut continuation, &copy, &clone)?;
    if state.threads.len() > 1 && may_have_alternate_stacks(&continuation, &mappings, copy.memory()) {
        threads::find_alternate_stacks(&mut state.threads, threads, &memory, &mappings);
    }
    threads::describe(&mut state.threads, state.pid);
    state.continuation = Some(continuation);
    Ok(Taken { copy, state, inheritance, pause, files })
}

/// Describes a process that is held, without running anything in it.
pub fn in_place(threads: &mut Threads) -> Result<State> {
    let process = threads.process;
    let mut state = outline(&process, true)?;
    threads.stop_all()?;
    state.threads = threads.stopped.iter().filter_map(|thread| threads::record(thread.tracee, None).ok()).collect();
    threads::describe(&mut state.threads, state.pid);
    state.descriptors = Survey::default().finish(&process, &mut Inheritance::default());
    state.regions = regions::describe(&process, Entry::all(&process)?, None)?;
    Ok(state)
}

fn outline(process: &Process, captures: bool) -> Result<State> {
    let status = Status::of(process.thread)?;
    Ok(State {
        isa: isa::ARCHITECTURE,
        page_size: page_size(),
        pid: process.id.pid,
        parent: status.number("PPid").unwrap_or(0) as i32,
        user: status.number("Uid").unwrap_or(0) as u32,
        group: status.number("Gid").unwrap_or(0) as u32,
        command_line: process.read("cmdline")?,
        auxiliary_vector: process.read("auxv")?,
        capture: captures.then(|| crate::linux::capture::note(process)),
        ..State::default()
    })
}

/// Yama may let us trace only our descendants, and the copy is an orphan. If we are a helper of the original, all of
/// that one's descendants are admitted, so that it can still read a kept copy after it has restarted itself.
fn allow_our_tracing(copy: &CopyThread, original: &Process, inner_pid: Pid) -> Result<()> {
    let tracer = Some(nix::unistd::getppid().as_raw()).filter(|&parent| parent == original.id.pid);
    let tracer = tracer.map_or(std::process::id().into(), |parent| parent as u64);
    // In another pid namespace, our id means someone else.
    if inner_pid == original.id.pid {
        _ = copy.try_call(libc::SYS_prctl, &[libc::PR_SET_PTRACER as u64, tracer])?;
    }
    Ok(())
}

/// Read before the pause, to keep that short.
fn inner_ids(process: &Process) -> HashMap<Pid, Pid> {
    process.threads().unwrap_or_default().into_iter().filter_map(|id| Some((id, process::inner_id(id)?))).collect()
}

/// Adds the memory that a clone is made without, takes out the devices, and describes the result.
///
/// Memory that a fork wipes stays wiped in a copy that `will_run`. Generators of random numbers keep their state there,
/// or learn from it that they must seed themselves again.
fn complete_memory(
    copy: &CopyThread,
    original: &Process,
    before: &[Mapping],
    will_run: bool,
    inheritance: &mut Inheritance,
) -> Result<Vec<Region>> {
    let clone = &Process::open(copy.pid())?;
    let workspace = copy.workspace()..copy.workspace() + WORKSPACE_SIZE;
    let mut entries = Entry::all(clone)?;
    entries.retain(|entry| !workspace.contains(&entry.mapping.start));
    let overlaps = |entries: &[Entry], mapping: &Mapping| {
        let next = entries.get(entries.partition_point(|entry| entry.mapping.end <= mapping.start));
        next.is_some_and(|entry| entry.mapping.start < mapping.end)
    };
    let blank = |mapping: &Mapping| {
        let flags = libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE;
        copy.map(mapping.start, mapping.size(), mapping.protection, flags, None).map(drop)
    };
    for entry in entries.iter().filter(|entry| entry.backing() == Backing::Device) {
        blank(&entry.mapping)?;
        inheritance.add_lack("mappings of devices and rings, and has zeros there");
    }
    let stays_wiped = |entry: &Entry| entry.has("dp") || will_run && entry.has("wf");
    let is_lost = |entry: &Entry| entry.has("wf") && !stays_wiped(entry);
    let mut late = Vec::new();
    if entries.iter().any(is_lost) || before.iter().any(|mapping| !overlaps(&entries, mapping)) {
        // Reading this delays the original's own changes to its mappings, so it is done only if needed.
        let mut theirs = Entry::all(original).unwrap_or_default();
        theirs.retain(|entry| {
            let is_wiped = || entries.iter().any(|ours| is_lost(ours) && ours.mapping.range() == entry.mapping.range());
            entry.has("dc") && !overlaps(&entries, &entry.mapping) || entry.has("wf") && is_wiped()
        });
        entries.retain(|ours| !theirs.iter().any(|entry| entry.mapping.start == ours.mapping.start));
        if !theirs.is_empty() {
            inheritance.add_marks(original, &theirs);
            late = regions::describe(original, theirs, None)?;
        }
        for region in &mut late {
            blank(&region.mapping)?;
            if will_run && inheritance.is_wiped(region.mapping.start) {
                region.saved.clear();
            } else if region.backing != Backing::Device {
                if region.backing != Backing::Zeros {
                    (region.backing, region.saved) = (Backing::Zeros, vec![region.mapping.range()]);
                }
                region.reaches_outside = false;
                each_piece(&original.memory()?, &region.saved, &mut |at, bytes| copy.memory().write(at, bytes))?;
            }
        }
    }
    inheritance.add_marks(clone, &entries);
    let mut all = regions::describe(clone, entries, Some(copy))?;
    all.extend(late);
    all.sort_by_cached_key(|region| region.mapping.start.0);
    Ok(all)
}

fn complete(continuation: &mut Continuation, copy: &CopyThread, clone: &Process) -> Result<()> {
    let (status, stat) = (Status::of(copy.pid())?, Stat::of(copy.pid())?);
    let (changed, place) = (status.bits("SigCgt") | status.bits("SigIgn"), copy.put_words(&[0; 4])?);
    for signal in (1..=64).filter(|signal| changed & 1 << (signal - 1) != 0) {
        copy.call(libc::SYS_rt_sigaction, &[signal as u64, 0, place, 8])?;
        continuation.signal_actions.push((signal, copy.words(place)?));
    }
    let link = |name| fs::read_link(clone.path(name)).map(|path| path.into_os_string().into_vec()).unwrap_or_default();
    (continuation.executable, continuation.working_folder) = (link("exe"), link("cwd"));
    continuation.layout = [26, 27, 45, 46, 47, 47, 28, 48, 49, 50, 51].map(|field| stat.number(field));
    continuation.layout[5] = copy.call(libc::SYS_brk, &[0])?;
    continuation.limits = ["Max stack size", "Max open files"].map(|name| clone.limit(name).unwrap_or(u64::MAX));
    // The process may have a time namespace.
    let clock = |clock: ClockId| match copy.try_call(libc::SYS_clock_gettime, &[clock.as_raw() as u64, place])? {
        Ok(_) => copy.words(place).map(|[seconds, nanoseconds]| Duration::new(seconds, nanoseconds as u32)),
        Err(_) => Ok(clock_gettime(clock)?.into()),
    };
    continuation.monotonic_clock = clock(ClockId::CLOCK_MONOTONIC)?;
    continuation.boot_clock = clock(ClockId::CLOCK_BOOTTIME)?;
    continuation.processor = resume::describe_processor();
    Ok(())
}

/// Only a thread itself can tell, so each must be stopped once more. A program is spared that if it cannot have set any.
fn may_have_alternate_stacks(continuation: &Continuation, mappings: &[Mapping], memory: &Memory) -> bool {
    // glibc asks for one for its own two signals, but sets none.
    let asks_for_one = |&(signal, [handler, flags, ..]): &(i32, [u64; 4])| {
        handler > 1 && flags & libc::SA_ONSTACK as u64 != 0 && ![32, 33].contains(&signal)
    };
    continuation.signal_actions.iter().any(asks_for_one) || imports::has("sigaltstack", mappings, memory) != Some(false)
}
