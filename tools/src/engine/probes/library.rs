//! Importing probes from a library, and the binding table through which they reach a component's store.

use std::env;
use std::mem::offset_of;
use std::path::Path;

use regraft_ir::{Contents, DataId, Format, Target};

use super::{Callee, Place, Point, Source};
use crate::engine::carry::{Environment, ProbeFile, in_store};
use crate::engine::{ComponentState, Setup, redirect, sorted_entry};
use crate::error::{Result, bail};
use crate::in_target::descriptor::{SETTING, SHARED};
use crate::in_target::library::{Binding, BindingTable, key};

/// What a component's libraries need of it.
#[derive(Default)]
pub struct Bindings {
    /// It gets its contents once the store has been laid out.
    table: Option<DataId>,
    /// The kind and the size of each of their statics, sorted by name.
    pub statics: Vec<(String, (u64, u64))>,
    pub emits: bool,
}

impl Bindings {
    pub fn needs_store(&self) -> bool {
        self.emits || self.statics.iter().any(|&(_, (kind, _))| kind == SHARED)
    }

    pub fn fill(&self, component: &mut regraft_ir::Component, environment: &Environment) {
        let Some(table) = self.table else { return };
        let (mut bytes, mut pointers) = (vec![0; size_of::<BindingTable>()], Vec::new());
        if let Some(loggers) = environment.loggers.filter(|_| self.emits) {
            let logger =
                redirect::jump(component, "regraft_library_event", Target::Procedure(loggers.with_words.procedure, 0));
            let logger = component.procedures.push(logger);
            pointers.push((offset_of!(BindingTable, logger) as u32, Target::Procedure(logger, 0)));
        }
        let mut count = 0u64;
        for &(ref name, (kind, size)) in &self.statics {
            let record = environment.statics.iter().find(|record| record.name == *name && record.size == size);
            let word = match record.and_then(|record| in_store(component, record)) {
                _ if kind == SETTING => environment.setting(name).unwrap_or(0),
                Some(value) => {
                    pointers.push(((bytes.len() + offset_of!(Binding, word)) as u32, value));
                    0
                }
                None => continue,
            };
            bytes.extend([key(name.as_bytes(), size), word].map(u64::to_le_bytes).as_flattened());
            count += 1;
        }
        bytes[offset_of!(BindingTable, bindings)..][..8].copy_from_slice(&count.to_le_bytes());
        component.data[table].contents = Contents::Variable { bytes, pointers };
    }
}

impl ComponentState {
    /// What to call for a probe in a library, and the value that goes before the probe's own.
    pub fn import_probe(&mut self, setup: &Setup, file_name: &str, symbol: &str) -> Result<(Callee, Source)> {
        let tool = setup.preferences.borrow().probes.clone().map_or_else(env::current_exe, std::path::absolute)?;
        let path = tool.with_file_name(file_name);
        // A process loads it from where it is. A file gets a copy beside it.
        let library = if setup.is_live() { path.to_string_lossy() } else { format!("$ORIGIN/{file_name}").into() };
        let callee = Callee::Library(self.import_slot(&library, symbol));
        let is_first = !self.requests.libraries.contains(&path);
        if !self.requests.has_callee(callee) {
            let (file, bindings) = (self.read_library(&path, symbol)?, &mut self.requests.bindings);
            for it in &file.statics {
                *sorted_entry(&mut bindings.statics, it.name.clone(), (0, 0)) = (it.kind, it.size);
            }
            bindings.emits |= file.may_emit();
            self.requests.libraries.extend(is_first.then_some(path.clone()));
        }
        let table = self.requests.bindings.table.unwrap_or_else(|| {
            self.add_data("regraft_link", Contents::Variable { bytes: Vec::new(), pointers: Vec::new() })
        });
        self.requests.bindings.table = Some(table);
        let table = Source::Address(Target::Data(table, 0));
        if is_first
            && !setup.is_running
            && let Some(address) = self.first_code()
            && let Some(start) = self.procedure_at(address).filter(|&id| self.procedure(id).obstacle.is_none())
        {
            let bind = Callee::Library(self.import_slot(&library, &format!("{symbol}_bind")));
            self.add_call(&Point::new(start, Some(address), Place::Entry), bind, vec![table.clone()], None)?;
        }
        Ok((callee, table))
    }

    fn read_library(&self, path: &Path, symbol: &str) -> Result<ProbeFile> {
        let refused = |why: &str| bail!(Probe, "cannot use the probes in {}: {why}", path.display());
        let own = &self.input.component;
        match own.format {
            Format::Elf => {}
            Format::Pe => return refused("a Windows file cannot import them"),
        }
        if !path.exists() {
            return refused("there is no such file; build the probes' crate as a cdylib");
        }
        let file = ProbeFile::read(Some(path))?;
        let library = &file.component;
        if (library.architecture, library.os) != (own.architecture, own.os) {
            let cure = "name a cross-built copy of the tool with --probes";
            return refused(&format!("it is for {} Linux; {cure}", library.architecture));
        }
        if library.exports.iter().all(|export| &*export.name != symbol) {
            return refused("it was built from other sources");
        }
        Ok(file)
    }
}
