//! The graph of waits for Graphviz: a cluster for each process, and a box for each thread that matters.

use std::collections::HashSet;

use super::hang::coupling;
use super::verdict::{activity, whereabouts};
use crate::process::diagnose::survey::grouped;
use crate::process::diagnose::{Diagnosis, Strength, Thread};
use crate::text::names::printable;
use crate::text::numbers::quantity;

impl Diagnosis {
    /// The graph of who waits for whom, in the language of Graphviz.
    pub fn to_dot(&self) -> String {
        let mut lines = vec![
            "digraph regraft {".to_owned(),
            format!("  graph [fontname=sans, labelloc=t, label={}];", label(&[&self.summary])),
            "  node [fontname=sans, fontsize=10, shape=box];".to_owned(),
            "  edge [fontname=sans, fontsize=9];".to_owned(),
        ];
        let threads = &self.survey.threads;
        let waits = || threads.iter().filter_map(|thread| Some((thread, thread.wait.as_ref()?)));
        let mut matters: HashSet<u32> = self.busy.iter().map(|busy| busy.tid).collect();
        for (thread, wait) in waits().filter(|(_, wait)| !wait.threads.is_empty() || !wait.processes.is_empty()) {
            matters.extend([&wait.threads[..], &[thread.tid]].concat());
        }
        for process in &self.survey.processes {
            let (pid, own) = (process.pid, self.survey.threads_of(Some(process.pid)));
            let (named, others): (Vec<_>, Vec<_>) = own.into_iter().partition(|thread| matters.contains(&thread.tid));
            lines.push(format!("  subgraph cluster_{pid} {{\n    label=\"\";"));
            let name = label(&[&format!("process {pid} ({})", process.name)]);
            lines.push(format!("    p{pid} [shape=ellipse, label={name}];"));
            lines.extend(named.chunks(1).map(|thread| self.node(thread)));
            lines.extend(grouped(&others).iter().map(|group| self.node(group)));
            lines.push("  }".to_owned());
        }
        for (thread, wait) in waits() {
            let colour = if self.is_deadlocked(thread.tid) { "red" } else { "black" };
            let threads = wait.threads.iter().map(|tid| format!("t{tid}"));
            let targets = threads.chain(wait.processes.iter().map(|pid| format!("p{pid}")));
            let text = label(&[wait.symbol.as_ref().or(thread.syscall.as_ref()).map_or("", String::as_str)]);
            lines.extend(targets.map(|to| format!("  t{} -> {to} [color={colour}, label={text}];", thread.tid)));
        }
        for member in self.coupled.iter().filter(|member| member.strength != Strength::Strong) {
            let style = if member.strength == Strength::Weak { "dashed" } else { "dotted" };
            let text = label(&[coupling(member.by)]);
            lines.push(format!("  p{} -> p{} [dir=none, style={style}, label={text}];", member.with, member.pid));
        }
        lines.join("\n") + "\n}\n"
    }

    fn is_deadlocked(&self, tid: u32) -> bool {
        self.deadlocks.iter().any(|circle| circle.contains(&tid))
    }

    fn node(&self, group: &[&Thread]) -> String {
        let first = group[0];
        let name = match group.len() {
            1 => format!("thread {} ({})", first.tid, first.name),
            count => quantity(count, "thread"),
        };
        let colour = match first.tid {
            tid if self.is_deadlocked(tid) => "mistyrose",
            tid if self.busy.iter().any(|busy| busy.tid == tid) => "orange",
            _ => "white",
        };
        let text = label(&[&(name + &whereabouts(&first.stack)), &activity(first)]);
        format!("    t{} [style=filled, fillcolor={colour}, label={text}];", first.tid)
    }
}

fn label(lines: &[&str]) -> String {
    crate::text::dot::label(&lines.iter().map(|line| printable(line) + "\n").collect::<String>())
}
