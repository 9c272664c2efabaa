//! From a changed program to patches in a process.
//!
//! Running a tool and linking are slow, and a family has many processes with the same code. So a [`Prepared`] component
//! is made once for each build, and its link is reused wherever there is room at the same distance from the component.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use regraft_injector::requests::{AddedCalls, Apply, ApplyInFamily, CheckCalls, Discard, Image, PatchId, State};
use regraft_injector::{Mapping, space};
use regraft_ir::Architecture;
use regraft_ir::stored::patch::{Patch, Stage};
use regraft_ir::{Change, Component, Obstacle, ProcedureId};
use regraft_writer::{Extent, LiveOptions, LivePatch, UnwinderHook};

use super::examination::Examination;
use super::imports::{find_import, provides};
use super::{Family, LoadedComponent, Process, ProcessAddress, download, event_log, system_calls};
use crate::api::Program;
use crate::engine::Finished;
use crate::error::{Error, ErrorKind, Result};

/// How often a place is sought anew, if the process takes the chosen one first.
const MOST_ATTEMPTS: usize = 3;

/// Where the results of probes go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Storage {
    /// Into pages that the process shares with the agent.
    Shared,
    /// Straight into the data folder, as a rewritten file's do.
    Folder,
}

/// A changed component, which suits any process that has loaded the same file.
pub(crate) struct Prepared {
    pub finished: Finished,
    /// Describes its results to whoever [downloads](download) them. Empty unless they are in shared pages.
    note: Vec<u8>,
    /// `None` if nothing in it changes.
    hook: Option<UnwinderHook>,
    pub calls: AddedCalls,
    /// The component that was read, and how many like it came before it in its process.
    loaded: (LoadedComponent, usize),
    /// The latest link, which serves every process that has room at the same distance from the component.
    linked: Mutex<Option<Linked>>,
}

struct Linked {
    /// If the record is `encoded`, its edits and moves are left out here, to make this cheap to clone.
    patch: LivePatch,
    /// `None` if the record depends on the process, as edits of data do.
    encoded: Option<Vec<u8>>,
    extent: Extent,
    /// The whole record, which all processes with this link share.
    record: Arc<Patch>,
}

/// A link for one process.
struct Link {
    patch: LivePatch,
    /// The shared record, if the link is kept for other processes.
    record: Option<Arc<Patch>>,
    /// That record with this process's bias, if it needed no other change.
    encoded: Option<Vec<u8>>,
}

/// A patch that is in a process.
#[derive(Debug)]
pub(crate) struct Installed {
    pub process: Process,
    pub id: PatchId,
    /// If its link was kept, this has the bias of the process that it was first linked for.
    pub patch: Arc<Patch>,
    pub entries: Vec<(ProcedureId, ProcessAddress)>,
    /// If its results go to the data folder: the procedure that maps the file there, as the first probe would.
    pub attach: Option<ProcessAddress>,
    pub pause: Duration,
}

impl Prepared {
    /// Those components that a tool has touched, even if all that it touched must stay as it is.
    pub fn all(program: Program, storage: Storage) -> Result<Vec<Self>> {
        let mut notes = Vec::new();
        let examination = Examination::of_program(&program);
        let components = examination.as_ref().map(|it| it.components.clone()).unwrap_or_default();
        let is_first = examination.as_ref().is_some_and(|it| it.is_program_unpatched());
        let sharer = examination.as_ref().filter(|_| storage == Storage::Shared).map(|it| it.process.clone());
        let mut failure = None;
        let finished = program.finish(&mut |index, component, mut store| {
            if let Some(process) = &sharer {
                failure = failure.take().or(event_log::fit(&mut store, component, process).err());
                notes.push((index, download::note(component.architecture, &store)));
            }
            regraft_writer::add_counters(component, store)
        })?;
        failure.map_or(Ok(()), Err)?;
        let with_note = |mut finished: Finished| {
            let component = &mut finished.input.component;
            let has_changes = !component.changes.data_patches.is_empty()
                || !component.changes.pointer_patches.is_empty()
                || component.procedures.values().iter().any(|procedure| procedure.change != Change::None);
            let hook = has_changes.then(|| regraft_writer::add_unwinder_hook(component, is_first));
            let note = notes.extract_if(.., |(index, _)| *index == finished.index).next();
            let has_library_probes = !finished.libraries.is_empty();
            let calls =
                AddedCalls { calls: system_calls::added_to(component), has_library_probes, loads_library: false };
            let loaded = components[finished.index].clone();
            let rank = components[..finished.index].iter().filter(|other| is_alike(other, &loaded)).count();
            let note = note.map(|(_, note)| note).unwrap_or_default();
            Self { note, hook, calls, loaded: (loaded, rank), linked: Mutex::default(), finished }
        };
        let all = finished.into_iter().map(with_note);
        Ok(all.filter(|prepared| prepared.has_changes() || !prepared.finished.procedures.is_empty()).collect())
    }

