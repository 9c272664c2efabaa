//! The text report of a trace: each procedure's calls and times, and the call tree.

use std::cmp::Reverse;
use std::io::{self, Write};

use regraft::numbers::{duration, grouped, quantity};

use super::{CallTree, Times, Trace};
use crate::ready::profiles::TextOptions;
use crate::ready::table;

/// Unless all is wanted, the tree leaves out what took less than this part of the time.
const SMALLEST_SHARE: f64 = 0.01;
/// The tree ends after this many rows, which deep recursion can fill.
const MOST_ROWS: usize = 10_000;
/// Deeper calls get a number in place of more indentation.
const DEEPEST_INDENT: usize = 40;

pub fn write(out: &mut impl Write, trace: &Trace, tree: &CallTree, options: &TextOptions) -> io::Result<()> {
    let row = |times: Times, name: String| [duration(times.total), duration(times.own), grouped(times.calls), name];
    let heading = |name: &str| ["total", "self", "calls", name].map(String::from);
    let mut called: Vec<_> = tree.procedures.iter().copied().zip(0..).filter(|(times, _)| times.calls != 0).collect();
    called.sort_by_key(|(times, _)| Reverse(times.own));
    if called.is_empty() {
        writeln!(out, "No traced procedure was called.\n")?;
    } else {
        let (listed, rest) = table::split_top(&called, options.top);
        let mut rows = vec![heading("procedure")];
        rows.extend(listed.iter().map(|&(times, procedure)| row(times, trace.label(procedure))));
        if !rest.is_empty() {
            let sum = |part: fn(&Times) -> u64| rest.iter().map(|(times, _)| part(times)).fold(0, u64::saturating_add);
            let (own, calls) = (sum(|times| times.own), sum(|times| times.calls));
            rows.push([String::new(), duration(own), grouped(calls), table::others(rest.len())]);
        }
        table::write(out, &rows)?;
        writeln!(out)?;

        let least = if options.top == 0 { 0 } else { (tree.total() as f64 * SMALLEST_SHARE) as u64 };
        let mut rows = vec![heading(if least == 0 { "call tree" } else { "call tree, down to 1% of the time" })];
        let mut nodes = tree.walk(least, |node| Reverse(node.times.total));
        for (depth, node) in nodes.by_ref().take(if options.top == 0 { usize::MAX } else { MOST_ROWS }) {
            let indent = "  ".repeat(depth.min(DEEPEST_INDENT));
            let number = if depth > DEEPEST_INDENT { format!("[{depth}] ") } else { String::new() };
            rows.push(row(node.times, format!("{indent}{number}{}", trace.label(node.procedure))));
        }
        if let left @ 1.. = nodes.count() {
            rows.push([String::new(), String::new(), String::new(), table::others(left)]);
        }
        table::write(out, &rows)?;
        writeln!(out)?;
    }
    trace.profiles.write_totals(out, |component| {
        let calls = component.procedures.iter().map(|procedure| procedure.entries.get() as usize);
        let called = calls.clone().filter(|&calls| calls != 0).count();
        format!("{} of {}", quantity(calls.sum(), "call"), quantity(called, "procedure"))
    })
}
