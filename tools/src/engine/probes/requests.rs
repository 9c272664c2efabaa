//! The probes that wait to be put into one component, and the store that they need.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use regraft_ir::{Address, DataId, Id, ProcedureId, Target, Value};
use regraft_writer::{CounterStore, Home};
use xxhash_rust::xxh3::xxh3_64;

use super::spot::Place;
use crate::api::{Setup, Unit};
use crate::engine::carry::{Cargo, statics_in_store};
use crate::in_target::Routine;
use crate::store::folder;
use crate::store::results::description::{Description, ProcedureRecord, SiteRecord, StaticRecord};
use crate::store::results::{EXTENSION, SiteId, SiteKind};
use crate::text::numbers::quantity;

#[derive(Clone, Debug)]
pub enum Action {
    Count(u32),
    Flag(u32),
    Call(Callee, Box<[Value]>),
    /// Of a routine that is in the component already.
    OwnCall(regraft_ir::CalleeId, Box<[Value]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Callee {
    Event,
    EventWithWords,
    Carried(Routine),
    /// Through the slot of an added import.
    Library(DataId),
}

const DEFAULT_EVENT_CAPACITY: u64 = 256 << 20;

/// What tools have asked for the whole program.
#[derive(Default)]
pub struct Wishes {
    pub counts_blocks: bool,
    pub atomic_counters: bool,
    pub event_capacity: Option<u64>,
    pub settings: BTreeMap<&'static str, u64>,
    /// A cross-built copy of the tool.
    pub probes: Option<PathBuf>,
}

#[derive(Default)]
pub struct Requests {
    /// In the order in which they were added.
    pub(super) probes: BTreeMap<ProcedureId, Vec<(Place, Action)>>,
    /// Until the store is described, each names its procedure by id.
    sites: Vec<SiteRecord>,
    pub(super) counters: u32,
    flags: u32,
    pub(super) note: Vec<u8>,
    pub(super) callees: BTreeSet<Callee>,
    /// Each with its stub, and the original.
    pub(super) replacements: Vec<(Routine, ProcedureId, Target)>,
    /// The files that hold probes.
    pub libraries: BTreeSet<PathBuf>,
    /// Whether it gets a store even if it has no results.
    pub needs_store: bool,
    pub(super) link: super::library::Link,
    /// The strings that are passed to probes.
    pub(super) texts: HashMap<String, DataId>,
}

impl Requests {
    pub(super) fn add(&mut self, procedure: ProcedureId, place: Place, action: Action) {
        self.probes.entry(procedure).or_default().push((place, action));
    }

    pub(super) fn add_site(
        &mut self,
        kind: SiteKind,
        procedure: ProcedureId,
        address: Option<Address>,
        destination: Option<Address>,
    ) -> (SiteId, u32) {
        let total = match kind {
            SiteKind::Counter => &mut self.counters,
            SiteKind::Flag => &mut self.flags,
            SiteKind::Call => &mut 0,
        };
        let number = std::mem::replace(total, *total + 1);
        self.sites.push(SiteRecord { kind, number, procedure: procedure.index() as u32, address, destination });
        (SiteId(self.sites.len() as u32 - 1), number)
    }

    /// Whether nothing that was asked for could need a store.
    pub fn is_empty(&self) -> bool {
        self.probes.is_empty() && self.sites.is_empty() && self.replacements.is_empty() && self.note.is_empty()
    }

    pub(super) fn has_events(&self) -> bool {
        self.link.emits || self.callees.iter().any(|callee| matches!(callee, Callee::Event | Callee::EventWithWords))
    }

    /// Where the statics go, if there is a store.
    pub fn statics(&self, cargo: Option<&Cargo<'_>>) -> Option<Vec<StaticRecord>> {
        let used = 8 * u64::from(self.counters) + u64::from(self.flags);
        let has_store = self.needs_store
            || !self.sites.is_empty()
            || cargo.is_some_and(Cargo::needs_store)
            || self.link.needs_store();
        let mut statics = has_store.then(|| cargo.map(|cargo| statics_in_store(cargo, used)).unwrap_or_default())?;
        self.link.add_statics(&mut statics, used);
        Some(statics)
    }

    pub fn remark(&self) -> Option<String> {
        let probes: usize = self.probes.values().map(Vec::len).sum();
        (probes != 0).then(|| format!("with {}", quantity(probes, "probe")))
    }
}

/// The memory for a component's results, unless it has none.
pub fn store(unit: &Unit, setup: &Setup, wishes: &Wishes, cargo: Option<&Cargo<'_>>) -> Option<CounterStore> {
    let (requests, component) = (&unit.requests, &unit.input.component);
    let statics = requests.statics(cargo)?;
    let mut listed = unit.touched.clone();
    listed.extend(requests.sites.iter().map(|site| ProcedureId::new(site.procedure as usize)));
    let listed = Vec::from_iter(listed);
    let record = |&id: &ProcedureId| {
        let procedure = unit.procedure(id);
        let skipped = procedure.obstacle.as_ref().map(ToString::to_string);
        ProcedureRecord { symbol: procedure.symbol.clone(), address: procedure.address, skipped }
    };
    let renumbered = |site: &SiteRecord| {
        let procedure = listed.partition_point(|id| id.index() < site.procedure as usize) as u32;
        SiteRecord { procedure, ..*site }
    };
    let description = Description {
        tool: setup.tool.clone(),
        path: component.path.to_string_lossy().into_owned(),
        architecture: component.architecture,
        build: xxh3_64(&unit.input.bytes),
        procedures: listed.iter().map(record).collect(),
        sites: requests.sites.iter().map(renumbered).collect(),
        statics,
        note: requests.note.clone(),
    };
    // Only increments can go to a slot of the thread's own.
    let has_rust = cargo.is_some() || !requests.libraries.is_empty();
    let force_atomic = wishes.atomic_counters || requests.sites.len() != requests.counters as usize || has_rust;
    let has_events = requests.has_events() || cargo.is_some_and(Cargo::emits);
    let log_size = if has_events { wishes.event_capacity.unwrap_or(DEFAULT_EVENT_CAPACITY) } else { 0 };
    let (counters, description) = (description.words(), description.encode());
    let file_name =
        folder::counter_file_name(&component.path, &[&description[..], &log_size.to_le_bytes()].concat(), force_atomic);
    let file_name = std::path::Path::new(&file_name).with_extension(EXTENSION).to_string_lossy().into_owned();
    Some(CounterStore {
        file_name,
        home: Home::Folder(setup.folder.clone()),
        counters,
        description,
        force_atomic,
        log_size,
    })
}
