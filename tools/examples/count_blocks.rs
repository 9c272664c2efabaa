//! Counts how often each block runs.
use regraft::prelude::*;

fn main() -> ExitCode {
    Tool::new(|program| program.blocks().try_for_each(|block| block.add_counter(At::Before).map(drop)))
        .report(|results| results.sites().for_each(|site| println!("{site}: {}", site.count())))
        .main()
}
