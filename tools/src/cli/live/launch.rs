//! The target `-- COMMAND`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use regraft_injector::requests::{
    Arrived, Hooks, ListUnfollowed, Moment, NextArrival, Reason, Spawn, Streams, TellUnwinder, Unfollow, WatchLoader,
};
use regraft_reader::habits_of_library;
use wildmatch::WildMatch;

use super::relay::Relay;
use super::{Collector, Job, Round};
use crate::cli::status::{LAUNCH_FAILED, NotStarted};
use crate::cli::{Phases, console, interrupt};
use crate::process::live::{Examination, Family, Installed, LoadedComponent, Prepared, Storage, install};
use crate::{Error, ErrorKind, ExitStatus, Process, ProcessAddress, System};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Launched commands")]
pub struct Arguments {
    /// Launch this command, with the probes in place before it runs
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["files", "pid", "process_name"])]
    pub command: Vec<OsString>,
    /// Probe the command's descendants that run a program with a matching name; may repeat
    #[arg(long, value_name = "GLOB", requires = "command", conflicts_with_all = ["files", "pid", "process_name"])]
    child: Vec<String>,
}

/// What a tool needs of a launch.
#[derive(Clone, Copy)]
pub struct Needs {
    /// It may look at any library, so they must be loaded before it runs.
    pub libraries: bool,
    /// Its results can go straight into the folder, as it does not report them.
    pub storage: Storage,
}

pub fn run(
    job: &Job<'_>,
    system: &System,
    arguments: &Arguments,
    needs: Needs,
    phases: &mut Phases,
) -> Result<ExitStatus> {
    job.binaries.lend_to(system)?;
    let is_far = system.name().is_some();
    // A rewritten program prefers the variable to the folder that it was given.
    let variable = std::env::var_os("REGRAFT_DATA").filter(|_| !is_far && needs.storage == Storage::Folder);
    let variables = variable.map(|_| ("REGRAFT_DATA".into(), job.folder.clone().into())).into_iter().collect();
    let streams = if is_far { Streams::Relayed } else { Streams::Inherited };
    let shows_results = needs.storage == Storage::Shared;
    let needs = Needs { storage: if is_far { Storage::Shared } else { needs.storage }, ..needs };
    interrupt::catch_for_command();
    let spawn = Spawn { words: arguments.command.clone(), variables, folder: None, streams };
    let root = system.start(spawn, true).map_err(NotStarted::from)?;
    let mut launched = Launched {
        job,
        children: arguments.child.iter().map(|pattern| WildMatch::new(pattern)).collect(),
        relay: is_far.then(|| Relay::new(&root)),
        collector: Collector::new(job.folder.clone(), shows_results),
        family: Family::new(&root, true),
        needs,
        root,
        follows: true,
        has_patched: false,
        is_failure_final: arguments.child.is_empty(),
        starting: HashMap::new(),
        displaced: BTreeMap::new(),
        may_filter: HashMap::new(),
        prepared: HashMap::new(),
        installed: Vec::new(),
        unattached: Vec::new(),
        failed: HashSet::new(),
        unmatched: None,
        matched: HashSet::new(),
    };
    let status = launched.follow(phases)?;
    launched.finish(arguments).map(|()| status)
}

/// The files of some components.
type Files = Vec<(PathBuf, u64, Vec<u8>)>;

struct Launched<'a> {
    job: &'a Job<'a>,
    children: Vec<WildMatch>,
    needs: Needs,
    root: Process,
    family: Family,
    follows: bool,
    relay: Option<Relay>,
    collector: Collector,
    has_patched: bool,
    /// The command has not begun, and nothing that it loads later could do in place of what failed.
    is_failure_final: bool,
    /// The processes whose loaders have yet to load what the programs start with.
    starting: HashMap<u32, Hooks>,
    /// What the hooks in loaders have taken the place of.
    displaced: BTreeMap<ProcessAddress, Vec<u8>>,
    /// Whether a file, by its path and inode, may install a seccomp filter.
    may_filter: HashMap<(PathBuf, u64), bool>,
    /// A program that runs many times is read and changed once.
    prepared: HashMap<Files, Vec<Prepared>>,
    installed: Vec<Installed>,
    /// The patches that have yet to map their files: each one's process id, and the procedure that does it.
    unattached: Vec<(u32, ProcessAddress)>,
    /// Why descendants were left alone. Each reason is given once.
    failed: HashSet<String>,
    unmatched: Option<anyhow::Error>,
    /// The patterns of `--component` that have matched.
    matched: HashSet<String>,
}

