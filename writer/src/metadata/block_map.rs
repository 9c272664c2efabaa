//! The block map, which tells regraft's own tools and a later rewrite where each block has moved.

use regraft_ir::stored::block_map::{BlockMapEncoder, MappedBlock, MappedProcedure};
use regraft_ir::{Address, Component, Id};

use super::{CodeMap, Lowered, Records, Table};
use crate::error::{Encoded, Result};
use crate::placed::Placed;

pub struct BlockMap<'a> {
    input_build_id: &'a [u8],
    encoded_blocks: Records<Vec<u8>>,
}

impl<'a> BlockMap<'a> {
    pub fn new(component: &Component, input_build_id: &'a [u8]) -> Self {
        Self { input_build_id, encoded_blocks: Records::new(component) }
    }
}

impl Table for BlockMap<'_> {
    type Written = Placed;

    fn describe(&self, &Lowered { id, procedure, body, code, body_start, .. }: &Lowered<'_>) -> Encoded {
        let mapped = body.code_blocks().filter_map(|block| {
            let (content, new_offset) = (&body.blocks[block], code.labels[block.index()] - body_start);
            Some(MappedBlock { new_offset, address: content.address()?, size: content.size() })
        });
        let encoded = MappedProcedure::encode_blocks(procedure.address, Vec::from_iter(mapped).into_iter());
        self.encoded_blocks.set(id, encoded);
        Ok(())
    }

    fn write(self, map: &CodeMap<'_>, at: Address) -> Result<Placed> {
        let mut encoder = BlockMapEncoder::new(self.input_build_id, &map.jumps, map.procedures.len());
        for (new, blocks) in self.encoded_blocks.placed(map) {
            let procedure = &map.component.procedures[new.id];
            let mapped = MappedProcedure {
                symbol: procedure.symbol.clone(),
                origin: procedure.origin,
                // One that was added in this run has no older address.
                address: if procedure.span.is_empty() { new.body.start } else { procedure.address },
                old: procedure.span,
                new: new.body,
                entry_offset: (new.entry - new.body.start) as u32,
                blocks: Vec::new(),
            };
            encoder.procedure(&mapped, blocks);
        }
        Ok(Placed { address: at, bytes: encoder.finish() })
    }
}
