//! Turning what tools asked for into IR that a writer can take.

use std::path::PathBuf;

use regraft_ir::{Change, Component, OperatingSystem, Origin, ProcedureId};
use regraft_reader::{DynamicTables, Input};
use regraft_writer::{CounterStore, Loggers};
use rustc_hash::FxHashSet;

use super::carry::{Payload, ProbeFile};
use super::libraries::Importer;
use super::{ComponentState, ProgramState, Setup, count, probes};
use crate::error::{Result, bail};
use crate::text::numbers::quantity;

/// A component that is ready to be written.
pub(crate) struct Finished {
    /// Its place in the program.
    pub index: usize,
    pub input: Input,
    /// The original procedures that were to be changed. Those that were skipped have an obstacle.
    pub procedures: Vec<ProcedureId>,
    /// A few words for the summary.
    pub remark: Option<String>,
    /// The libraries of probes, which a rewritten file needs beside it.
    pub libraries: Vec<PathBuf>,
}

/// Gives the component with this index the memory for its results: it sets `component.changes.counters`, and adds the log.
pub(crate) type AddStore<'a> = &'a mut dyn FnMut(usize, &mut Component, CounterStore) -> Option<Loggers>;

impl ProgramState {
    /// Every component that has been read, changed or not.
    pub fn finish(self, add_store: AddStore<'_>) -> Result<Vec<Finished>> {
        let states = Vec::from_iter(self.ir.into_read().map(|state| state.into_inner()));
        let copy = self.setup.preferences.borrow().probes.clone();
        let has_routines = states.iter().any(|state| !state.requests.routines().is_empty());
        let file = has_routines.then(|| ProbeFile::read(copy.as_deref())).transpose()?;
        let finish = |state: ComponentState| {
            let routines = state.requests.routines();
            let payload = match file.as_ref().filter(|_| !routines.is_empty()) {
                Some(file) => Some(Payload::new(file, routines)?.made_for(&state.input.component)?),
                None => None,
            };
            finish(state, payload.as_ref(), &self.setup, add_store)
        };
        states.into_iter().map(finish).collect()
    }
}

fn finish(
    mut state: ComponentState,
    payload: Option<&Payload<'_>>,
    setup: &Setup,
    add_store: AddStore<'_>,
) -> Result<Finished> {
    state.check_architectures()?;
    state.add_thunks(setup)?;
    state.check_room(setup);
    while probes::skip_unprobeable(&mut state) {
        (setup.skip_unpatchable)(&mut state.input);
    }
    let block_counts = count::add_counters(&mut state, setup);
    for &id in state.required.intersection(&state.touched) {
        let procedure = state.procedure(id);
        if let Some(obstacle) = procedure.obstacle.as_ref().filter(|_| procedure.change == Change::None) {
            return Err(state.unmovable(id, obstacle));
        }
    }

    let remark = match &block_counts {
        Some(store) => Some(format!("with {}", quantity(store.counters as usize, "counter"))),
        None => state.requests.remark(),
    };
    let component = &state.input.component;
    // Probes need a store even without results in two cases. Under a seccomp filter they rely on its start-up code.
    // And under a filter or on Windows, a panic cannot be printed, so it is recorded for the report.
    state.requests.needs_store = payload.is_some_and(|payload| match component.os {
        OperatingSystem::Linux => !setup.is_live() && component.process_traits.filters_system_calls,
        OperatingSystem::Windows => payload.may_panic(),
    });
    let store = block_counts.or_else(|| probes::store(&state, setup, payload));
    if let Some(store) = store.as_ref().filter(|store| store.log_size != 0 || !setup.is_running) {
        add_traits_of_libraries(&mut state.input);
        let component = &state.input.component;
        if store.log_size != 0 && component.process_traits.stops_clock {
            let cause = "it may forbid itself the processor's clock, as seccomp's strict mode does; `count` needs none";
            bail!(Unmovable, "cannot record events in {}: {cause}", component.path.display());
        }
    }
    let loggers = store.and_then(|store| add_store(state.index, &mut state.input.component, store));
    probes::install_callees(&mut state, payload, loggers, setup)?;
    probes::insert_all(&mut state);
    let procedures =
        state.touched.iter().copied().filter(|&id| state.procedure(id).origin == Origin::Original).collect();
    Ok(Finished { index: state.index, input: state.input, procedures, remark, libraries: state.requests.libraries })
}

/// A program may leave its sandbox to a library, and the added code must suit that too.
fn add_traits_of_libraries(Input { component, bytes, .. }: &mut Input) {
    if let Some(tables) = DynamicTables::parse(bytes) {
        let importer = Importer { path: &component.path, tables };
        importer.add_traits(&importer, &mut FxHashSet::default(), &mut component.process_traits);
    }
}
