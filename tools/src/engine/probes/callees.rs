//! Giving a component the procedures that its probes call.

use regraft_ir::{OperatingSystem, Procedure, Target};
use regraft_writer::{Loggers, glue};

use super::{Callee, ReplacementStub};
use crate::engine::carry::{Environment, Installer, Payload};
use crate::engine::{ComponentState, LiveProcess, Setup};
use crate::error::{Result, bail};
use crate::in_target::system::{CAPABILITIES_2, HAS_THREAD_POINTER, IS_WINDOWS, MAY_FILTER_CALLS};

/// The tool's settings, with those by which the probes' own code avoids system calls.
fn settings(state: &ComponentState, setup: &Setup, is_carrying: bool) -> Result<Vec<(&'static str, u64)>> {
    let component = &state.input.component;
    let tables = regraft_reader::DynamicTables::parse(&state.input.bytes);
    // A loader gives the first thread its pointer before it runs any code of a file that needs libraries.
    let has_loader = tables.is_some_and(|tables| tables.needed_libraries().next().is_some());
    let is_windows = match component.os {
        OperatingSystem::Linux => false,
        OperatingSystem::Windows => true,
    };
    let own = [
        (IS_WINDOWS, is_windows),
        (HAS_THREAD_POINTER, has_loader),
        (MAY_FILTER_CALLS, component.process_traits.filters_system_calls),
    ];
    let own = own.map(|(setting, value)| (setting.name, u64::from(value)));
    // A rewritten file finds the capabilities when it starts.
    let process = setup.process.as_deref().filter(|_| is_carrying && !has_loader);
    let capabilities = process.map(LiveProcess::capabilities_2).transpose()?;
    let own = own.into_iter().chain(capabilities.map(|value| (CAPABILITIES_2.name, value)));
    Ok(setup.preferences.borrow().settings.clone().into_iter().chain(own).collect())
}

pub fn install_callees(
    state: &mut ComponentState,
    payload: Option<&Payload<'_>>,
    loggers: Option<Loggers>,
    setup: &Setup,
) -> Result<()> {
    let statics = state.requests.statics(payload).unwrap_or_default();
    let environment = &Environment { statics, loggers, settings: settings(state, setup, payload.is_some())? };
    let (component, requests) = (&mut state.input.component, &mut state.requests);
    if loggers.is_none() && (requests.has_events() || payload.is_some_and(Payload::emits)) {
        bail!(Probe, "{} cannot record events: Windows files have no event log", component.path.display());
    }
    requests.bindings.fill(component, environment);
    let installer = payload.map(|payload| Installer::new(component, payload, environment));
    let installer = || installer.as_ref().expect("routines come with their payload");
    for &ReplacementStub { routine, stub, original } in &requests.replacements {
        installer().replacement(component, routine, stub, original);
    }
    for (callee, id) in &mut requests.callees {
        let loggers = || loggers.expect("that was checked");
        let installed = match *callee {
            Callee::Event => loggers().without_words,
            Callee::EventWithWords => loggers().with_words,
            Callee::Carried(routine) => installer().probe(component, routine),
            Callee::Library(slot) => {
                let (body, clobbers) = glue::library_probe(component.architecture, Target::Data(slot, 0));
                let procedure = component.procedures.push(Procedure::added("regraft_library_probe", body));
                regraft_ir::Callee { procedure: glue::at_full_width(component, procedure), clobbers, takes_list: true }
            }
        };
        *id = Some(component.changes.callees.push(installed));
    }
    Ok(())
}
