//! The text of `regraft hang`.

use std::collections::HashSet;
use std::fmt::{self, Display, Formatter};

use super::threads::{write_gaps, write_groups, write_section, write_stack};
use super::verdict::{sentence, way_out};
use super::words::{self, line, list};
use crate::process::diagnose::{BusyThread, Comparison, Coupling, Diagnosis, Member, Strength, Verdict};
use crate::text::numbers::quantity;

const MOST_CHAINS: usize = 8;
const MOST_UNCLEAR: usize = 16;
const MOST_STACKS: usize = 3;

impl Display for Diagnosis {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        line!(out, "{}", self.summary)?;
        let sentences = |tids: &[u32]| Vec::from_iter(tids.iter().map(|&tid| sentence(self, tid)));
        self.deadlocks.iter().try_for_each(|circle| write_section(out, "Deadlock", sentences(circle)))?;
        for chain in self.chains.iter().take(MOST_CHAINS) {
            let mut lines = sentences(&chain.threads);
            lines.extend(chain.is_circular.then(|| format!("this circle is no deadlock, since {}", way_out(chain))));
            lines
                .extend((!chain.others.is_empty()).then(|| format!("also waiting: {}", words::threads(&chain.others))));
            write_section(out, "Wait chain", lines)?;
        }
        if self.verdict == Verdict::Unknown {
            write_section(out, "Idle or stuck", sentences(&self.unclear[..self.unclear.len().min(MOST_UNCLEAR)]))?;
        }
        self.busy.iter().try_for_each(|busy| write_busy(out, self, busy))?;
        let mut lines = Vec::from_iter(self.coupled.iter().map(|member| member_lines(self, member))).concat();
        lines.extend(
            self.shared_spikes.iter().map(|it| format!("processes {} have CPU spikes at the same times", list(it))),
        );
        write_section(out, "Coupled processes", lines)?;
        for comparison in &self.comparisons {
            let Comparison { pid, dumps, span, .. } = comparison;
            let span = if span.is_zero() { String::new() } else { format!(", over {}", words::time(*span)) };
            write_section(out, &format!("{dumps} dumps of process {pid}{span}"), comparison_lines(comparison))?;
        }

        // The threads that the findings name come first. The rest of the first process follows.
        let (survey, mut seen) = (&self.survey, HashSet::new());
        let mut named = Vec::from_iter(survey.threads.iter().filter(|it| it.signal.is_some()).map(|it| it.tid));
        named.extend(self.deadlocks.concat());
        self.chains.iter().for_each(|chain| named.extend(&chain.threads));
        self.coupled.iter().for_each(|member| named.extend(&member.stuck));
        let threads = named.into_iter().filter_map(|tid| survey.thread(tid)).chain(survey.threads_of(None));
        write_groups(out, survey, &Vec::from_iter(threads.filter(|thread| seen.insert(thread.tid))))?;
        survey.processes.iter().take(1).try_for_each(|process| write_gaps(out, &process.gaps))?;
        write_gaps(out, &survey.gaps)
    }
}

fn write_busy(out: &mut Formatter<'_>, diagnosis: &Diagnosis, busy: &BusyThread) -> fmt::Result {
    let heading = if diagnosis.runaway.contains(&busy.tid) { "Runaway" } else { "Busy elsewhere in the group" };
    write_section(out, heading, vec![sentence(diagnosis, busy.tid)])?;
    let total: usize = busy.stacks.iter().map(|sampled| sampled.count).sum();
    for sampled in busy.stacks.iter().take(MOST_STACKS) {
        line!(out, "  {} of {}:", sampled.count, quantity(total, "sample"))?;
        write_stack(out, &sampled.stack)?;
    }
    Ok(())
}

pub fn coupling(by: Coupling) -> &'static str {
    match by {
        Coupling::Pipe => "a pipe",
        Coupling::Socket => "a socket",
        Coupling::FileLock => "a file lock",
        Coupling::Child => "a wait for a child",
        Coupling::SharedMemory => "shared memory",
        Coupling::Semaphore => "a semaphore",
        Coupling::Event => "an eventfd",
        Coupling::Named => "the command line",
    }
}

fn member_lines(diagnosis: &Diagnosis, member: &Member) -> Vec<String> {
    let name = diagnosis.survey.process(member.pid).map_or("", |process| &process.name);
    let strength = match member.strength {
        Strength::Strong => "strongly",
        Strength::Weak => "weakly",
        Strength::Meaning => "by meaning",
    };
    let mut lines =
        vec![format!("{} ({name}): {strength}, with {} through {}", member.pid, member.with, coupling(member.by))];
    for (tids, word) in [(&member.busy, "busy"), (&member.stuck, "stuck")] {
        if !member.is_awaited && !tids.is_empty() {
            lines.push(format!("  it is {word}, although nobody here waits for it: {}", words::threads(tids)));
        }
    }
    lines
}

fn comparison_lines(comparison: &Comparison) -> Vec<String> {
    let Comparison { unchanged, moved, started, ended, descriptor_growth, resident_growth, .. } = comparison;
    let kinds = [("never moved", unchanged), ("moved", moved), ("started", started), ("ended", ended)];
    let kinds = kinds.into_iter().filter(|(_, tids)| !tids.is_empty());
    let mut lines: Vec<String> = kinds.map(|(word, tids)| format!("{word}: {}", words::threads(tids))).collect();
    lines.extend((*descriptor_growth != 0).then(|| format!("open files: {descriptor_growth:+}")));
    let sign = if *resident_growth < 0 { '-' } else { '+' };
    let size = words::size(resident_growth.unsigned_abs());
    lines.extend((*resident_growth != 0).then(|| format!("resident memory: {sign}{size}")));
    lines
}
