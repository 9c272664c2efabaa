//! The stubs through which code calls imports, in whichever layout the linker gave them.

use regraft_ir::{Address, Base, Flow, Id, Operand, Operation, Register};

use super::sweep::is_filler;
use crate::image::Image;
use crate::isa::Class;

/// A stub is a straight run of instructions that ends by jumping through an import's slot.
pub fn find_stubs(image: &mut Image) {
    // Without sections, stubs still stand out by their instructions or by their unwind rules.
    if image.sections.is_empty() {
        image.stub_areas = match image.isa().patterns.possible_stubs {
            Some(search) => image.code.iter().flat_map(|code| search(code.start, image.bytes_at(code.start))).collect(),
            None => {
                let records = image.unwind.records.iter().filter(|it| image.unwind.format.describes_stubs(image, it));
                records.map(|record| record.code).take(4).collect()
            }
        };
    }
    let mut stubs = Vec::new();
    for area in &image.stub_areas {
        let mut decoder = image.decoder(area.start);
        let (mut start, mut at) = (area.start, area.start);
        let mut page: Option<(Register, Address)> = None;
        let mut slot = None;
        while let Some(decoded) = decoder.decode(at).filter(|_| at < area.end) {
            match (decoder.operation(at), page) {
                (Operation::AddressOf { to, .. }, _) if decoded.class == Class::TakesPage => {
                    page = decoded.reference.map(|address| (to, address));
                }
                (Operation::Move { from: Operand::Memory(from), .. }, Some((register, page)))
                    if from.base == Base::Register(register) =>
                {
                    slot = Some(page.offset(from.displacement));
                }
                _ => {}
            }
            if decoded.flow == Flow::IndirectJump {
                stubs.extend(
                    decoded.reference.or(slot).and_then(|slot| image.import_with_slot(slot)).map(|id| (start, id)),
                );
            }
            at += decoded.length.into();
            if decoded.flow != Flow::Next || is_filler(decoded.class) {
                (start, page, slot) = (at, None, None);
            }
        }
    }
    // An import is known by one stub. Calls of any other are kept as calls of an address.
    stubs.retain(|&(stub, import)| *image.imports[import.index()].stub.get_or_insert(stub) == stub);
    image.stubs = stubs;
}
