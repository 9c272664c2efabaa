//! Making a running copy from a dump.

use regraft_injector::reflect::requests::{EndCopy, FillCopy, PrepareCopy, StartCopy};

use super::{ReflectOptions, Reflection, Snapshot};
use crate::{Error, Result, System};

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
        let copy = system.ask(&attempt, PrepareCopy { state: self.state().clone() })?;
        let parts: Vec<_> = self.state().regions.iter().flat_map(|region| region.saved.iter().cloned()).collect();
        let filled = self.each_piece(&parts, |address, bytes| {
            system.ask(&attempt, FillCopy { copy, address, bytes: bytes.to_vec() })
        });
        if let Err(error) = filled {
            _ = system.ask(&attempt, EndCopy { copy });
            return Err(error);
        }
        Ok(Reflection::new(system, system.ask(&attempt, StartCopy { copy, options: options.0.clone() })?))
    }
}
