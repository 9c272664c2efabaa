//! From a procedure's outline to its body.

mod body;

use regraft_ir::{Access, Address, Body, DataId, Id, Operation, ProcedureId, Source, Span, Target};
use rustc_hash::FxHashMap;

use crate::discover::Found;
use crate::image::Image;

pub struct Lifter {
    pub image: Image,
    pub found: Found,
    /// The spans of the component's original data.
    regions: Vec<Span>,
    /// The entries of procedures, and the stubs of imports.
    destinations: FxHashMap<Address, Target>,
}

impl Lifter {
    pub fn new(image: Image, found: Found, regions: Vec<Span>) -> Self {
        let entries = found.procedures.iter().enumerate().flat_map(|(index, procedure)| {
            let numbered = procedure.entries.iter().zip(0..);
            numbered.map(move |(entry, number)| (entry.address, Target::Procedure(ProcedureId::new(index), number)))
        });
        let destinations =
            entries.chain(image.stubs.iter().map(|&(stub, import)| (stub, Target::Import(import)))).collect();
        Self { image, found, regions, destinations }
    }

    /// Where a call or a jump out of a procedure leads.
    #[inline]
    pub fn destination(&self, address: Address) -> Target {
        self.destinations.get(&address).copied().unwrap_or_else(|| self.original(address))
    }

    /// An address as a place in the original image.
    fn original(&self, address: Address) -> Target {
        let index = self.regions.partition_point(|region| region.start <= address).saturating_sub(1);
        Target::Data(DataId::new(index), address.relative_to(self.regions[index].start) as i32)
    }

    fn operand(&self, address: Address) -> Target {
        self.image.import_with_slot(address).map_or_else(|| self.original(address), Target::ImportSlot)
    }
}

impl Source for Lifter {
    fn lift(&self, procedure: ProcedureId) -> Body {
        body::lift(self, &self.found.procedures[procedure.index()])
    }

    fn bytes(&self, address: Address) -> &[u8] {
        self.image.bytes_at(address)
    }

    fn operation(&self, address: Address) -> Operation {
        self.image.decoder(address).operation(address)
    }

    fn expansion(&self, address: Address) -> Option<Vec<regraft_ir::Step>> {
        self.image.decoder(address).expansion(address)
    }

    fn linkage(&self) -> Option<regraft_ir::Linkage> {
        (self.image.format().linkage)(&self.image)
    }

    fn accesses(&self, address: Address) -> Option<Vec<Access>> {
        self.image.decoder(address).accesses(address)
    }

    fn takes_page_address(&self, address: Address) -> bool {
        self.image.has_class_at(address, crate::isa::decode::Class::TakesPage)
    }

    fn is_stack_probe(&self, address: Address) -> bool {
        (self.image.isa().patterns.is_stack_probe)(self.bytes(address))
    }

    fn pointers(&self, slots: Span) -> Vec<(Address, Address)> {
        let all = &self.image.relocated;
        let from_start = all[all.partition_point(|pointer| pointer.slot < slots.start)..].iter();
        from_start.take_while(|pointer| pointer.slot < slots.end).map(|pointer| (pointer.slot, pointer.value)).collect()
    }

    fn disassemble(&self, address: Address) -> String {
        self.image.decoder(address).disassemble(address)
    }
}
