//! The target `-p PID`.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use regraft_ir::Obstacle;

use super::view::View;
use super::{Collector, Job, Round};
use crate::Process;
use crate::cli::place::{self, Failures, ProcessChoice};
use crate::cli::reflect::{Copies, milliseconds};
use crate::cli::{Phases, binaries, console, interrupt};
use crate::live::{Examination, Installed, Prepared, Storage, install};

/// How often the targets are asked whether they still run.
const POLL: Duration = Duration::from_millis(200);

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
}

/// The patches of one process.
type Attached = Vec<Installed>;

pub fn run(job: &Job<'_>, choice: &ProcessChoice, arguments: &Arguments, phases: &mut Phases) -> Result<()> {
    let copies = Copies::default();
    let stand_in = |process: Process| if arguments.reflect { copies.make(&process) } else { Ok(process) };
    let outcome = attach(job, choice, arguments, &stand_in, phases);
    let conclusion = copies.conclude(arguments.keep && outcome.is_ok());
    outcome.and(conclusion)
}

fn attach(
    job: &Job<'_>,
    choice: &ProcessChoice,
    arguments: &Arguments,
    stand_in: &(impl Fn(Process) -> Result<Process> + Sync),
    phases: &mut Phases,
) -> Result<()> {
    let mut failures = Failures::default();
    let examine = |system: &_| {
        job.binaries.lend_to(system)?;
        choice.on(system)?.into_iter().map(|process| examine(&stand_in(process)?)).collect::<Result<Vec<_>>>()
    };
    let systems = choice.machines.all()?;
    let examinations = phases.run("fetch", || failures.keep(place::in_parallel(systems, |system| examine(&system?))));
    let mut work = Vec::new();
    for examination in examinations.into_iter().flatten().map(Rc::new) {
        let prepared = prepare(job, &examination, !arguments.keep, phases);
        work.extend(failures.keep([prepared]).pop().map(|prepared| (examination, prepared)));
    }

    interrupt::catch();
    let borrowed = work.iter().map(|(examination, prepared)| (&**examination, &prepared[..])).collect();
    let install = |(examination, prepared)| Ok(install(examination, prepared, arguments.keep)?);
    let attached: Vec<Attached> = phases.time("patch", || failures.keep(place::in_parallel(borrowed, install)));
    for patches in &attached {
        let onward = match (arguments.keep, arguments.duration) {
            (true, _) => "`detach` takes the change out",
            (false, Some(_)) => "collecting",
            (false, None) => "collecting until Ctrl-C",
        };
        let pause = milliseconds(patches.iter().map(|patch| patch.pause).sum());
        console::note(&format!("attached to {} in a pause of {pause}; {onward}", patches[0].process));
    }
    if arguments.keep || attached.is_empty() {
        return failures.into_result();
    }
    drop(work);

    wait(&attached, arguments.duration, View::on_terminal().filter(|_| job.tool.name == crate::count::NAME));
    let collector = Collector::new(job.folder.clone());
    phases.time("restore", || failures.keep(place::in_parallel(attached, |patches| restore(&patches, &collector))));
    collector.show(job.tool).and(failures.into_result())
}

/// All that takes a round trip and can be done for several machines at once.
fn examine(process: &Process) -> Result<Examination> {
    let examination = Examination::of(process)?;
    examination.check_attachable()?;
    examination.components.first().map(|main| process.file_of(main)).transpose()?;
    Ok(examination)
}

fn prepare(job: &Job<'_>, examination: &Rc<Examination>, collects: bool, phases: &mut Phases) -> Result<Vec<Prepared>> {
    binaries::check_all_used(&examination.process, &examination.components)?;
    let round = Round {
        examination,
        components: job.inputs.components(),
        is_running: true,
        storage: Storage::Shared,
        collects,
    };
    let prepared = job.prepare(&round, phases)?;
    let chosen = prepared.iter().flat_map(|Prepared { finished, .. }| {
        finished.procedures.iter().map(|&id| &finished.input.component.procedures[id])
    });
    let process = &examination.process;
    match chosen.clone().any(|procedure| procedure.change != regraft_ir::Change::None) {
        false if chosen.clone().any(|procedure| procedure.obstacle == Some(Obstacle::AlreadyPatched)) => {
            bail!("{process} has a patch in that code already; `regraft detach -p {}` takes it out", process.pid())
        }
        _ if !prepared.iter().any(Prepared::has_changes) => bail!("nothing in {process} was changed"),
        _ => Ok(prepared),
    }
}

fn wait(attached: &[Attached], duration: Option<Duration>, mut view: Option<View>) {
    let (began, mut polled) = (Instant::now(), Instant::now());
    let left = || duration.map_or(Duration::MAX, |duration| duration.saturating_sub(began.elapsed()));
    while !interrupt::has_come() && !left().is_zero() {
        std::thread::sleep(left().min(Duration::from_millis(10)));
        if polled.elapsed() >= POLL {
            // A link that has failed is reported when the results are fetched.
            if !attached.iter().any(|patches| patches[0].process.is_alive().unwrap_or(false)) {
                return;
            }
            view.iter_mut().for_each(|view| view.refresh(attached.iter().flatten()));
            polled = Instant::now();
        }
    }
}

/// The results are saved even if the code cannot be restored.
fn restore(patches: &[Installed], collector: &Collector) -> Result<()> {
    let reverted: Vec<_> = patches.iter().rev().map(Installed::revert).collect();
    let collected: Vec<_> =
        patches.iter().map(|patch| collector.collect(&patch.process, patch.id, &patch.patch.note, true)).collect();
    let pause: Duration = reverted.into_iter().map(|reverted| Ok(reverted?.pause)).sum::<Result<_>>()?;
    let has_results = collected.into_iter().collect::<Result<Vec<_>>>()?.contains(&true);
    let process = &patches[0].process;
    let mut line = match pause {
        Duration::ZERO => format!("{process} has ended, or has become another program"),
        _ => format!("restored {process} in a pause of {}", milliseconds(pause)),
    };
    if has_results {
        line += &format!("; the results are in {}", collector.folder.display());
    }
    console::note(&line);
    Ok(())
}
