//! Turning what tools asked for into IR that a writer can take.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use regraft_ir::{Change, Component, Origin, ProcedureId};
use regraft_reader::{DynamicTables, Input};
use regraft_writer::{CounterStore, Loggers};

use super::libraries::Importer;
use crate::api::instrument;
use crate::api::instrument::{Wishes, callees};
use crate::api::{Program, Setup, Unit};
use crate::engine::carry::{Cargo, Donor};
use crate::text::numbers::quantity;
use crate::{Error, ErrorKind, Result};

/// A component that is ready to be written.
pub(crate) struct Finished {
    /// Its place among the program's members.
    pub index: usize,
    pub input: Input,
    /// The original procedures that were to be changed. Those that were skipped have an obstacle.
    pub procedures: Vec<ProcedureId>,
    /// A few words for the summary.
    pub remark: Option<String>,
    /// The libraries of probes, which a rewritten file needs beside it.
    pub libraries: BTreeSet<PathBuf>,
}

/// Gives the member with this index the memory for its results: it sets `component.changes.counters`, and adds the log.
pub(crate) type AddStore<'a> = &'a mut dyn FnMut(usize, &mut Component, CounterStore) -> Option<Loggers>;

impl Program {
    /// Every component that has been read, changed or not.
    pub(crate) fn finish(self, add_store: AddStore<'_>) -> Result<Vec<Finished>> {
        self.plan_block_counts()?;
        let units =
            self.members.into_iter().enumerate().filter_map(|(index, member)| Some((index, member.into_unit()?)));
        let (units, wishes) = (Vec::from_iter(units), self.wishes.into_inner());
        let has_routines = units.iter().any(|(_, unit)| !callees::routines(unit).is_empty());
        let donor = has_routines.then(|| Donor::read(wishes.probes.as_deref())).transpose()?;
        let finish = |(index, unit)| {
            let cargo = cargo(&unit, donor.as_ref())?;
            finish(index, unit, cargo.as_ref(), (&self.setup, &wishes), add_store)
        };
        units.into_iter().map(finish).collect()
    }
}

fn cargo<'d>(unit: &Unit, donor: Option<&'d Donor>) -> Result<Option<Cargo<'d>>> {
    let (routines, component) = (callees::routines(unit), &unit.input.component);
    let Some(donor) = donor.filter(|_| !routines.is_empty()) else { return Ok(None) };
    Cargo::new(donor, routines)?.made_for(component).map(Some)
}

fn finish(
    index: usize,
    mut unit: Unit,
    cargo: Option<&Cargo<'_>>,
    (setup, wishes): (&Setup, &Wishes),
    add_store: AddStore<'_>,
) -> Result<Finished> {
    crate::api::translate::check_architectures(&unit)?;
    unit.add_thunks(setup)?;
    unit.settle(setup);
    while instrument::leave_unprobeable(&mut unit) {
        (setup.settle)(&mut unit.input);
    }
    let block_counts = crate::engine::count::add_counters(&mut unit, setup, wishes);
    for &id in unit.required.intersection(&unit.touched) {
        let procedure = unit.procedure(id);
        if let Some(obstacle) = procedure.obstacle.as_ref().filter(|_| procedure.change == Change::None) {
            return Err(unit.unmovable(id, obstacle));
        }
    }

    let remark = match &block_counts {
        Some(store) => Some(format!("with {}", quantity(store.counters as usize, "counter"))),
        None => unit.requests.remark(),
    };
    // Under a filter, probes need what the store's start-up code finds, and only the report can name a panic.
    unit.requests.needs_store =
        cargo.is_some() && setup.process.is_none() && unit.input.component.process_traits.filters_system_calls;
    let store = block_counts.or_else(|| instrument::store(&unit, setup, wishes, cargo));
    if let Some(store) = store.as_ref().filter(|store| store.log_size != 0 || !setup.is_running) {
        add_habits_of_libraries(&mut unit.input);
        let component = &unit.input.component;
        if store.log_size != 0 && component.process_traits.stops_clock {
            let cause = "it may forbid itself the processor's clock, as seccomp's strict mode does; `count` needs none";
            let message = format!("cannot record events in {}: {cause}", component.path.display());
            return Err(Error::new(ErrorKind::Unmovable, message));
        }
    }
    let loggers = store.and_then(|store| add_store(index, &mut unit.input.component, store));
    let statics = unit.requests.statics(cargo).unwrap_or_default();
    let process = setup.process.as_ref().map(|examination| &examination.process);
    let callees = callees::install(&mut unit, cargo, (&statics, loggers), (process, wishes))?;
    instrument::apply(&mut unit, &callees);
    let procedures = unit.touched.iter().copied().filter(|&id| unit.procedure(id).origin == Origin::Original).collect();
    Ok(Finished { index, input: unit.input, procedures, remark, libraries: unit.requests.libraries })
}

/// A program may leave its sandbox to a library, and the added code must suit that too.
fn add_habits_of_libraries(Input { component, bytes, .. }: &mut Input) {
    if let Some(tables) = DynamicTables::parse(bytes) {
        let importer = Importer { path: &component.path, tables };
        importer.add_habits(&importer, &mut HashSet::new(), &mut component.process_traits);
    }
}
