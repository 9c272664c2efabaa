//! One component while tools work on it: its IR, and what they have asked for so far.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use regraft_ir::analysis::CallGraph;
use regraft_ir::{
    Address, Architecture, BlockId, Body, Change, Contents, Data, DataId, Format, Linkage, Obstacle, Procedure,
    ProcedureId, Signature, Source, Target,
};
use regraft_reader::{DynamicTables, Input, Lines, ReadOptions, SourceTable};
use rustc_hash::FxHashMap;

use super::probes::Requests;
use super::redirect::Redirections;
use super::selection::Choosable;
use super::source_lines::Folded;
use super::{Graphs, Setup, signature};
use crate::error::{Error, ErrorKind, Result};
use crate::store::lines::BlockLines;
use crate::text::names::name_of;

pub struct ComponentState {
    /// Its place in the program.
    pub index: usize,
    pub input: Input,
    /// The procedures that the command line chose. All are original.
    pub chosen: Vec<ProcedureId>,
    /// The procedures that a tool wanted changed, whether or not that could be done.
    pub touched: BTreeSet<ProcedureId>,
    /// The procedures that were asked for by name, or edited. It is an error to leave one alone.
    pub required: BTreeSet<ProcedureId>,
    /// The procedures that were asked for by name.
    pub named: BTreeSet<ProcedureId>,
    /// Whether every procedure that is marked as moved is known to have room for its jumps.
    pub is_room_checked: bool,
    pub requests: Requests,
    pub redirections: Redirections,
    /// What tools have stated for its translations.
    pub translation: regraft_writer::Request,
    /// The blocks that are no longer for its own instruction set.
    pub architectures: FxHashMap<(ProcedureId, BlockId), Architecture>,
    /// The source lines of its blocks, if their counts are to be derived from a few counters.
    pub counted_lines: Option<BlockLines>,
    /// The added procedures that jump to imports and addresses, by name and slot.
    pub stubs: Vec<((String, Option<Target>), ProcedureId)>,
    pub cache: Cache,
}

/// What is worked out when it is first asked for.
#[derive(Default)]
pub struct Cache {
    pub graphs: FxHashMap<ProcedureId, Rc<Graphs>>,
    pub calls: Option<Rc<CallGraph>>,
    /// Whether each procedure keeps data below the stack pointer.
    pub red_zones: FxHashMap<ProcedureId, bool>,
    pub lines: OnceCell<Option<Lines>>,
    pub source_tables: FxHashMap<ProcedureId, Arc<SourceTable>>,
    pub folded: Option<Rc<Folded>>,
    signatures: OnceCell<FxHashMap<ProcedureId, Signature>>,
    linkage: OnceCell<Option<Linkage>>,
    stored_imports: OnceCell<Vec<String>>,
}

impl ComponentState {
    pub fn new(index: usize, input: Input) -> Self {
        Self {
            index,
            input,
            chosen: Vec::new(),
            touched: BTreeSet::new(),
            required: BTreeSet::new(),
            named: BTreeSet::new(),
            is_room_checked: true,
            requests: Requests::default(),
            redirections: Default::default(),
            translation: Default::default(),
            architectures: FxHashMap::default(),
            counted_lines: None,
            stubs: Vec::new(),
            cache: Cache::default(),
        }
    }

    pub fn procedure(&self, id: ProcedureId) -> &Procedure {
        &self.input.component.procedures[id]
    }

    pub fn body(&self, id: ProcedureId) -> &Body {
        self.procedure(id).body()
    }

    /// What the component was read from, unless it has no code.
    pub fn source(&self) -> Option<&dyn Source> {
        self.input.component.procedures.values().first()?.source()
    }

    /// What the loader stores in the data, if this is an ELF file with section headers.
    pub fn linkage(&self) -> Option<&Linkage> {
        self.cache.linkage.get_or_init(|| self.source()?.linkage()).as_ref()
    }

    /// The signatures that DWARF gives its procedures.
    pub fn signatures(&self, options: &ReadOptions) -> &FxHashMap<ProcedureId, Signature> {
        self.cache.signatures.get_or_init(|| match self.input.component.format {
            Format::Elf => signature::from_debug_information(&self.input, options),
            Format::Pe => FxHashMap::default(),
        })
    }

