//! Appends the path of each file that the chosen procedures open to a log, with a probe in a library.
mod probes;

use regraft::Target;
use regraft::prelude::*;

fn probe_opens(program: &Program) -> regraft::Result<()> {
    let log = std::path::absolute(program.option::<String>("log")?)?.display().to_string();
    for call in program.blocks().filter_map(Block::terminator) {
        if matches!(call.target(), Some(Target::Import(import)) if ["open", "open64"].contains(&&*import.name())) {
            call.add_call(At::Before, probes::on_open, (&*log, Argument(0)))?;
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    Tool::new(probe_opens).option("log", "FILE", "The file to append to").main()
}
