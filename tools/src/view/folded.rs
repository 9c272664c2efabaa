//! One line for each stack of calls, with the nanoseconds that were spent at its top.

use std::io::{self, Write};

use crate::names::printable;
use crate::trace::{CallTree, Trace};

pub fn write(out: &mut impl Write, trace: &Trace, tree: &CallTree) -> io::Result<()> {
    let names: Vec<_> =
        trace.procedures().map(|procedure| printable(&trace.name(procedure)).replace(';', ":")).collect();
    let mut stack = Vec::new();
    for (depth, node) in tree.walk(0, |node| &names[node.procedure as usize]) {
        stack.truncate(depth);
        stack.push(names[node.procedure as usize].as_str());
        writeln!(out, "{} {}", stack.join(";"), node.times.own)?;
    }
    Ok(())
}
