//! What stands in for a reader, for procedures and instructions that the text gives an address.

use rustc_hash::FxHashMap;

use crate::{Access, Address, Arena, Body, Linkage, Operation, ProcedureId, Source, Span, Step};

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

    fn accesses(&self, _: Address) -> Option<Vec<Access>> {
        None
    }

    fn takes_page_address(&self, _: Address) -> bool {
        false
    }

    fn is_stack_probe(&self, _: Address) -> bool {
        false
    }

    fn pointers(&self, _: Span) -> Vec<(Address, Address)> {
        Vec::new()
    }

    fn disassemble(&self, address: Address) -> String {
        self.assembly.get(&address).map_or("?", String::as_str).to_owned()
    }
}
