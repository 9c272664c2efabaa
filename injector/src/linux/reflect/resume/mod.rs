//! Making a copy from a core file.
//!
//! A placeholder process is emptied, and given the old one's mappings and memory. From there on it is like a clone,
//! and becomes the keeper of a running copy in the same way.

mod vdso;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::copy_thread::{self, CopyThread, WORKSPACE_SIZE, middle_of_widest_gap};
use super::descriptors::{self, Originals};
use super::headroom::Headroom;
use super::isolation::namespaces;
use super::running::{self, Plan};
use super::supervisor::Supervisor;
use crate::error::{Context, Error, ErrorKind, Result, failure};
use crate::linux::memory::Memory;
use crate::linux::process::{Process, page_size};
use crate::linux::trace::{RemoteCalls, Tracee};
use crate::linux::{isa, kernel};
use crate::requests::Started;
use crate::requests::reflect::{Backing, Continuation, Inheritance, Processor, Region, RunOptions, State, is_zero};
use crate::{Pid, ProcessAddress, ProcessId};

/// A placeholder that has the mappings, and waits for their contents.
pub struct Loading {
    state: State,
    continuation: Continuation,
    /// `None` for a dump from before this note existed.
    inheritance: Option<Inheritance>,
    workspace: ProcessAddress,
    files: Originals,
    warnings: Vec<String>,
}

/// Gives the placeholder and its lifeline.
pub fn prepare(mut state: State, inheritance: Option<Inheritance>) -> Result<(ProcessId, OwnedFd, Loading)> {
    kernel::drop_priority();
    let continuation = check(&mut state, inheritance.as_ref())?;
    let lack = "a dump this old lacks guard pages, madvise marks, sockets' time-outs, the umask and most limits, so the \
        copy has none of the original's";
    let mut warnings = Vec::from_iter(inheritance.is_none().then(|| lack.to_owned()));
    let files = descriptors::reopen_by_path(&state, inheritance.as_ref(), &mut warnings)?;
    check_processor(&continuation.processor)?;
    let placeholder = spawn()?;
    let id = Process::open(placeholder.pid())?.id;
    lay_out(&placeholder, &state, &continuation)?;
    let workspace = placeholder.workspace();
    let lifeline = placeholder.leave_on_lifeline(&[])?;
    Ok((id, lifeline, Loading { state, continuation, inheritance, workspace, files, warnings }))
}

/// Such memory starts as zeros, as in any running copy.
fn is_wiped(region: &Region, inheritance: Option<&Inheritance>) -> bool {
    inheritance.is_some_and(|inheritance| inheritance.is_wiped(region.mapping.start))
}

fn check(state: &mut State, inheritance: Option<&Inheritance>) -> Result<Continuation> {
    let refusal = |cause: String| Err(Error::new(ErrorKind::Other, cause));
    let Some(continuation) = state.continuation.take() else {
        return refusal("only a core that `regraft dump` took of a running process can be resumed".into());
    };
    if state.architecture() != isa::ARCHITECTURE {
        return refusal(format!("it ran on {}, and this machine is {}", state.architecture(), isa::ARCHITECTURE));
    }
    if state.page_size != page_size() {
        return refusal(format!("its pages had {} bytes, and this machine's have {}", state.page_size, page_size()));
    }
    let is_missing = |region: &&Region| region.backing == Backing::Omitted && !is_wiped(region, inheritance);
    if let Some(region) = state.regions.iter().find(is_missing) {
        let start = region.mapping.start;
        return refusal(format!("it asked that dumps leave out its memory at {start}; dump it with --all"));
    }
    Ok(continuation)
}

/// Any program would do, since it is stopped before its first instruction.
fn spawn() -> Result<CopyThread> {
    let mut command = Command::new("/proc/self/exe");
    command.env_clear().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: both are plain system calls, which are safe between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            nix::sys::signal::SigSet::empty().thread_set_mask()?;
            Ok(nix::errno::Errno::result(libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0)).map(drop)?)
        })
    };
    let tracee = Tracee(command.spawn().context("cannot start a process to resume it in")?.id() as Pid);
    copy_thread::wait(tracee)?;
    let site = tracee.registers()?.program_counter();
    let placeholder = CopyThread::new(tracee, site)?;
    placeholder.memory().write(site, isa::SYSTEM_CALL).map(|()| placeholder)
}

