//! Turning what tools asked for into IR that a writer can take.

use regraft_ir::{Change, Component, Origin, ProcedureId};
use regraft_reader::Input;
use regraft_writer::{CounterStore, Loggers};

use super::{Program, Setup, Unit};
use crate::instrument::Wishes;
use crate::view::numbers::quantity;
use crate::{Result, instrument};

/// A component that is ready to be written.
pub(crate) struct Finished {
    /// Its place among the program's members.
    pub index: usize,
    pub input: Input,
    /// The original procedures that were to be changed. Those that were skipped have an obstacle.
    pub procedures: Vec<ProcedureId>,
    /// A few words for the summary.
    pub remark: Option<String>,
}

/// Gives the member with this index the memory for its results: it sets `component.counters`, and adds the log.
pub(crate) type AddStore<'a> = &'a mut dyn FnMut(usize, &mut Component, CounterStore) -> Option<Loggers>;

impl Program {
    /// Every component that has been read, changed or not.
    pub(crate) fn finish(self, add_store: AddStore<'_>) -> Result<Vec<Finished>> {
        let units =
            self.members.into_iter().enumerate().filter_map(|(index, member)| Some((index, member.into_unit()?)));
        units.map(|(index, unit)| finish(index, unit, &self.setup, &self.wishes.borrow(), add_store)).collect()
    }
}

fn finish(index: usize, mut unit: Unit, setup: &Setup, wishes: &Wishes, add_store: AddStore<'_>) -> Result<Finished> {
    crate::translate::check_architectures(&unit)?;
    unit.settle(setup);
    while instrument::leave_unprobeable(&mut unit) {
        (setup.settle)(&mut unit.input);
    }
    for &id in unit.required.intersection(&unit.touched) {
        let procedure = unit.procedure(id);
        if let Some(obstacle) = procedure.obstacle.as_ref().filter(|_| procedure.change == Change::None) {
            return Err(unit.unmovable(id, obstacle));
        }
    }

    let remark = match &unit.store {
        Some(store) => Some(format!("with {}", quantity(store.counters as usize, "counter"))),
        None => unit.requests.remark(),
    };
    let store = unit.store.take().or_else(|| instrument::store(&unit, setup, wishes));
    let loggers = store.and_then(|store| add_store(index, &mut unit.input.component, store));
    instrument::apply(&mut unit, loggers);
    let procedures = unit.touched.iter().copied().filter(|&id| unit.procedure(id).origin == Origin::Original).collect();
    Ok(Finished { index, input: unit.input, procedures, remark })
}
