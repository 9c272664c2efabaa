//! Patches. Each request is a whole transaction.

use std::collections::HashMap;

use serde_bytes::ByteBuf;

use super::{Streaming, perform};
use crate::ProcessAddress;
use crate::error::{Error, ErrorKind, Result};
use crate::linux::agent::Agent;
use crate::linux::component;
use crate::linux::ending::make_room_for;
use crate::linux::patch::members::View;
use crate::linux::patch::{self, Pages, Shared, Unwinder};
use crate::linux::process::Process;
use crate::linux::trace::{Threads, permission};
use crate::requests::{
    Apply, ApplyInFamily, CloseStrays, Discard, Examine, Examined, FamilyId, Keep, KeepFamily, PatchId, ReadShared,
    Region, Revert, Reverted, Sink, State, TellUnwinder,
};

perform!(Examine, |request, _| {
    let View { process, memory, mappings } = View::of(Process::find(request.process)?)?;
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

perform!(Apply, |apply, agent| ApplyInFamily { family: FamilyId::new(apply.process), apply }.perform(agent));

perform!(TellUnwinder, |request, _| {
    let View { memory, mappings, .. } = View::of(Process::find(request.process)?)?;
    let regions = Region::all(&memory, &mappings)?;
    let Some(unwinder) = Unwinder::find(&memory, &mappings, regions.clone()) else { return Ok(()) };
    regions.iter().filter(|region| region.state == State::Applied).try_for_each(|region| unwinder.add(&memory, region))
});

perform!(Keep, |Keep(id), agent| {
    let found = Process::find(id.process).and_then(|process| patch_at(process, id.start)).unwrap_or_default();
    found.map_or(Ok(()), |(_, family)| KeepFamily(family).perform(agent))
});

perform!(Discard, |Discard(id), agent| agent.with_threads(id.process, move |threads| {
    patch_at(threads.process, id.start)?.map_or(Ok(()), |(region, _)| patch::discard(threads, region))
}));

perform!(Revert, |Revert(id), agent| {
    let needs_shared = agent.state::<SharedPages>().of(&id).next().is_none();
    let work = move |threads: &mut Threads| {
        let (process, mut rescued) = (threads.process, None);
        let (region, _) = patch_at(process, id.start)?.ok_or_else(Error::gone)?;
        let undone = patch::revert(threads, region, true, &mut |memory, patch| {
            let (start, size) = (ProcessAddress::of(patch.shared.start, patch.bias), patch.shared.size());
            let rescue = || Shared::open(&process, start, size).map_or_else(|| Shared::drain(memory, start, size), Ok);
            rescued = (needs_shared && size != 0).then(rescue).transpose()?;
            Ok(Pages::MayGo)
        });
        Ok((undone, rescued))
    };
    let (undone, rescued) = agent.with_threads(id.process, work).unwrap_or_else(|error| (Err(error), None));
    agent.state::<SharedPages>().add(id, rescued);
    match undone {
        Err(error) if error.kind == ErrorKind::Gone => Ok(Reverted::default()),
        other => other.map(|undone| Reverted { remains: undone.remains, pause: undone.pause }),
    }
});

fn patch_at(process: Process, start: ProcessAddress) -> Result<Option<(Region, FamilyId)>> {
    let found = View::of(process)?.patches()?.into_iter().find(|(region, _)| region.start == start);
    Ok(found.map(|(region, label)| (region, label.family)))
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

perform!(CloseStrays, |request, agent| agent.with_threads(request.process, patch::close_strays).map(drop));
