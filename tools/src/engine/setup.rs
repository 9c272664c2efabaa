//! What the engine is told about a whole program: by whoever read it, and by the tools.

use std::any::Any;
use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use regraft_injector::ProcessAddress;
use regraft_reader::{FileBytes, Input, ReadOptions};

use crate::error::Result;
use crate::store::options::Options;

/// What the engine asks of the process that a program was read from. A component is named by its index in the program.
pub(crate) trait LiveProcess: Any {
    /// A component's file, which may be on another machine or in a container.
    fn file(&self, component: usize) -> Result<FileBytes>;
    /// What the loader has added to the addresses in a component's file.
    fn bias(&self, component: usize) -> u64;
    fn component_at(&self, address: ProcessAddress) -> Option<usize>;
    fn read_word(&self, address: ProcessAddress) -> Result<u64>;
    /// What the loader binds a name to.
    fn export(&self, name: &str) -> Result<ProcessAddress>;
    /// The implementation that an ifunc's resolver chooses.
    fn resolve(&self, resolver: ProcessAddress) -> Result<ProcessAddress>;
    /// Its `AT_HWCAP2`.
    fn capabilities_2(&self) -> Result<u64>;
}

/// Where a program came from, which tool works on it, and where its results will go.
pub(crate) struct Setup {
    pub tool: String,
    pub options: Options,
    /// The data folder that a rewritten file remembers.
    pub folder: Option<PathBuf>,
    pub read_options: ReadOptions,
    /// Gives an obstacle to each procedure that is marked as moved but cannot be. It may be called many times.
    pub skip_unpatchable: fn(&mut Input),
    /// `None` for files.
    pub process: Option<Rc<dyn LiveProcess>>,
    /// Threads may be anywhere in its code when the changes go in.
    pub is_running: bool,
    pub preferences: RefCell<Preferences>,
}

impl Setup {
    pub fn is_live(&self) -> bool {
        self.process.is_some()
    }
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            tool: own_name(),
            options: Options::default(),
            folder: None,
            read_options: ReadOptions::default(),
            skip_unpatchable: |input| regraft_writer::skip_unpatchable(&mut input.component, &input.bytes),
            process: None,
            is_running: false,
            preferences: RefCell::default(),
        }
    }
}

/// The base name of the running program.
pub(crate) fn own_name() -> String {
    let name = std::env::current_exe().ok().and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
    name.unwrap_or_else(|| "tool".to_owned())
}

/// What tools have chosen for all components.
#[derive(Default)]
pub(crate) struct Preferences {
    pub counts_blocks: bool,
    pub atomic_counters: bool,
    pub event_capacity: Option<u64>,
    /// The last value of a name counts.
    pub settings: Vec<(&'static str, u64)>,
    /// A cross-built copy of the tool.
    pub probes: Option<PathBuf>,
}
