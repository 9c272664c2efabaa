//! What the places of the source are in the translated component.
//!
//! Its procedures are the translated ones, then their glue, then a trap. Its data is the copied sections, then a word
//! for each import.

use indexmap::IndexMap;
use regraft_ir::{Address, Architecture, DataId, Id, ImportId, ProcedureId, Target};
use rustc_hash::FxHashMap;

use super::data::Statics;
use super::error::Reason;
use super::graph::{Graph, Place};
use super::image::Thing;

pub enum Resolved {
    Frame(i64),
    Target(Target),
    Number(i64),
    /// The address that a word holds, plus an offset.
    Slot(Target, i64),
    ThreadGuard,
}

/// What is known of an address that the code names.
#[derive(Clone, Copy)]
pub struct Named {
    pub thing: Thing,
    pub is_constant: bool,
    pub label_value: i64,
}

pub struct Names<'a> {
    pub source: Architecture,
    pub target: Architecture,
    /// Whether plain loads and stores need fences.
    pub keeps_order: bool,
    pub graphs: &'a IndexMap<ProcedureId, Graph>,
    pub glued: &'a IndexMap<ProcedureId, bool>,
    pub statics: &'a Statics,
    pub addresses: &'a FxHashMap<Address, Named>,
    /// The import that holds the stack protector's word, if the target has one and the code uses it.
    pub guard: Option<usize>,
}

impl Names<'_> {
    fn procedure(index: Option<usize>) -> Target {
        Target::Procedure(ProcedureId::new(index.expect("all that is used was gathered")), 0)
    }

    pub fn body(&self, id: ProcedureId) -> Target {
        Self::procedure(self.graphs.get_index_of(&id))
    }

    pub fn glue(&self, id: ProcedureId) -> Target {
        Self::procedure(self.glued.get_index_of(&id).map(|index| self.graphs.len() + index))
    }

    /// What a pointer in data leads to. `None` stands for something that was left behind.
    pub fn pointee(&self, thing: Option<Thing>) -> Target {
        match thing {
            Some(Thing::Procedure(id)) => self.glue(id),
            Some(Thing::Import(import, _)) => Target::Import(ImportId::new(import)),
            _ => Self::procedure(Some(self.graphs.len() + self.glued.len())),
        }
    }

    fn slot(&self, import: usize, offset: i64) -> Resolved {
        Resolved::Slot(Target::Data(DataId::new(self.statics.count() + import), 0), offset)
    }

    pub fn is_constant(&self, address: Address) -> bool {
        self.addresses[&address].is_constant
    }

    pub fn resolve(&self, place: Place) -> Result<Resolved, Reason> {
        Ok(match place {
            Place::Frame(offset) => Resolved::Frame(offset),
            Place::Import(import) => self.slot(import, 0),
            Place::Guard => self.guard.map_or(Resolved::ThreadGuard, |import| self.slot(import, 0)),
            Place::Page(_) => return Err(Reason::Uses("the page of an address that is not known")),
            Place::Image(address) => match self.addresses[&address] {
                Named { thing: Thing::Procedure(id), .. } => Resolved::Target(self.glue(id)),
                Named { thing: Thing::Label, label_value, .. } => Resolved::Number(label_value),
                Named { thing: Thing::Import(import, offset), .. } => self.slot(import, offset),
                _ => Resolved::Target(self.statics.target(address).ok_or(Reason::Uses("the loader's own tables"))?),
            },
        })
    }
}
