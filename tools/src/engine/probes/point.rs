//! Instrumentation points, and queueing a probe at one.

use regraft_ir::stored::event_log::{self, MOST_WORDS};
use regraft_ir::{
    Address, BlockId, Builder, Contents, DataId, Format, Id, InstructionId, Operation, ProcedureId, Target, Value,
};

use super::values::Context;
use super::{Action, Callee, Source};
use crate::engine::{ComponentState, sorted_entry};
use crate::error::{Error, Result, ensure};
use crate::in_target::{EMITTED, SiteId};
use crate::store::results::SiteKind;

/// A place in a procedure. It stays the same place through edits.
#[derive(Clone, Copy, PartialEq)]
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

/// What a tool sees as one place, such as a procedure's exit.
pub struct Point {
    pub procedure: ProcedureId,
    pub address: Option<Address>,
    /// Where an edge leads.
    pub destination: Option<Address>,
    /// A procedure has many exits, some of them in its parts.
    pub places: Vec<(ProcedureId, Place)>,
}

impl Point {
    pub fn new(procedure: ProcedureId, address: Option<Address>, place: Place) -> Self {
        Self { procedure, address, destination: None, places: vec![(procedure, place)] }
    }
}

impl ComponentState {
    /// Adds a counter or a flag. `action` gets its number.
    pub fn add_inline(&mut self, point: &Point, kind: SiteKind, action: fn(u32) -> Action) -> Result<SiteId> {
        let (site, number) = self.requests.add_site(kind, point);
        self.add_probe(point, &|_, _, _| Ok(action(number))).map(|()| site)
    }

    pub fn add_event(&mut self, point: &Point, words: Vec<Source>) -> Result<SiteId> {
        let (site, _) = self.requests.add_site(SiteKind::Call, point);
        let fits = words.len() <= MOST_WORDS && site.0 < EMITTED;
        ensure!(fits, Invalid, "an event has {MOST_WORDS} values at most, and a component {EMITTED} sites");
        let callee = if words.is_empty() { Callee::Event } else { Callee::EventWithWords };
        let head = [Source::Constant(event_log::head(site.0, words.len()) as u64), Source::StackPointer];
        self.add_call(point, callee, head.into_iter().chain(words).collect(), Some(site)).map(|()| site)
    }

    /// `site` is the point's id in the results, if it has one already.
    pub fn add_call(
        &mut self,
        point: &Point,
        callee: Callee,
        mut sources: Vec<Source>,
        mut site: Option<SiteId>,
    ) -> Result<()> {
        for source in &mut sources {
            match source {
                Source::Site => {
                    let site = site.get_or_insert_with(|| self.requests.add_site(SiteKind::Call, point).0);
                    *source = Source::Constant(site.0.into());
                }
                Source::Text(text) => *source = Source::Address(Target::Data(self.text(text), 0)),
                _ => {}
            }
        }
        self.add_probe(point, &|state, id, place| {
            let context = Context::new(&state.input.component, state.procedure(id), place);
            let values = sources.iter().map(|source| context.value(source)).collect::<Result<Box<[Value]>, _>>();
            let lacking = |why| Error::invalid(format!("a probe in '{}' cannot get its values: {why}", state.name(id)));
            Ok(Action::Call(callee, values.map_err(lacking)?))
        })?;
        sorted_entry(&mut self.requests.callees, callee, None);
        Ok(())
    }

    /// A string in the component, after its length.
    fn text(&mut self, text: &str) -> DataId {
        self.requests.texts.get(text).copied().unwrap_or_else(|| {
            let id = self.add_data("text", Contents::Constant([&text.len().to_le_bytes(), text.as_bytes()].concat()));
            self.requests.texts.insert(text.to_owned(), id);
            id
        })
    }

    /// Queues an action at each of a point's places, or at none.
    pub fn add_probe(
        &mut self,
        point: &Point,
        action: &dyn Fn(&Self, ProcedureId, Place) -> Result<Action>,
    ) -> Result<()> {
        let actions = point.places.iter().map(|&(id, place)| action(self, id, place)).collect::<Result<Vec<_>>>()?;
        if point.places.iter().any(|&(id, _)| id != point.procedure) {
            self.touch(point.procedure)?;
        }
        point.places.iter().try_for_each(|&(id, _)| self.touch(id))?;
        for (&(id, place), action) in point.places.iter().zip(actions) {
            self.requests.probes.entry(id).or_default().push((place, action));
        }
        Ok(())
    }

    /// The first of its code to run: a library's initializer, or a program's entry point.
    pub fn first_code(&self) -> Option<Address> {
        let component = &self.input.component;
        component.initializer.filter(|_| !component.is_dynamic_program).or(component.entry)
    }

    /// For a DLL, two empty procedures: one that runs when it is loaded, and one when it is unloaded. Windows calls its
    /// entry point for each thread too, so that cannot be probed. A new entry point calls these, which come just before it.
    pub fn dll_hooks(&mut self) -> Option<[ProcedureId; 2]> {
        let component = &self.input.component;
        match component.format {
            Format::Pe if !component.is_dynamic_program => {}
            Format::Pe | Format::Elf => return None,
        }
        let (architecture, old) =
            (component.architecture, component.entry.and_then(|it| component.original_target(it)));
        let start = component.changes.on_start.unwrap_or_else(|| {
            let hooks = ["regraft_on_load", "regraft_on_unload"].map(|name| {
                let mut code = Builder::new(architecture);
                code.emit(Operation::Return, None);
                self.add_procedure(name, code.finish())
            });
            self.add_procedure("regraft_start", regraft_writer::glue::windows::library_entry(old, hooks))
        });
        self.input.component.changes.on_start = Some(start);
        Some([2, 1].map(|distance| ProcedureId::new(start.index() - distance)))
    }
}
