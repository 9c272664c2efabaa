//! From a handle and an [`At`] to an instrumentation point. No user can name these types, which seals their traits.

use std::fmt;

use regraft_ir::edit::exits;
use regraft_ir::{Address, EdgeKind, Flow, ProcedureId};

use super::At;
use crate::api::{Block, Component, Edge, Instruction, Procedure};
use crate::engine::probes::{Callee, Place, Point, Source};
use crate::error::{Error, Result};
use crate::in_target::Home;

/// A point, with the component that it is in.
pub struct Located<'p> {
    pub component: Component<'p>,
    pub point: Point,
}

impl<'p> Located<'p> {
    fn new(procedure: Procedure<'p>, address: Option<Address>, place: Place) -> Self {
        Self { component: procedure.component, point: Point::new(procedure.id, address, place) }
    }

    pub(super) fn add_call(&self, home: Home, mut sources: Vec<Source>) -> Result<()> {
        let mut state = self.component.state_mut();
        let callee = match home {
            Home::Tool(routine) => Callee::Carried(routine),
            Home::Library { file_name, symbol } => {
                let (callee, table) = state.import_probe(self.component.program.setup(), file_name, symbol)?;
                sources.insert(0, table);
                callee
            }
        };
        state.add_call(&self.point, callee, sources, None)
    }
}

pub trait Locate<'p>: Copy {
    #[doc(hidden)]
    fn locate_point(self, at: At) -> Result<Located<'p>>;
}

fn unsuitable(at: At, thing: impl fmt::Debug, choices: &str) -> Error {
    Error::invalid(format!("At::{at:?} does not suit {thing:?}: use {choices}"))
}

impl<'p> Locate<'p> for Component<'p> {
    fn locate_point(self, at: At) -> Result<Located<'p>> {
        let (address, role) = match at {
            At::Entry => (self.state().first_code(), "entry point or constructor"),
            At::Exit => (self.state().input.component.finalizer, "destructor"),
            _ => return Err(unsuitable(at, self, "At::Entry or At::Exit")),
        };
        if let Some([on_load, on_unload]) = self.state_mut().dll_hooks() {
            let hook = if at == At::Entry { on_load } else { on_unload };
            return Ok(Located::new(self.handle(hook), None, Place::Entry));
        }
        let procedure = address.and_then(|address| self.procedure_at(address));
        let procedure = procedure.ok_or_else(|| Error::not_found(format!("{self:?} has no {role} to probe")))?;
        self.state_mut().required.insert(procedure.id);
        if at == At::Entry { Ok(Located::new(procedure, address, Place::Entry)) } else { procedure.locate_point(at) }
    }
}

impl<'p> Locate<'p> for Procedure<'p> {
    fn locate_point(self, at: At) -> Result<Located<'p>> {
        let mut located = Located::new(self, self.address(), Place::Entry);
        match at {
            At::Before | At::After => return Err(unsuitable(at, self, "At::Entry or At::Exit")),
            _ if self.is_part() => located.point.places = self.places_in_part(at)?,
            At::Entry => {}
            _ => {
                let exits = exits::of(&self.component.state().input.component, self.id).into_iter();
                let wanted = exits.filter(|exit| at == At::Exit || exit.is_return == (at == At::Return));
                let place = |block, edge: Option<_>| edge.map_or(Place::End(block), |edge| Place::Edge(block, edge));
                located.point.places = wanted.map(|exit| (exit.procedure, place(exit.block, exit.edge))).collect();
            }
        }
        Ok(located)
    }
}

impl Procedure<'_> {
    /// A tool that pairs the entries and exits of all procedures must not meet a part's entry, which has no exit. So only
    /// a part that was asked for on its own has one, wherever control jumps in.
    fn places_in_part(self, at: At) -> Result<Vec<(ProcedureId, Place)>> {
        let is_chosen = |caller: &Self| self.component.state().chosen.binary_search(&caller.id).is_ok();
        let is_named = self.component.state().named.contains(&self.id);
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
    fn locate_point(self, at: At) -> Result<Located<'p>> {
        let place = match at {
            At::Before => Place::Start(self.id),
            At::After => Place::End(self.id),
            _ => return Err(unsuitable(at, self, "At::Before or At::After")),
        };
        Ok(Located::new(self.procedure, self.address(), place))
    }
}

impl<'p> Locate<'p> for Edge<'p> {
    fn locate_point(self, at: At) -> Result<Located<'p>> {
        let from = self.from;
        if !matches!(at, At::Before | At::After) {
            return Err(unsuitable(at, format_args!("an edge of {from:?}"), "At::Before"));
        }
        let mut located = Located::new(from.procedure, from.address(), Place::Edge(from.id, self.edge));
        located.point.destination = self.to().and_then(Block::address);
        Ok(located)
    }
}

impl<'p> Locate<'p> for Instruction<'p> {
    fn locate_point(self, at: At) -> Result<Located<'p>> {
        let (block, _) = self.locate()?;
        let mut located = Located::new(self.procedure, self.address(), Place::Before(self.id, block.id));
        match (at, self.ir_flow()) {
            (At::Before, _) => {}
            (At::After, Flow::Next) => located.point.places[0].1 = Place::After(self.id, block.id),
            (At::After, Flow::Call | Flow::IndirectCall | Flow::SystemCall) => {
                let onward = block.edges().into_iter().filter(|edge| edge.edge.kind == EdgeKind::Next);
                located.point.places =
                    onward.map(|edge| (self.procedure.id, Place::Edge(block.id, edge.edge))).collect();
            }
            (At::After, _) => return Err(unsuitable(at, self, "At::Before, or its block's edges")),
            _ => return Err(unsuitable(at, self, "At::Before or At::After")),
        }
        Ok(located)
    }
}
