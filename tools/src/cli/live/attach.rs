//! The target `-p PID`.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use regraft_injector::requests::ListDescendants;

use super::attachment::{Attachment, Going};
use super::builds::{Builds, is_barren};
use super::launch::Needs;
use super::view::View;
use super::{Collector, Job, reloads};
use crate::cli::place::{self, Failures, ProcessChoice};
use crate::cli::reflect::Copies;
use crate::cli::{Phases, UsageError, binaries, console, interrupt};
use crate::process::live::{Examination, Prepared, Storage};
use crate::{Error, ErrorKind, Process};

/// How often the targets are asked whether they still run.
const POLL: Duration = Duration::from_millis(200);
/// How soon Ctrl-C is noticed.
const TURN: Duration = Duration::from_millis(10);
/// How often we look again for descendants that were forked before their parents had the patch.
const MOST_SEARCHES: usize = 4;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Running processes")]
pub struct Arguments {
    /// Take the probes out after this long, such as 10s [default: at Ctrl-C, or when the process ends]
    #[arg(long = "for", value_name = "TIME", value_parser = crate::cli::units::duration, conflicts_with_all = ["files", "command"])]
    duration: Option<Duration>,
    /// Leave the change in, and return; `detach` takes it out and collects the results
    #[arg(long, conflicts_with_all = ["duration", "files", "command"])]
    keep: bool,
    /// Put the probes into an isolated, running copy, and leave the process as it is
    #[arg(long, conflicts_with_all = ["files", "command"])]
    reflect: bool,
    /// Probe the process's existing descendants too; those that it forks later always have the probes
    #[arg(long, conflicts_with_all = ["files", "command"])]
    children: bool,
}

/// A named process, and those of its descendants that are to be patched, parents first.
struct Tree<T> {
    first: Process,
    members: Vec<T>,
}

type Work = (Rc<Examination>, Arc<[Prepared]>);

pub fn run(
    job: &Job<'_>,
    choice: &ProcessChoice,
    arguments: &Arguments,
    needs: Needs,
    phases: &mut Phases,
) -> Result<()> {
    if arguments.children && arguments.reflect {
        bail!(UsageError("--reflect copies one process, so it does not take --children".into()));
    }
    let copies = Copies::default();
    let stand_in = |process: Process| if arguments.reflect { copies.make(&process) } else { Ok(process) };
    let outcome = attach(job, choice, arguments, needs, &stand_in, phases);
    let conclusion = copies.conclude(arguments.keep && outcome.is_ok());
    outcome.and(conclusion)
}

fn attach(
    job: &Job<'_>,
    choice: &ProcessChoice,
    arguments: &Arguments,
    needs: Needs,
    stand_in: &(impl Fn(Process) -> Result<Process> + Sync),
    phases: &mut Phases,
) -> Result<()> {
    let mut failures = Failures::default();
    let examine = |system: &_| {
        job.binaries.lend_to(system)?;
        examine_all(choice.on(system)?, stand_in, arguments.children)
    };
    let systems = choice.machines.all()?;
    let systems = phases.run("fetch", || failures.keep(place::in_parallel(systems, |system| examine(&system?))));
    let mut builds = Builds::new(job, needs.libraries);
    let mut plan = |trees: Vec<_>| {
        let plans = trees.into_iter().map(|tree| prepare(tree, &mut builds, arguments.children, &mut failures, phases));
        plans.filter(|tree| !tree.members.is_empty()).collect::<Vec<_>>()
    };
    let work: Vec<_> = systems.into_iter().map(&mut plan).collect();

    interrupt::catch();
    let mut attachments = phases.time("patch", || {
        let mut attachments = install(&work, arguments, &mut failures);
        if arguments.children {
            attachments
                .iter_mut()
                .for_each(|it| _ = failures.keep([adopt_latecomers(it, &builds), it.deposit_results()]));
        }
        attachments.retain(|attachment| !attachment.patches.is_empty());
        failures.keep(attachments.iter_mut().map(|it| it.promise_results(&job.folder)));
        attachments.iter_mut().filter(|_| !arguments.keep).for_each(|it| it.reloads.close_gates(&it.family));
        attachments
    });
    for attachment in &attachments {
        let onward = match (arguments.keep, arguments.duration) {
            (true, _) => "`detach` takes the change out",
            (false, Some(_)) => "collecting",
            (false, None) => "collecting until Ctrl-C",
        };
        console::note(&format!("attached to {}; {onward}", attachment.describe()));
    }
    if arguments.keep || attachments.is_empty() {
        return failures.into_result();
    }
    drop(work);
    builds.keep_only_libraries();

    let view = View::on_terminal().filter(|_| job.tool.name == crate::engine::count::NAME);
    wait(&mut attachments, arguments.duration, view, &mut builds, phases);
    let collector = Collector::new(job.folder.clone(), needs.storage == Storage::Shared);
    let faults = phases.time("restore", || place::in_parallel(attachments, |attachment| attachment.finish(&collector)));
    failures.keep(faults.into_iter().flatten().map(Err::<(), _>));
    collector.show(job.tool).and(failures.into_result())
}

