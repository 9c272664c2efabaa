//! Block counts, as a tool asks for them.

use regraft_writer::{CounterStore, Home};

use super::{Instrumented, Start, instrument, leave_uncountable};
use crate::api::instrument::Wishes;
use crate::api::{Setup, Unit};
use crate::store::folder;
use crate::{At, Instrument, Procedure, Program, Result};

impl Program {
    /// Counts how often each block of the chosen procedures runs, as `regraft count` does. The blocks are those that
    /// the last tool leaves, and each becomes a [`Site`](crate::Site) of the results.
    ///
    /// In a component without other probes, most counts are derived from a few counters. That is much cheaper than a
    /// counter in each block, and `regraft report` and `regraft optimize` can use the results too.
    ///
    /// ```
    /// use regraft::prelude::*;
    /// # let folder = tempfile::tempdir()?;
    /// # let (output, data) = (folder.path().join("true"), folder.path().join("data"));
    ///
    /// let program = Program::open("/usr/bin/true")?;
    /// program.count_blocks();
    /// program.write(&output)?;
    /// std::process::Command::new(&output).env("REGRAFT_DATA", &data).status()?;
    /// assert!(Results::open(&data)?.sites().any(|site| site.count() == 1));
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn count_blocks(&self) {
        self.move_procedures();
        self.wishes.borrow_mut().counts_blocks = true;
    }

    /// Makes all threads share one set of counters. That saves memory, and needs slower, atomic increments.
    pub fn use_atomic_counters(&self) {
        self.wishes.borrow_mut().atomic_counters = true;
    }

    /// Lets counters on AArch64 use the LSE atomics, which need ARMv8.1.
    pub fn use_lse(&self) {
        self.components().for_each(|component| component.unit_mut().input.component.changes.has_lse = true);
    }

    /// Once every tool has run, chooses how each component's blocks are counted.
    pub(crate) fn plan_block_counts(&self) -> Result<()> {
        for component in self.components().filter(|_| self.wishes.borrow().counts_blocks) {
            if component.unit().requests.is_empty() {
                let lines = component.block_lines();
                component.unit_mut().counted_lines = Some(lines);
            } else {
                let blocks = component.procedures().flat_map(Procedure::blocks);
                let mut original = blocks.filter(|block| block.address().is_some());
                original.try_for_each(|block| block.add_counter(At::Before).map(drop))?;
            }
        }
        Ok(())
    }
}

/// Puts in the counters from which block counts are derived, if the component is to have them.
pub fn add_counters(unit: &mut Unit, setup: &Setup, wishes: &Wishes) -> Option<CounterStore> {
    let (lines, build) = (unit.counted_lines.take()?, xxhash_rust::xxh3::xxh3_64(&unit.input.bytes));
    let start = if setup.is_running { Start::Anywhere } else { Start::AtEntries };
    while leave_uncountable(&mut unit.input.component, &unit.chosen, start) {
        (setup.settle)(&mut unit.input);
    }
    let (component, force_atomic) = (&mut unit.input.component, wishes.atomic_counters);
    let Instrumented { counters, description } =
        instrument(component, &unit.chosen, (&setup.tool, build), start, &lines);
    let file_name = folder::counter_file_name(&component.path, &description, force_atomic);
    Some(CounterStore {
        file_name,
        home: Home::Folder(setup.folder.clone()),
        counters,
        description,
        force_atomic,
        log_size: 0,
    })
}
