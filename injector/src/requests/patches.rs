//! Patches. Each request is a whole transaction.

use std::collections::HashMap;
use std::time::Duration;

use regraft_ir::stored::patch::Patch;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Request, Sink, Streaming};
use crate::agent::Agent;
use crate::component::{self, Loaded};
use crate::error::{ErrorKind, Result};
use crate::memory::Memory;
use crate::patch::{self, FamilyId, Pages, Shared, Unwinder};
pub use crate::patch::{Image, Region, Reverted, State};
use crate::process::{Process, ProcessId};
use crate::trace::{Threads, on_own_thread, permission};
use crate::{Mapping, ProcessAddress};

/// All that making a patch needs to know of a process, besides its files.
#[derive(Serialize, Deserialize)]
pub struct Examine {
    pub process: ProcessId,
}

#[derive(Serialize, Deserialize)]
pub struct Examined {
    pub mappings: Vec<Mapping>,
    pub components: Vec<Loaded>,
    /// Each with its record, once that is whole.
    pub patches: Vec<(Region, Option<ByteBuf>)>,
    /// The digests of the pieces of code that may differ from their files.
    pub changed_code: Vec<(ProcessAddress, u64)>,
    /// Why a patch could not be applied now.
    pub other_tracer: Option<crate::Error>,
}

impl Request for Examine {
    type Reply = Examined;

    fn perform(self, _: &mut Agent) -> Result<Examined> {
        let process = Process::find(self.process)?;
        let (memory, mappings) = (process.memory()?, process.mappings()?);
        let with_record = |region: Region| {
            let record = (region.state != State::Preparing).then(|| region.record(&memory)).transpose()?;
            Ok((region, record.map(ByteBuf::from)))
        };
        Ok(Examined {
            components: component::all(&process, &memory, &mappings)?,
            patches: Region::all(&memory, &mappings)?.into_iter().map(with_record).collect::<Result<_>>()?,
            changed_code: patch::changed_code(&process, &memory, &mappings),
            other_tracer: permission::other_tracer(process.thread),
            mappings,
        })
    }
}

/// A patch in a process, by where its region starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PatchId {
    pub process: ProcessId,
    pub start: ProcessAddress,
}

/// The pages that patches share with this agent. They outlive their processes, and a process that runs the same
/// program again may have the same place again.
#[derive(Default)]
pub(super) struct Stores(HashMap<PatchId, Vec<Shared>>);

impl Stores {
    pub fn add(&mut self, patch: PatchId, shared: Option<Shared>) {
        shared.into_iter().for_each(|shared| self.0.entry(patch).or_default().push(shared));
        super::families::make_room_for(self.0.values().map(Vec::len).sum());
    }

    pub fn of(&self, patch: &PatchId) -> impl Iterator<Item = &Shared> + use<'_> {
        self.0.get(patch).into_iter().flatten()
    }
}

/// The patches that were applied outside any family, and are taken out if the client is lost. The oldest is first.
#[derive(Default)]
struct Patches {
    owned: Vec<(PatchId, bool)>,
}

impl Drop for Patches {
    fn drop(&mut self) {
        for &(id, overrides_seccomp) in self.owned.iter().rev() {
            _ = on_own_thread(|| {
                let mut threads = Threads::none(Process::find(id.process)?);
                threads.overrides_seccomp = overrides_seccomp;
                take_out(&mut threads, id.start, None)
            });
        }
    }
}

/// Gives how long the process was stopped. [`ApplyInFamily`](super::ApplyInFamily) also looks after its children.
#[derive(Serialize, Deserialize)]
pub struct Apply {
    pub process: ProcessId,
    pub image: Image,
    /// It stays when the agent ends.
    pub is_kept: bool,
}

impl Request for Apply {
    type Reply = Duration;

    fn perform(self, agent: &mut Agent) -> Result<Duration> {
        let Self { process, image, is_kept } = self;
        let family = FamilyId::new(process);
        let applied = agent.with_threads(process, move |threads| patch::apply(threads, &image, family))?;
        let (id, overrides_seccomp) = (PatchId { process, start: applied.start }, agent.overrides_seccomp);
        agent.state::<Patches>().owned.extend((!is_kept).then_some((id, overrides_seccomp)));
        agent.state::<Stores>().add(id, applied.shared);
        Ok(applied.pause)
    }
}

