//! What stands in for a reader, for procedures and instructions that the text gives an address.

use rustc_hash::FxHashMap;

use crate::{Address, Arena, Body, Linkage, Operation, ProcedureId, Source, Step};

#[derive(Default)]
pub struct TextSource {
    pub bodies: Arena<ProcedureId, Body>,
    pub operations: FxHashMap<Address, Operation>,
    /// That of each native instruction.
    pub assembly: FxHashMap<Address, String>,
}

impl Source for TextSource {
    fn lift(&self, procedure: ProcedureId) -> Body {
        self.bodies[procedure].clone()
    }

    /// The text has none, so only instructions without an address can be written.
    fn bytes(&self, _: Address) -> &[u8] {
        &[]
    }

    fn operation(&self, address: Address) -> Operation {
        self.operations.get(&address).copied().unwrap_or(Operation::Native)
    }

    fn expansion(&self, address: Address) -> Option<Vec<Step>> {
        Some(self.operation(address)).filter(|&it| it != Operation::Native).map(|it| vec![Step::Do(it)])
    }

    fn linkage(&self) -> Option<Linkage> {
        Some(Linkage::default())
    }

    fn disassemble(&self, address: Address) -> String {
        self.assembly.get(&address).map_or("?", String::as_str).to_owned()
    }
}
