//! Results go to standard output and all else to standard error. Either may be closed.

use std::any::Any;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::text::names::printable;

/// A reader that has seen enough, such as `head`, is no error.
pub fn results(write: impl FnOnce(&mut BufWriter<StdoutLock<'static>>) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}

/// Like [`results`], for a user's report, whose `println!` panics if the pipe is closed.
pub fn foreign_results(write: impl FnOnce() -> Result<()>) -> Result<()> {
    fn is_closed_pipe(payload: &dyn Any) -> bool {
        let cause = payload.downcast_ref::<String>().and_then(|it| it.strip_prefix("failed printing to stdout: "));
        cause.is_some_and(|cause| cause == io::Error::from_raw_os_error(libc::EPIPE).to_string())
    }

    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !is_closed_pipe(info.payload()) {
            usual(info);
        }
    }));
    match panic::catch_unwind(AssertUnwindSafe(write)) {
        Ok(outcome) => outcome,
        Err(payload) if is_closed_pipe(&*payload) => Ok(()),
        Err(payload) => panic::resume_unwind(payload),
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
    for cause in error.chain().skip(1).take_while(|cause| !cause.is::<regraft_reader::Fault>()).map(ToString::to_string)
    {
        // Some errors already quote their cause.
        if !line.contains(&cause) {
            line += &format!(": {cause}");
        }
    }
    note(&line);
}

/// Always shows the library's warnings and progress. `REGRAFT_LOG` turns on its debug messages.
struct Logger(env_logger::Logger);

/// A tool that has installed a logger of its own keeps that.
pub(super) fn install_logger() {
    static LOGGER: OnceLock<Logger> = OnceLock::new();
    let filter = env_logger::Env::new().filter_or("REGRAFT_LOG", "off");
    let logger = LOGGER.get_or_init(|| Logger(env_logger::Builder::from_env(filter).build()));
    if log::set_logger(logger).is_ok() {
        log::set_max_level(logger.0.filter().max(LevelFilter::Info));
    }
}

fn is_for_everyone(metadata: &Metadata<'_>) -> bool {
    metadata.level() <= Level::Info && metadata.target().starts_with("regraft")
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        is_for_everyone(metadata) || self.0.enabled(metadata)
    }

    fn log(&self, record: &Record<'_>) {
        let (level, text) = (record.level(), record.args());
        match is_for_everyone(record.metadata()) {
            true if level == Level::Info => note(&text.to_string()),
            true => warn(&text.to_string()),
            false if self.0.matches(record) => note(&format!("[{level} {}] {text}", record.target())),
            false => {}
        }
    }

    fn flush(&self) {}
}
