//! Making a running copy from a dump.

use regraft_injector::ProcessId;
use regraft_injector::requests::{EndCopy, FillCopy, PrepareCopy, PrepareHeir, StartCopy};

use super::{ReflectOptions, Reflection, Snapshot};
use crate::error::{Error, Result};
use crate::process::live::System;

impl Snapshot {
    /// Makes a running copy from one of regraft's core files, on a system of the same architecture.
    ///
    /// The programs, libraries and files that the process had open must be at their old paths there. The copy runs as
    /// our user, with no capabilities, and is isolated as any copy is.
    pub fn resume(&self, system: &System, options: &ReflectOptions) -> Result<Reflection> {
        let attempt = format!("cannot resume {self}{}", system.whereabouts());
        if !self.is_core_file() {
            return Err(Error::invalid("a held copy must be dumped first").during(attempt));
        }
        let state = self.state().clone();
        let copy = match self.inheritance()? {
            Some(inheritance) => system.ask(&attempt, PrepareHeir { state, inheritance })?,
            None => system.ask(&attempt, PrepareCopy { state })?,
        };
        if let Err(error) = self.fill(system, copy) {
            _ = system.ask(&attempt, EndCopy { copy });
            return Err(error.during(attempt));
        }
        Ok(Reflection::new(system, system.ask(&attempt, StartCopy { copy, options: options.0.clone() })?))
    }

    fn fill(&self, system: &System, copy: ProcessId) -> Result<()> {
        /// How many pieces cross in one round trip.
        const BATCH: usize = 32;
        let send = |batch: &mut Vec<FillCopy>| {
            let replies = system.injector().ask_all(batch.drain(..));
            replies.into_iter().try_for_each(|reply| reply.map_err(Error::of_injector))
        };
        let parts: Vec<_> = self.state().regions.iter().flat_map(|region| region.saved.iter().cloned()).collect();
        let mut batch = Vec::new();
        self.each_piece(&parts, &mut |address, bytes| {
            batch.push(FillCopy { copy, address, bytes: bytes.to_vec() });
            if batch.len() == BATCH { send(&mut batch) } else { Ok(()) }
        })?;
        send(&mut batch)
    }
}
