//! From a changed program to patches in a process.
//!
//! Running a tool and linking are slow, and a family has many processes with the same code. So a [`Prepared`] component
//! is made once for each build, and its link is reused wherever there is room at the same distance from the component.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use regraft_injector::requests::{AddedCalls, Apply, ApplyInFamily, CheckCalls, Discard, Image, PatchId, State};
use regraft_injector::{Mapping, space};
use regraft_ir::stored::patch::{Patch, Stage};
use regraft_ir::{Architecture, Change, Component, Obstacle, ProcedureId};
use regraft_writer::{Extent, LiveOptions, LivePatch, UnwinderHook};

use super::imports::{find_import, provides};
use super::{
    Download, Examination, Family, LoadedComponent, Process, ProcessAddress, download, event_log, system_calls,
};
use crate::api::Program;
use crate::engine::Finished;
use crate::error::{Error, ErrorKind, Result};
use crate::store::results::Results;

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
    /// The component that was read.
    pub loaded: LoadedComponent,
    /// How many like it came before it in its process.
    rank: usize,
    /// The latest link, which serves every process that has room at the same distance from the component.
    linked: Mutex<Option<Link>>,
}

#[derive(Clone)]
struct Link {
    /// To make this cheap to clone, it lacks its code, and its edits and moves if the record is `encoded`.
    patch: LivePatch,
    code: Arc<Vec<u8>>,
    /// `None` if the record depends on the process, as edits of data do.
    encoded: Option<Arc<Vec<u8>>>,
    extent: Extent,
    /// The whole record, which all processes with this link share.
    record: Arc<Patch>,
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

impl Installed {
    /// With `is_final`, what has been fetched is not fetched again.
    pub fn add_results(&self, results: &mut Results, is_final: bool) -> Result<()> {
        let download = Download::fetch(&self.process, self.id, &self.patch.note, is_final)?;
        download.map_or(Ok(()), |download| results.add_file(download.name, download.to_file()?))
    }
}

impl Prepared {
    /// Those components that a tool has touched, even if all that it touched must stay as it is.
    pub fn all(program: Program, storage: Storage) -> Result<Vec<Self>> {
        let examination =
            Examination::of_program(&program).ok_or_else(|| Error::invalid("the program is of no process"))?;
        let (components, is_first) = (&examination.components, examination.is_program_unpatched());
        let (mut notes, mut failure) = (vec![Vec::new(); components.len()], None);
        let finished = program.finish(&mut |index, component, mut store| {
            if storage == Storage::Shared {
                failure = failure.take().or(event_log::fit(&mut store, component, &examination.process).err());
                notes[index] = download::note(component.architecture, &store);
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
            let has_library_probes = !finished.libraries.is_empty();
            let calls =
                AddedCalls { calls: system_calls::added_to(component), has_library_probes, loads_library: false };
            let loaded = components[finished.index].clone();
            let rank = components[..finished.index].iter().filter(|other| is_alike(other, &loaded)).count();
            let note = std::mem::take(&mut notes[finished.index]);
            Self { note, hook, calls, loaded, rank, linked: Mutex::default(), finished }
        };
        let all = finished.into_iter().map(with_note);
        Ok(all.filter(|prepared| prepared.has_changes() || !prepared.finished.procedures.is_empty()).collect())
    }

    fn component(&self) -> &Component {
        &self.finished.input.component
    }

    fn component_in<'a>(&self, examination: &'a Examination) -> Option<&'a LoadedComponent> {
        examination.components.iter().filter(|other| is_alike(other, &self.loaded)).nth(self.rank)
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
        let absence = || Error::not_found(format!("{process} has not loaded {}", self.loaded.name()));
        let loaded = self.component_in(examination).ok_or_else(absence)?;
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
            if link.patch.has_logger() {
                let surroundings = event_log::surroundings(process)?;
                link.patch.introduce(surroundings.own_id, surroundings.stack_top);
            }
            match self.apply(process, link, destination.family) {
                Err(error) if error.kind() == ErrorKind::Changed && attempt < MOST_ATTEMPTS => {
                    log::debug!("trying another place, since the process has changed: {error}");
                }
                outcome => return outcome,
            }
        }
        unreachable!("the last attempt returns")
    }

    fn apply(&self, process: &Process, link: Link, family: &Family) -> Result<Installed> {
        let Link { patch: LivePatch { patch, contents, entries, .. }, code, encoded, record, .. } = link;
        let in_process = |address| ProcessAddress::of(address, patch.bias);
        let contents = contents.into_iter().map(|(address, bytes)| (in_process(address), bytes.into())).collect();
        let encoded = encoded.and_then(|it| {
            if patch.bias == record.bias { Some(it) } else { Patch::with_bias(&it, patch.bias).map(Arc::new) }
        });
        let image = Image { record: encoded.unwrap_or_else(|| patch.encode().into()), code, contents };
        let apply = Apply { process: process.id(), image, is_kept: family.is_kept };
        let pause = process.ask("attach to", ApplyInFamily { apply, family: family.id })?;

        let entries: Vec<_> = entries.into_iter().map(|(id, address)| (id, in_process(address))).collect();
        let attach = self.component().changes.counters.filter(|_| !self.shares_results()).map(|it| it.attach);
        let attach = entries.iter().find(|&&(id, _)| Some(id) == attach).map(|&(_, address)| address);
        let id = PatchId { process: process.id(), start: in_process(patch.start) };
        Ok(Installed { process: process.clone(), id, entries, attach, pause, patch: record })
    }

