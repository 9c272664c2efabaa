//! The results of the IR's analyses, as text.

use regraft_ir::analysis::{CallGraph, Dominators, FlowGraph, Frequencies, Liveness, Loops};
use regraft_ir::text::Printer;
use regraft_ir::{Body, Component, ProcedureId, Register, RegisterSet};

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("{{{}}}", Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(" "))
}

/// Each instruction, after those of the registers in `names` that are live before it.
pub fn liveness(component: &Component, names: &[&str]) -> String {
    let name = |register| component.architecture.register_name(register);
    let named = |wanted: &&str| (RegisterSet::ALL | Register::MONITOR).iter().find(|&it| name(it) == *wanted).unwrap();
    let shown = RegisterSet::of(&Vec::from_iter(names.iter().map(named)));
    let show = |live: RegisterSet| list((live & shown).iter().map(name));
    let (liveness, width) = (Liveness::new(component, &CallGraph::new(component), RegisterSet::ALL), show(shown).len());
    let mut text = String::new();
    for (id, procedure) in component.procedures.iter() {
        let Some(body) = procedure.lifted_body() else { continue };
        let (live, printer) = (liveness.of(id, procedure), Printer::new(component, id, &str::to_owned));
        for block in body.code_blocks() {
            text += &format!("{} {block}:\n", procedure.raw_name());
            for (position, &instruction) in body.instructions(block).iter().enumerate() {
                let before = show(live.live_at(body, block, position));
                text += &format!("  {before:width$} {}\n", printer.instruction(instruction));
            }
        }
    }
    text
}

/// The blocks in reverse postorder.
pub fn flow(body: &Body) -> String {
    let flow = FlowGraph::new(body);
    let (dominators, loops) = (Dominators::new(&flow), Loops::new(&flow));
    let frequencies = Frequencies::new(body, &flow, &loops);
    let mut text = format!("roots {}\n", list(flow.roots()));
    for &block in flow.reverse_postorder() {
        text += &format!("{block}: from {}, to {}", list(flow.predecessors(block)), list(flow.successors(block)));
        text.extend(dominators.immediate(block).map(|it| format!(", dominated by {it}")));
        text.extend(loops.innermost(block).map(|it| format!(", in the loop of {} at depth {}", it.header, it.depth)));
        text += &format!(", frequency {:.2}\n", frequencies.block(block));
    }
    text
}

pub fn calls(component: &Component) -> String {
    let (graph, name) = (CallGraph::new(component), |id: ProcedureId| component.procedures[id].raw_name());
    let line = |(id, &is_recursive)| {
        let (callers, callees) = (list(graph.callers(id).map(name)), list(graph.callees(id).map(name)));
        format!("{}: from {callers}, to {callees}{}\n", name(id), if is_recursive { ", recursive" } else { "" })
    };
    graph.recursive().iter().map(line).collect()
}

pub fn exits(component: &Component) -> String {
    let line = |exit: regraft_ir::edit::exits::Exit| {
        let kind = if exit.is_return { "return" } else { "tail call" };
        let place = exit.edge.map_or("at the end".to_owned(), |edge| format!("on the edge {:?}", edge.kind));
        format!("{kind} {place} of {} in {}\n", exit.block, component.procedures[exit.procedure].raw_name())
    };
    regraft_ir::edit::exits::of(component, ProcedureId::default()).into_iter().map(line).collect()
}
