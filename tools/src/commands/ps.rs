//! `regraft ps`.

use std::io::{self, Write};

use anyhow::Result;
use regraft::internal::{json, queries};
use regraft::live::{ProcessInfo, Processes};
use regraft::names::printable;
use serde::Serialize;

use super::place::{self, Failures, Machines};
use super::{Format, console};

#[derive(clap::Args)]
pub struct Arguments {
    /// A table, or JSON
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    machines: Machines,
}

/// The processes of one machine.
struct Listing {
    host: Option<String>,
    processes: Processes,
    patched: Option<Vec<i32>>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut failures = Failures::default();
    let lists = failures.keep(place::in_parallel(arguments.machines.all()?, |system| {
        let system = system?;
        let (host, processes) = (queries::host_name(&system).map(str::to_owned), system.processes()?);
        let warn = |error: &regraft::Error| console::warn(&format!("cannot tell which are patched: {error}"));
        Ok(Listing { host, processes, patched: queries::patched_processes(&system).inspect_err(warn).ok() })
    }));
    match arguments.format {
        _ if lists.is_empty() => {}
        Format::Text => console::results(|out| lists.iter().try_for_each(|list| table(out, list, lists.len() > 1)))?,
        Format::Json => {
            let programs = lists.iter().flat_map(|list| list.processes.iter().map(move |process| entry(list, process)));
            console::results(|out| json::write_fields(out, "ps", &json::object! { programs: json::List(programs) }))?;
        }
    }
    failures.into_result()
}

fn is_patched(list: &Listing, process: &ProcessInfo) -> Option<bool> {
    Some(list.patched.as_ref()?.contains(&(process.pid() as i32)))
}

fn command(process: &ProcessInfo) -> String {
    Some(process.arguments().join(" ")).filter(|it| !it.is_empty()).unwrap_or_else(|| format!("[{}]", process.name()))
}

fn entry(list: &Listing, process: &ProcessInfo) -> impl Serialize {
    json::object! {
        host => list.host.as_ref(),
        pid: process.pid(),
        parent: process.parent(),
        user: process.user(),
        name: process.name(),
        command: command(process),
        age_seconds: process.age().as_secs(),
        memory_bytes: process.memory(),
        patched => is_patched(list, process),
    }
}

fn table(out: &mut impl Write, list: &Listing, names_host: bool) -> io::Result<()> {
    if let Some(host) = list.host.as_ref().filter(|_| names_host) {
        writeln!(out, "{}:", printable(host))?;
    }
    writeln!(out, "{:>8} {:>8} {:>6} {:>7} {:>11}  STATE    COMMAND", "PID", "PARENT", "USER", "AGE", "MEMORY")?;
    for process in list.processes.iter() {
        let (pid, parent, user, command) =
            (process.pid(), process.parent(), process.user(), printable(&command(process)));
        let (age, mebibytes) = (age(process.age().as_secs()), process.memory() as f64 / f64::from(1 << 20));
        let mark = if is_patched(list, process) == Some(true) { "patched" } else { "" };
        writeln!(out, "{pid:>8} {parent:>8} {user:>6} {age:>7} {mebibytes:>7.1} MiB  {mark:7}  {command}")?;
    }
    Ok(())
}

/// In its two largest units.
fn age(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}