    /// Finds a place, and links for it unless that has been done.
    fn link(
        &self,
        options: &LiveOptions<'_>,
        destination: &mut Destination<'_>,
        loaded: &LoadedComponent,
        may_reuse: bool,
    ) -> Result<Link> {
        let (process, family) = (&destination.examination.process, destination.family);
        let mut latest = self.linked.lock().unwrap_or_else(PoisonError::into_inner);
        let claim = |start| family.claim(PatchId { process: process.id(), start }, &self.note);
        if let Some(link) = latest.as_ref().filter(|_| may_reuse) {
            let (start, size) = (loaded.address_of(link.record.start), link.extent.size());
            let has_room = match self.idle_copy(destination, loaded, size) {
                Some(idle_copy) => idle_copy == start,
                None => destination.discard_unloaded().map(|()| space::is_free(&destination.mappings, start, size))?,
            };
            if has_room && claim(start) {
                destination.take(loaded, start, size);
                let mut link = link.clone();
                link.patch.rebase(options.bias, options.imports);
                return Ok(link);
            }
        }
        let attempt = format!("cannot patch {} in {process}", loaded.name());
        let failure = |error| Error::wrap(ErrorKind::Write, error).during(&attempt);
        let unplaced = regraft_writer::patch(self.component(), options).map_err(failure)?;
        let extent = unplaced.extent();
        let mut start = self.idle_copy(destination, loaded, extent.size()).filter(|_| may_reuse);
        let start = loop {
            match start.filter(|&start| claim(start)) {
                Some(start) => break start,
                None => start = Some(destination.find_room(loaded, &extent)?),
            }
        };
        let link = Link::new(unplaced.link(start.in_file(options.bias)).map_err(failure)?, extent);
        log::debug!("linked the patch of {} for {start} in {process}", loaded.name());
        if destination.may_recur {
            *latest = Some(link.clone());
        }
        Ok(link)
    }

    /// The place of an idle patch that looks like this one, and can be revived: one that could not be unmapped, or ours
    /// from before the component was unloaded. The agent checks that it is the same.
    fn idle_copy(&self, destination: &Destination<'_>, loaded: &LoadedComponent, size: u64) -> Option<ProcessAddress> {
        let is_same = |patch: &Patch| patch.bias == loaded.0.bias && patch.note == self.note;
        // What it imports may have come back to another place.
        let has_lost_component =
            |start| destination.unloaded.contains(&start) && self.component().changes.added_imports.is_empty();
        let patches = destination.examination.patches.iter();
        let mut idle = patches.filter(|(region, _)| region.state == State::Retired || has_lost_component(region.start));
        Some(idle.find(|(region, patch)| region.size == size && patch.as_ref().is_some_and(is_same))?.0.start)
    }
}

impl Link {
    fn new(mut patch: LivePatch, extent: Extent) -> Self {
        let code = Arc::new(std::mem::take(&mut patch.code));
        if patch.patch.edits.iter().any(|edit| edit.stage == Stage::Data) {
            return Self { record: Arc::new(patch.patch.clone()), encoded: None, patch, code, extent };
        }
        let (edits, moves) = (std::mem::take(&mut patch.patch.edits), std::mem::take(&mut patch.patch.moves));
        let record = Arc::new(Patch { edits, moves, ..patch.patch.clone() });
        Self { encoded: Some(record.encode().into()), record, patch, code, extent }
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

    fn find_room(&mut self, loaded: &LoadedComponent, extent: &Extent) -> Result<ProcessAddress> {
        self.discard_unloaded()?;
        let process = &self.examination.process;
        // A gap keeps the addresses below a position-independent image from wrapping to 0.
        let size = extent.size() + space::GRAIN;
        let near = loaded.address_of(extent.near.start)..loaded.address_of(extent.near.end);
        let needs_no_reach = match process.opened().isa {
            Architecture::X86_64 => extent.record,
            Architecture::Aarch64 => extent.record + extent.data,
        };
        let start = space::near(&self.mappings, near, size, extent.reach, needs_no_reach);
        let start = start.map_err(|error| Error::of_injector(error).during(format_args!("cannot patch {process}")))?;
        self.take(loaded, start, size);
        Ok(start)
    }

    /// Enters a place among the mappings.
    fn take(&mut self, loaded: &LoadedComponent, start: ProcessAddress, size: u64) {
        if Mapping::at(&self.mappings, start).is_none() {
            let taken = Mapping { start, end: start + size, name: Vec::new(), ..loaded.0.first.clone() };
            self.mappings.insert(self.mappings.partition_point(|mapping| mapping.start < start), taken);
        }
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
        let undo_all = |_: &Error| installed.iter().rev().for_each(|it| _ = it.process.ask("restore", Discard(it.id)));
        let patch = component.install(hook, &mut destination).inspect_err(undo_all)?;
        destination.unloaded.retain(|&start| start != patch.id.start);
        installed.push(patch);
    }
    Ok(installed)
}
