//! Counts the calls of `malloc` by size, with a probe that sees its argument.
use regraft::prelude::*;

const LARGE: usize = 1 << 16;

regraft::shared!(static SMALL: [Counter; LARGE]);

#[regraft::probe]
fn on_malloc(size: usize) {
    match SMALL.get(size) {
        Some(calls) => calls.add(1),
        None => regraft::emit([size as u64]),
    }
}

fn report(results: &Results) -> regraft::Result<()> {
    let mut sizes: std::collections::BTreeMap<u64, u64> = (0..).zip(results.read(&SMALL)).collect();
    for event in results.threads().flat_map(|thread| thread.events()) {
        *sizes.entry(event?.values()[0]).or_default() += 1;
    }
    sizes.iter().filter(|(_, calls)| **calls != 0).for_each(|(size, calls)| println!("{size}: {calls}"));
    Ok(())
}

fn main() -> ExitCode {
    Tool::new(|program| program.procedure("malloc")?.add_call(At::Entry, on_malloc, (Argument(0),)))
        .try_report(report)
        .main()
}
