//! The handles into a component's results: its sites, and its threads with their events.

use std::fmt;

use regraft_ir::Address;

use super::description::SiteRecord;
use super::{ComponentResults, SiteId, SiteKind};
use crate::store::log::{Events, ThreadLog};
use crate::store::profile::ProcedureProfile;
use crate::text::formats;
use crate::text::names::printable;

/// A place where a probe was put. `Display` gives its procedure and address, fit for a terminal.
#[derive(Clone, Copy, Debug)]
pub struct Site<'r> {
    pub(super) results: &'r ComponentResults,
    pub(super) id: SiteId,
}

/// What is known of a site, be it a probe's or a block with a derived count.
struct Facts<'r> {
    procedure: &'r ProcedureProfile,
    address: Option<Address>,
    destination: Option<Address>,
    count: u64,
}

impl<'r> Site<'r> {
    #[inline]
    fn facts(self) -> Facts<'r> {
        let ComponentResults { description, totals, profile, block_ends, .. } = self.results;
        if let Some(profile) = profile {
            let index = block_ends.partition_point(|&end| end <= self.id.0);
            let procedure = &profile.procedures[index];
            let block = &procedure.blocks[procedure.blocks.len() - (block_ends[index] - self.id.0) as usize];
            return Facts { procedure, address: Some(block.address), destination: None, count: block.count.get() };
        }
        let SiteRecord { kind, number, procedure, address, destination } = description.sites[self.id.index()];
        let count = match kind {
            SiteKind::Counter => totals.counters[number as usize],
            SiteKind::Flag => totals.flags[number as usize].into(),
            SiteKind::Call => 0,
        };
        Facts { procedure: &description.procedures[procedure as usize], address, destination, count }
    }

    /// Its number in its component.
    pub fn id(self) -> SiteId {
        self.id
    }

    /// The results that it is part of.
    pub fn component(self) -> &'r ComponentResults {
        self.results
    }

    /// The name of its procedure.
    pub fn procedure_name(self) -> String {
        self.facts().procedure.name().into_owned()
    }

    /// The original address of its procedure, block or instruction. For an edge, that of the block which it leaves.
    pub fn address(self) -> Option<Address> {
        self.facts().address
    }

    /// For an edge, the original address of the block that it leads to.
    pub fn destination(self) -> Option<Address> {
        self.facts().destination
    }

    /// Why its procedure was left alone, if it was. Then nothing was recorded.
    pub fn skipped(self) -> Option<&'r str> {
        self.facts().procedure.skipped.as_deref()
    }

    /// A counter's value, or 1 for a flag that was set. Anything else gives 0.
    pub fn count(self) -> u64 {
        self.facts().count
    }
}

impl fmt::Display for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.procedure_name()))?;
        self.address().map_or(Ok(()), |address| write!(f, " {address}"))?;
        self.destination().map_or(Ok(()), |address| write!(f, " -> {address}"))
    }
}

/// The events that one thread recorded in one component.
///
/// ```
/// use regraft::prelude::*;
/// # let folder = tempfile::tempdir()?;
/// # let (output, data) = (folder.path().join("bash"), folder.path().join("data"));
///
/// let program = Program::open("/usr/bin/bash")?;
/// program.procedure("main")?.add_event(At::Entry, (Argument(0),))?;
/// program.write(&output)?;
/// std::process::Command::new(&output).args(["-c", ":"]).env("REGRAFT_DATA", &data).status()?;
///
/// let results = Results::open(&data)?;
/// let first = results.threads().next().unwrap().events().next().unwrap()?;
/// assert_eq!(first.values(), [3]);
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct ThreadEvents<'r> {
    pub(super) results: &'r ComponentResults,
    pub(super) log: &'r ThreadLog,
}

impl<'r> ThreadEvents<'r> {
    /// The results that they are part of, which know their sites.
    pub fn component(self) -> &'r ComponentResults {
        self.results
    }

    /// The id of its process.
    pub fn pid(self) -> u32 {
        self.log.process as u32
    }

    /// Its own id.
    pub fn tid(self) -> u32 {
        self.log.thread as u32
    }

    /// Its events.
    pub fn events(self) -> Events {
        self.log.events()
    }
}

formats!(Debug for ThreadEvents<'_>, |it, f| write!(f, "events of thread {} of {}", it.tid(), it.pid()));
