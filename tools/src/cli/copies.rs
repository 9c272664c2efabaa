//! Making and ending running copies, and saying what became of them.

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};

use super::console;
use crate::error;
use crate::process::live::Process;
use crate::process::reflect::{CopyReport, ReflectOptions, Reflection};
use crate::text::numbers::{grouped, milliseconds, quantity};

pub fn reflect(original: &Process, options: &ReflectOptions) -> error::Result<Reflection> {
    let copy = original.reflect(options)?;
    console::note(&format!("copied {original} to {}, pausing it for {}", copy.pid(), milliseconds(copy.pause())));
    copy.warnings().iter().for_each(|warning| console::warn(warning));
    Ok(copy)
}

/// The copies that a tool works on under `--reflect`.
#[derive(Default)]
pub(super) struct Copies(Mutex<Vec<Reflection>>);

impl Copies {
    pub fn make(&self, original: &Process) -> error::Result<Process> {
        let copy = reflect(original, &ReflectOptions::default())?;
        let process = Process::clone(&copy);
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(copy);
        Ok(process)
    }

    pub fn conclude(self, keeps: bool) -> Result<()> {
        let mut copies = self.0.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter();
        copies.try_for_each(|copy| if keeps { Ok(copy.keep().map(drop)?) } else { conclude(copy) })
    }
}

/// Ends a copy, and lists the descriptors and calls that it was denied.
pub fn conclude(copy: Reflection) -> Result<()> {
    let report = copy.end()?;
    summarise(&report);
    ensure!(!report.ran_out_of_memory, "the copy was ended early, since the original would have run out of memory");
    Ok(())
}

fn summarise(report: &CopyReport) {
    const MOST_NAMED: usize = 8;
    if !report.cut_off.is_empty() {
        let named: Vec<_> =
            report.cut_off.iter().take(MOST_NAMED).map(|(number, target)| format!("{number} ({target})")).collect();
        let rest = if report.cut_off.len() > MOST_NAMED { ", …" } else { "" };
        console::note(&format!(
            "the copy was cut off from {}: {}{rest}",
            quantity(report.cut_off.len(), "descriptor"),
            named.join(", ")
        ));
    }
    for denial in &report.denials {
        let attempt = format!("{} {}", denial.call, denial.subject);
        let amount = match (denial.call.as_str(), denial.count) {
            ("write", bytes) => quantity(bytes as usize, "byte"),
            (_, 1) => "once".to_owned(),
            (_, times) => format!("{} times", grouped(times)),
        };
        console::note(&format!("denied: {} ({amount})", attempt.trim_end()));
    }
}
