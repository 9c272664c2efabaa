//! Giving everything new an address, and filling in every reference. Nothing here knows a file format.
//!
//! New code comes first, then what is read-only, then variables, then zeroed data, each on pages of its own.
//! Procedures keep the order that they had, since a compiler or a profile chose it, unless a tool gave another.

pub mod live;
mod map;
mod tables;
mod variables;
mod veneers;

use rayon::prelude::*;
use regraft_ir::{Address, Arena, Change, Component, Contents, DataId, Id, ProcedureId, Span, Target};

use crate::entries::{self, EntryJump, Moved, Plan};
use crate::format::pe::unwind::Functions;
use crate::isa::machine::Machine;
use crate::lower::{Fragment, Lowering};
use crate::metadata::eh_frame::{Described, Tables};
use crate::placed::Placed;
use crate::{WriteError, in_place};
pub use variables::Variables;
use veneers::Islands;

/// What a file format tells the linker.
pub struct Request<'a> {
    /// Where new code starts. It is aligned to a page.
    pub start: Address,
    pub page: u64,
    /// Bytes to leave free for the format at the start of the read-only part, and at its end.
    pub leading: u64,
    pub trailing: u64,
    pub input_build_id: &'a [u8],
    /// The bytes of the component's unwind table.
    pub old_unwind_table: &'a [u8],
}

pub struct Symbol {
    pub name: String,
    pub span: Span,
}

/// All that is added to the image.
pub struct Addition {
    /// In address order, with no gaps.
    pub code: Vec<Placed>,
    pub read_only_start: Address,
    pub block_map: Placed,
    /// The jumps that are written over old code or padding, and where each leads.
    pub jumps: Vec<(Span, Address)>,
    /// The old and the new address of each USDT probe that has moved, sorted.
    pub probe_points: Vec<(Address, Address)>,
    /// Jump tables and constant data.
    pub constants: Placed,
    pub unwind: Tables,
    /// On Windows: where each procedure starts, and its unwind information.
    pub functions: Vec<(Address, Functions)>,
    /// On Windows: the new code that pointers lead to.
    pub pointed_at: Vec<Address>,
    pub variables: Variables,
    pub zeroed: Span,
    pub symbols: Vec<Symbol>,
    pub start: Option<Address>,
    pub init_function: Option<Address>,
}

pub struct Linked {
    /// New bytes for the old image.
    pub patches: Vec<(Address, Vec<u8>)>,
    /// `None` if nothing moved.
    pub addition: Option<Addition>,
}

pub fn link(component: &Component, machine: &dyn Machine, request: &Request<'_>) -> Result<Linked, WriteError> {
    let (moved, mut patches) = patch_in_place(component, machine)?;
    patches.extend(component.changes.data_patches.iter().cloned());
    let mut unplaced = moved.clone();
    let wanted = component.changes.order.iter().copied().chain(moved.ids());
    let ids: Vec<ProcedureId> = wanted.filter(|&id| std::mem::take(&mut unplaced[id])).collect();
    let adds_linkage = !component.changes.pe.added_exports.is_empty() || !component.changes.added_imports.is_empty();
    if ids.is_empty() && !adds_linkage && component.changes.pointer_patches.is_empty() {
        return Ok(Linked { patches, addition: None });
    }
    component.lift(&ids);
    let plan = entries::plan(component, &moved, machine, request.start)?;
    let lowering = Lowering::new(component, machine, &moved, &plan.jumps);
    // Collected in order first, so that the error does not depend on which thread was quickest.
    let fragments: Vec<_> = ids.par_iter().map(|&id| lowering.fragment(id)).collect();
    let mut fragments = fragments.into_iter().collect::<Result<Vec<_>, _>>()?;
    let pointed_at = lowering.into_pointed_at();

    let mut layout = Layout::of_code(component, &fragments, request.start);
    let islands =
        machine.veneers().and_then(|maker| Islands::insert(&mut layout, &fragments, request.start, &plan, maker));
    let islands = islands.as_ref();
    let read_only_start = layout.code_end.align_up(request.page);
    let (jumps, probe_points) = (map::jumps(&layout, &plan, islands), map::probe_points(&layout, &fragments));
    let block_map = map::encode(&layout, &fragments, &jumps, request.input_build_id);
    let block_map = Placed { address: read_only_start + request.leading, bytes: block_map };
    let mut constants = Placed::at(block_map.end().align_up(16));
    tables::copy(&mut layout, &fragments, &mut constants)?;
    layout.place_constants(&mut constants);
    let described = fragments.iter().filter_map(|fragment| Some((layout.span(fragment), fragment.unwind.as_ref()?)));
    let described: Vec<Described<'_>> = described.collect();
    let unwind = Tables::new(
        constants.end(),
        component.architecture,
        &component.elf.unwind_table,
        request.old_unwind_table,
        &described,
    )?;
    let variables = variables::place(&mut layout, (unwind.index.end() + request.trailing).align_up(request.page));
    let zeroed = layout.place_zeroed(variables.end().align_up(request.page));
    let variables = Variables::new(&layout, variables)?;
    patches.extend(variables.patched.iter().map(|&(slot, value)| (slot, value.0.to_le_bytes().to_vec())));

    patch_entries(&layout, &plan, islands, machine, &mut patches)?;
    for &(word, label) in &component.label_pointers {
        let Target::Procedure(id, entry) = label else { continue };
        patches
            .extend(layout.entries[id].get(entry as usize).map(|&(block, _)| (word, block.0.to_le_bytes().to_vec())));
    }
    fragments.par_iter_mut().try_for_each(|fragment| layout.fill_fields(fragment, islands, machine))?;
    let symbols = fragments.par_iter().flat_map_iter(|fragment| layout.symbols(fragment)).collect();
    let functions = fragments
        .iter_mut()
        .filter_map(|fragment| Some((layout.starts[fragment.procedure], *fragment.functions.take()?)));
    let functions = functions.collect();
    let pointed_at = pointed_at.into_iter().filter_map(|id| Some(layout.entries[id].first()?.0)).collect();
    let [start, init_function] =
        [component.changes.on_start, component.changes.elf.on_load].map(|id| Some(layout.entries[id?][0].0));
    let code = layout.join(fragments, islands.map_or(Ok(vec![Placed::at(request.start)]), Islands::code)?, machine);
    Ok(Linked {
        patches,
        addition: Some(Addition {
            code,
            read_only_start,
            block_map,
            jumps,
            probe_points,
            constants,
            unwind,
            functions,
            pointed_at,
            variables,
            zeroed,
            symbols,
            start,
            init_function,
        }),
    })
}