/// Tells the unwinder of the patches that went in before the C library was loaded. The process must be suspended.
#[derive(Serialize, Deserialize)]
pub struct TellUnwinder {
    pub process: ProcessId,
}

impl Request for TellUnwinder {
    type Reply = ();

    fn perform(self, _: &mut Agent) -> Result<()> {
        let process = Process::find(self.process)?;
        let (memory, mappings) = (process.memory()?, process.mappings()?);
        let regions = Region::all(&memory, &mappings)?;
        let Some(unwinder) = Unwinder::find(&memory, &mappings, regions.clone()) else { return Ok(()) };
        regions
            .iter()
            .filter(|region| region.state == State::Applied)
            .try_for_each(|region| unwinder.add(&memory, region))
    }
}

/// Leaves a patch in when the agent ends.
#[derive(Serialize, Deserialize)]
pub struct Keep(pub PatchId);

impl Request for Keep {
    type Reply = ();

    fn perform(self, agent: &mut Agent) -> Result<()> {
        agent.state::<Patches>().owned.retain(|&(id, _)| id != self.0);
        Ok(())
    }
}

/// It is no error if the patch is gone, with its process or without.
#[derive(Serialize, Deserialize)]
pub struct Revert(pub PatchId);

impl Request for Revert {
    type Reply = Reverted;

    fn perform(self, agent: &mut Agent) -> Result<Reverted> {
        let id = self.0;
        let needs_shared = agent.state::<Stores>().0.get(&id).is_none_or(Vec::is_empty);
        let work = move |threads: &mut Threads| {
            let mut rescued = None;
            Ok((take_out(threads, id.start, needs_shared.then_some(&mut rescued)), rescued))
        };
        let (outcome, rescued) = agent.with_threads(id.process, work).unwrap_or_else(|error| (Err(error), None));
        agent.state::<Stores>().add(id, rescued);
        let reverted = outcome
            .or_else(|error| if error.kind == ErrorKind::Gone { Ok(Reverted::default()) } else { Err(error) })?;
        Keep(id).perform(agent).map(|()| reverted)
    }
}

/// `rescued` gets the shared pages, even if a later step fails.
fn take_out(threads: &mut Threads, start: ProcessAddress, rescued: Option<&mut Option<Shared>>) -> Result<Reverted> {
    let process = threads.process;
    let regions = Region::all(&process.memory()?, &process.mappings()?)?;
    let Some(region) = regions.into_iter().find(|region| region.start == start) else { return Ok(Reverted::default()) };
    let rescue = |memory: &Memory, patch: &Patch| {
        if let Some(rescued) = rescued.filter(|_| !patch.shared.is_empty()) {
            let (start, size) = (ProcessAddress::of(patch.shared.start, patch.bias), patch.shared.size());
            *rescued =
                Some(Shared::open(&process, start, size).map_or_else(|| Shared::drain(memory, start, size), Ok)?);
        }
        Ok(Pages::MayGo)
    };
    patch::revert(threads, region, rescue).map(|undone| Reverted { remains: undone.remains, pause: undone.pause })
}

/// Streams what a patch's shared pages hold, in pieces that start with their offset as a little-endian word. An empty
/// piece ends each set of pages.
#[derive(Serialize, Deserialize)]
pub struct ReadShared {
    pub patch: PatchId,
    /// Zeroes and forgets them afterwards.
    pub is_final: bool,
}

impl Streaming for ReadShared {
    type Reply = ();

    fn stream(self, agent: &mut Agent, sink: Sink<'_>) -> Result<()> {
        let all = &mut agent.state::<Stores>().0;
        for shared in all.get(&self.patch).into_iter().flatten() {
            shared.read(sink).and_then(|()| sink(&[]))?;
        }
        let taken = if self.is_final { all.remove(&self.patch) } else { None };
        taken.iter().flatten().try_for_each(Shared::clear)
    }
}

/// Closes the descriptors that a killed regraft left in a process.
#[derive(Serialize, Deserialize)]
pub struct CloseStrays {
    pub process: ProcessId,
}

impl Request for CloseStrays {
    type Reply = ();

    fn perform(self, agent: &mut Agent) -> Result<()> {
        agent.with_threads(self.process, patch::close_strays)
    }
}
