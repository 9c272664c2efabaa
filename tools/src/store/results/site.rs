//! The places where a tool put counters, flags and probes that asked for an id.

use std::fmt;

use regraft_ir::Address;

use super::description::{ProcedureRecord, SiteRecord};
use super::{ComponentResults, SiteId, SiteKind};
use crate::store::profile::ProcedureProfile;
use crate::text::names::{printable, procedure_name};

/// A place where a probe was put. `Display` gives its procedure and address, fit for a terminal.
#[derive(Clone, Copy, Debug)]
pub struct Site<'r> {
    pub(super) results: &'r ComponentResults,
    pub(super) id: SiteId,
}

/// What is known of a site, be it a probe's or a block with a derived count.
struct Facts<'r> {
    symbol: &'r Option<Box<str>>,
    procedure: Address,
    skipped: &'r Option<String>,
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
            let ProcedureProfile { symbol, address, skipped, blocks, .. } = &profile.procedures[index];
            let block = &blocks[blocks.len() - (block_ends[index] - self.id.0) as usize];
            let (procedure, address, count) = (*address, Some(block.address), block.count.get());
            return Facts { symbol, procedure, skipped, address, destination: None, count };
        }
        let SiteRecord { kind, number, procedure, address, destination } = description.sites[self.id.index()];
        let ProcedureRecord { symbol, address: procedure, skipped } = &description.procedures[procedure as usize];
        let count = match kind {
            SiteKind::Counter => totals.counters[number as usize],
            SiteKind::Flag => totals.flags[number as usize].into(),
            SiteKind::Call => 0,
        };
        Facts { symbol, procedure: *procedure, skipped, address, destination, count }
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
        let Facts { symbol, procedure, .. } = self.facts();
        procedure_name(symbol.as_deref(), procedure).into_owned()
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
        self.facts().skipped.as_deref()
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
