//! The verdict, in plain words.

use super::threads::base_name;
use super::words::{self, list};
use crate::process::diagnose::{Chain, Diagnosis, Frame, Thread, ThreadState, Verdict, WaitKind};
use crate::text::names::signal_name;
use crate::text::numbers::quantity;

/// Files whose procedures say how a thread waits, not why.
const RUNTIMES: [&str; 8] = ["libc.so", "libc-", "libpthread", "ld-", "libstdc++", "libc++", "[vdso]", "linux-vdso"];
const RUNTIME_PREFIXES: [&str; 9] =
    ["_", "pthread_", "futex_", "lll_", "std::", "core::", "<std::", "<core::", "syscall"];

/// The innermost frame of the program's own making.
fn own_frame(stack: &[Frame]) -> Option<&Frame> {
    let starts =
        |text: Option<&str>, prefixes: &[&str]| text.is_none_or(|text| prefixes.iter().any(|it| text.starts_with(it)));
    let is_runtime = |frame: &&Frame| {
        starts(frame.component.as_deref().map(base_name), &RUNTIMES)
            || starts(frame.procedure.as_deref(), &RUNTIME_PREFIXES)
    };
    stack.iter().find(|frame| !is_runtime(frame)).or(stack.first())
}

/// " in take_two (stuck.c:24)", or nothing.
pub fn whereabouts(stack: &[Frame]) -> String {
    let Some(Frame { procedure: Some(procedure), file, line, .. }) = own_frame(stack) else { return String::new() };
    let source = file.as_deref().zip(*line).map(|(file, line)| format!(" ({}:{line})", base_name(file)));
    format!(" in {procedure}{}", source.unwrap_or_default())
}

/// "thread 7 (worker) in take_two waits for …".
pub fn sentence(diagnosis: &Diagnosis, tid: u32) -> String {
    let Some(thread) = diagnosis.survey.thread(tid) else { return format!("thread {tid}") };
    let is_foreign = diagnosis.survey.processes.first().is_some_and(|first| first.pid != thread.pid);
    let name = match is_foreign {
        true if thread.pid == tid => format!("process {tid} ({})", thread.name),
        true => format!("thread {tid} ({}) of process {}", thread.name, thread.pid),
        false => format!("thread {tid} ({})", thread.name),
    };
    let busy = diagnosis.busy.iter().find(|busy| busy.tid == tid);
    let stack = busy.and_then(|busy| busy.stacks.first()).map_or(&thread.stack, |sampled| &sampled.stack);
    let doing = match busy {
        Some(busy) => format!("runs without rest, at {:.0}% of a processor", 100.0 * busy.cpu_share),
        None => activity(thread),
    };
    format!("{name}{} {doing}", whereabouts(stack))
}

pub fn activity(thread: &Thread) -> String {
    match (thread.signal, thread.state, &thread.wait) {
        (Some(signal), ..) => format!("was killed by {}", signal_name(signal)),
        (_, ThreadState::Stopped, _) => "is stopped by a signal or a debugger".to_owned(),
        (_, ThreadState::Ended, _) => "has ended".to_owned(),
        (_, ThreadState::Uninterruptible, Some(wait)) => format!("{}, and cannot be interrupted", wait.description),
        (_, _, Some(wait)) => wait.description.clone(),
        (_, ThreadState::Running, None) => "is running".to_owned(),
        (_, _, None) => "is asleep".to_owned(),
    }
}

/// Gives the verdict and its summary, from the rest of a diagnosis.
pub fn of(diagnosis: &Diagnosis) -> (Verdict, String) {
    let survey = &diagnosis.survey;
    let crosses = |chain: &&Chain| {
        let mut pids = chain.threads.iter().filter_map(|&tid| Some(survey.thread(tid)?.pid));
        pids.next().is_some_and(|first| pids.any(|pid| pid != first))
    };
    if let Some(thread) = survey.threads.iter().find(|thread| thread.signal.is_some()) {
        (Verdict::Crash, format!("Crash: {}.", sentence(diagnosis, thread.tid)))
    } else if !diagnosis.deadlocks.is_empty() {
        let has_no_owner = |&tid: &u32| {
            let wait = survey.thread(tid).and_then(|thread| thread.wait.as_ref());
            wait.is_some_and(|wait| wait.kind == WaitKind::Lock)
        };
        let circle = |tids: &Vec<u32>| {
            let claim = match (tids.len(), tids.iter().any(has_no_owner)) {
                (1, false) => "waits for itself",
                (1, true) => "waits for a lock that no thread can free",
                (_, false) => "wait for each other",
                (_, true) => "can never go on, though their locks do not say who holds which",
            };
            format!("{} {claim}", words::threads(tids))
        };
        (Verdict::Deadlock, format!("Deadlock: {}.", list(diagnosis.deadlocks.iter().map(circle))))
    } else if let Some(chain) = diagnosis.chains.iter().find(|chain| chain.is_blocking) {
        let more = match diagnosis.chains.iter().filter(|chain| chain.is_blocking).count() - 1 {
            0 => String::new(),
            count => format!(" Other threads are held up in {}.", quantity(count, "more chain")),
        };
        (Verdict::Blocked, format!("Blocked: {}.{more}", chain_in_words(diagnosis, chain)))
    } else if let [first, rest @ ..] = &diagnosis.runaway[..] {
        let others = if rest.is_empty() { String::new() } else { format!(" So it is with {}.", words::threads(rest)) };
        (Verdict::Runaway, format!("Runaway: {}.{others}", sentence(diagnosis, *first)))
    } else if !diagnosis.unclear.is_empty() {
        let verb = if diagnosis.unclear.len() == 1 { "waits" } else { "wait" };
        let threads = words::threads(&diagnosis.unclear);
        let place = "where a lock and idleness look alike, so a deadlock is not ruled out";
        (Verdict::Unknown, format!("Unknown: {threads} {verb} {place}."))
    } else if let Some(chain) = diagnosis.chains.iter().find(crosses) {
        (Verdict::Waiting, format!("No deadlock and no runaway: {}.", chain_in_words(diagnosis, chain)))
    } else {
        let own = survey.threads_of(None).into_iter();
        let threads = quantity(own.filter(|thread| thread.state != ThreadState::Ended).count(), "thread");
        (Verdict::Healthy, format!("Healthy: no deadlock, blocked wait or runaway in {threads}."))
    }
}

pub fn way_out(chain: &Chain) -> String {
    let who = chain.way_out.map_or_else(|| "a time limit or someone outside".to_owned(), |tid| format!("thread {tid}"));
    format!("{who} could end it")
}

fn chain_in_words(diagnosis: &Diagnosis, chain: &Chain) -> String {
    if chain.is_circular && chain.threads.len() > 1 {
        return format!("{} wait in a circle, though {}", words::threads(&chain.threads), way_out(chain));
    }
    let Some((&end, waiters)) = chain.threads.split_last() else { return String::new() };
    let (waiters, end) = ([waiters, &chain.others].concat(), sentence(diagnosis, end));
    match (chain.threads.len(), waiters.len()) {
        (1, 0) => end,
        (1, _) => format!("{end}, and likewise {}", words::threads(&waiters)),
        (_, 1) => format!("{} waits, and at the end of the chain {end}", words::threads(&waiters)),
        _ => format!("{} wait, and at the end of the chain {end}", words::threads(&waiters)),
    }
}
