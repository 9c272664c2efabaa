//! From a changed program to patches in a process.

use std::path::Path;
use std::time::Duration;

use regraft_injector::requests::{Apply, Image, PatchId, Revert, Reverted, State};
use regraft_injector::{Mapping, space};
use regraft_ir::patch::{Patch, Stage};
use regraft_ir::{AddedImport, Change, Component, ProcedureId};
use regraft_writer::{Extent, LiveOptions, LivePatch, UnwinderHook};

use super::examination::Examination;
use super::{LoadedComponent, Process, ProcessAddress, Protection, store};
use crate::api::Finished;
use crate::{Error, ErrorKind, Program, Result};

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
    /// For [`store`]. Empty unless it has shared results.
    note: Vec<u8>,
    /// `None` if nothing in it changes.
    hook: Option<UnwinderHook>,
}

/// A patch that is in a process.
#[derive(Debug)]
pub(crate) struct Installed {
    pub process: Process,
    pub id: PatchId,
    pub patch: Patch,
    pub entries: Vec<(ProcedureId, ProcessAddress)>,
    pub pause: Duration,
}

impl Prepared {
    /// Those components that a tool has touched, even if all that it touched must stay as it is.
    pub fn all(program: Program, storage: Storage) -> Result<Vec<Self>> {
        let mut notes = Vec::new();
        let finished = program.finish(&mut |index, component, mut store| {
            if storage == Storage::Shared {
                store.force_atomic = true;
                notes.push((index, store::note(component.architecture, &store)));
            }
            regraft_writer::add_counters(component, store)
        })?;
        let with_note = |mut finished: Finished| {
            let component = &mut finished.input.component;
            let has_changes = !component.data_patches.is_empty()
                || !component.pointer_patches.is_empty()
                || component.procedures.values().iter().any(|procedure| procedure.change != Change::None);
            let hook = has_changes.then(|| regraft_writer::add_unwinder_hook(component));
            let note = notes.extract_if(.., |(index, _)| *index == finished.index).next();
            Self { note: note.map(|(_, note)| note).unwrap_or_default(), hook, finished }
        };
        let all = finished.into_iter().map(with_note);
        Ok(all.filter(|prepared| prepared.has_changes() || !prepared.finished.procedures.is_empty()).collect())
    }

    fn component(&self) -> &Component {
        &self.finished.input.component
    }

    /// Whether it imports from a library that is not among these.
    pub fn needs_library(&self, loaded: &[LoadedComponent]) -> bool {
        self.component().added_imports.iter().any(|import| !loaded.iter().any(|component| provides(component, import)))
    }

    pub fn shares_results(&self) -> bool {
        !self.note.is_empty()
    }

    pub fn has_changes(&self) -> bool {
        self.hook.is_some()
    }

    fn install(
        &self,
        hook: UnwinderHook,
        examination: &Examination,
        mappings: &mut Vec<Mapping>,
        is_kept: bool,
    ) -> Result<Installed> {
        let (process, loaded) = (&examination.process, &examination.components[self.finished.index]);
        let failure =
            |error| Error::new(ErrorKind::Write, format!("cannot patch {} in {process}: {error}", loaded.name()));
        let imports =
            self.component().added_imports.iter().map(|import| find_import(process, import).map(|address| address.0));
        let imports = imports.collect::<Result<Vec<_>>>()?;
        let options = LiveOptions {
            hook,
            bias: loaded.0.bias,
            shares_counters: !self.note.is_empty(),
            note: &self.note,
            imports: &imports,
        };
        for attempt in 1.. {
            let unplaced = regraft_writer::patch(self.component(), &options).map_err(failure)?;
            let extent = unplaced.extent();
            if attempt > 1 || !imports.is_empty() {
                *mappings = process.ask("read", regraft_injector::requests::ListMappings { process: process.id() })?;
            }
            let start = match self.retired_twin(examination, loaded, &extent).filter(|_| attempt == 1) {
                Some(start) => start,
                None => place(process, mappings, loaded, &extent)?,
            };
            let mut linked = unplaced.link(start.in_file(loaded.0.bias)).map_err(failure)?;
            for edit in linked.patch.edits.iter_mut().filter(|edit| edit.stage == Stage::Data) {
                edit.old = process.read(ProcessAddress::of(edit.address, loaded.0.bias), edit.new.len())?.into();
            }
            match apply(process, linked, is_kept) {
                Err(error) if error.kind() == ErrorKind::Changed && attempt < MOST_ATTEMPTS => {}
                outcome => return outcome,
            }
        }
        unreachable!("the last attempt returns")
    }

