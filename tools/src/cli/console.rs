//! Results go to standard output and all else to standard error. Either may be closed.

use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::{Context, Result};

use crate::names::printable;

/// A reader that has seen enough, such as `head`, is no error.
pub fn results(write: impl FnOnce(&mut BufWriter<StdoutLock<'static>>) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}

pub fn note(line: &str) {
    _ = io::stderr().write_all((printable(line) + "\n").as_bytes());
}

pub fn warn(line: &str) {
    note(&format!("regraft: warning: {line}"));
}

pub fn error(error: &anyhow::Error) {
    let mut line = format!("regraft: {error}");
    for cause in error.chain().skip(1).map(ToString::to_string) {
        // Some errors already quote their cause.
        if !line.contains(&cause) {
            line += &format!(": {cause}");
        }
    }
    note(&line);
}