type Patches = Vec<(Address, Vec<u8>)>;

/// Writes the jumps from the old code to the new, and the landings for those that come back.
fn patch_entries(
    layout: &Layout<'_>,
    plan: &Plan,
    islands: Option<&Islands<'_>>,
    machine: &dyn Machine,
    patches: &mut Patches,
) -> Result<(), WriteError> {
    let jump_from = |from: Span, to| {
        machine.jump(from.start, to, from.size()).map(|bytes| bytes.to_vec()).ok_or(WriteError::OutOfReach("new code"))
    };
    for jump in &plan.jumps {
        let (long, door) = (jump.long, layout.door(jump));
        let bytes = match islands {
            Some(islands) if plan.is_distant => islands.takeoff(long.start, door)?,
            Some(islands) => jump_from(long, islands.route(long.start, door))?,
            None => jump_from(long, door)?,
        };
        patches.push((long.start, bytes));
        if let Some(short) = jump.short {
            patches.push((short.start, jump_from(short, long.start)?));
        }
        if !jump.mark.is_empty() {
            patches.push((jump.short.unwrap_or(long).start.offset(-(jump.mark.len() as i64)), jump.mark.to_vec()));
        }
    }
    if let Some(islands) = islands {
        for (&to, landing) in &plan.landings {
            patches.push((landing.start, islands.landing(landing.start, to)?));
        }
    }
    Ok(())
}

/// Patches the procedures that need not move, and says which must.
fn patch_in_place(component: &Component, machine: &dyn Machine) -> Result<(Moved, Patches), WriteError> {
    let (mut moved, mut patches) = (Moved::filled(component.procedures.len(), false), Vec::new());
    for (id, procedure) in component.procedures.iter().filter(|(_, procedure)| procedure.change != Change::None) {
        if procedure.change == Change::Replaced {
            regraft_ir::verify(component, id)?;
            if let Some(own) = in_place::patches(component, procedure, machine) {
                patches.extend(own);
                continue;
            }
        }
        if let Some(obstacle) = procedure.obstacle.clone() {
            return Err(WriteError::Unmovable { procedure: procedure.raw_name().into_owned(), obstacle });
        }
        moved[id] = true;
    }
    Ok((moved, patches))
}

/// Where everything is.
struct Layout<'a> {
    component: &'a Component,
    /// Those of moved procedures.
    starts: Arena<ProcedureId, Address>,
    /// For each entry of a moved procedure: its block, and its door.
    entries: Arena<ProcedureId, smallvec::SmallVec<[(Address, Address); 1]>>,
    /// For each table of a moved procedure: its copy.
    tables: Arena<ProcedureId, Vec<Address>>,
    data: Arena<DataId, Address>,
    code_start: Address,
    code_end: Address,
}

impl<'a> Layout<'a> {
    fn of_code(component: &'a Component, fragments: &[Fragment], start: Address) -> Self {
        let count = component.procedures.len();
        let original = |data: &regraft_ir::Data| {
            if let Contents::Original(span) = data.contents { span.start } else { Address(0) }
        };
        let mut this = Self {
            component,
            starts: Arena::filled(count, Address(0)),
            entries: Arena::filled(count, Default::default()),
            tables: Arena::filled(count, Vec::new()),
            data: component.data.values().iter().map(original).collect(),
            code_start: start,
            code_end: start,
        };
        for fragment in fragments {
            let before_body = u64::from(fragment.body.start);
            let start = Address((this.code_end + before_body).align_up(fragment.alignment).0 - before_body);
            let start = fragment.safe_start(start).unwrap_or(start);
            this.starts[fragment.procedure] = start;
            this.entries[fragment.procedure] =
                fragment.entries.iter().map(|&(block, door)| (start + block.into(), start + door.into())).collect();
            this.code_end = start + fragment.code.len() as u64;
        }
        this
    }

