//! Importing probes from a library, and the link through which they reach a component's store.

use std::collections::BTreeMap;
use std::env;
use std::mem::offset_of;
use std::path::Path;

use regraft_ir::{Builder, Contents, DataId, OperatingSystem, Operation, Procedure, Target};
use regraft_writer::Loggers;

use super::requests::Callee;
use super::source::Source;
use crate::engine::carry::{Donor, place_in_store};
use crate::in_target::descriptor::{NOTICE, SETTING, SHARED};
use crate::in_target::library::{self, Binding, key};
use crate::store::results::description::StaticRecord;
use crate::{Component, Data, Error, ErrorKind, Result};

/// What a component's libraries need of it.
#[derive(Default)]
pub struct Link {
    /// It gets its contents once the store has been laid out.
    table: Option<DataId>,
    /// The kind and the size of each of their statics, by name.
    statics: BTreeMap<String, (u64, u64)>,
    pub emits: bool,
}

impl Link {
    pub fn needs_store(&self) -> bool {
        self.emits || self.statics.values().any(|&(kind, _)| kind == SHARED)
    }

    /// Adds the statics that no carried probe has, to a store whose first `used` bytes are taken.
    pub fn add_statics(&self, records: &mut Vec<StaticRecord>, used: u64) {
        for (name, &(kind, size)) in &self.statics {
            if [SHARED, NOTICE].contains(&kind) && records.iter().all(|record| record.name != *name) {
                let used = records.last().map_or(used, |last| last.offset + last.size);
                records.push(StaticRecord { name: name.clone(), offset: place_in_store(used), size });
            }
        }
    }

    pub fn fill(
        &self,
        component: &mut regraft_ir::Component,
        (records, loggers): (&[StaticRecord], Option<Loggers>),
        settings: &BTreeMap<&str, u64>,
    ) {
        let Some(table) = self.table else { return };
        let (mut bytes, mut pointers) = (vec![0; size_of::<library::Link>()], Vec::new());
        if let Some(loggers) = loggers.filter(|_| self.emits) {
            let mut code = Builder::new(component.architecture);
            code.emit(Operation::BranchTarget, None);
            code.emit(Operation::Jump, Some(Target::Procedure(loggers.with_words.procedure, 0)));
            let logger = component.procedures.push(Procedure::added("regraft_library_event", code.finish()));
            pointers.push((offset_of!(library::Link, logger) as u32, Target::Procedure(logger, 0)));
        }
        let mut count = 0u64;
        for (name, &(kind, size)) in &self.statics {
            let record = records.iter().find(|record| record.name == *name && record.size == size);
            let word = match record.zip(component.changes.counters.map(|counters| counters.first)) {
                _ if kind == SETTING => settings.get(&**name).copied().unwrap_or(0),
                Some((record, (store, first))) => {
                    let place = bytes.len() + offset_of!(Binding, word);
                    pointers.push((place as u32, Target::Data(store, first + record.offset as i32)));
                    0
                }
                None => continue,
            };
            bytes.extend([key(name.as_bytes(), size), word].map(u64::to_le_bytes).as_flattened());
            count += 1;
        }
        bytes[offset_of!(library::Link, bindings)..][..8].copy_from_slice(&count.to_le_bytes());
        component.data[table].contents = Contents::Variable { bytes, pointers };
    }
}

impl<'p> Component<'p> {
    /// What to call for a probe in a library, and the value that goes before the probe's own.
    pub(super) fn import_probe(self, file_name: &str, symbol: &str) -> Result<(Callee, Source<'p>)> {
        let tool = self.program.wishes.borrow().probes.clone().map_or_else(env::current_exe, std::path::absolute)?;
        let path = tool.with_file_name(file_name);
        // A process loads it from where it is. A file gets a copy beside it.
        let library =
            if self.program.setup.is_live { path.to_string_lossy() } else { format!("$ORIGIN/{file_name}").into() };
        let slot_of = |symbol: &str| match self.add_unversioned_import(&library, symbol).slot() {
            Target::Data(slot, _) => slot,
            _ => unreachable!("the import is added"),
        };
        let (slot, is_first) = (slot_of(symbol), !self.unit().requests.libraries.contains(&path));
        if !self.unit().requests.callees.contains(&Callee::Library(slot)) {
            let donor = self.read_library(&path, symbol)?;
            let requests = &mut self.unit_mut().requests;
            requests.link.statics.extend(donor.statics.iter().map(|it| (it.name.clone(), (it.kind, it.size))));
            requests.link.emits |= donor.may_emit();
            requests.libraries.insert(path.clone());
        }
        let table = self.unit().requests.link.table;
        let id = table.unwrap_or_else(|| self.add_data("regraft_link", &[]).id);
        self.unit_mut().requests.link.table = Some(id);
        let link = || Source::Data(Data { component: self, id });
        if let Some(start) = self.start().filter(|_| is_first) {
            start.add_call(Callee::Library(slot_of(&format!("{symbol}_bind"))), vec![link()], None)?;
        }
        Ok((Callee::Library(slot), link()))
    }

    fn read_library(self, path: &Path, symbol: &str) -> Result<Donor> {
        let refused =
            |why| Err(Error::new(ErrorKind::Probe, format!("cannot use the probes in {}: {why}", path.display())));
        if self.unit().input.component.os == OperatingSystem::Windows {
            return refused("a Windows file cannot import them".to_owned());
        }
        if !path.exists() {
            return refused("there is no such file; build the probes' crate as a cdylib".to_owned());
        }
        let donor = Donor::read(Some(path))?;
        let library = &donor.component;
        if (library.architecture, library.os) != (self.ir_architecture(), OperatingSystem::Linux) {
            return refused(format!(
                "it is for {} Linux; name a cross-built copy of the tool with --probes",
                library.architecture
            ));
        }
        if library.exports.iter().all(|export| &*export.name != symbol) {
            return refused("it was built from other sources".to_owned());
        }
        Ok(donor)
    }
}