/// All that takes a round trip and can be done for several machines at once.
fn examine_all(
    named: Vec<Process>,
    stand_in: &impl Fn(Process) -> Result<Process>,
    has_children: bool,
) -> Result<Vec<Tree<Result<Examination>>>> {
    let mut seen: HashSet<_> = named.iter().map(Process::id).collect();
    let (mut trees, mut ended) = (Vec::new(), Vec::new());
    for process in named {
        let examination = match stand_in(process).and_then(|process| examine(&process)) {
            Err(error) if has_kind(&error, ErrorKind::Gone) => {
                ended.push(error);
                continue;
            }
            other => other?,
        };
        let first = examination.process.clone();
        let mut others = if has_children { descendants(&first)? } else { Vec::new() };
        others.retain(|process| seen.insert(process.id()));
        trees.push(Tree { first, members: [Ok(examination)].into_iter().chain(others.iter().map(examine)).collect() });
    }
    let last = ended.pop_if(|_| trees.is_empty());
    ended.iter().for_each(|error| console::warn(&crate::error::with_causes(error.as_ref())));
    last.map_or(Ok(trees), Err)
}

fn descendants(process: &Process) -> Result<Vec<Process>> {
    let all = process.ask("find the children of", ListDescendants { process: process.id() })?;
    Ok(all.into_iter().map(|opened| Process::new(process.system().clone(), opened)).collect())
}

fn examine(process: &Process) -> Result<Examination> {
    let examination = Examination::of(process)?;
    examination.check_attachable()?;
    examination.components.first().map(|main| process.file_of(main)).transpose()?;
    Ok(examination)
}

fn has_kind(error: &anyhow::Error, kind: ErrorKind) -> bool {
    error.downcast_ref::<Error>().is_some_and(|error| error.kind() == kind)
}

/// Whether a process has ended, or runs another program, which would explain any failure.
fn has_left(examination: &Examination) -> bool {
    match examination.process.components() {
        Ok(now) => now.first() != examination.components.first(),
        Err(error) => error.kind() == ErrorKind::Gone,
    }
}

/// With `has_children`, what was chosen need be in only one of the processes.
fn prepare(
    Tree { first, members }: Tree<Result<Examination>>,
    builds: &mut Builds<'_>,
    has_children: bool,
    failures: &mut Failures,
    phases: &mut Phases,
) -> Tree<Work> {
    let present = members.into_iter().filter(|it| !it.as_ref().is_err_and(|error| has_kind(error, ErrorKind::Gone)));
    let examinations = failures.keep(present);
    let components: Vec<_> = examinations.iter().flat_map(|it| it.components.iter().cloned()).collect();
    let (mut members, mut barren) = (Vec::new(), None);
    if failures.keep([binaries::check_all_used(&first, &components)]).is_empty() {
        return Tree { first, members };
    }
    for examination in examinations.into_iter().map(Rc::new) {
        match builds.of(&examination, has_children, phases) {
            Ok(prepared) => members.push((examination, prepared)),
            Err(error) if is_barren(&error) => _ = barren.get_or_insert(error),
            Err(_) if examination.process.id() != first.id() && has_left(&examination) => {}
            Err(error) => _ = failures.keep([Err::<(), _>(error)]),
        }
    }
    failures.keep(barren.filter(|_| members.is_empty()).map(Err::<(), _>));
    Tree { first, members }
}

