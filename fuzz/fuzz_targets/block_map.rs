//! A block map is refused, or means the same after it is written again.

#![cfg_attr(fuzzing, no_main)]

use regraft_ir::stored::block_map::{BlockMap, BlockMapEncoder, MAGIC, MappedProcedure, VERSION};

regraft_fuzz::target!(check);

fn check(content: &[u8]) {
    _ = BlockMap::decode(content);
    // A sound header lets the fuzzer get to what follows it.
    let size = 32 + content.len() as u64;
    let bytes = [&MAGIC[..], &VERSION.to_le_bytes(), &[0; 4], &size.to_le_bytes(), content].concat();
    let Ok(map) = BlockMap::decode(&bytes) else { return };
    let mut encoder = BlockMapEncoder::new(&map.input_build_id, &map.jumps, map.procedures.len());
    for procedure in &map.procedures {
        let blocks = MappedProcedure::encode_blocks(procedure.address, procedure.blocks.iter().copied());
        encoder.procedure(procedure, &blocks);
    }
    assert_eq!(BlockMap::decode(&encoder.finish()), Ok(map));
}