    fn component(&self) -> &Component {
        &self.finished.input.component
    }

    pub fn name(&self) -> std::borrow::Cow<'_, str> {
        self.loaded.0.name()
    }

    pub fn is_main(&self) -> bool {
        self.loaded.0.is_main()
    }

    fn component_in<'a>(&self, examination: &'a Examination) -> Option<&'a LoadedComponent> {
        examination.components.iter().filter(|other| is_alike(other, &self.loaded.0)).nth(self.loaded.1)
    }

    /// Whether another process has the very code that was read, with nobody's patch or breakpoint in either.
    pub fn suits(&self, examination: &Examination) -> bool {
        let Some(other) = self.component_in(examination) else { return false };
        let (component, ours) = (self.component(), &self.finished.input.bytes[..]);
        let is_marked =
            |obstacle: &Option<_>| matches!(obstacle, Some(Obstacle::AlreadyPatched | Obstacle::Breakpoint(_)));
        let is_same = |theirs: &[u8]| std::ptr::eq(ours, theirs) || ours == theirs;
        // Which pointers are changed depends on what the process has stored in them.
        component.changes.pointer_patches.is_empty()
            && !component.procedures.values().iter().any(|procedure| is_marked(&procedure.obstacle))
            && examination.patches_in(other).next().is_none()
            && examination.code_of(other).is_ok_and(|(bytes, breakpoints)| breakpoints.is_empty() && is_same(&bytes))
    }

    /// Whether it imports from a library that is not among these.
    pub fn needs_library(&self, loaded: &[LoadedComponent]) -> bool {
        let mut imports = self.component().changes.added_imports.iter();
        imports.any(|import| !loaded.iter().any(|component| provides(component, import)))
    }

    pub fn shares_results(&self) -> bool {
        !self.note.is_empty()
    }

    pub fn has_changes(&self) -> bool {
        self.hook.is_some()
    }

    fn install(&self, hook: UnwinderHook, destination: &mut Destination<'_>) -> Result<Installed> {
        let (examination, process) = (destination.examination, &destination.examination.process);
        let loaded = self.component_in(examination);
        let loaded = loaded.ok_or_else(|| Error::not_found(format!("{process} has not loaded {}", self.name())))?;
        let calls = AddedCalls { loads_library: self.needs_library(&examination.components), ..self.calls.clone() };
        if !calls.is_empty() {
            process.ask("attach to", CheckCalls { process: process.id(), calls })?;
        }
        let imports = self.component().changes.added_imports.iter();
        let imports = imports.map(|import| Ok(find_import(process, import)?.0)).collect::<Result<Vec<_>>>()?;
        let shares_counters = self.shares_results();
        let options = LiveOptions { hook, bias: loaded.0.bias, shares_counters, note: &self.note, imports: &imports };
        for attempt in 1.. {
            if attempt > 1 || !imports.is_empty() {
                destination.mappings = process.mappings()?;
            }
            let mut link = self.link(&options, destination, loaded, attempt == 1)?;
            for edit in link.patch.patch.edits.iter_mut().filter(|edit| edit.stage == Stage::Data) {
                edit.old = process.read(ProcessAddress::of(edit.address, loaded.0.bias), edit.new.len())?.into();
            }
            event_log::introduce(process, &mut link.patch)?;
            match apply(process, link, destination.family) {
                Err(error) if error.kind() == ErrorKind::Changed && attempt < MOST_ATTEMPTS => {
                    log::debug!("trying another place, since the process has changed: {error}");
                }
                outcome => return outcome.map(|installed| self.with_attach(installed)),
            }
        }
        unreachable!("the last attempt returns")
    }

    fn with_attach(&self, installed: Installed) -> Installed {
        let attach =
            self.component().changes.counters.filter(|_| !self.shares_results()).map(|counters| counters.attach);
        let attach = installed.entries.iter().find(|&&(id, _)| Some(id) == attach).map(|&(_, address)| address);
        Installed { attach, ..installed }
    }

    /// Finds a place, and links for it unless that has been done.
    fn link(
        &self,
        options: &LiveOptions<'_>,
        destination: &mut Destination<'_>,
        loaded: &LoadedComponent,
        may_reuse: bool,
    ) -> Result<Link> {
        let (process, bias) = (&destination.examination.process, loaded.0.bias);
        let mut latest = self.linked.lock().unwrap_or_else(PoisonError::into_inner);
        let idle_copy = |destination: &Destination<'_>, extent: &Extent| {
            self.idle_copy(destination, loaded, extent).filter(|_| may_reuse)
        };
        let family = destination.family;
        let claim = |start| family.claim(PatchId { process: process.id(), start }, &self.note);
        if let Some(linked) = latest.as_ref().filter(|_| may_reuse) {
            let (start, size) = (loaded.address_of(linked.record.start), linked.extent.size());
            let idle_copy = idle_copy(destination, &linked.extent);
            if idle_copy.is_none() {
                destination.discard_unloaded()?;
            }
            if idle_copy
                .map_or_else(|| space::is_free(&destination.mappings, start, size), |idle_copy| idle_copy == start)
                && claim(start)
            {
                take(&mut destination.mappings, loaded, start, size);
                return Ok(linked.for_process(options));
            }
        }
        let attempt = format!("cannot patch {} in {process}", loaded.name());
        let failure = |error| Error::wrap(ErrorKind::Write, error).during(&attempt);
        let unplaced = regraft_writer::patch(self.component(), options).map_err(failure)?;
        let extent = unplaced.extent();
        let mut start = idle_copy(destination, &extent);
        let start = loop {
            match start.filter(|&start| claim(start)) {
                Some(start) => break start,
                None => destination.discard_unloaded()?,
            }
            start = Some(place(process, &mut destination.mappings, loaded, &extent)?);
        };
        let patch = unplaced.link(start.in_file(bias)).map_err(failure)?;
        log::debug!("linked the patch of {} for {start} in {process}", loaded.name());
        Ok(match destination.may_recur {
            true => latest.insert(Linked::new(patch, extent)).for_process(options),
            false => Link { patch, record: None, encoded: None },
        })
    }

    /// The place of an idle patch that looks like this one, and can be revived: one that could not be unmapped, or ours
    /// from before the component was unloaded. The agent checks that it is the same.
    fn idle_copy(
        &self,
        destination: &Destination<'_>,
        loaded: &LoadedComponent,
        extent: &Extent,
    ) -> Option<ProcessAddress> {
        let is_same = |patch: &Patch| patch.bias == loaded.0.bias && patch.note == self.note;
        // What it imports may have come back to another place.
        let has_lost_component =
            |start| destination.unloaded.contains(&start) && self.component().changes.added_imports.is_empty();
        let patches = destination.examination.patches.iter();
        let mut idle = patches.filter(|(region, _)| region.state == State::Retired || has_lost_component(region.start));
        let idle_copy =
            idle.find(|(region, patch)| region.size == extent.size() && patch.as_ref().is_some_and(is_same));
        idle_copy.map(|(region, _)| region.start)
    }
}

