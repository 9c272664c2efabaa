//! `regraft ps`.

use std::io::{self, Write};

use anyhow::Result;
use regraft::internal::{json, queries};
use regraft::live::{ProcessInfo, System};
use regraft::names::printable;
use serde::Serialize;

use super::place::{self, Failures, Machines};
use super::{Format, console};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A table, or JSON
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    machines: Machines,
}

#[derive(Serialize)]
struct Entry {
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    pid: u32,
    parent: u32,
    user: u32,
    name: String,
    command: String,
    age_seconds: u64,
    memory_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    patched: Option<bool>,
}

impl Entry {
    fn new(system: &System, process: &ProcessInfo, patched: Option<&[i32]>) -> Self {
        let command = Some(process.arguments().join(" ")).filter(|command| !command.is_empty());
        Self {
            host: queries::host_name(system).map(str::to_owned),
            pid: process.pid(),
            parent: process.parent(),
            user: process.user(),
            name: process.name().to_owned(),
            command: command.unwrap_or_else(|| format!("[{}]", process.name())),
            age_seconds: process.age().as_secs(),
            memory_bytes: process.memory(),
            patched: patched.map(|patched| patched.contains(&(process.pid() as i32))),
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut failures = Failures::default();
    let lists = failures.keep(place::in_parallel(arguments.machines.all()?, |system| {
        let system = system?;
        let processes = system.processes()?;
        let patched = queries::patched_processes(&system);
        let patched =
            patched.inspect_err(|error| console::warn(&format!("cannot tell which are patched: {error}"))).ok();
        Ok(processes.iter().map(|process| Entry::new(&system, process, patched.as_deref())).collect::<Vec<_>>())
    }));
    match arguments.format {
        _ if lists.is_empty() => {}
        Format::Text => console::results(|out| lists.iter().try_for_each(|list| table(out, list, lists.len() > 1)))?,
        Format::Json => {
            let listing = json::object! { programs: json::List(lists.iter().flatten()) };
            console::results(|out| json::write_fields(out, "ps", &listing))?;
        }
    }
    failures.into_result()
}

fn table(out: &mut impl Write, list: &[Entry], names_host: bool) -> io::Result<()> {
    if let Some(host) = list.first().and_then(|entry| entry.host.as_ref()).filter(|_| names_host) {
        writeln!(out, "{}:", printable(host))?;
    }
    writeln!(out, "{:>8} {:>8} {:>6} {:>7} {:>11}  STATE    COMMAND", "PID", "PARENT", "USER", "AGE", "MEMORY")?;
    for Entry { pid, parent, user, command, age_seconds, memory_bytes, patched, .. } in list {
        let (age, mebibytes) = (age(*age_seconds), *memory_bytes as f64 / f64::from(1 << 20));
        let mark = if *patched == Some(true) { "patched" } else { "" };
        let command = printable(command);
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
