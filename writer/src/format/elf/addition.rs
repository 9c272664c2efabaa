//! What is added to an ELF image: code, then what is read-only, then variables, each on pages of its own.

use regraft_ir::{Address, Component, Span};

use super::Placement;
use super::input::Input;
use crate::error::Result;
use crate::isa::Machine;
use crate::link::{Image, Patches, Variables};
use crate::lower::Requirements;
use crate::metadata::eh_frame::{EhFrame, Sections};
use crate::metadata::{BlockMap, Overwritten, ProbeNote, Symbol, Symbols, Table, Usdt};
use crate::placed::Placed;

pub struct Addition {
    /// In address order, with no gaps.
    pub code: Vec<Placed>,
    pub code_span: Span,
    pub read_only_start: Address,
    pub block_map: Placed,
    pub constants: Placed,
    pub unwind: Sections,
    pub variables: Variables,
    pub symbols: Vec<Symbol>,
    pub probe_notes: Vec<ProbeNote>,
    pub overwritten: Overwritten,
    pub start: Option<Address>,
    pub init_function: Option<Address>,
}

/// Leaves `leading` bytes free at the start of the read-only part, and `trailing` at its end.
pub fn link(
    component: &Component,
    machine: &dyn Machine,
    input: &Input<'_>,
    Placement { address, page, .. }: Placement,
    leading: u64,
    trailing: u64,
) -> Result<(Patches, Option<Addition>)> {
    let block_map = BlockMap::new(component, &input.file[input.build_id()]);
    let eh_frame = EhFrame::new(component, Some(input.table_at(component.elf.unwind_table.span, "its unwind table")?));
    let usdt = Usdt(input.probe_notes());
    let requirements = Requirements { tables: &[&block_map, &eh_frame, &usdt, &Symbols], ..Requirements::default() };
    let (mut patches, image) = Image::new(component, machine, requirements, address)?;
    let Some(mut image) = image else { return Ok((patches, None)) };

    let layout = &mut image.layout;
    let read_only_start = layout.map.bounds.end.align_up(page);
    let block_map = block_map.write(&layout.map, read_only_start + leading)?;
    let constants = layout.place_constants(block_map.end())?;
    let unwind = eh_frame.write(&layout.map, constants.end())?;
    let variables = layout.place_variables(unwind.index.end() + trailing, page)?;
    let mut addition = Addition {
        code: Vec::new(),
        code_span: layout.map.bounds,
        read_only_start,
        block_map,
        constants,
        unwind,
        variables,
        symbols: Symbols.write(&layout.map, Address(0))?,
        probe_notes: usdt.write(&layout.map, Address(0))?,
        overwritten: Overwritten::new(&layout.map),
        start: component.changes.on_start.map(|id| layout.addresses.procedure(id)),
        init_function: component.changes.elf.on_load.map(|id| layout.addresses.procedure(id)),
    };
    addition.code = image.finish(&addition.variables, &mut patches)?;
    if let Some(last) = addition.code.last_mut() {
        // GNU `strip` puts program headers that start a segment right after the segment before, aligned or not.
        addition.code_span.end = if leading == 0 { last.end() } else { last.align(page) };
    }
    Ok((patches, Some(addition)))
}
