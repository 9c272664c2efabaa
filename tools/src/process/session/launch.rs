//! Applying a tool to a launched command, and to the descendants and libraries that it gets later.
//!
//! The command is traced, and stops whenever one of its processes starts a program or loads a library. Each chosen
//! component is patched then, before its first instruction. Until the command's own code has begun, a failure ends it.
//! After that it runs on, and the failure is reported at its end.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use regraft_injector::ProcessAddress;
use regraft_injector::requests::{
    Arrived, AwaitLoader, GateLoader, Hooks, ListUnfollowed, Loading, Moment, NextArrival, Reason, TellUnwinder,
    Unfollow, WatchLoader,
};
use wildmatch::WildMatch;

use super::Job;
use super::collector::Collector;
use super::foreground::{Command, Foreground, LAUNCH_FAILED};
use super::loader::{self, FilterGuard};
use crate::engine::component_name::check_all_match;
use crate::error::{Error, ErrorKind, Result, bail};
use crate::process::live::{
    Examination, ExitStatus, Family, Installed, LoadedComponent, Prepared, Process, Storage, System, install,
};
use crate::store::results::Results;

/// A command that is suspended before its first instruction.
pub(crate) fn start(job: &Job<'_>, system: &System, command: Command) -> Result<Foreground> {
    // The added code prefers the variable to the folder that it was given.
    let variable = std::env::var_os("REGRAFT_DATA").filter(|_| storage(job, system) == Storage::Folder);
    let variables = variable.map(|_| ("REGRAFT_DATA".into(), job.folder.clone().into()));
    Foreground::start(system, command, Vec::from_iter(variables), true)
}

/// Sees a command through. `children` are globs that choose the programs to probe, in place of the command itself.
pub(crate) fn follow(job: &Job<'_>, mut command: Foreground, children: &[String]) -> Result<(ExitStatus, Results)> {
    let root = command.process.clone();
    let mut launched = Launched {
        job,
        children,
        storage: storage(job, root.system()),
        collector: Collector::new(job.folder.clone(), job.returns_results),
        family: Family::new(&root, true),
        root,
        follows: true,
        has_patched: false,
        is_failure_final: children.is_empty(),
        starting: HashMap::new(),
        guard: FilterGuard::default(),
        is_gated: false,
        prepared: HashMap::new(),
        installed: Vec::new(),
        unattached: Vec::new(),
        losses: Vec::new(),
        warned: HashSet::new(),
        unmatched: None,
        matched: HashSet::new(),
    };
    let status = launched.follow(&mut command)?;
    Ok((status, launched.finish()?))
}

fn storage(job: &Job<'_>, system: &System) -> Storage {
    if job.returns_results || system.name().is_some() { Storage::Shared } else { Storage::Folder }
}

/// The path, inode and build id of each of some components.
type Files = Vec<(PathBuf, u64, Vec<u8>)>;

struct Launched<'a> {
    job: &'a Job<'a>,
    children: &'a [String],
    storage: Storage,
    root: Process,
    family: Family,
    follows: bool,
    collector: Collector,
    has_patched: bool,
    /// The command has not begun, and nothing that it loads later could do in place of what failed.
    is_failure_final: bool,
    /// The processes whose loaders have yet to load what the programs start with.
    starting: HashMap<u32, Hooks>,
    guard: FilterGuard,
    /// The loader waits for us at a gate, which needs no system call and no tracer.
    is_gated: bool,
    /// A program that runs many times is read and changed once.
    prepared: HashMap<Files, Vec<Prepared>>,
    installed: Vec<Installed>,
    /// The patches that have yet to map their files: each one's process id, and the procedure that does it.
    unattached: Vec<(u32, ProcessAddress)>,
    /// Why chosen code ran without its probes. Any of these makes the launch fail.
    losses: Vec<Error>,
    /// The texts of those, and of the warnings that have been given.
    warned: HashSet<String>,
    /// Why the latest program had nothing of what was chosen.
    unmatched: Option<Error>,
    /// The patterns of `--component` that have matched.
    matched: HashSet<String>,
}

