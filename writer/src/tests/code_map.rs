//! The map by instruction, as a table sees it.

use regraft_ir::{Address, Body, Change, Flow, Form};
use regraft_tests::packages::arm64;

use super::read;
use crate::error::Result;
use crate::link::Image;
use crate::lower::Requirements;
use crate::metadata::{CodeMap, Table};

/// Asks for the instructions of about half of the procedures.
struct Half;

impl Table for Half {
    type Written = Vec<(Address, Address)>;

    fn needs_instructions(&self, body: &Body) -> bool {
        body.blocks.len().is_multiple_of(2)
    }

    /// Gives the old and the new address of each instruction that is copied as it is.
    fn write(self, map: &CodeMap<'_>, _: Address) -> Result<Self::Written> {
        let mut copied = Vec::new();
        for procedure in &map.procedures {
            let body = map.component.procedures[procedure.id].body();
            for &id in body.code_blocks().flat_map(|block| body.instructions(block)) {
                let Some(old) = body.original_bytes(id) else { continue };
                let new = map.new_address(old.start);
                assert_eq!(new.is_some(), self.needs_instructions(body), "at {}", old.start);
                let is_lifted = matches!(body.form(id), Form::Lifted { .. });
                if is_lifted && body.instruction(id).flow == Flow::Next && body.target(id).is_none() {
                    copied.extend(new.map(|new| (old.start, new)));
                }
            }
        }
        Ok(copied)
    }
}

#[test]
fn exactly_the_instructions_that_a_table_asks_for_are_mapped_to_their_copies() {
    let mut input = read(&arm64("lua5.4"));
    let component = &mut input.component;
    for procedure in component.procedures.values_mut().iter_mut().filter(|procedure| procedure.obstacle.is_none()) {
        procedure.change = Change::Moved;
    }
    crate::skip_unpatchable(component, &input.bytes);
    let (machine, start) = (crate::isa::machine(component.architecture), component.image().end.align_up(4096));
    let requirements = Requirements { tables: &[&Half], ..Requirements::default() };
    let mut image = Image::new(component, machine, requirements, start).unwrap().1.unwrap();
    let copied = Half.write(&image.layout.map, Address(0)).unwrap();
    let constants = image.layout.place_constants(image.layout.map.bounds.end).unwrap();
    let variables = image.layout.place_variables(constants.end(), 4096).unwrap();
    let pieces = image.finish(&variables, &mut Vec::new()).unwrap();
    let code: Vec<u8> = pieces.into_iter().flat_map(|piece| piece.bytes).collect();

    assert!(copied.len() > 1000, "only {} instructions were mapped", copied.len());
    let source = component.procedures.values().iter().find_map(|procedure| procedure.source()).unwrap();
    for (old, new) in copied {
        assert_eq!(code[(new - start) as usize..][..4], source.bytes(old)[..4], "{old} is not at {new}");
    }
}