    /// An earlier patch that had to stay, and that looks like this one. The agent checks that it is.
    fn retired_twin(
        &self,
        examination: &Examination,
        loaded: &LoadedComponent,
        extent: &Extent,
    ) -> Option<ProcessAddress> {
        let is_twin = |patch: &Patch| patch.bias == loaded.0.bias && patch.note == self.note;
        let mut retired = examination.patches.iter().filter(|(region, _)| region.state == State::Retired);
        let twin = retired.find(|(region, patch)| region.size == extent.size() && patch.as_ref().is_some_and(is_twin));
        twin.map(|(region, _)| region.start)
    }
}

/// Applies all, or else none.
pub(crate) fn install(examination: &Examination, prepared: &[Prepared], is_kept: bool) -> Result<Vec<Installed>> {
    let (mut installed, mut mappings) = (Vec::new(), examination.mappings.clone());
    for (component, hook) in prepared.iter().filter_map(|component| Some((component, component.hook?))) {
        match component.install(hook, examination, &mut mappings, is_kept) {
            Ok(patch) => installed.push(patch),
            Err(error) => {
                installed.iter().rev().for_each(|patch: &Installed| _ = patch.revert());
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
        extent.record + if process.opened().is_aarch64 { extent.data } else { 0 },
    );
    let start = start.map_err(|error| Error::of_injector(error).during(format_args!("cannot patch {process}")))?;
    let taken = Mapping { start, end: start + size, name: Vec::new(), ..loaded.0.first.clone() };
    mappings.insert(mappings.partition_point(|mapping| mapping.start < start), taken);
    Ok(start)
}

fn apply(
    process: &Process,
    LivePatch { patch, code, contents, entries }: LivePatch,
    is_kept: bool,
) -> Result<Installed> {
    let in_process = |address| ProcessAddress::of(address, patch.bias);
    let contents = contents.into_iter().map(|(address, bytes)| (in_process(address), bytes.into())).collect();
    let image = Image { record: patch.encode().into(), code: code.into(), contents };
    let pause = process.ask("attach to", Apply { process: process.id(), image, is_kept })?;
    let id = PatchId { process: process.id(), start: in_process(patch.start) };
    let entries = entries.into_iter().map(|(id, address)| (id, in_process(address))).collect();
    Ok(Installed { process: process.clone(), id, entries, pause, patch })
}

impl Installed {
    pub fn revert(&self) -> Result<Reverted> {
        self.process.ask("restore", Revert(self.id))
    }
}

fn provides(component: &LoadedComponent, import: &AddedImport) -> bool {
    let wanted = Path::new(&*import.library).file_name().unwrap_or_default().to_string_lossy();
    // The name that is asked for is often a link to one with a longer version.
    component
        .name()
        .strip_prefix(&*wanted)
        .is_some_and(|rest| wanted.is_empty() || rest.is_empty() || rest.starts_with('.'))
}

/// Loads the import's library if need be.
fn find_import(process: &Process, import: &AddedImport) -> Result<ProcessAddress> {
    let loaded: Vec<_> = process.components()?.into_iter().filter(|component| provides(component, import)).collect();
    if loaded.is_empty() {
        let handle = process.load_library(&import.library)?;
        return process
            .with_text(&import.name, |name| process.call(process.export("dlsym")?, &[handle, name.0]))
            .and_then(|address| {
                let missing = || Error::not_found(format!("{} does not export {}", import.library, import.name));
                Some(ProcessAddress(address)).filter(|address| address.0 != 0).ok_or_else(missing)
            });
    }
    process.export_among(&loaded, &import.name)
}

impl Process {
    /// Has the process's own `dlopen` load a library, and gives the handle. The path is one of the process's machine.
    fn load_library(&self, path: &str) -> Result<u64> {
        let handle =
            self.with_text(path, |path| self.call(self.export("dlopen")?, &[path.0, libc::RTLD_NOW as u64]))?;
        if handle == 0 {
            let message = format!("{self} cannot load {path}: it and what it needs must be readable by that process");
            return Err(Error::not_found(message));
        }
        Ok(handle)
    }

    fn with_text<T>(&self, text: &str, work: impl FnOnce(ProcessAddress) -> Result<T>) -> Result<T> {
        let pages = self.allocate(text.len() as u64 + 1, Protection::Read)?;
        let outcome = self.write(pages.address(), text.as_bytes()).and_then(|()| work(pages.address()));
        self.free(pages).and(outcome)
    }
}