    fn span(&self, fragment: &Fragment) -> Span {
        Span::sized(self.starts[fragment.procedure], fragment.code.len() as u64)
    }

    fn door(&self, jump: &EntryJump) -> Address {
        self.entries[jump.procedure][jump.entry as usize].1
    }

    fn body_span(&self, fragment: &Fragment) -> Span {
        let start = self.starts[fragment.procedure];
        Span::new(start + fragment.body.start.into(), start + fragment.body.end.into())
    }

    fn place_constants(&mut self, constants: &mut Placed) {
        for (id, data) in self.component.data.iter() {
            if let Contents::Constant(bytes) = &data.contents {
                self.data[id] = constants.align(data.alignment);
                constants.bytes.extend(bytes);
            }
        }
    }

    fn place_zeroed(&mut self, start: Address) -> Span {
        if let Some([code_start, code_end]) = self.component.changes.counters.map(|counters| counters.code_bounds) {
            (self.data[code_start], self.data[code_end]) = (self.code_start, self.code_end);
        }
        let mut end = start;
        for (id, data) in self.component.data.iter() {
            // Those bounds have their addresses, and so have the slots of imports, which are among the variables.
            if let (Contents::Zeroed(size), Address(0)) = (&data.contents, self.data[id]) {
                self.data[id] = end.align_up(data.alignment);
                end = self.data[id] + *size;
            }
        }
        Span::new(start, end)
    }

    /// The address that a fragment means by a target. For a table, it is how far the copy is from the original.
    #[inline]
    fn resolve(&self, fragment: &Fragment, target: Target) -> Option<Address> {
        match target {
            Target::Block(block) => {
                Some(self.starts[fragment.procedure] + (*fragment.blocks.get(block.index())?).into())
            }
            Target::Table(table) => {
                let original = self.component.procedures[fragment.procedure].body().tables[table].address;
                Some(Address(self.tables[fragment.procedure][table.index()] - original))
            }
            _ => self.address(target),
        }
    }

    /// The address of a target that means the same in every procedure.
    #[inline]
    fn address(&self, target: Target) -> Option<Address> {
        match target {
            Target::Procedure(id, entry) if !self.entries[id].is_empty() => {
                Some(self.entries[id].get(entry as usize)?.0)
            }
            Target::Data(id, offset) => Some(self.data[id].offset(offset.into())),
            Target::Import(id)
                if let Some(it) = self.component.changes.diverted_imports.iter().find(|it| it.0 == id) =>
            {
                self.address(it.1)
            }
            _ => self.component.original_address(target),
        }
    }

    fn fill_fields(
        &self,
        fragment: &mut Fragment,
        islands: Option<&Islands<'_>>,
        machine: &dyn Machine,
    ) -> Result<(), WriteError> {
        for field in std::mem::take(&mut fragment.fields).iter() {
            let place = self.starts[fragment.procedure] + field.offset.into();
            let value = self.resolve(fragment, field.target);
            let filled = value.and_then(|value| {
                let value = islands.map_or(value, |islands| islands.field_value(field.kind, place, value));
                machine.fill_field(&mut fragment.code[field.offset as usize..], field.kind, place, value)
            });
            filled.ok_or(WriteError::OutOfReach("some of its code or data"))?;
        }
        Ok(())
    }

    /// The procedure under its own name, so that a breakpoint there sees every call, and the door before it.
    fn symbols(&self, fragment: &Fragment) -> impl Iterator<Item = Symbol> + use<> {
        let name = self.component.procedures[fragment.procedure].raw_name().into_owned();
        let (whole, body) = (self.span(fragment), self.body_span(fragment));
        let door = (whole.start < body.start)
            .then(|| Symbol { name: format!("{name}.entry"), span: Span::new(whole.start, body.start) });
        door.into_iter().chain([Symbol { name, span: Span::new(body.start, whole.end) }])
    }

    /// The fragments' code among the other `code`, each piece extended to the start of the next.
    fn join(&self, fragments: Vec<Fragment>, mut code: Vec<Placed>, machine: &dyn Machine) -> Vec<Placed> {
        let placed = |fragment: Fragment| Placed { address: self.starts[fragment.procedure], bytes: fragment.code };
        code.par_extend(fragments.into_par_iter().map(placed));
        code.sort_by_key(|piece| piece.address);
        let sizes: Vec<u64> = code.windows(2).map(|pair| pair[1].address - pair[0].address).collect();
        code.par_iter_mut().zip(sizes).for_each(|(piece, size)| piece.bytes.resize(size as usize, machine.trap_byte()));
        code
    }
}
