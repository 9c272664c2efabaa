//! What each `//@` line does. An edit, or an analysis of one procedure, takes the file's first.

use libtest_mimic::Failed;
use regraft_ir::analysis::CallGraph;
use regraft_ir::analysis::counting::{Callees, Start, place};
use regraft_ir::edit::{self, NewInstruction};
use regraft_ir::text::Printer;
use regraft_ir::{Architecture, BlockId, Component, EdgeKind, Id, ProcedureId, verify};
use regraft_writer::Request;

use crate::{analyses, link, windows};

/// Returns what the step prints.
pub fn run(component: &mut Component, step: &[&str]) -> Result<String, Failed> {
    let first = ProcedureId::default();
    Ok(match *step {
        ["print"] => Printer::new(component, first, &str::to_owned).to_string(),
        ["print", "all"] => crate::text(component),
        ["verify"] => verdicts(component),
        ["liveness", ref registers @ ..] => analyses::liveness(component, registers),
        ["flow"] => analyses::flow(component.procedures[first].body()),
        ["calls"] => analyses::calls(component),
        ["exits"] => analyses::exits(component),
        ["place-counters"] => place_counters(component, Start::AtEntries)?,
        ["place-counters", "anywhere"] => place_counters(component, Start::Anywhere)?,
        ["counters", ref options @ ..] => link::add_counters(component, options).map(|()| String::new())?,
        ["splice", block, from, to, new] => splice(component, block_named(block)?, from.parse()?..to.parse()?, new)?,
        ["translate"] => translate(component)?,
        ["link", "windows"] => windows::listing(component)?,
        ["link"] => link::listing(component, 0)?,
        ["link", "after", megabytes, "MiB"] => link::listing(component, megabytes.parse::<u64>()? << 20)?,
        _ => edit_body(component, step)?,
    })
}

fn block_named(name: &str) -> Result<BlockId, Failed> {
    Ok(BlockId::new(name.strip_prefix("block").ok_or("a block is expected")?.parse()?))
}

fn verdicts(component: &Component) -> String {
    let verdict = |id| match verify(component, id) {
        Ok(()) => format!("{} is sound\n", component.procedures[id].raw_name()),
        Err(error) => format!("{error}\n"),
    };
    component.procedures.ids().map(verdict).collect()
}

fn edit_body(component: &mut Component, step: &[&str]) -> Result<String, Failed> {
    let body = component.procedures[ProcedureId::default()].edit()?;
    match *step {
        ["split-block", block, position] => _ = body.split_block(block_named(block)?, position.parse()?),
        ["split-edge", block, name] => {
            let kinds = [EdgeKind::Next, EdgeKind::Taken, EdgeKind::Table, EdgeKind::Exception];
            let kind = kinds.into_iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(name));
            if body.split_edge(block_named(block)?, kind.ok_or("there is no such kind of edge")?).is_none() {
                return Ok(format!("{block} has no {name} edge that can be split\n"));
            }
        }
        ["split-entry"] => _ = body.split_entry(0),
        ["place-added-blocks", "from", block] => body.place_added_blocks(block_named(block)?.index()),
        ["separate-exclusive-paths"] => body.separate_exclusive_paths(),
        _ => return Err(format!("there is no step {step:?}").into()),
    }
    Ok(String::new())
}

/// Puts the instructions of the procedure `new` in place of a range of a block's.
fn splice(
    component: &mut Component,
    block: BlockId,
    range: std::ops::Range<usize>,
    new: &str,
) -> Result<String, Failed> {
    let new = &component.procedures[component.procedure_named(new).ok_or("there is no such procedure")?];
    let ids = new.body().code_blocks().flat_map(|block| new.body().instructions(block));
    let steps: Vec<NewInstruction> = ids.map(|&id| (new.operation(id), new.body().target(id))).collect();
    let convention = component.convention();
    let body = component.procedures[ProcedureId::default()].edit()?;
    if let Err(rule) = edit::check_stack(body, block, &range, &steps) {
        return Ok(format!("that would break a rule: {rule}\n"));
    }
    edit::splice(body, convention, block, range, &steps);
    Ok(String::new())
}

fn place_counters(component: &mut Component, start: Start) -> Result<String, Failed> {
    let callees = Callees::new(component, &CallGraph::new(component));
    let body = component.procedures[ProcedureId::default()].instrument()?;
    let Some((network, sites)) = place(body, &callees, start) else { return Ok("it cannot be counted\n".into()) };
    network.solve(&mut sites.iter().map(|_| 1)).ok_or("some counts do not follow from the counters")?;
    body.add_increments(&sites, 0);
    Ok(format!("counters: {}\n", sites.len()))
}

/// Replaces the component with its first procedure's translation to the other instruction set.
fn translate(component: &mut Component) -> Result<String, Failed> {
    let target = match component.architecture {
        Architecture::X86_64 => Architecture::Aarch64,
        Architecture::Aarch64 => Architecture::X86_64,
    };
    component.is_position_independent = true;
    let request = Request { procedures: vec![ProcedureId::default()], ..Request::default() };
    *component = regraft_writer::translate(component, target, &request)?.component;
    Ok(String::new())
}
