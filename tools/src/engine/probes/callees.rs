//! Giving a component the procedures that its probes call.

use std::collections::BTreeMap;

use regraft_ir::{Builder, CalleeId, OperatingSystem, Operation, Procedure, Register, Scalar, Target, Type};
use regraft_writer::{Loggers, glue};

use super::Wishes;
use super::requests::Callee;
use crate::api::Unit;
use crate::engine::carry::{Cargo, Installer};
use crate::in_target::Routine;
use crate::in_target::system::{CAPABILITIES_2, HAS_THREAD_POINTER, IS_WINDOWS, MAY_FILTER_CALLS};
use crate::store::results::description::StaticRecord;
use crate::{Component, Error, ErrorKind, Import, Process, Replacement, Result};

impl Component<'_> {
    /// A procedure that will call a replacement. Until then it stands for one that may do anything.
    fn add_replacement(
        self,
        Replacement { routine, floats, result_size }: Replacement,
        mut original: Target,
    ) -> Result<Target> {
        let mut unit = self.unit_mut();
        let is_windows = unit.input.component.os == OperatingSystem::Windows;
        if is_windows {
            let (name, body) = (format!("{}.original", routine.name), glue::windows::to_windows(floats, original));
            original = Target::Procedure(unit.add_procedure(&name, body), 0);
        }
        let mut code = Builder::new(unit.input.component.architecture);
        code.emit(Operation::IndirectJump(Register::general(0).into()), None);
        let mut stub = unit.add_procedure(routine.name, code.finish());
        unit.requests.replacements.push((routine, stub, original));
        if is_windows {
            let body = glue::windows::from_windows(floats, Target::Procedure(stub, 0));
            stub = unit.add_procedure(&format!("{}.windows", routine.name), body);
        }
        unit.redirections.replacements.insert(stub, result_size);
        Ok(Target::Procedure(stub, 0))
    }
}

impl crate::Procedure<'_> {
    /// Makes every call of it go to a [function in Rust](macro@crate::replacement), which can call the original.
    ///
    /// It fails if DWARF shows that the original has more parameters, or a float where the replacement has none.
    pub fn replace_with(self, replacement: Replacement) -> Result<()> {
        if self.has_other_parameters(replacement.floats) {
            let name = replacement.routine.name;
            return Err(Error::invalid(format!("{name} does not have the parameters that DWARF gives '{self:?}'")));
        }
        let original = Target::Procedure(self.detour()?.id, 0);
        self.lead_to(self.component.add_replacement(replacement, original)?)
    }

    /// `floats` says of each parameter whether it is one. A structure may stand for any number of parameters.
    fn has_other_parameters(self, floats: &[bool]) -> bool {
        let unit = self.component.unit();
        let known = unit.signatures(&self.component.program.setup.read_options).get(&self.id);
        let known = known.filter(|it| !matches!(it.result, Some(Type::Aggregate { .. } | Type::Unportable(_))));
        let scalars = known.into_iter().flat_map(|it| &it.parameters).map_while(|kind| match kind {
            Type::Scalar(scalar) => Some(matches!(scalar, Scalar::Float(_))),
            _ => None,
        });
        !floats.starts_with(&Vec::from_iter(scalars))
    }
}

impl Import<'_> {
    /// Like [`redirect`](Self::redirect), to a [function in Rust](macro@crate::replacement) that can call the import.
    pub fn replace_with(self, replacement: Replacement) -> Result<()> {
        let original = self.component.lower(self.into(), None)?;
        self.lead_to(self.component.add_replacement(replacement, original)?)
    }
}

/// The probes and replacements that must be carried into a component.
pub fn routines(unit: &Unit) -> Vec<Routine> {
    let probes = unit
        .requests
        .callees
        .iter()
        .filter_map(|callee| if let Callee::Carried(it) = callee { Some(*it) } else { None });
    probes.chain(unit.requests.replacements.iter().map(|&(routine, ..)| routine)).collect()
}

/// The tool's settings, with those by which the probes' own code avoids system calls.
fn settings(unit: &Unit, process: Option<&Process>, wishes: &Wishes) -> Result<BTreeMap<&'static str, u64>> {
    let component = &unit.input.component;
    let tables = regraft_reader::DynamicTables::parse(&unit.input.bytes);
    // A loader gives the first thread its pointer before it runs any code of a file that needs libraries.
    let has_loader = tables.is_some_and(|tables| tables.needed_libraries().next().is_some());
    let own = [
        (IS_WINDOWS, component.os == OperatingSystem::Windows),
        (HAS_THREAD_POINTER, has_loader),
        (MAY_FILTER_CALLS, component.habits.filters_system_calls),
    ];
    let own = own.map(|(setting, value)| (setting.name, u64::from(value)));
    // A rewritten file finds them when it starts.
    let capabilities = process.filter(|_| !has_loader).map(crate::process::live::capabilities_2).transpose()?;
    let own = own.into_iter().chain(capabilities.map(|value| (CAPABILITIES_2.name, value)));
    Ok(wishes.settings.iter().map(|(&name, &value)| (name, value)).chain(own).collect())
}

pub fn install(
    unit: &mut Unit,
    cargo: Option<&Cargo<'_>>,
    (statics, loggers): (&[StaticRecord], Option<Loggers>),
    (process, wishes): (Option<&Process>, &Wishes),
) -> Result<BTreeMap<Callee, CalleeId>> {
    let settings = &settings(unit, process.filter(|_| cargo.is_some()), wishes)?;
    let (component, requests) = (&mut unit.input.component, &unit.requests);
    if loggers.is_none() && (requests.has_events() || cargo.is_some_and(Cargo::emits)) {
        return Err(Error::new(
            ErrorKind::Probe,
            format!("{} cannot record events: Windows files have no event log", component.path.display()),
        ));
    }
    requests.link.fill(component, (statics, loggers), settings);
    let installer = cargo.map(|cargo| Installer::new(component, cargo, (statics, loggers), settings));
    let installer = || installer.as_ref().expect("routines come with their cargo");
    for &(routine, stub, original) in &requests.replacements {
        installer().replacement(component, routine, stub, original);
    }
    let install = |&callee: &Callee| {
        let loggers = || loggers.expect("that was checked");
        let installed = match callee {
            Callee::Event => loggers().without_words,
            Callee::EventWithWords => loggers().with_words,
            Callee::Carried(routine) => installer().probe(component, routine),
            Callee::Library(slot) => {
                let (body, clobbers) = glue::library_probe(component.architecture, Target::Data(slot, 0));
                let procedure = component.procedures.push(Procedure::added("regraft_library_probe", body));
                regraft_ir::Callee { procedure: glue::at_full_width(component, procedure), clobbers, takes_list: true }
            }
        };
        (callee, component.changes.callees.push(installed))
    };
    Ok(requests.callees.iter().map(install).collect())
}
