//! The probes that wait to be put into one component, and the store that they need.

use std::path::PathBuf;

use regraft_ir::{CalleeId, DataId, Id, ProcedureId, Target, Value};
use regraft_writer::{CounterStore, Home};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::{Place, Point};
use crate::engine::carry::{Payload, place_in_store, statics_in_store};
use crate::engine::{ComponentState, Setup};
use crate::in_target::{Routine, SiteId};
use crate::store::folder;
use crate::store::framing::Heading;
use crate::store::profile::ProcedureProfile;
use crate::store::results::description::{Description, SiteRecord, StaticRecord};
use crate::store::results::{EXTENSION, SiteKind};
use crate::text::numbers::quantity;

pub enum Action {
    Count(u32),
    Flag(u32),
    Call(Callee, Box<[Value]>),
    /// A call of a procedure that is in the component already.
    OwnCall(CalleeId, Box<[Value]>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Callee {
    Event,
    EventWithWords,
    Carried(Routine),
    /// Through the slot of an added import.
    Library(DataId),
}

const DEFAULT_EVENT_CAPACITY: u64 = 256 << 20;

/// A procedure that calls lead to already, and that gets its code when the replacement has been carried in.
pub struct ReplacementStub {
    pub routine: Routine,
    pub stub: ProcedureId,
    pub original: Target,
}

#[derive(Default)]
pub struct Requests {
    /// In the order in which they were added.
    pub(super) probes: FxHashMap<ProcedureId, Vec<(Place, Action)>>,
    /// Until the store is described, each names its procedure by id.
    sites: Vec<SiteRecord>,
    pub(super) counters: u32,
    flags: u32,
    pub note: Vec<u8>,
    /// Sorted. Each gets an id when it is installed.
    pub(super) callees: Vec<(Callee, Option<CalleeId>)>,
    pub replacements: Vec<ReplacementStub>,
    /// The files that hold probes.
    pub libraries: Vec<PathBuf>,
    /// Whether it gets a store even if it has no results.
    pub needs_store: bool,
    pub(super) bindings: super::library::Bindings,
    /// The strings that are passed to probes.
    pub(super) texts: FxHashMap<String, DataId>,
}

impl Requests {
    /// Gives a point an id in the results, and a number among the sites of its kind.
    pub(super) fn add_site(&mut self, kind: SiteKind, point: &Point) -> (SiteId, u32) {
        let Point { procedure, address, destination, .. } = *point;
        let total = match kind {
            SiteKind::Counter => &mut self.counters,
            SiteKind::Flag => &mut self.flags,
            SiteKind::Call => &mut 0,
        };
        let number = std::mem::replace(total, *total + 1);
        self.sites.push(SiteRecord { kind, number, procedure: procedure.index() as u32, address, destination });
        (SiteId(self.sites.len() as u32 - 1), number)
    }

    pub(super) fn has_callee(&self, callee: Callee) -> bool {
        self.callees.iter().any(|&(known, _)| known == callee)
    }

    /// The probes and replacements that must be carried into the component.
    pub fn routines(&self) -> Vec<Routine> {
        let probes = self.callees.iter().filter_map(|it| if let Callee::Carried(it) = it.0 { Some(it) } else { None });
        probes.chain(self.replacements.iter().map(|it| it.routine)).collect()
    }

    /// Whether nothing that was asked for could need a store.
    pub fn is_empty(&self) -> bool {
        self.probes.is_empty() && self.sites.is_empty() && self.replacements.is_empty() && self.note.is_empty()
    }

    pub(super) fn has_events(&self) -> bool {
        self.bindings.emits || self.has_callee(Callee::Event) || self.has_callee(Callee::EventWithWords)
    }

    /// Where the statics go, if there is a store.
    pub fn statics(&self, payload: Option<&Payload<'_>>) -> Option<Vec<StaticRecord>> {
        let used = 8 * u64::from(self.counters) + u64::from(self.flags);
        let has_store = self.needs_store
            || !self.sites.is_empty()
            || payload.is_some_and(Payload::needs_store)
            || self.bindings.needs_store();
        let mut statics =
            has_store.then(|| payload.map(|payload| statics_in_store(payload, used)).unwrap_or_default())?;
        self.bindings.statics.iter().for_each(|(name, shape)| place_in_store(&mut statics, used, name, *shape));
        Some(statics)
    }

    pub fn remark(&self) -> Option<String> {
        let probes: usize = self.probes.values().map(Vec::len).sum();
        (probes != 0).then(|| format!("with {}", quantity(probes, "probe")))
    }
}

/// The memory for a component's results, unless it has none.
pub fn store(state: &ComponentState, setup: &Setup, payload: Option<&Payload<'_>>) -> Option<CounterStore> {
    let (requests, component, preferences) = (&state.requests, &state.input.component, setup.preferences.borrow());
    let statics = requests.statics(payload)?;
    let mut listed = state.touched.clone();
    listed.extend(requests.sites.iter().map(|site| ProcedureId::new(site.procedure as usize)));
    let listed = Vec::from_iter(listed);
    let renumbered = |site: &SiteRecord| {
        let procedure = listed.partition_point(|id| id.index() < site.procedure as usize) as u32;
        SiteRecord { procedure, ..*site }
    };
    let description = Description {
        heading: Heading::of(component, &setup.tool, xxh3_64(&state.input.bytes)),
        procedures: listed.iter().map(|&id| ProcedureProfile::of(state.procedure(id))).collect(),
        sites: requests.sites.iter().map(renumbered).collect(),
        statics,
        note: requests.note.clone(),
    };
    // Only increments can go to a slot of the thread's own.
    let has_rust = payload.is_some() || !requests.libraries.is_empty();
    let force_atomic = preferences.atomic_counters || requests.sites.len() != requests.counters as usize || has_rust;
    let has_events = requests.has_events() || payload.is_some_and(Payload::emits);
    let log_size = if has_events { preferences.event_capacity.unwrap_or(DEFAULT_EVENT_CAPACITY) } else { 0 };
    let (path, sites) = (&description.heading.path, requests.sites.len());
    log::debug!("{path}: {sites} sites, atomic: {force_atomic}, bytes of log: {log_size}");
    let (counters, description) = (description.words(), description.encode());
    let file_name =
        folder::counter_file_name(&component.path, &[&description[..], &log_size.to_le_bytes()].concat(), force_atomic);
    let file_name = std::path::Path::new(&file_name).with_extension(EXTENSION).to_string_lossy().into_owned();
    let home = Home::Folder(setup.folder.clone());
    Some(CounterStore { file_name, home, counters, description, force_atomic, log_size })
}
