//! A tool that uses each part of the API on request. `tests/tests/e2e/api/` runs it and judges the outcome.

mod edits;
mod named;
mod probes;

use regraft::prelude::*;
use regraft::{Error, ErrorKind, Result};

type Scenario = (&'static str, fn(&Program) -> Result<()>);

fn run(program: &Program, option: &str) -> Result<()> {
    if !program.has_option(option) {
        return Ok(());
    }
    let name: String = program.option(option)?;
    let (_, scenario) = (edits::SCENARIOS.iter().chain(probes::SCENARIOS).chain(named::SCENARIOS))
        .find(|(known, _)| *known == name)
        .ok_or_else(|| Error::new(ErrorKind::Usage, format!("there is no scenario {name}")))?;
    scenario(program)
}

fn report(results: &Results) -> Result<()> {
    for thread in results.threads() {
        for event in thread.events() {
            let event = event?;
            let site = event.site_id().and_then(|id| thread.component().site(id));
            println!("{} {:?}", site.map_or("emit".to_owned(), |site| site.procedure_name()), event.values());
        }
    }
    for site in results.sites().filter(|site| site.count() != 0) {
        println!("{} x{}", site.procedure_name(), site.count());
    }
    println!("tally {:?}", results.read(&probes::TALLY));
    Ok(())
}

fn main() -> ExitCode {
    let second = Tool::new(|program| run(program, "then")).option("then", "NAME", "A scenario for a second tool");
    Tool::new(|program| run(program, "do"))
        .option("do", "NAME", "A scenario")
        .option("of", "NAME", "Its subject")
        .option("to", "NAME", "What that becomes")
        .try_report(report)
        .then(second)
        .main()
}