impl Launched<'_> {
    fn follow(&mut self, command: &mut Foreground) -> Result<ExitStatus> {
        let root = self.root.clone();
        let names = Vec::from_iter(root.components()?.first().map(|main| main.name().into_owned()));
        let is_chosen = self.children.is_empty() || self.runs_child(&root, &names);
        self.handle(&root, is_chosen.then_some(Moment::Exec))?;
        loop {
            if self.follows
                && let Some(Arrived { opened, moment, names }) =
                    root.ask("follow", NextArrival { root: root.id(), limit: command.turn() })?
            {
                let process = Process::new(root.system().clone(), opened);
                let is_chosen = !matches!(moment, Moment::Exec) || self.runs_child(&process, &names);
                self.handle(&process, is_chosen.then_some(moment))?;
                continue;
            }
            let limit = if self.follows || self.is_gated { Duration::ZERO } else { command.turn() };
            let status = command.attend(self.job.observer.take_signal(), limit)?;
            self.serve_gate(if status.is_some() { Duration::ZERO } else { command.turn() })?;
            if let Some(status) = status {
                return Ok(status);
            }
        }
    }

    /// Patches what has been loaded, if a loader comes to the gate in time. It goes on at the next turn.
    fn serve_gate(&mut self, limit: Duration) -> Result<()> {
        let request = AwaitLoader { family: self.family.id, limit };
        match if self.is_gated { self.root.ask("follow the loader of", request)? } else { Loading::Quiet } {
            Loading::Quiet => {}
            Loading::Waiting => {
                // The call that maps a file in the data folder might be forbidden by now.
                self.storage = Storage::Shared;
                self.family.members()?.iter().try_for_each(|(member, _)| self.serve_member(member))?;
            }
            Loading::GaveUp => {
                self.is_gated = false;
                self.tell(
                    true,
                    "its loader would wait for regraft no longer, so later libraries have no probes".into(),
                );
            }
        }
        Ok(())
    }

    /// One that is not at the gate may be in the middle of mapping a library, so only an error that lasts counts.
    fn serve_member(&mut self, member: &Process) -> Result<()> {
        for milliseconds in [1, 20, 200] {
            match self.loader_calls(member) {
                Ok(()) => return Ok(()),
                Err(_) if !member.is_alive().unwrap_or(true) => return Ok(()),
                Err(_) => self.prepared.retain(|_, prepared| !prepared.is_empty()),
            }
            std::thread::sleep(Duration::from_millis(milliseconds));
        }
        self.attend(member, Some(Moment::Loading))
    }

    fn is_child(&self, names: &[String]) -> bool {
        self.children.iter().any(|pattern| names.iter().any(|name| WildMatch::new(pattern).matches(name)))
    }

    /// Whether a process that has just started runs a chosen program, by itself or through the loader.
    fn runs_child(&self, process: &Process, names: &[String]) -> bool {
        let is_chosen = self.is_child(names) || self.is_child(loader::program_behind(process, names).as_slice());
        log::debug!("{process} runs {names:?}, which is {}", if is_chosen { "chosen" } else { "not chosen" });
        is_chosen
    }

    /// Does what a suspended process needs at this moment, if anything, and resumes it.
    fn handle(&mut self, process: &Process, moment: Option<Moment>) -> Result<()> {
        self.attend(process, moment)?;
        process.resume().map(drop)
    }

    fn attend(&mut self, process: &Process, moment: Option<Moment>) -> Result<()> {
        let outcome = match moment {
            None => Ok(()),
            Some(Moment::Exec) => self.program_starts(process),
            Some(Moment::Loading) => self.loader_calls(process),
            Some(Moment::Entry) => Examination::of(process).and_then(|it| self.patch_and_begin(it, None)),
        };
        match outcome.and_then(|()| self.attach(process)) {
            Err(error) if self.is_failure_final => {
                _ = process.terminate(LAUNCH_FAILED);
                return Err(error);
            }
            // A name that one component lacks may be in another.
            Err(error) if error.kind() == ErrorKind::NotFound => self.unmatched = Some(error),
            // A process that was killed while it waited for us has run nothing.
            Err(_) if !process.is_alive().unwrap_or(true) => {}
            Err(error) => self.note_loss(error),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Maps the counter files now: by the time the first probe would, a sandbox may forbid it. That needs the C
    /// library's record of the main thread, so it waits until the loader is done.
    fn attach(&mut self, process: &Process) -> Result<()> {
        if !self.starting.contains_key(&process.pid()) {
            for (_, attach) in self.unattached.extract_if(.., |(pid, _)| *pid == process.pid()) {
                process.call_lock_free(attach, &[])?;
            }
        }
        Ok(())
    }

    fn program_starts(&mut self, process: &Process) -> Result<()> {
        self.collect_ended()?;
        self.unattached.retain(|(pid, _)| *pid != process.pid());
        self.starting.remove(&process.pid());
        let examination = Examination::of(process)?;
        // The kernel has mapped the program, and its loader if it has one.
        let is_loader = |only: &&LoadedComponent| process.export_of(only, "_dl_debug_state").is_ok();
        let Some(loader) = examination.components.get(1).or_else(|| examination.components.first().filter(is_loader))
        else {
            self.check_components(&examination, false)?;
            return self.patch_and_begin(examination, None);
        };
        let watch = |hook| process.ask("follow the loader of", WatchLoader { process: process.id(), hook });
        match process.export_of(loader, "_dl_debug_state").and_then(watch) {
            Ok(hook) => _ = self.starting.insert(process.pid(), hook),
            Err(error) if self.job.sees_libraries || !self.job.components.is_empty() => return Err(error),
            Err(_) => return self.patch_and_begin(examination, None),
        }
        if !self.job.sees_libraries && examination.components.len() > 1 {
            // The loader runs some of the program's code.
            let outcome = self.patch(Examination::of(process)?, None).map(drop);
            // What the program lacks may be in a library.
            return if self.job.components.is_empty() { outcome } else { Ok(()) };
        }
        Ok(())
    }

    fn loader_calls(&mut self, process: &Process) -> Result<()> {
        let mut examination = Examination::of(process)?;
        if loader::is_loading(process, &examination.components)? {
            return Ok(());
        }
        let (hook, patterns) = (self.starting.remove(&process.pid()), self.job.components);
        if let Some(Hooks { hide_detour: (place, bytes), .. }) = &hook {
            process.write(*place, bytes)?;
            process.ask("patch", TellUnwinder { process: process.id() })?;
        }
        if hook.is_some() {
            self.check_components(&examination, true)?;
        }
        let (_, awaited) = examination.sort_patterns(patterns);
        if !patterns.is_empty() && !self.is_gated && !process.system().overrides_seccomp() {
            hook.iter().for_each(|hooks| self.guard.remember(hooks));
            self.guard_against_filter(&examination, hook.is_some(), awaited.first())?;
        }
        self.is_failure_final &= !self.has_patched && awaited.is_empty();
        if let Some(Hooks { stop_watching: (place, displaced), .. }) = hook.as_ref().filter(|_| patterns.is_empty()) {
            // No later library can be chosen.
            process.write(*place, displaced)?;
            if !self.job.sees_libraries && !hook.as_ref().is_some_and(Hooks::is_loader_the_command) {
                return self.begin();
            }
            examination = Examination::of(process)?;
        } else if hook.is_none() || !self.job.sees_libraries {
            let is_new = |component: &&LoadedComponent| !examination.has_patch_in(component);
            let new = examination.components.iter().filter(is_new).filter(|component| self.job.chooses(component));
            examination.components = new.cloned().collect();
        }
        self.patch_and_begin(examination, hook.as_ref())
    }

    fn patch_and_begin(&mut self, examination: Examination, starting: Option<&Hooks>) -> Result<()> {
        if self.patch(examination, starting)? { self.begin() } else { Ok(()) }
    }

    /// Takes out the loader's hook if a filter could kill the process for it. A gate takes its place, if nothing else
    /// needs tracing. `awaited` has yet to be loaded.
    fn guard_against_filter(
        &mut self,
        examination: &Examination,
        is_starting: bool,
        awaited: Option<&String>,
    ) -> Result<()> {
        let Some(name) = self.guard.unhook_if_needed(examination)? else { return Ok(()) };
        if is_starting && self.children.is_empty() {
            let Examination { process, components, .. } = examination;
            let hook = loader::export(process, components, "_dl_debug_state")?;
            let (family, record) = (self.family.id, ProcessAddress(0));
            let request = GateLoader { process: process.id(), family, hook, record, biases: None };
            return process.ask("follow the loader of", request).map(|is_gated| self.is_gated = is_gated);
        }
        let cause = format!("{name} may install a seccomp filter, under which libraries cannot be watched for");
        let cure = "pass --override-seccomp if the filter allows rt_sigprocmask, gettid and tkill";
        if let Some(pattern) = awaited.filter(|_| self.is_failure_final) {
            bail!(Denied, "cannot wait for {pattern}: {cause}; rewrite that library's file, or {cure}");
        }
        self.tell(awaited.is_some(), format!("{cause}, so those that are loaded from now on have no probes; {cure}"));
        Ok(())
    }

    /// A loss of results makes the launch fail at its end. Anything else is a warning. Each is given once.
    fn tell(&mut self, is_loss: bool, message: String) {
        if is_loss {
            self.note_loss(Error::new(ErrorKind::Other, message));
        } else if self.warned.insert(message.clone()) {
            log::warn!("{message}");
        }
    }

    fn note_loss(&mut self, error: Error) {
        if self.warned.insert(error.to_string()) {
            self.losses.push(error);
        }
    }

    /// Fails if a pattern of `--component` matches nothing now, and nothing that the command could load later.
    fn check_components(&self, examination: &Examination, has_loader: bool) -> Result<()> {
        let (_, mut patterns) = examination.sort_patterns(self.job.components);
        if !self.is_failure_final || patterns.is_empty() {
            return Ok(());
        }
        patterns.retain(|pattern| !(has_loader && loader::may_load(examination, pattern)));
        check_all_match(&patterns, examination.components.iter().map(LoadedComponent::path))
    }

    /// The command is about to run its own code, so we follow it only if there may be more to patch.
    fn begin(&mut self) -> Result<()> {
        self.is_failure_final = false;
        let needs_hook = !self.job.components.is_empty() && !self.is_gated;
        if self.children.is_empty() && !needs_hook && std::mem::take(&mut self.follows) {
            log::debug!("letting go of {}, since nothing that it loads or starts later is chosen", self.root);
            self.root.ask("let go of", Unfollow { root: self.root.id() })?;
        }
        Ok(())
    }

    /// Patches the chosen components. No library can be loaded into a process that is still `starting`, so a patch
    /// which needs one is put off until the program's entry point, and the result is then false.
    fn patch(&mut self, examination: Examination, starting: Option<&Hooks>) -> Result<bool> {
        let patterns = self.job.components;
        let (present, _) = examination.sort_patterns(patterns);
        if examination.components.is_empty() || (present.is_empty() && !patterns.is_empty()) {
            return Ok(true);
        }
        self.matched.extend(present.iter().cloned());
        let identity = |it: &LoadedComponent| (it.path().into(), it.0.first.inode, it.0.build_id.clone());
        let files: Files = examination.components.iter().map(identity).collect();
        // A new build often gets the old one's inode, so only a build id tells them apart.
        if !self.prepared.contains_key(&files) || files.iter().any(|(.., build_id)| build_id.is_empty()) {
            let prepared = self.job.prepare(&examination, &present, false, self.storage);
            let prepared = prepared.inspect_err(|_| _ = self.prepared.insert(files.clone(), Vec::new()))?;
            self.prepared.insert(files.clone(), prepared);
        }
        let needs_library =
            self.prepared[&files].iter().any(|prepared| prepared.needs_library(&examination.components));
        if let Some(Hooks { stop_at_entry: (place, bytes), .. }) = starting.filter(|_| needs_library) {
            if bytes.is_empty() {
                bail!(Invalid, "a library cannot be added to a program that its loader was told to run");
            }
            log::debug!("the patch of {} needs a library, so it waits for the entry point", examination.process);
            return examination.process.write(*place, bytes).map(|()| false);
        }
        let may_recur = !self.children.is_empty() || !patterns.is_empty();
        let installed = self
            .job
            .phase("patch", false, || install(&examination, &self.prepared[&files], &self.family, may_recur))?;
        self.has_patched |= !installed.is_empty();
        self.unattached.extend(installed.iter().filter_map(|patch| Some((patch.process.pid(), patch.attach?))));
        for patch in installed.into_iter().filter(|installed| !installed.patch.note.is_empty()) {
            // A library that is loaded again often gets its old patch back.
            if !self.installed.iter().any(|other| other.id == patch.id && other.patch.note == patch.patch.note) {
                self.installed.push(patch);
            }
        }
        Ok(true)
    }

    /// Each patch holds a descriptor until its results are collected. An ended process may have forked children that
    /// go on counting, so this waits until there are many.
    fn collect_ended(&mut self) -> Result<()> {
        const MOST_PENDING: usize = 256;
        if self.installed.len() > MOST_PENDING {
            for patch in
                self.installed.extract_if(..MOST_PENDING / 2, |patch| !patch.process.is_alive().unwrap_or(true))
            {
                self.collector.collect(&patch.process, patch.id, &patch.patch.note, true)?;
            }
        }
        Ok(())
    }

    /// Tells of the descendants that could not be followed.
    fn note_unfollowed(&mut self) -> Result<()> {
        for (names, reason) in self.root.ask("follow", ListUnfollowed { root: self.root.id() })? {
            let (name, is_chosen) = (names.first().map_or("a descendant", String::as_str), self.is_child(&names));
            let (is_loss, what) = match reason {
                Reason::Is32Bit if !is_chosen => continue,
                Reason::Is32Bit => (true, "is a 32-bit program, and ran without probes"),
                Reason::Privileged => (is_chosen, "needs privileges, so it and what it started have no probes"),
                Reason::DeprivedOfPrivileges => (
                    true,
                    "could not be read or started again, and ran without any set-uid or other privileges; run \
                     regraft as root",
                ),
                Reason::Traced => (false, "got another tracer, so what it then started or loaded has no probes"),
            };
            self.tell(is_loss, format!("{name} {what}"));
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Results> {
        for patch in &self.installed {
            self.collector.collect(&patch.process, patch.id, &patch.patch.note, true)?;
        }
        self.note_unfollowed()?;
        if !self.has_patched && self.losses.is_empty() {
            let patterns = [self.children, self.job.components].concat();
            let cause = match &self.unmatched {
                Some(error) => format!(": {error}"),
                None if patterns.is_empty() || !self.prepared.is_empty() => String::new(),
                None => format!(": it ran nothing named {}", patterns.join(" with ")),
            };
            self.losses.push(Error::not_found(format!("nothing in the command was changed{cause}")));
        }
        let unused = self.job.components.iter().filter(|it| self.has_patched && !self.matched.contains(*it));
        unused.for_each(|pattern| log::warn!("the command loaded nothing named {pattern}"));
        self.losses.into_iter().for_each(|loss| self.job.observer.failed(loss));
        Ok(self.collector.into_results())
    }
}