/// The machines are worked on at once. A process that has ended is a failure only if nothing else is patched.
fn install(work: &[Vec<Tree<Work>>], arguments: &Arguments, failures: &mut Failures) -> Vec<Attachment> {
    let may_recur = arguments.children || work.iter().flatten().count() > 1;
    let jobs = work.iter().map(|trees| {
        let borrowed = trees.iter().map(|tree| Tree {
            first: tree.first.clone(),
            members: tree.members.iter().map(|(examination, prepared)| (&**examination, &**prepared)).collect(),
        });
        borrowed.collect::<Vec<_>>()
    });
    let patch = |tree: Tree<(&Examination, &[Prepared])>| {
        let (mut attachment, mut errors) = (Attachment::new(&tree.first, arguments.keep), Vec::new());
        for (examination, prepared) in tree.members {
            match attachment.add(examination, prepared, may_recur) {
                Err(_) if examination.process.id() != tree.first.id() && has_left(examination) => {}
                Err(error) => errors.push(error),
                Ok(()) => {}
            }
        }
        (attachment, errors)
    };
    let outcomes = place::in_parallel(jobs.collect(), |trees| trees.into_iter().map(patch).collect::<Vec<_>>());
    let (attachments, errors): (Vec<_>, Vec<_>) = outcomes.into_iter().flatten().unzip();
    let has_any = attachments.iter().any(|attachment| !attachment.patches.is_empty());
    for error in errors.into_iter().flatten() {
        if has_any && error.kind() == ErrorKind::Gone {
            console::warn(&error.to_string());
        } else {
            failures.keep([Err::<(), _>(error.into())]);
        }
    }
    attachments
}

/// Patches the descendants that were forked after we had listed them, and before their parents were patched.
fn adopt_latecomers(attachment: &mut Attachment, builds: &Builds<'_>) -> Result<()> {
    let mut seen = HashSet::new();
    for _ in 0..MOST_SEARCHES {
        let mut late = descendants(&attachment.family.first).unwrap_or_default();
        seen.extend(attachment.family.members()?.iter().map(|(process, _)| process.id()));
        late.retain(|process| seen.insert(process.id()));
        let before = attachment.patches.len();
        for examination in late.iter().filter_map(|process| examine(process).ok()) {
            match builds.known(&examination).map(|prepared| attachment.add(&examination, &prepared, true)) {
                Some(Err(error)) if !has_left(&examination) => return Err(error.into()),
                _ => {}
            }
        }
        if attachment.patches.len() == before {
            break;
        }
    }
    Ok(())
}

fn wait(
    attachments: &mut [Attachment],
    duration: Option<Duration>,
    mut view: Option<View>,
    builds: &mut Builds<'_>,
    phases: &mut Phases,
) {
    let (began, mut next_poll) = (Instant::now(), POLL);
    let left = || duration.map_or(Duration::MAX, |duration| duration.saturating_sub(began.elapsed()));
    while !interrupt::has_come() && !left().is_zero() {
        let gated: Vec<_> = attachments.iter_mut().filter(|attachment| attachment.reloads.has_gates()).collect();
        let share = left().min(TURN) / gated.len().max(1) as u32;
        if gated.is_empty() {
            std::thread::sleep(share);
        }
        gated.into_iter().for_each(|attachment| reloads::attend(attachment, share, builds, phases));
        let now = began.elapsed();
        if now >= next_poll {
            let states: Vec<_> = attachments.iter_mut().map(Attachment::look).collect();
            if !states.contains(&Going::On) || states.contains(&Going::InDanger) {
                return;
            }
            let unwatched =
                attachments.iter_mut().filter(|it| it.reloads.has_seen_unloading && !it.reloads.has_gates());
            unwatched.for_each(|attachment| reloads::patch_again(attachment, builds, phases));
            // A large family must not cost a core.
            next_poll = now + POLL.max(10 * (began.elapsed() - now));
            view.iter_mut().for_each(|view| view.refresh(attachments.iter().flat_map(|it| &it.patches)));
        }
    }
}