impl Linked {
    fn new(mut patch: LivePatch, extent: Extent) -> Self {
        if patch.patch.edits.iter().any(|edit| edit.stage == Stage::Data) {
            return Self { record: Arc::new(patch.patch.clone()), encoded: None, patch, extent };
        }
        let (edits, moves) = (std::mem::take(&mut patch.patch.edits), std::mem::take(&mut patch.patch.moves));
        let record = Arc::new(Patch { edits, moves, ..patch.patch.clone() });
        Self { encoded: Some(record.encode()), record, patch, extent }
    }

    fn for_process(&self, options: &LiveOptions<'_>) -> Link {
        let mut patch = self.patch.clone();
        patch.rebase(options.bias, options.imports);
        let encoded = self.encoded.as_ref().and_then(|encoded| Patch::with_bias(encoded, options.bias));
        Link { patch, record: Some(Arc::clone(&self.record)), encoded }
    }
}

fn is_alike(one: &LoadedComponent, other: &LoadedComponent) -> bool {
    one.name() == other.name() && one.0.build_id == other.0.build_id
}

/// A process that is being patched.
struct Destination<'a> {
    examination: &'a Examination,
    family: &'a Family,
    mappings: Vec<Mapping>,
    /// Where the family's patches start whose components have been unloaded.
    unloaded: Vec<ProcessAddress>,
    may_recur: bool,
}

