//! The stubs through which code calls imports, in whichever layout the linker gave them.

use regraft_ir::{Address, Architecture, Base, Flow, Id, Operand, Operation, Register, Span};

use super::sweep::is_filler;
use crate::image::Image;
use crate::isa::aarch64::possible_stubs;
use crate::isa::decode::Class;
use crate::metadata::eh_frame::{DEPENDS_ON_ADDRESS, for_each_row};

/// A stub is a straight run of instructions that ends by jumping through an import's slot.
pub fn find_stubs(image: &mut Image) {
    // Without sections, the GNU linkers' stubs still stand out: one unwind rule serves them all, by their address.
    if image.sections.is_empty() {
        let records = image
            .unwind
            .records
            .iter()
            .filter(|record| for_each_row(image, record, |_, _| {}) == Err(DEPENDS_ON_ADDRESS));
        image.stub_areas = records.map(|record| record.code).take(4).collect();
        if image.architecture == Architecture::Aarch64 {
            let of_region = |code: &Span| possible_stubs(code.start, image.bytes_at(code.start));
            image.stub_areas = image.code.iter().flat_map(of_region).collect();
        }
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
