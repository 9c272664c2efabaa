//! The places where a tool put counters, flags and probes that asked for an id.

use std::fmt;

use regraft_ir::Address;

use super::description::{ProcedureRecord, SiteRecord};
use super::{ComponentResults, SiteKind};
use crate::in_target::SiteId;
use crate::text::names::{printable, procedure_name};

/// A place where a probe was put. `Display` gives its procedure and address, fit for a terminal.
#[derive(Clone, Copy, Debug)]
pub struct Site<'r> {
    pub(super) results: &'r ComponentResults,
    pub(super) id: SiteId,
}

impl<'r> Site<'r> {
    fn record(self) -> &'r SiteRecord {
        &self.results.description.sites[self.id.index()]
    }

    fn procedure_record(self) -> &'r ProcedureRecord {
        &self.results.description.procedures[self.record().procedure as usize]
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
        let procedure = self.procedure_record();
        procedure_name(procedure.symbol.as_deref(), procedure.address).into_owned()
    }

    /// The original address of its procedure, block or instruction. For an edge, that of the block which it leaves.
    pub fn address(self) -> Option<Address> {
        self.record().address
    }

    /// For an edge, the original address of the block that it leads to.
    pub fn destination(self) -> Option<Address> {
        self.record().destination
    }

    /// Why its procedure was left alone, if it was. Then nothing was recorded.
    pub fn skipped(self) -> Option<&'r str> {
        self.procedure_record().skipped.as_deref()
    }

    /// A counter's value, or 1 for a flag that was set. Anything else gives 0.
    pub fn count(self) -> u64 {
        let SiteRecord { kind, number, .. } = *self.record();
        match kind {
            SiteKind::Counter => self.results.totals.counters[number as usize],
            SiteKind::Flag => self.results.totals.flags[number as usize].into(),
            SiteKind::Call => 0,
        }
    }
}

impl fmt::Display for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.procedure_name()))?;
        self.address().map_or(Ok(()), |address| write!(f, " {address}"))?;
        self.destination().map_or(Ok(()), |address| write!(f, " -> {address}"))
    }
}
