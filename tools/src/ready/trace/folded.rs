//! One line for each stack of calls, with the nanoseconds that were spent at its top.

use std::io::{self, Write};

use regraft::names::printable;

use super::{CallTree, Trace};

/// Each line repeats its callers, so the size is quadratic in the depth of a recursion.
const LARGEST: usize = 1 << 30;

pub fn write(out: &mut impl Write, trace: &Trace, tree: &CallTree) -> io::Result<()> {
    let names: Vec<_> = trace.names().iter().map(|name| printable(name).replace(';', ":")).collect();
    let (mut lengths, mut size) = (vec![0], 0);
    for (depth, node) in tree.walk(0, |_| ()) {
        lengths.truncate(depth + 1);
        lengths.push(lengths[depth] + names[node.procedure as usize].len() + 1);
        size += lengths[depth + 1];
    }
    if size > LARGEST {
        return Err(io::Error::other(
            "the stacks would take more than 1 GiB; leave a recursive procedure out with --skip",
        ));
    }
    let mut stack = Vec::new();
    for (depth, node) in tree.walk(0, |node| &names[node.procedure as usize]) {
        stack.truncate(depth);
        stack.push(names[node.procedure as usize].as_str());
        writeln!(out, "{} {}", stack.join(";"), node.times.own)?;
    }
    Ok(())
}