fn lay_out(placeholder: &CopyThread, state: &State, continuation: &Continuation) -> Result<()> {
    let (present, wanted) =
        (Process::open(placeholder.pid())?.mappings()?, || state.regions.iter().map(|it| &it.mapping));
    placeholder.map_workspace(middle_of_widest_gap(present.iter().chain(wanted())))?;
    placeholder.call(libc::SYS_setsid, &[])?;
    placeholder.close_all_but(&[])?;
    let mut kernel_parts = vdso::parts(&present);
    for mapping in present.iter().filter(|it| !kernel_parts.contains(it) && it.name != b"[vsyscall]") {
        placeholder.unmap(mapping.start, mapping.size())?;
    }
    vdso::move_to(placeholder, &mut kernel_parts, placeholder.workspace() + 2 * WORKSPACE_SIZE)?;
    vdso::restore(placeholder, &mut kernel_parts, &vdso::parts(wanted()), &continuation.vdso)?;
    let mut regions = state.regions.iter().filter(|region| region.backing != Backing::Kernel);
    regions.try_for_each(|region| map(placeholder, region))
}

fn map(placeholder: &CopyThread, region: &Region) -> Result<()> {
    let mapping = &region.mapping;
    let has_file = region.backing == Backing::File || region.backing == Backing::ChangedFile && !region.reaches_outside;
    let file = has_file.then(|| placeholder.open(&mapping.name)).transpose()?;
    if let (Some(file), Some(size)) = (file, region.file_size)
        && placeholder.call(libc::SYS_lseek, &[file, 0, libc::SEEK_END as u64])? != size
        && !mapping.is_shared
    {
        return Err(replaced(region));
    }
    let growth = if region.grows_down { libc::MAP_GROWSDOWN } else { 0 };
    let flags = libc::MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE | libc::MAP_NORESERVE | growth;
    let mapped =
        placeholder.map(mapping.start, mapping.size(), mapping.protection, flags, file.map(|it| (it, mapping.offset)));
    mapped.context(format_args!("cannot map its memory at {}", mapping.start))?;
    file.map_or(Ok(()), |file| placeholder.close(file))
}

fn replaced(region: &Region) -> Error {
    let path = region.mapping.path().display();
    failure!(Changed, "{path} is not the file that it had mapped; put that version there")
}

impl Loading {
    pub fn fill(&self, memory: &Memory, address: ProcessAddress, bytes: &[u8]) -> Result<()> {
        let region = self.state.region_at(address).filter(|region| bytes.len() as u64 <= region.mapping.end - address);
        let region = region.ok_or_else(|| failure!(Other, "it had no memory at {address}"))?;
        match region.backing {
            Backing::File if memory.bytes(address, bytes.len() as u64).ok().as_deref() != Some(bytes) => {
                Err(replaced(region))
            }
            Backing::ChangedFile => {
                // A mapping may reach past the end of its file.
                let in_file =
                    region.file_size.filter(|_| !region.reaches_outside).map(|size| size.next_multiple_of(page_size()));
                let offset = region.mapping.offset.saturating_add(address - region.mapping.start);
                let size = in_file.map_or(u64::MAX, |size| size.saturating_sub(offset));
                memory.write(address, &bytes[..bytes.len().min(size as usize)])
            }
            Backing::Zeros if !is_wiped(region, self.inheritance.as_ref()) => {
                Headroom::of(std::process::id() as Pid).require(bytes.len() as u64, "the next part of its memory")?;
                let pages = (address.0..).step_by(page_size() as usize).zip(bytes.chunks(page_size() as usize));
                let mut used = pages.filter(|(_, page)| !is_zero(page));
                used.try_for_each(|(address, page)| memory.write(ProcessAddress(address), page))
            }
            _ => Ok(()),
        }
    }

    /// The copy has our user's rights, but no capabilities.
    pub fn start(mut self, placeholder: Pid, options: &RunOptions) -> Result<(Supervisor, Started)> {
        kernel::drop_priority();
        if let Some(number) = options.shared.first() {
            return Err(failure!(Other, "descriptor {number} cannot be shared with a process that is gone"));
        }
        let keeper = CopyThread::reattach(placeholder, self.workspace)?;
        keeper.close_all_but(&[])?;
        namespaces::enter(&keeper)?;
        self.restore_layout(&keeper)?;
        self.restore_settings(&keeper)?;
        if let Err(error) = self.restore_clocks(&keeper) {
            // Clocks that jump forward are harmless: a process that was stopped for a while sees the same.
            let now = |clock| clock_gettime(clock).map(Duration::from);
            if now(ClockId::CLOCK_MONOTONIC)? < self.continuation.monotonic_clock
                || now(ClockId::CLOCK_BOOTTIME)? < self.continuation.boot_clock
            {
                return Err(error).context("without a time namespace, its monotonic clock would go back");
            }
        }
        self.inheritance.iter().try_for_each(|inheritance| inheritance.restore_settings(&keeper))?;
        let (state, continuation, inheritance) =
            (&self.state, &self.continuation, &self.inheritance.unwrap_or_default());
        let plan = Plan { state, continuation, inheritance, options, capabilities: [0; 3] };
        let (supervisor, started) = running::start(keeper, &plan, self.files)?;
        Ok((supervisor, Started { warnings: [self.warnings, started.warnings].concat(), ..started }))
    }

