//! Giving everything new an address, and filling in every reference. Nothing here knows a file format.
//!
//! Files, objects and live patches share one [`Layout`]. It places the code, and gives the [`CodeMap`] from which
//! tables are written. The format then says where the constants and the variables go, and takes the finished code.
//! Procedures keep the order that they had, since a compiler or a profile chose it, unless a tool gave another.

mod addresses;
mod data;
mod image;
mod veneers;

use rayon::prelude::*;
use regraft_ir::{Address, Change, Component, ProcedureId, Span};

use crate::entries::Moved;
use crate::entries::file::Plan;
use crate::error::{Result, WriteError};
use crate::in_place;
use crate::isa::Machine;
use crate::lower::Fragment;
use crate::metadata::{CodeMap, NewProcedure};
use crate::placed::Placed;
use addresses::Addresses;
pub use data::Variables;
pub use image::Image;
use veneers::Islands;

/// New bytes for the old image.
pub type Patches = Vec<(Address, Vec<u8>)>;

/// Which of the changed procedures are patched where they stand, and which are written anew.
pub struct Selection {
    pub in_place: Patches,
    pub moved: Moved,
    /// The moved procedures, lifted, in the order of their new code.
    pub order: Vec<ProcedureId>,
}

impl Selection {
    pub fn new(component: &Component) -> Result<Self> {
        let (mut moved, mut in_place) = (Moved::filled(component.procedures.len(), false), Vec::new());
        for (id, procedure) in component.procedures.iter().filter(|(_, procedure)| procedure.change != Change::None) {
            if procedure.change == Change::Replaced {
                regraft_ir::verify(component, id)?;
                if let Some(own) = in_place::patches(component, procedure) {
                    in_place.extend(own);
                    continue;
                }
                log::debug!("{:?} must move: a replacement does not fit in place", procedure.raw_name());
            }
            if let Some(obstacle) = procedure.obstacle.clone() {
                return Err(WriteError::Unmovable { procedure: procedure.raw_name().into_owned(), obstacle });
            }
            moved[id] = true;
        }
        let mut unplaced = moved.clone();
        let wanted = component.changes.order.iter().copied().chain(moved.ids());
        let order: Vec<_> = wanted.filter(|&id| std::mem::take(&mut unplaced[id])).collect();
        component.lift(&order);
        Ok(Self { in_place, moved, order })
    }
}

pub struct Layout<'a> {
    pub map: CodeMap<'a>,
    pub addresses: Addresses<'a>,
    /// In the order of the map's procedures.
    pub fragments: Vec<Fragment>,
    machine: &'a dyn Machine,
    islands: Option<Islands>,
}

impl<'a> Layout<'a> {
    /// How many bytes the code takes without veneers, if it starts a page.
    pub fn code_size(fragments: &[Fragment]) -> u64 {
        fragments.iter().fold(Address(0), |end, it| it.outline.placement.start(end) + it.code.len() as u64).0
    }

    /// Places the code at `start`. Only with a file's `plan` does it get veneers: a live patch is put within reach, and
    /// an object's linker makes its own.
    pub fn new(
        component: &'a Component,
        machine: &'a dyn Machine,
        fragments: Vec<Fragment>,
        start: Address,
        plan: Option<&Plan>,
    ) -> Self {
        let mut addresses = Addresses::of_code(component, &fragments, start);
        let veneers = plan.zip(machine.veneers());
        let islands = veneers.and_then(|(plan, maker)| Islands::insert(&mut addresses, &fragments, plan, maker));
        let jumps = plan.map_or_else(Vec::new, |plan| image::jumps(&addresses, plan, islands.as_ref()));
        let (mut procedures, mut instructions) = (Vec::with_capacity(fragments.len()), Vec::new());
        for fragment in &fragments {
            let (id, body) = (fragment.procedure, &fragment.outline.body);
            let at = |offset: u32| addresses.starts[id] + offset.into();
            let span = Span::sized(at(0), fragment.code.len() as u64);
            let entry = addresses.procedure(id);
            procedures.push(NewProcedure { id, span, body: Span::new(at(body.start), at(body.end)), entry });
            instructions.extend(fragment.instructions.iter().map(|&(old, offset)| (old, at(offset))));
        }
        instructions.sort();
        let map = CodeMap { component, bounds: addresses.code, procedures, jumps, instructions };
        Self { map, addresses, fragments, machine, islands }
    }

    /// Fills in every reference, and gives the code and then `following`, with traps in the gaps.
    pub fn finish(self, following: Vec<Placed>) -> Result<Vec<Placed>> {
        let Self { addresses, mut fragments, machine, islands, .. } = self;
        fragments.par_iter_mut().try_for_each(|fragment| {
            std::mem::take(&mut fragment.fields).iter().try_for_each(|field| {
                let place = addresses.starts[fragment.procedure] + field.offset.into();
                let value = addresses.resolve(fragment, field.target);
                let filled = value.and_then(|value| {
                    let islands = islands.as_ref().filter(|it| it.maker.branch == field.kind);
                    let value = islands.map_or(value, |it| it.route(place, value));
                    machine.fill_field(&mut fragment.code[field.offset as usize..], field.kind, place, value)
                });
                filled.ok_or(WriteError::FieldOutOfReach { place, value })
            })
        })?;
        let islands = islands.as_ref().map_or(Ok(vec![Placed::at(addresses.code.start)]), Islands::code)?;
        let mut pieces = Vec::with_capacity(islands.len() + fragments.len() + following.len());
        let mut islands = islands.into_iter().peekable();
        for fragment in fragments {
            let address = addresses.starts[fragment.procedure];
            pieces.extend(std::iter::from_fn(|| islands.next_if(|island| island.address <= address)));
            pieces.push(Placed { address, bytes: fragment.code });
        }
        pieces.extend(islands.chain(following));
        let trap = machine.constants().trap_byte;
        for next in 1..pieces.len() {
            let size = pieces[next].address - pieces[next - 1].address;
            pieces[next - 1].bytes.resize(size as usize, trap);
        }
        Ok(pieces)
    }
}