impl Launched<'_> {
    fn follow(&mut self, phases: &mut Phases) -> Result<ExitStatus> {
        let names = self.root.components()?.iter().take(1).map(|main| main.name().into_owned()).collect::<Vec<_>>();
        let is_chosen = self.children.is_empty() || self.is_child(&names);
        let root = self.root.clone();
        self.handle(&root, |this| if is_chosen { this.program_starts(&root, phases) } else { Ok(()) })?;
        loop {
            let turn = Duration::from_millis(if self.relay.is_some() { 0 } else { 50 });
            if self.follows
                && let Some(Arrived { opened, moment, names }) =
                    root.ask("follow", NextArrival { root: root.id(), limit: turn })?
            {
                let process = Process::new(root.system().clone(), opened);
                self.handle(&process, |this| match moment {
                    Moment::Exec if this.is_child(&names) => this.program_starts(&process, phases),
                    Moment::Exec => Ok(()),
                    Moment::Loading => this.loader_calls(&process, phases),
                    Moment::Entry => this.patch(Examination::of(&process)?, None, phases).and_then(|_| this.begin()),
                })?;
                continue;
            }
            let status = root.wait_for(if self.follows { Duration::ZERO } else { turn })?;
            // What is left in its pipes comes after its end.
            let is_quiet = self.relay.as_mut().map(Relay::turn).transpose()?.unwrap_or(true);
            if let Some(status) = status.filter(|_| is_quiet) {
                return Ok(status);
            }
            interrupt::pass_on(&root);
        }
    }

    fn is_child(&self, names: &[String]) -> bool {
        self.children.iter().any(|pattern| names.iter().any(|name| pattern.matches(name)))
    }

    /// Works on a suspended process, and resumes it.
    fn handle(&mut self, process: &Process, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        match work(self).and_then(|()| self.attach(process)) {
            Err(error) if self.is_failure_final => {
                _ = process.terminate(LAUNCH_FAILED);
                return Err(error);
            }
            // A name that one component lacks may be in another.
            Err(error) if error.downcast_ref::<Error>().is_some_and(|error| error.kind() == ErrorKind::NotFound) => {
                self.unmatched = Some(error);
            }
            Err(error) if self.failed.insert(error.to_string()) => {
                console::warn(&crate::error::with_causes(error.as_ref()))
            }
            _ => {}
        }
        Ok(process.resume().map(drop)?)
    }

    /// The first probe may run only in a sandbox, which would forbid the calls that map a file. Slots for threads need
    /// the C library's record of the first one, so this waits for the loader.
    fn attach(&mut self, process: &Process) -> Result<()> {
        if !self.starting.contains_key(&process.pid()) {
            for (_, attach) in self.unattached.extract_if(.., |(pid, _)| *pid == process.pid()) {
                process.call_lock_free(attach, &[])?;
            }
        }
        Ok(())
    }

    fn program_starts(&mut self, process: &Process, phases: &mut Phases) -> Result<()> {
        self.collect_ended()?;
        self.unattached.retain(|(pid, _)| *pid != process.pid());
        let examination = Examination::of(process)?;
        // The kernel has mapped the program, and its loader if it has one.
        let is_loader = |only: &&LoadedComponent| process.export_of(only, "_dl_debug_state").is_ok();
        let Some(loader) = examination.components.get(1).or_else(|| examination.components.first().filter(is_loader))
        else {
            self.check_components(&examination, false)?;
            return self.patch(examination, None, phases).and_then(|_| self.begin());
        };
        let watch = |hook| process.ask("follow the loader of", WatchLoader { process: process.id(), hook });
        match process.export_of(loader, "_dl_debug_state").and_then(watch) {
            Ok(hook) => _ = self.starting.insert(process.pid(), hook),
            Err(error) if self.needs.libraries || !self.job.inputs.components().is_empty() => return Err(error.into()),
            Err(_) => return self.patch(examination, None, phases).and_then(|_| self.begin()),
        }
        if !self.needs.libraries && examination.components.len() > 1 {
            // The loader runs some of the program's code.
            let outcome = self.patch(Examination::of(process)?, None, phases).map(drop);
            // What the program lacks may be in a library.
            return if self.job.inputs.components().is_empty() { outcome } else { Ok(()) };
        }
        Ok(())
    }

    fn loader_calls(&mut self, process: &Process, phases: &mut Phases) -> Result<()> {
        let mut examination = Examination::of(process)?;
        if is_loading(process, &examination.components)? {
            return Ok(());
        }
        let (hook, patterns) = (self.starting.remove(&process.pid()), self.job.inputs.components());
        if let Some(Hooks { hide_detour: (place, bytes), .. }) = &hook {
            process.write(*place, bytes)?;
            process.ask("patch", TellUnwinder { process: process.id() })?;
        }
        if hook.is_some() {
            self.check_components(&examination, true)?;
        }
        let is_present = |pattern: &String| examination.components.iter().any(|component| component.matches(pattern));
        if !patterns.is_empty() && !process.system().overrides_seccomp() {
            self.displaced.extend(hook.as_ref().map(|hook| hook.stop_watching.clone()));
            self.unhook_before_filter(&examination, patterns.iter().find(|pattern| !is_present(pattern)))?;
        }
        self.is_failure_final &= !self.has_patched && patterns.iter().all(is_present);
        if let Some(Hooks { stop_watching: (place, displaced), .. }) = hook.as_ref().filter(|_| patterns.is_empty()) {
            // No later library can be chosen.
            process.write(*place, displaced)?;
            if !self.needs.libraries && !hook.as_ref().is_some_and(Hooks::is_loader_the_command) {
                return self.begin();
            }
            examination = Examination::of(process)?;
        } else if hook.is_none() || !self.needs.libraries {
            let is_new = |component: &&LoadedComponent| !examination.has_patch_in(component);
            let new =
                examination.components.iter().filter(is_new).filter(|component| self.job.inputs.chooses(component));
            examination.components = new.cloned().collect();
        }
        if self.patch(examination, hook.as_ref(), phases)? { self.begin() } else { Ok(()) }
    }

    /// The hook makes system calls, so it goes before any component that may install a filter has run.
    fn unhook_before_filter(&mut self, examination: &Examination, awaited: Option<&String>) -> Result<()> {
        let Examination { process, components, .. } = examination;
        let Some(name) = components.iter().find_map(|it| {
            let examine = || process.file_of(it).is_ok_and(|file| habits_of_library(file).filters_system_calls);
            self.may_filter.entry((it.path().into(), it.0.first.inode)).or_insert_with(examine).then(|| it.name())
        }) else {
            return Ok(());
        };
        let loaders = Vec::from_iter(components.iter().filter(|it| it.name().starts_with("ld-")).cloned());
        let hook = process.export_among(&loaders, "_dl_debug_state")?;
        if let Some((&place, bytes)) = self.displaced.range(hook..hook + 16).next() {
            process.write(place, bytes)?;
        }
        let cause = format!("{name} may install a seccomp filter, under which libraries cannot be watched for");
        let cure = "pass --override-seccomp if the filter allows rt_sigprocmask, gettid and tkill";
        if let Some(pattern) = awaited.filter(|_| self.is_failure_final) {
            anyhow::bail!("cannot wait for {pattern}: {cause}; rewrite that library's file, or {cure}");
        }
        let warning = format!("{cause}, so those that are loaded from now on have no probes; {cure}");
        if self.failed.insert(warning.clone()) {
            console::warn(&warning);
        }
        Ok(())
    }

    /// Fails if a pattern of `--component` matches nothing now, and nothing that the command could load later.
    fn check_components(&self, examination: &Examination, has_loader: bool) -> Result<()> {
        let mut patterns = self.job.inputs.components().to_vec();
        patterns.retain(|pattern| !examination.components.iter().any(|component| component.matches(pattern)));
        if !self.is_failure_final || patterns.is_empty() {
            return Ok(());
        }
        patterns.retain(|pattern| !(has_loader && examination.may_load(pattern)));
        crate::cli::components::check_all_match(&patterns, examination.components.iter().map(LoadedComponent::path))
    }

    /// The command is about to run its own code, so we follow it only if there may be more to patch.
    fn begin(&mut self) -> Result<()> {
        self.is_failure_final = false;
        if self.children.is_empty() && self.job.inputs.components().is_empty() && std::mem::take(&mut self.follows) {
            self.root.ask("let go of", Unfollow { root: self.root.id() })?;
        }
        Ok(())
    }

    /// Says whether that is done. No library can be loaded into a process that is still `starting`, so a patch which
    /// needs one waits until the process gets to its entry point.
    fn patch(&mut self, examination: Examination, starting: Option<&Hooks>, phases: &mut Phases) -> Result<bool> {
        let patterns = self.job.inputs.components();
        let matches = |pattern: &&String| examination.components.iter().any(|component| component.matches(pattern));
        let present: Vec<_> = patterns.iter().filter(matches).cloned().collect();
        if examination.components.is_empty() || (present.is_empty() && !patterns.is_empty()) {
            return Ok(true);
        }
        self.matched.extend(present.iter().cloned());
        let files: Files = examination
            .components
            .iter()
            .map(|component| (component.path().into(), component.0.first.inode, component.0.build_id.clone()))
            .collect();
        let examination = &Rc::new(examination);
        // A new build often gets the old one's inode, so only a build id tells them apart.
        if !self.prepared.contains_key(&files) || files.iter().any(|(.., build_id)| build_id.is_empty()) {
            let round = Round { examination, components: &present, is_running: false, storage: self.needs.storage };
            let prepared = self
                .job
                .prepare(&round, phases)
                .inspect_err(|_| _ = self.prepared.insert(files.clone(), Vec::new()))?;
            self.prepared.insert(files.clone(), prepared);
        }
        let needs_library =
            self.prepared[&files].iter().any(|prepared| prepared.needs_library(&examination.components));
        if let Some(Hooks { stop_at_entry: (place, bytes), .. }) = starting.filter(|_| needs_library) {
            anyhow::ensure!(
                !bytes.is_empty(),
                "a library cannot be added to a program that its loader was told to run"
            );
            return Ok(examination.process.write(*place, bytes).map(|()| false)?);
        }
        let may_recur = !self.children.is_empty() || !patterns.is_empty();
        let installed =
            phases.time("patch", || install(examination, &self.prepared[&files], &self.family, may_recur))?;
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

    /// Each patch holds a descriptor until then. Children that it forked may go on counting, so this is not hurried.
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

    /// Fails if one may not have run as it would without us.
    fn report_unfollowed(&mut self) -> Result<()> {
        let mut deprived = Vec::new();
        for (names, reason) in self.root.ask("follow", ListUnfollowed { root: self.root.id() })? {
            let name = names.first().map_or("a descendant", String::as_str);
            let warning = match reason {
                Reason::Is32Bit if !self.is_child(&names) => continue,
                Reason::Is32Bit => format!("{name} is a 32-bit program, and ran without probes"),
                Reason::Privileged => format!("{name} needs privileges, so it and what it started have no probes"),
                Reason::DeprivedOfPrivileges => {
                    deprived.push(name.to_owned());
                    continue;
                }
                Reason::Traced => format!("{name} got another tracer, so what it then started or loaded has no probes"),
            };
            if self.failed.insert(warning.clone()) {
                console::warn(&warning);
            }
        }
        anyhow::ensure!(
            deprived.is_empty(),
            "{} could not be read or started again, and ran without any set-uid or other privileges; run regraft as root",
            deprived.join(", ")
        );
        Ok(())
    }

    fn finish(mut self, arguments: &Arguments) -> Result<()> {
        for patch in &self.installed {
            self.collector.collect(&patch.process, patch.id, &patch.patch.note, true)?;
        }
        self.report_unfollowed()?;
        if !self.has_patched && self.failed.is_empty() {
            let patterns = [&arguments.child[..], self.job.inputs.components()].concat();
            let cause = match &self.unmatched {
                Some(error) => format!(": {error}"),
                None if patterns.is_empty() => String::new(),
                None => format!(": it ran nothing named {}", patterns.join(" with ")),
            };
            console::warn(&format!("nothing in the command was changed{cause}"));
        }
        let unused = self.job.inputs.components().iter().filter(|it| self.has_patched && !self.matched.contains(*it));
        unused.for_each(|pattern| console::warn(&format!("the command loaded nothing named {pattern}")));
        self.collector.show(self.job.tool)
    }
}

/// glibc's loader calls its hook before it changes the list of libraries as well as after.
fn is_loading(process: &Process, components: &[LoadedComponent]) -> Result<bool> {
    const STATE_OFFSET: u64 = 24;
    let loaders: Vec<_> = components.iter().filter(|component| component.name().starts_with("ld-")).cloned().collect();
    match process.export_among(&loaders, "_r_debug") {
        Ok(record) => Ok(process.read(record + STATE_OFFSET, 4)? != [0; 4]),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error.into()),
    }
}
