//! Derived block counts, as the sites of a tool that had put a counter in each block.

use std::fs::File;

use super::description::{Description, ProcedureRecord, SiteRecord};
use super::{Results, SiteKind};
use crate::store::counter_file::CounterFile;
use crate::store::profile::ProcedureCounts;
use crate::store::slots::CounterFileError;

impl Results {
    /// Adds what is in a counter file, unless another tool than `tool` made it.
    pub(crate) fn add_block_counts(&mut self, file: File, tool: Option<&str>) -> Result<(), CounterFileError> {
        let file = CounterFile::open(file)?;
        if tool.is_some_and(|tool| tool != file.tool()) {
            return Ok(());
        }
        let (tool, counts) = (file.tool().to_owned(), file.counts()?);
        let procedures = counts.procedures.iter().zip(0..);
        let blocks = || procedures.clone().flat_map(|(it, index)| it.blocks.iter().map(move |block| (index, block)));
        let sites = blocks().zip(0..).map(|((procedure, block), number)| SiteRecord {
            kind: SiteKind::Counter,
            number,
            procedure,
            address: Some(block.address),
            destination: None,
        });
        let record = |it: &ProcedureCounts| ProcedureRecord {
            symbol: it.symbol.clone(),
            address: it.address,
            skipped: it.skipped.clone(),
        };
        let component = self.component_with(Description {
            tool,
            path: counts.path,
            architecture: counts.architecture,
            build: counts.build,
            procedures: counts.procedures.iter().map(record).collect(),
            sites: sites.collect(),
            statics: Vec::new(),
            note: Vec::new(),
        });
        component.totals.lost_threads = component.totals.lost_threads.wrapping_add(counts.lost_threads.get() as i64);
        for (total, (_, block)) in component.totals.counters.iter_mut().zip(blocks()) {
            *total = total.saturating_add(block.count.get());
        }
        Ok(())
    }
}
