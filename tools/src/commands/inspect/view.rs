//! A component's IR as text, or as control-flow graphs for Graphviz.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use rayon::prelude::*;
use regraft::internal::dot::label;
use regraft::names::{demangle, printable};
use regraft::numbers::quantity;
use regraft::profile::Profile;
use regraft_ir::text::Printer;
use regraft_ir::{Arena, Block, BlockId, Component, Edge, EdgeKind, Procedure, ProcedureId};

/// Enough to keep every core busy, and few enough that output starts at once.
const PROCEDURES_PER_BATCH: usize = 256;

pub struct View<'a> {
    pub component: &'a Component,
    pub chosen: &'a [ProcedureId],
    pub recorded: Option<&'a Profile>,
}

fn shown_name(symbol: &str) -> String {
    printable(&demangle(symbol))
}

impl View<'_> {
    /// Renders the procedures in parallel, and writes them in order.
    fn write_each(&self, out: &mut dyn Write, render: fn(&Component, ProcedureId, &Heat) -> String) -> io::Result<()> {
        let Self { component, chosen, recorded } = *self;
        let render = |&id: &ProcedureId| render(component, id, &Heat::of(&component.procedures[id], recorded));
        chosen.chunks(PROCEDURES_PER_BATCH).try_for_each(|batch| {
            let texts: Vec<_> = batch.par_iter().map(render).collect();
            texts.iter().try_for_each(|text| out.write_all(text.as_bytes()))
        })
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { component, chosen, .. } = *self;
        writeln!(
            out,
            "component {}: {}, {}, {}, {}",
            printable(&component.path.to_string_lossy()),
            component.architecture,
            quantity(component.procedures.len(), "procedure"),
            quantity(component.imports.len(), "import"),
            quantity(component.exports.len(), "export"),
        )?;
        if chosen.len() == component.procedures.len() {
            for import in component.imports.values() {
                writeln!(out, "import {} through {}", shown_name(&import.name), import.slot)?;
            }
            for export in &component.exports {
                writeln!(out, "export {} at {}", shown_name(&export.name), export.address)?;
            }
        }
        self.write_each(out, |component, id, heat| format!("\n{}", printer(component, id, heat)))
    }

    /// One cluster for each procedure.
    pub fn write_graph(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "digraph regraft {{")?;
        writeln!(out, "  graph [fontname=monospace, labeljust=l];")?;
        writeln!(out, "  node [fontname=monospace, fontsize=10, shape=box];")?;
        self.write_each(out, cluster)?;
        writeln!(out, "}}")
    }
}

fn printer<'a>(component: &'a Component, id: ProcedureId, heat: &Heat) -> Printer<'a> {
    Printer::new(component, id, &shown_name).with_remarks(heat.remarks())
}

fn cluster(component: &Component, id: ProcedureId, heat: &Heat) -> String {
    let printer = printer(component, id, heat);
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

/// A procedure's counts, for showing beside its IR.
struct Heat {
    is_coverage: bool,
    counts: Arena<BlockId, Option<u64>>,
    highest: u64,
}

impl Heat {
    /// Without `recorded`, no block has a count.
    fn of(procedure: &Procedure, recorded: Option<&Profile>) -> Self {
        let own = recorded.and_then(|recorded| recorded.procedure_at(procedure.address));
        let count = |block: &Block| own?.count_at(block.address()?);
        let counts: Arena<_, _> = procedure.body().blocks.values().iter().map(count).collect();
        let highest = counts.values().iter().flatten().copied().max().unwrap_or(0);
        Self { is_coverage: recorded.is_some_and(|recorded| recorded.is_coverage), counts, highest }
    }

    fn remarks(&self) -> Arena<BlockId, Option<String>> {
        let remark = |count| match count {
            0 => "never ran".to_owned(),
            _ if self.is_coverage => "ran".to_owned(),
            _ => format!("ran {}", quantity(count as usize, "time")),
        };
        self.counts.values().iter().map(|count| count.map(remark)).collect()
    }

    /// Graphviz's attributes for a block: from pale yellow to red for the procedure's hottest, on a logarithmic
    /// scale, and faint if it never ran.
    fn style(&self, block: BlockId) -> String {
        match self.counts[block] {
            None => String::new(),
            Some(0) => ", color=gray70, fontcolor=gray50".to_owned(),
            Some(count) => {
                let heat = (count as f64).ln() / (self.highest.max(2) as f64).ln();
                format!(", style=filled, fillcolor=\"{:.3} {:.3} 1\"", 0.15 - 0.12 * heat, 0.15 + 0.45 * heat)
            }
        }
    }
}
