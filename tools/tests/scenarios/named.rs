//! Scenarios for whatever `--of` and `--to` name.

use regraft::Result;
use regraft::prelude::*;

use crate::Scenario;

pub const SCENARIOS: &[Scenario] = &[
    ("count", |program| subject(program)?.add_counter(At::Entry).map(drop)),
    ("redirect", |program| subject(program)?.redirect(program.procedure(&program.option::<String>("to")?)?).map(drop)),
    ("to-import", |program| subject(program)?.redirect(added_import(program)?).map(drop)),
    ("accesses", accesses),
    ("reimport", |program| import(program, "of")?.redirect(import(program, "to")?)),
    ("replace", |program| subject(program)?.replace_with(successor)),
    ("replace-import", |program| import(program, "of")?.replace_with(successor)),
    ("redirect-all", redirect_all),
    ("push", push),
    ("order", order),
];

fn subject(program: &Program) -> Result<Procedure<'_>> {
    program.procedure(&program.option::<String>("of")?)
}

fn import<'p>(program: &'p Program, option: &str) -> Result<regraft::Import<'p>> {
    program.main_component().import(&program.option::<String>(option)?)
}

#[regraft::replacement]
fn successor(original: impl Fn(i32) -> i32, letter: i32) -> i32 {
    original(letter).wrapping_add(1)
}

/// Sends each `old_NAME` to `new_NAME`, by way of a procedure that is written afterwards.
fn redirect_all(program: &Program) -> Result<()> {
    for old in program.procedures_matching("old_*") {
        let between = program.main_component().add_procedure("between", Code::new())?;
        old.redirect(between)?;
        between.entry().append(Code::new().jump(program.procedure(&old.name().replace("old_", "new_"))?))?;
    }
    Ok(())
}

fn order(program: &Program) -> Result<()> {
    let both = [subject(program)?, program.procedure(&program.option::<String>("to")?)?];
    program.main_component().move_procedures(both)?;
    program.main_component().order_procedures(both)
}

fn push(program: &Program) -> Result<()> {
    let register = program.main_component().argument_registers()[0];
    let code = Code::new().push(register).copy(register, -1).push(register).pop(register).pop(register);
    Vec::from_iter(subject(program)?.instructions()).into_iter().try_for_each(|it| it.insert_before(code.clone()))
}

/// `--to` is `LIBRARY:SYMBOL`.
fn added_import(program: &Program) -> Result<regraft::Import<'_>> {
    let to: String = program.option("to")?;
    let (library, symbol) = to.split_once(':').expect("it has both");
    program.main_component().add_import(library, symbol)
}

/// Records the instruction, the kind, the address and the width of each access.
fn accesses(program: &Program) -> Result<()> {
    for instruction in Vec::from_iter(subject(program)?.instructions()) {
        let address = instruction.address().expect("it is original").0;
        for access in instruction.accesses().expect("each can be described") {
            let kind = u64::from(access.reads()) + 2 * u64::from(access.writes());
            instruction.add_event(At::Before, (address, kind, access.address(), access.width()))?;
        }
    }
    Ok(())
}
