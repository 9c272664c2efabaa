//! Block counts, as a tool asks for them.

use regraft_writer::{CounterStore, Home};

use super::{Instrumented, Start, instrument, leave_uncountable};
use crate::engine::{ComponentState, Preferences, Setup};
use crate::store::folder;

/// Puts in the counters from which block counts are derived, if the component is to have them.
pub fn add_counters(state: &mut ComponentState, setup: &Setup, preferences: &Preferences) -> Option<CounterStore> {
    let (lines, build) = (state.counted_lines.take()?, xxhash_rust::xxh3::xxh3_64(&state.input.bytes));
    let start = if setup.is_running { Start::Anywhere } else { Start::AtEntries };
    while leave_uncountable(&mut state.input.component, &state.chosen, start) {
        (setup.skip_unpatchable)(&mut state.input);
    }
    let (component, force_atomic) = (&mut state.input.component, preferences.atomic_counters);
    let Instrumented { counters, description } =
        instrument(component, &state.chosen, (&setup.tool, build), start, &lines);
    let file_name = folder::counter_file_name(&component.path, &description, force_atomic);
    Some(CounterStore {
        file_name,
        home: Home::Folder(setup.folder.clone()),
        counters,
        description,
        force_atomic,
        log_size: 0,
    })
}
