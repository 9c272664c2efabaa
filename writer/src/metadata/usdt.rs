//! USDT notes, which tell tracers where to put their breakpoints. Each follows its instruction to the new code.

use regraft_ir::{Address, AddressDependency, Body};

use super::{CodeMap, Overwritten, Table};
use crate::error::Result;

pub struct ProbeNote {
    /// Where in the file the note states `address`.
    pub offset: u64,
    pub address: Address,
}

pub struct Usdt(pub Vec<ProbeNote>);

impl Table for Usdt {
    /// The notes that change.
    type Written = Vec<ProbeNote>;

    fn needs_instructions(&self, body: &Body) -> bool {
        body.address_dependencies.iter().any(|it| matches!(it, AddressDependency::ProbePoint(_)))
    }

    fn write(mut self, map: &CodeMap<'_>, _: Address) -> Result<Vec<ProbeNote>> {
        let overwritten = std::cell::LazyCell::new(|| Overwritten::new(map));
        self.0.retain_mut(|note| {
            let new = map.new_address(note.address).or_else(|| overwritten.new_place(note.address));
            note.address = new.unwrap_or(note.address);
            new.is_some()
        });
        Ok(self.0)
    }
}