    /// Tells the kernel where the break, the stack and the arguments are, and which program it is.
    fn restore_layout(&self, keeper: &CopyThread) -> Result<()> {
        let vector = &self.state.auxiliary_vector;
        let set = |executable: u64| {
            let rest = [keeper.put(vector)?, vector.len() as u64 | executable << 32];
            let map = [&self.continuation.layout[..], &rest].concat();
            let arguments =
                [libc::PR_SET_MM as u64, libc::PR_SET_MM_MAP as u64, keeper.put_words(&map)?, 8 * map.len() as u64];
            keeper.call(libc::SYS_prctl, &arguments)
        };
        keeper.open(&self.continuation.executable).and_then(set).or_else(|_| set(u32::MAX.into()))?;
        keeper.close_all_but(&[])
    }

    fn restore_settings(&mut self, keeper: &CopyThread) -> Result<()> {
        let Continuation { signal_actions, working_folder, limits, .. } = &self.continuation;
        for signal in (1..=64).filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal)) {
            let action =
                signal_actions.iter().find(|(other, _)| *other == signal).map_or([0; 4], |&(_, action)| action);
            keeper.call(libc::SYS_rt_sigaction, &[signal as u64, keeper.put_words(&action)?, 0, 8])?;
        }
        for (resource, &soft) in [libc::RLIMIT_STACK, libc::RLIMIT_NOFILE].into_iter().zip(limits) {
            let [_, hard] = keeper.limits(resource as u64)?;
            keeper.set_limits(resource as u64, [soft.min(hard), hard])?;
        }
        if keeper.try_call(libc::SYS_chdir, &[keeper.put_text(working_folder)?])?.is_err() {
            // It gets a removed folder, as it would have had, so that its relative paths do not lead to our files.
            let removed = tempfile::tempdir()?;
            keeper.call(libc::SYS_chdir, &[keeper.put_text(removed.path().as_os_str().as_bytes())?])?;
            self.warnings.push(format!("its working folder {} is gone", String::from_utf8_lossy(working_folder)));
        }
        Ok(())
    }

    /// A time namespace lets the clocks that start at boot go on from where they were.
    fn restore_clocks(&self, keeper: &CopyThread) -> Result<()> {
        const NEW_TIME: u64 = 0x80;
        let offset = |name: &str, clock, then: Duration| {
            let distance = then.as_nanos() as i128 - Duration::from(clock_gettime(clock)?).as_nanos() as i128;
            let (seconds, nanoseconds) = (distance.div_euclid(1_000_000_000), distance.rem_euclid(1_000_000_000));
            Ok::<_, Error>(format!("{name} {seconds} {nanoseconds}\n"))
        };
        keeper.call(libc::SYS_unshare, &[NEW_TIME])?;
        let offsets = offset("monotonic", ClockId::CLOCK_MONOTONIC, self.continuation.monotonic_clock)?
            + &offset("boottime", ClockId::CLOCK_BOOTTIME, self.continuation.boot_clock)?;
        let entered = namespaces::write_own(keeper, "timens_offsets", &offsets)
            .and_then(|()| keeper.call(libc::SYS_setns, &[keeper.open(b"/proc/self/ns/time_for_children")?, NEW_TIME]));
        keeper.close_all_but(&[]).and(entered.map(drop))
    }
}

pub fn describe_processor() -> Processor {
    // Only the first core's entry is read, as each one takes a while.
    let lines = File::open("/proc/cpuinfo").map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let line = lines.into_iter().flatten().find(|line| line.starts_with(isa::FEATURE_LIST)).unwrap_or_default();
    let features = line.split_once(':').map_or("", |(_, features)| features).split_whitespace();
    let features = features.filter(|feature| isa::is_for_programs(feature)).map(str::to_owned).collect();
    Processor { features, register_layout: isa::register_layout() }
}

/// A program chooses its code once, when it starts, so it may use any feature that it saw.
fn check_processor(theirs: &Processor) -> Result<()> {
    let ours = describe_processor().features;
    let missing: Vec<&str> = theirs.features.iter().filter(|it| !ours.contains(it)).map(String::as_str).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(failure!(Other, "this processor lacks {}, which it may be using", missing.join(", ")))
}
