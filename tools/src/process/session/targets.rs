//! Finding the processes that a user names, and working on several machines at once.

use std::collections::HashSet;

use wildmatch::WildMatch;

use crate::error::{ErrorKind, Result, ensure};
use crate::process::live::{Process, System};

/// Those with these ids, and those whose names match these globs. Each glob must match.
pub fn open(system: &System, pids: &[u32], patterns: &[String]) -> Result<Vec<Process>> {
    let mut pids = pids.to_vec();
    let list = (!patterns.is_empty()).then(|| system.processes()).transpose()?;
    for pattern in patterns {
        let (glob, before) = (WildMatch::new(pattern), pids.len());
        let named = list.iter().flat_map(|list| list.iter()).filter(|it| it.is_named(|name| glob.matches(name)));
        pids.extend(named.map(|process| process.pid()));
        log::debug!("{pattern} matches the processes {:?}", &pids[before..]);
        let (is_found, place) = (pids.len() != before, system.whereabouts());
        ensure!(is_found, NotFound, "--process-name {pattern} matches no process{place}; `regraft ps` lists them");
    }
    let mut seen = HashSet::new();
    without_ended(pids.into_iter().filter(|&pid| seen.insert(pid)).map(|pid| system.open(pid)))
}

/// Takes an outcome for each process. That a process has ended is only a warning, unless all have.
pub fn without_ended<T>(outcomes: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let (mut kept, mut ended) = (Vec::new(), Vec::new());
    for outcome in outcomes {
        match outcome {
            Err(error) if error.kind() == ErrorKind::Gone => ended.push(error),
            other => kept.push(other?),
        }
    }
    let last = ended.pop_if(|_| kept.is_empty());
    ended.iter().for_each(|error| log::warn!("{error}"));
    last.map_or(Ok(kept), Err)
}

type Task<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Gives each item a thread, so that no machine waits for another.
pub fn in_parallel<I: Send, T: Send>(items: Vec<I>, work: impl Fn(I) -> T + Sync) -> Vec<T> {
    let (mut outcomes, work) = (Vec::from_iter(items.iter().map(|_| None)), &work);
    let tasks = items.into_iter().zip(&mut outcomes);
    run_all(tasks.map(|(item, outcome)| Box::new(move || *outcome = Some(work(item))) as Task<'_>).collect());
    outcomes.into_iter().flatten().collect()
}

/// It is not generic, since the code that starts a thread is large.
fn run_all(mut tasks: Vec<Task<'_>>) {
    let last = tasks.pop();
    std::thread::scope(|scope| {
        tasks.into_iter().for_each(|task| _ = scope.spawn(task));
        last.into_iter().for_each(|task| task());
    });
}