impl Destination<'_> {
    /// Unmaps the patches of unloaded libraries. One that is loaded at a new place each time would otherwise fill the
    /// address space.
    fn discard_unloaded(&mut self) -> Result<()> {
        let process = &self.examination.process;
        if !self.unloaded.is_empty() {
            for start in std::mem::take(&mut self.unloaded) {
                process.ask("patch", Discard(PatchId { process: process.id(), start }))?;
            }
            self.mappings = process.mappings()?;
        }
        Ok(())
    }
}

/// Applies all, or else none. `may_recur` says that the same changes may be applied again, here or elsewhere.
pub(crate) fn install(
    examination: &Examination,
    prepared: &[Prepared],
    family: &Family,
    may_recur: bool,
) -> Result<Vec<Installed>> {
    let unloaded = examination.unloaded.iter().filter(|it| it.1 == family.id).map(|it| it.0).collect();
    let mut destination =
        Destination { examination, family, mappings: examination.mappings.clone(), unloaded, may_recur };
    let mut installed: Vec<Installed> = Vec::new();
    for (component, hook) in prepared.iter().filter_map(|component| Some((component, component.hook?))) {
        match component.install(hook, &mut destination) {
            Ok(patch) => {
                destination.unloaded.retain(|&start| start != patch.id.start);
                installed.push(patch);
            }
            Err(error) => {
                installed.iter().rev().for_each(|patch| _ = patch.process.ask("restore", Discard(patch.id)));
                return Err(error);
            }
        }
    }
    Ok(installed)
}

/// Finds room, and enters it among the mappings.
fn place(
    process: &Process,
    mappings: &mut Vec<Mapping>,
    loaded: &LoadedComponent,
    extent: &Extent,
) -> Result<ProcessAddress> {
    // A gap keeps the addresses below a position-independent image from wrapping to 0.
    let size = extent.size() + space::GRAIN;
    let near = loaded.address_of(extent.near.start)..loaded.address_of(extent.near.end);
    let start = space::near(
        mappings,
        near,
        size,
        extent.reach,
        extent.record
            + match process.opened().architecture() {
                Architecture::X86_64 => 0,
                Architecture::Aarch64 => extent.data,
            },
    );
    let start = start.map_err(|error| Error::of_injector(error).during(format_args!("cannot patch {process}")))?;
    take(mappings, loaded, start, size);
    Ok(start)
}

fn take(mappings: &mut Vec<Mapping>, loaded: &LoadedComponent, start: ProcessAddress, size: u64) {
    if Mapping::at(mappings, start).is_none() {
        let taken = Mapping { start, end: start + size, name: Vec::new(), ..loaded.0.first.clone() };
        mappings.insert(mappings.partition_point(|mapping| mapping.start < start), taken);
    }
}

fn apply(process: &Process, link: Link, family: &Family) -> Result<Installed> {
    let Link { patch: LivePatch { patch, code, contents, entries, .. }, record, encoded } = link;
    let bias = patch.bias;
    let in_process = |address| ProcessAddress::of(address, bias);
    let contents = contents.into_iter().map(|(address, bytes)| (in_process(address), bytes.into())).collect();
    let image = Image { record: encoded.unwrap_or_else(|| patch.encode()).into(), code: code.into(), contents };
    let (id, patch) =
        (PatchId { process: process.id(), start: in_process(patch.start) }, record.unwrap_or_else(|| patch.into()));
    let apply = Apply { process: process.id(), image, is_kept: family.is_kept };
    let pause = process.ask("attach to", ApplyInFamily { apply, family: family.id })?;
    let entries = entries.into_iter().map(|(id, address)| (id, in_process(address))).collect();
    Ok(Installed { process: process.clone(), id, entries, attach: None, pause, patch })
}
