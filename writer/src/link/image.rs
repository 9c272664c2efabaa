//! Adding code to the image of a linked file, and leading its old entries there.

use regraft_ir::{Address, Component, Span, Target};

use super::{Addresses, Islands, Layout, Patches, Selection, Variables};
use crate::entries::file::{self, Plan};
use crate::error::Result;
use crate::isa::Machine;
use crate::lower::{Lowering, Requirements};
use crate::placed::Placed;

pub struct Image<'a> {
    pub layout: Layout<'a>,
    plan: Plan,
}

impl<'a> Image<'a> {
    /// Gives the changes that are made in place, and the new code, at `start`. That is `None` if nothing is added.
    pub fn new(
        component: &'a Component,
        machine: &'a dyn Machine,
        requirements: Requirements<'_>,
        start: Address,
    ) -> Result<(Patches, Option<Self>)> {
        let Selection { in_place: mut patches, moved, order } = Selection::new(component)?;
        patches.extend(component.changes.data_patches.iter().cloned());
        let adds_linkage =
            !component.changes.pe.added_exports.is_empty() || !component.changes.added_imports.is_empty();
        if order.is_empty() && !adds_linkage && component.changes.pointer_patches.is_empty() {
            return Ok((patches, None));
        }
        let plan = file::plan(component, &moved, machine, start)?;
        let fragments = Lowering::new(component, machine, requirements, &moved, &plan.jumps).fragments(&order, None)?;
        let layout = Layout::new(component, machine, fragments, start, Some(&plan));
        Ok((patches, Some(Self { layout, plan })))
    }

    /// Adds the patches that lead to the new code, and gives that code in address order, with no gaps.
    pub fn finish(self, variables: &Variables, patches: &mut Patches) -> Result<Vec<Placed>> {
        let word = |place, value: Address| (place, value.0.to_le_bytes().to_vec());
        patches.extend(variables.patched.iter().map(|&(slot, value)| word(slot, value)));
        self.patch_entries(patches)?;
        for &(place, label) in &self.layout.map.component.label_pointers {
            let Target::Procedure(id, entry) = label else { continue };
            patches.extend(self.layout.addresses.entries[id].get(entry as usize).map(|it| word(place, it.block)));
        }
        self.layout.finish(Vec::new())
    }

    /// Writes the jumps from the old code to the new, and the tails of the veneers that come back.
    fn patch_entries(&self, patches: &mut Patches) -> Result<()> {
        let Self { layout: Layout { addresses, machine, islands, .. }, plan } = self;
        for jump in &plan.jumps {
            let (long, stub) = (jump.long, addresses.entry(jump).stub);
            let bytes = match islands {
                Some(islands) if plan.is_distant => islands.head(long.start, stub)?,
                Some(islands) => machine.entry_jump(long, islands.route(long.start, stub))?,
                None => machine.entry_jump(long, stub)?,
            };
            patches.push((long.start, bytes));
            if let Some(short) = jump.short {
                patches.push((short.start, machine.entry_jump(short, long.start)?));
            }
            if !jump.mark.is_empty() {
                patches.push((jump.short.unwrap_or(long).start.offset(-(jump.mark.len() as i64)), jump.mark.to_vec()));
            }
        }
        if let Some(islands) = islands {
            for (&to, tail) in &plan.tails {
                patches.push((tail.start, islands.tail(tail.start, to)?));
            }
        }
        Ok(())
    }
}

/// The jumps that are written over old code or padding, and where each leads.
pub(super) fn jumps(addresses: &Addresses<'_>, plan: &Plan, islands: Option<&Islands>) -> Vec<(Span, Address)> {
    let overwritten = plan.jumps.iter().flat_map(|jump| {
        let block = addresses.entry(jump).block;
        jump.short.into_iter().chain([jump.long]).map(move |span| (span, block))
    });
    // A later rewrite must keep the veneers' tails, and put a jump where each leads.
    let tails = plan.tails.iter().map(|(&to, &span)| (span, to));
    overwritten.chain(tails).chain(islands.into_iter().flat_map(Islands::tails)).collect()
}
