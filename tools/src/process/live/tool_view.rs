//! A process as the engine sees it, while a tool works on its program.

use std::any::Any;
use std::rc::Rc;

use regraft_injector::ProcessAddress;
use regraft_reader::{FileBytes, Input};

use super::Examination;
use crate::api::Program;
use crate::engine::{LiveProcess, Setup, WORD};
use crate::error::Result;

impl LiveProcess for Examination {
    fn file(&self, component: usize) -> Result<FileBytes> {
        self.process.file_of(&self.components[component])
    }

    fn bias(&self, component: usize) -> u64 {
        self.components[component].0.bias
    }

    fn component_at(&self, address: ProcessAddress) -> Option<usize> {
        self.components.iter().position(|it| (it.base()..it.0.end).contains(&address))
    }

    fn read_word(&self, address: ProcessAddress) -> Result<u64> {
        Ok(u64::from_le_bytes(self.process.read(address, WORD)?.first_chunk().copied().unwrap_or_default()))
    }

    fn export(&self, name: &str) -> Result<ProcessAddress> {
        self.process.export(name)
    }

    fn resolve(&self, resolver: ProcessAddress) -> Result<ProcessAddress> {
        self.process.resolve(resolver)
    }

    fn capabilities_2(&self) -> Result<u64> {
        Ok(super::event_log::surroundings(&self.process)?.capabilities_2)
    }
}

impl Examination {
    /// The one that a program was read from, unless that is a program of files.
    pub fn of_program(program: &Program) -> Option<Rc<Self>> {
        (program.setup().process.clone()? as Rc<dyn Any>).downcast().ok()
    }
}

impl Setup {
    pub fn for_process(self, examination: &Rc<Examination>, is_running: bool) -> Self {
        fn without_loader<const MAY_REDIRECT: bool>(input: &mut Input) {
            regraft_writer::spare_throwing_faults(&mut input.component, MAY_REDIRECT);
            regraft_writer::skip_unpatchable_live(&mut input.component);
        }
        let skip_unpatchable: fn(&mut Input) = match examination.has_helpful_loader() {
            true => |input| regraft_writer::skip_unpatchable_live(&mut input.component),
            false if examination.is_program_unpatched() => without_loader::<true>,
            false => without_loader::<false>,
        };
        Self { skip_unpatchable, process: Some(examination.clone()), is_running, ..self }
    }
}
