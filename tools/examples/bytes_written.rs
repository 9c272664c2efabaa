//! Adds up what the chosen procedures store, with a probe that sees each store's address and width.
use regraft::prelude::*;

regraft::shared!(static BYTES: Counter; static UNALIGNED: Counter);

#[regraft::probe]
fn on_store(address: u64, width: u64) {
    BYTES.add(width);
    if !address.is_multiple_of(width.clamp(1, 8)) {
        UNALIGNED.add(1);
    }
}

fn probe_stores(program: &Program) -> regraft::Result<()> {
    let accesses = program.blocks().flat_map(Block::instructions).flat_map(|it| it.accesses().unwrap_or_default());
    for store in accesses.filter(|access| access.writes()) {
        store.instruction().add_call(At::Before, on_store, (store.address(), store.width()))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    Tool::new(probe_stores)
        .report(|results| println!("{} bytes, {} unaligned stores", results.read(&BYTES), results.read(&UNALIGNED)))
        .main()
}
