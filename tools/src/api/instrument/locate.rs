//! From a thing and an [`At`] to places in the IR.

use std::fmt;

use regraft_ir::{
    Address, BlockId, Builder, DataId, EdgeKind, Flow, Id, InstructionId, OperatingSystem, Operation, ProcedureId,
    Target, Value,
};

use super::requests::{Action, Callee};
use super::resolve::Context;
use super::source::Source;
use super::{At, exits};
use crate::api::Unit;
use crate::store::results::{SiteId, SiteKind};
use crate::{Block, Component, Edge, Error, Instruction, Procedure, Result};

/// A place in a procedure. It stays the same place through edits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Entry,
    /// Where control comes in from another part of the same source function, by the entry's number. It is no call.
    PartEntry(usize),
    Start(BlockId),
    /// Before the block's terminator, if it has one.
    End(BlockId),
    /// The block is where to look for the instruction first.
    Before(InstructionId, BlockId),
    After(InstructionId, BlockId),
    Edge(BlockId, regraft_ir::Edge),
}

/// What a tool sees as one place.
pub struct Spot<'p> {
    pub procedure: Procedure<'p>,
    pub address: Option<Address>,
    /// Where an edge leads.
    pub destination: Option<Address>,
    /// A procedure has many exits, some of them in its parts.
    pub places: Vec<(ProcedureId, Place)>,
}

impl<'p> Spot<'p> {
    fn new(procedure: Procedure<'p>, address: Option<Address>, place: Place) -> Self {
        Self { procedure, address, destination: None, places: vec![(procedure.id, place)] }
    }

    /// Gives it an id in the results, and its number among the sites of that kind.
    pub(super) fn add_site(&self, kind: SiteKind) -> (SiteId, u32) {
        self.procedure.component.unit_mut().requests.add_site(kind, self.procedure.id, self.address, self.destination)
    }

    /// `site` is its id, if it has one already.
    pub(super) fn add_call(&self, callee: Callee, sources: Vec<Source<'p>>, mut site: Option<SiteId>) -> Result<()> {
        let component = self.procedure.component;
        let mut fixed = |source: &Source<'p>| {
            Ok(Some(match *source {
                Source::Constant(value) => Value::Constant(value as i64),
                Source::Site => Value::Constant(site.get_or_insert_with(|| self.add_site(SiteKind::Call).0).0.into()),
                Source::Data(data) => Value::address_of(component.lower(data.into(), None)?),
                Source::Text(ref text) => Value::address_of(Target::Data(self.text(text), 0)),
                _ => return Ok(None),
            }))
        };
        let fixed = sources.iter().map(&mut fixed).collect::<Result<Vec<_>>>()?;
        self.add(|unit, (id, place)| {
            let context = Context::new(&unit.input.component, unit.procedure(id), place);
            let values =
                std::iter::zip(&sources, &fixed).map(|(source, fixed)| fixed.map_or_else(|| context.value(source), Ok));
            let lacking = |why| Error::invalid(format!("a probe in '{}' cannot get its values: {why}", unit.name(id)));
            Ok(Action::Call(callee, values.collect::<Result<_, _>>().map_err(lacking)?))
        })?;
        component.unit_mut().requests.callees.insert(callee);
        Ok(())
    }

    /// A string in the component, after its length.
    fn text(&self, text: &str) -> DataId {
        let component = self.procedure.component;
        let known = component.unit().requests.texts.get(text).copied();
        known.unwrap_or_else(|| {
            let id = component.add_constant("text", &[&text.len().to_le_bytes(), text.as_bytes()].concat()).id;
            component.unit_mut().requests.texts.insert(text.to_owned(), id);
            id
        })
    }

    pub(super) fn add(&self, action: impl Fn(&Unit, (ProcedureId, Place)) -> Result<Action>) -> Result<()> {
        let mut unit = self.procedure.component.unit_mut();
        let actions = self.places.iter().map(|&place| action(&unit, place)).collect::<Result<Vec<_>>>()?;
        if self.places.iter().any(|&(id, _)| id != self.procedure.id) {
            unit.touch(self.procedure.id)?;
        }
        self.places.iter().try_for_each(|&(id, _)| unit.touch(id))?;
        for (&(id, place), action) in self.places.iter().zip(actions) {
            unit.requests.add(id, place, action);
        }
        Ok(())
    }
}

pub trait Locate<'p>: Copy {
    #[doc(hidden)]
    fn spot(self, at: At) -> Result<Spot<'p>>;
}

fn unsuitable(at: At, thing: impl fmt::Debug, choices: &str) -> Error {
    Error::invalid(format!("At::{at:?} does not suit {thing:?}: use {choices}"))
}

impl Component<'_> {
    /// Windows calls a DLL's entry point for each thread too. So a DLL gets a new one, which calls an empty procedure
    /// when it is loaded, and another when it is unloaded. Those two come just before it.
    fn dll_hook(self, at: At) -> Option<ProcedureId> {
        let mut unit = self.unit_mut();
        let component = &unit.input.component;
        let number = [At::Entry, At::Exit].iter().position(|&other| other == at)?;
        if component.os != OperatingSystem::Windows || component.is_dynamic_program {
            return None;
        }
        let (architecture, old) =
            (component.architecture, component.entry.and_then(|it| component.original_target(it)));
        let start = component.changes.on_start.unwrap_or_else(|| {
            let [on_load, on_unload] = ["regraft_on_load", "regraft_on_unload"].map(|name| {
                let mut code = Builder::new(architecture);
                code.emit(Operation::Return, None);
                Target::Procedure(unit.add_procedure(name, code.finish()), 0)
            });
            unit.add_procedure("regraft_start", regraft_writer::glue::windows::library_entry(old, on_load, on_unload))
        });
        unit.input.component.changes.on_start = Some(start);
        Some(ProcedureId::new(start.index() - 2 + number))
    }
}