    /// The imports that only data points at. They have no slot.
    pub fn stored_imports(&self) -> &[String] {
        self.cache.stored_imports.get_or_init(|| {
            let tables = DynamicTables::parse(&self.input.bytes);
            let mut names = tables.as_ref().map_or(Vec::new(), |it| it.stored_imports().map(|it| it.1).collect());
            names.sort_unstable();
            names.dedup();
            for import in self.input.component.imports.values() {
                _ = names.binary_search(&&*import.name).map(|index| names.remove(index));
            }
            names.into_iter().map(str::to_owned).collect()
        })
    }

    /// The procedure that holds an address of the original file.
    pub fn procedure_at(&self, address: Address) -> Option<ProcedureId> {
        let mut procedures = self.input.component.procedures.iter();
        procedures.find(|(_, procedure)| !procedure.span.is_empty() && procedure.holds(address)).map(|(id, _)| id)
    }

    pub fn add_data(&mut self, name: &str, contents: Contents) -> DataId {
        self.input.component.data.push(Data { name: name.into(), contents, alignment: 16 })
    }

    pub fn add_procedure(&mut self, name: &str, body: Body) -> ProcedureId {
        self.push_procedure(Procedure::added(name, body))
    }

    pub fn push_procedure(&mut self, procedure: Procedure) -> ProcedureId {
        (self.cache.calls, self.is_room_checked) = (None, false);
        self.input.component.procedures.push(procedure)
    }

    pub fn name(&self, id: ProcedureId) -> String {
        name_of(self.procedure(id)).into_owned()
    }

    pub fn unmovable(&self, id: ProcedureId, obstacle: &Obstacle) -> Error {
        Error::new(ErrorKind::Unmovable, format!("cannot change '{}': {obstacle}", self.name(id)))
    }

    /// Marks a procedure to be moved, unless it has to be skipped.
    pub fn touch(&mut self, id: ProcedureId) -> Result<()> {
        let is_new = self.touched.insert(id);
        match &self.procedure(id).obstacle {
            Some(obstacle) if self.required.contains(&id) => return Err(self.unmovable(id, obstacle)),
            Some(obstacle) if is_new => log::debug!("skipping '{}': {obstacle}", self.name(id)),
            Some(_) => {}
            None => {
                let before = std::mem::replace(&mut self.input.component.procedures[id].change, Change::Moved);
                self.is_room_checked &= before == Change::Moved;
            }
        }
        Ok(())
    }

    /// Moves procedures to new code, changed or not, and lifts them in parallel.
    pub fn move_procedures(&mut self, ids: Vec<ProcedureId>, setup: &Setup) {
        // One that must not be skipped is reported when the program is written.
        ids.into_iter().for_each(|id| _ = self.touch(id));
        (setup.skip_unpatchable)(&mut self.input);
        self.input.component.lift(&self.input.component.moved().collect::<Vec<_>>());
    }

    /// Leaves a procedure as it is, for a tool's own reason.
    pub fn skip(&mut self, id: ProcedureId, reason: &str) {
        self.touched.insert(id);
        self.is_room_checked = false;
        let procedure = &mut self.input.component.procedures[id];
        procedure.obstacle.get_or_insert(Obstacle::Declined(reason.into()));
        procedure.change = Change::None;
    }

    /// Opens a body for an edit that must be made.
    pub fn edit(&mut self, id: ProcedureId) -> Result<&mut Body> {
        if let Some(obstacle) = &self.procedure(id).obstacle {
            return Err(self.unmovable(id, obstacle));
        }
        self.note_edit(id);
        Ok(self.input.component.procedures[id].edit().expect("it has no obstacle"))
    }

    pub fn note_edit(&mut self, id: ProcedureId) {
        self.touched.insert(id);
        self.required.insert(id);
        self.cache.graphs.remove(&id);
        (self.cache.calls, self.is_room_checked) = (None, false);
    }

    /// Skips the procedures that have no room for their jumps, if anything has changed since the last check.
    pub fn check_room(&mut self, setup: &Setup) {
        if !std::mem::replace(&mut self.is_room_checked, true) {
            (setup.skip_unpatchable)(&mut self.input);
        }
    }

    pub fn call_graph(&mut self) -> Rc<CallGraph> {
        Rc::clone(self.cache.calls.get_or_insert_with(|| Rc::new(CallGraph::new(&self.input.component))))
    }
}
