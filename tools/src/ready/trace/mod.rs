//! The `trace` tool: calls and returns, with their times.

pub mod calls;
pub mod chrome;
pub mod flamegraph;
pub mod folded;
mod nesting;
mod recording;
mod tree;

use regraft::note::Writer;
use regraft::values::{Argument, ReturnValue};
use regraft::{At, Component, Instruction, Instrument, Procedure, Result, Target, Tool};

use super::heads;
use nesting::Kind;
pub use nesting::Step;
pub use recording::Trace;
pub use tree::{CallTree, Times};

pub const NAME: &str = "trace";
pub const VERSION: u64 = 1;

/// The sites of each traced procedure, in order. Landings come after them all.
const SITES: [Kind; 3] = [Kind::Call, Kind::Exit, Kind::Exit];

const BEGIN_CATCH: &str = "__cxa_begin_catch";
/// These procedures return a second time, which ends the calls that were made after their first return.
const SET_JUMPS: [&str; 6] = ["setjmp", "_setjmp", "sigsetjmp", "__sigsetjmp", "getcontext", "vfork"];

#[derive(Clone, Copy)]
pub struct Options {
    /// How many integer arguments to record.
    pub arguments: usize,
    pub records_results: bool,
    /// How many bytes of events each component can record.
    pub limit: u64,
}

pub fn tool(options: Options) -> Tool<'static> {
    let tool = Tool::new(move |program| {
        program.set_event_capacity(options.limit);
        program.move_procedures();
        program.components().try_for_each(|component| trace_component(component, options))
    });
    tool.name(NAME)
}

fn trace_component(component: Component<'_>, options: Options) -> Result<()> {
    // A part's time is its procedure's, so it is listed only if it has to be left alone.
    let is_listed = |procedure: &Procedure<'_>| !procedure.is_part() || procedure.obstacle().is_some();
    let traced = Vec::from_iter(component.procedures().filter(is_listed));
    let mut note = Writer::default();
    note.unsigned(VERSION);
    note.list(traced.iter().copied(), heads::write);
    for &procedure in &traced {
        procedure.add_event(At::Entry, Vec::from_iter((0..options.arguments).map(Argument)))?;
        procedure.add_event(At::Return, Vec::from_iter(options.records_results.then_some(ReturnValue)))?;
        procedure.add_event(At::TailCall, ())?;
    }
    component.set_note(note.into_bytes());
    if traced.is_empty() { Ok(()) } else { mark_landings(component) }
}

/// Records how high the stack is where an exception or a `longjmp` lands, in procedures that were not chosen too.
fn mark_landings(component: Component<'_>) -> Result<()> {
    for pad in component.procedures().flat_map(Procedure::landing_pads) {
        pad.add_event(At::Before, ())?;
    }
    calls_of(component, &[BEGIN_CATCH]).iter().try_for_each(|call| call.add_event(At::Before, ()).map(drop))?;
    calls_of(component, &SET_JUMPS).iter().try_for_each(|call| call.add_event(At::After, ()).map(drop))
}

fn calls_of<'p>(component: Component<'p>, names: &[&str]) -> Vec<Instruction<'p>> {
    let defined = Vec::from_iter(names.iter().flat_map(|name| component.procedures_matching(name)));
    let imported = Vec::from_iter(names.iter().filter_map(|name| component.import(name).ok()));
    let is_wanted = |call: &Instruction<'p>| match call.target() {
        Some(Target::Procedure(callee)) => defined.contains(&callee),
        Some(Target::Import(import)) => imported.contains(&import),
        _ => false,
    };
    // A skipped caller gets no probe, but its site tells the report that landings may have been missed.
    let may_call = |procedure: &Procedure<'p>| !procedure.is_added();
    // Only the code itself says who calls an import.
    let callers = match imported[..] {
        [] => Vec::from_iter(defined.iter().flat_map(|callee| callee.callers())),
        _ => component.all_procedures().collect(),
    };
    let blocks = callers.into_iter().filter(may_call).flat_map(Procedure::blocks);
    blocks.filter(|block| block.flow().is_call()).filter_map(|block| block.terminator()).filter(is_wanted).collect()
}