impl<'p> Component<'p> {
    /// Its entry, if that has yet to run and can be probed.
    pub(super) fn start(self) -> Option<Spot<'p>> {
        let address = self.first_code().filter(|_| !self.program.setup.is_running)?;
        let procedure = self.procedure_at(address).filter(|procedure| procedure.ir().obstacle.is_none())?;
        Some(Spot::new(procedure, Some(address), Place::Entry))
    }

    fn first_code(self) -> Option<Address> {
        let component = &self.unit().input.component;
        component.initializer.filter(|_| !component.is_dynamic_program).or(component.entry)
    }
}

impl<'p> Locate<'p> for Component<'p> {
    fn spot(self, at: At) -> Result<Spot<'p>> {
        if let Some(hook) = self.dll_hook(at) {
            return Ok(Spot::new(self.handle(hook), None, Place::Entry));
        }
        let (address, role) = {
            let component = &self.unit().input.component;
            match at {
                At::Entry => (self.first_code(), "entry point or constructor"),
                At::Exit => (component.finalizer, "destructor"),
                _ => return Err(unsuitable(at, self, "At::Entry or At::Exit")),
            }
        };
        let procedure = address.and_then(|address| self.procedure_at(address));
        let procedure = procedure.ok_or_else(|| Error::not_found(format!("{self:?} has no {role} to probe")))?;
        self.unit_mut().required.insert(procedure.id);
        if at == At::Entry { Ok(Spot::new(procedure, address, Place::Entry)) } else { procedure.spot(at) }
    }
}

impl<'p> Locate<'p> for Procedure<'p> {
    fn spot(self, at: At) -> Result<Spot<'p>> {
        let mut spot = Spot::new(self, self.address(), Place::Entry);
        match at {
            At::Before | At::After => return Err(unsuitable(at, self, "At::Entry or At::Exit")),
            _ if self.is_part() => spot.places = self.places_in_part(at)?,
            At::Entry => {}
            _ => {
                let exits = exits::of(&self.component.unit().input.component, self.id).into_iter();
                let wanted = exits.filter(|exit| at == At::Exit || exit.is_return == (at == At::Return));
                spot.places = wanted.map(|exit| (exit.procedure, exit.place)).collect();
            }
        }
        Ok(spot)
    }
}

impl Procedure<'_> {
    /// A tool that pairs the entries and exits of all procedures must not meet a part's entry, which has no exit. So only
    /// a part that was asked for on its own has one, wherever control jumps in.
    fn places_in_part(self, at: At) -> Result<Vec<(ProcedureId, Place)>> {
        let is_chosen = |caller: &Self| self.component.unit().chosen.binary_search(&caller.id).is_ok();
        let is_named = self.component.unit().named.contains(&self.id);
        match at {
            At::Entry if is_named || !self.callers().iter().any(is_chosen) => {
                Ok(Vec::from_iter((0..self.body().entries.len()).map(|entry| (self.id, Place::PartEntry(entry)))))
            }
            _ if is_named => Err(Error::invalid(format!(
                "'{self:?}' is a part of another procedure, and has no exit of its own: probe that procedure"
            ))),
            _ => Ok(Vec::new()),
        }
    }
}

impl<'p> Locate<'p> for Block<'p> {
    fn spot(self, at: At) -> Result<Spot<'p>> {
        let place = match at {
            At::Before => Place::Start(self.id),
            At::After => Place::End(self.id),
            _ => return Err(unsuitable(at, self, "At::Before or At::After")),
        };
        Ok(Spot::new(self.procedure, self.address(), place))
    }
}

impl<'p> Locate<'p> for Edge<'p> {
    fn spot(self, at: At) -> Result<Spot<'p>> {
        let from = self.from;
        if !matches!(at, At::Before | At::After) {
            return Err(unsuitable(at, format_args!("an edge of {from:?}"), "At::Before"));
        }
        let spot = Spot::new(from.procedure, from.address(), Place::Edge(from.id, self.edge));
        Ok(Spot { destination: self.to().and_then(Block::address), ..spot })
    }
}

impl<'p> Locate<'p> for Instruction<'p> {
    fn spot(self, at: At) -> Result<Spot<'p>> {
        let (block, _) = self.locate()?;
        let mut spot = Spot::new(self.procedure, self.address(), Place::Before(self.id, block.id));
        match (at, self.ir_flow()) {
            (At::Before, _) => {}
            (At::After, Flow::Next) => spot.places[0].1 = Place::After(self.id, block.id),
            (At::After, Flow::Call | Flow::IndirectCall | Flow::SystemCall) => {
                let onward = block.edges().into_iter().filter(|edge| edge.edge.kind == EdgeKind::Next);
                spot.places = onward.map(|edge| (self.procedure.id, Place::Edge(block.id, edge.edge))).collect();
            }
            (At::After, _) => return Err(unsuitable(at, self, "At::Before, or its block's edges")),
            _ => return Err(unsuitable(at, self, "At::Before or At::After")),
        }
        Ok(spot)
    }
}
