//! Control-flow graphs for Graphviz: one cluster for each procedure.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use regraft::internal::dot::label;
use regraft::profile::Profile;
use regraft_ir::text::Printer;
use regraft_ir::{Component, Edge, EdgeKind, ProcedureId};

use super::heat::Heat;
use super::listing::{shown_name, write_each};

pub fn write(
    out: &mut impl Write,
    component: &Component,
    chosen: &[ProcedureId],
    recorded: Option<&Profile>,
) -> io::Result<()> {
    writeln!(out, "digraph regraft {{")?;
    writeln!(out, "  graph [fontname=monospace, labeljust=l];")?;
    writeln!(out, "  node [fontname=monospace, fontsize=10, shape=box];")?;
    write_each(out, chosen, |id| cluster(component, id, &Heat::of(&component.procedures[id], recorded)))?;
    writeln!(out, "}}")
}

fn cluster(component: &Component, id: ProcedureId, heat: &Heat) -> String {
    let printer = Printer::new(component, id, &shown_name).with_remarks(heat.remarks());
    let body = component.procedures[id].body();
    let mut text = format!("  subgraph cluster_{id} {{\n    label={};\n", label(&printer.heading()));
    let mut outside = HashMap::new();
    for &block in &body.layout {
        let style = match (body.blocks[block].is_code(), body.entries.contains(&block)) {
            (false, _) => ", style=filled, fillcolor=gray90",
            (true, true) => ", penwidth=2",
            (true, false) => "",
        };
        text += &format!("    {id}_{block} [label={}{style}{}];\n", label(&printer.block(block)), heat.style(block));
        let mut seen = HashSet::new();
        body.for_each_edge(block, |Edge { kind, to }| {
            let style = match kind {
                EdgeKind::Next => "",
                EdgeKind::Taken => " [color=darkgreen]",
                EdgeKind::Table => " [color=blue]",
                EdgeKind::Exception => " [color=red, style=dashed]",
            };
            if !seen.insert((style, to)) {
                return;
            }
            let number = outside.len();
            let node = match to.block() {
                Some(to) => to.to_string(),
                None => Clone::clone(outside.entry(to).or_insert_with(|| {
                    text += &format!("    {id}_outside{number} [label={}, shape=plain];\n", label(&printer.target(to)));
                    format!("outside{number}")
                })),
            };
            text += &format!("    {id}_{block} -> {id}_{node}{style};\n");
        });
    }
    text + "  }\n"
}
