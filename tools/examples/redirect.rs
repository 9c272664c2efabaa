//! Sends every call of one procedure to another.
use regraft::prelude::*;

fn main() -> ExitCode {
    Tool::new(|program| {
        let named = |option| program.procedure(&program.option::<String>(option)?);
        named("from")?.redirect(named("to")?).map(drop)
    })
    .option("from", "NAME", "The procedure to take calls from")
    .option("to", "NAME", "The procedure that gets them")
    .main()
}
