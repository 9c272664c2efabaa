//! Patches. Each request is a whole transaction.

use std::collections::HashMap;

use regraft_ir::stored::patch::Patch;
use serde_bytes::ByteBuf;

use super::{Streaming, perform};
use crate::ProcessAddress;
use crate::error::{ErrorKind, Result};
use crate::linux::agent::Agent;
use crate::linux::component;
use crate::linux::ending::make_room_for;
use crate::linux::memory::Memory;
use crate::linux::patch::{self, Pages, Shared, Unwinder};
use crate::linux::process::Process;
use crate::linux::trace::{Threads, on_own_thread, permission};
use crate::requests::{
    Apply, CloseStrays, Examine, Examined, FamilyId, Keep, PatchId, ReadShared, Region, Revert, Reverted, Sink, State,
    TellUnwinder,
};

perform!(Examine, |request, _| {
    let process = Process::find(request.process)?;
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
});

/// The pages that patches share with this agent. They outlive their processes, and a process that runs the same
/// program again may have the same place again.
#[derive(Default)]
pub(crate) struct SharedPages(HashMap<PatchId, Vec<Shared>>);

impl SharedPages {
    pub fn add(&mut self, patch: PatchId, shared: Option<Shared>) {
        shared.into_iter().for_each(|shared| self.0.entry(patch).or_default().push(shared));
        make_room_for(self.0.values().map(Vec::len).sum());
    }

    pub fn of(&self, patch: &PatchId) -> impl Iterator<Item = &Shared> + use<'_> {
        self.0.get(patch).into_iter().flatten()
    }
}

/// The patches that were applied outside any family, and are taken out if the client is lost. The oldest is first.
/// Each has the value that `overrides_seccomp` had when it was applied.
#[derive(Default)]
struct Patches(Vec<(PatchId, bool)>);

impl Drop for Patches {
    fn drop(&mut self) {
        for &(id, overrides_seccomp) in self.0.iter().rev() {
            _ = on_own_thread(|| {
                let mut threads = Threads::none(Process::find(id.process)?);
                threads.overrides_seccomp = overrides_seccomp;
                take_out(&mut threads, id.start, None)
            });
        }
    }
}

perform!(Apply, |request, agent| {
    let Apply { process, image, is_kept } = request;
    let family = FamilyId::new(process);
    let applied = agent.with_threads(process, move |threads| patch::apply(threads, &image, family))?;
    let (id, overrides_seccomp) = (PatchId { process, start: applied.start }, agent.overrides_seccomp);
    agent.state::<Patches>().0.extend((!is_kept).then_some((id, overrides_seccomp)));
    agent.state::<SharedPages>().add(id, applied.shared);
    Ok(applied.pause)
});

perform!(TellUnwinder, |request, _| {
    let process = Process::find(request.process)?;
    let (memory, mappings) = (process.memory()?, process.mappings()?);
    let regions = Region::all(&memory, &mappings)?;
    let Some(unwinder) = Unwinder::find(&memory, &mappings, regions.clone()) else { return Ok(()) };
    regions.iter().filter(|region| region.state == State::Applied).try_for_each(|region| unwinder.add(&memory, region))
});

perform!(Keep, |request, agent| {
    agent.state::<Patches>().0.retain(|&(id, _)| id != request.0);
    Ok(())
});

perform!(Revert, |request, agent| {
    let id = request.0;
    let needs_shared = agent.state::<SharedPages>().0.get(&id).is_none_or(Vec::is_empty);
    let work = move |threads: &mut Threads| {
        let mut rescued = None;
        Ok((take_out(threads, id.start, needs_shared.then_some(&mut rescued)), rescued))
    };
    let (outcome, rescued) = agent.with_threads(id.process, work).unwrap_or_else(|error| (Err(error), None));
    agent.state::<SharedPages>().add(id, rescued);
    let reverted =
        outcome.or_else(|error| if error.kind == ErrorKind::Gone { Ok(Reverted::default()) } else { Err(error) })?;
    Keep(id).perform(agent).map(|()| reverted)
});

/// `rescued` gets the shared pages, even if a later step fails.
fn take_out(
    threads: &mut Threads,
    start: ProcessAddress,
    mut rescued: Option<&mut Option<Shared>>,
) -> Result<Reverted> {
    let process = threads.process;
    let regions = Region::all(&process.memory()?, &process.mappings()?)?;
    let Some(region) = regions.into_iter().find(|region| region.start == start) else { return Ok(Reverted::default()) };
    let rescue = &mut |memory: &Memory, patch: &Patch| {
        if let Some(rescued) = rescued.take().filter(|_| !patch.shared.is_empty()) {
            let (start, size) = (ProcessAddress::of(patch.shared.start, patch.bias), patch.shared.size());
            *rescued =
                Some(Shared::open(&process, start, size).map_or_else(|| Shared::drain(memory, start, size), Ok)?);
        }
        Ok(Pages::MayGo)
    };
    patch::revert(threads, region, rescue).map(|undone| Reverted { remains: undone.remains, pause: undone.pause })
}

impl Streaming for ReadShared {
    fn stream(self, agent: &mut Agent, sink: Sink<'_>) -> Result<()> {
        let all = &mut agent.state::<SharedPages>().0;
        for shared in all.get(&self.patch).into_iter().flatten() {
            shared.read(sink).and_then(|()| sink(&[]))?;
        }
        let taken = if self.is_final { all.remove(&self.patch) } else { None };
        taken.iter().flatten().try_for_each(Shared::clear)
    }
}

perform!(CloseStrays, |request, agent| agent.with_threads(request.process, patch::close_strays));
