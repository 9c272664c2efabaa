//! The code that a component with results carries: it maps the counter file, keeps threads apart and logs events.
//!
//! It is written once, on the [code generator](crate::codegen), and needs no C library and no relocation. How it
//! reaches the file differs by system, so each has a folder in [`os`]. The files here are what those share.

mod fallback;
pub(crate) mod os;
mod routine;

use std::path::PathBuf;

use regraft_ir::stored::counter_file::Header;
use regraft_ir::{Architecture, Component, Contents, DataId, OperatingSystem};

use crate::codegen::add_data;
pub use os::linux::{Loggers, capabilities_word, logger_words};

/// Where a component keeps its counts, and what it says about them.
pub struct CounterStore {
    pub file_name: String,
    pub home: Home,
    pub counters: u64,
    pub description: Vec<u8>,
    pub force_atomic: bool,
    /// The most that the event log may hold, or 0 for none. At most [`LARGEST_LOG`](regraft_ir::stored::event_log::LARGEST_LOG).
    pub log_size: u64,
}

/// Who provides the memory for results.
pub enum Home {
    /// The process maps a file in this absolute folder, or else in `regraft.data` in its working folder.
    /// `REGRAFT_DATA` overrides both.
    Folder(Option<PathBuf>),
    /// The injector has mapped it, so the added code need make no system call.
    Injector(Abilities),
}

/// What a running process lets its logger do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Abilities {
    /// Its `AT_HWCAP2`.
    pub capabilities_2: u64,
    /// Whether it is under a seccomp filter.
    pub has_filter: bool,
}

impl CounterStore {
    pub fn header(&self, architecture: Architecture) -> Header {
        Header::new(architecture, self.counters, self.description.len() as u64).with_log(architecture, self.log_size)
    }
}

/// Adds the code and data that the component's increments and events need. There is no event log on Windows.
pub fn add_counters(component: &mut Component, store: CounterStore) -> Option<Loggers> {
    match component.os {
        OperatingSystem::Linux => return os::linux::add_counters(component, store),
        OperatingSystem::Windows => os::windows::add_counters(component, store),
    }
    None
}

/// What the runtime has on every system.
#[derive(Clone)]
pub struct Storage {
    header: Header,
    file_name: String,
    /// The data folder, if it was chosen when the component was rewritten.
    folder: Option<PathBuf>,
    /// The process's own variables.
    state: DataId,
    /// The counter file's header and description. It is empty if the injector has made the file.
    preamble: DataId,
    /// The empty data of [`Counters::code_bounds`](regraft_ir::Counters::code_bounds).
    code_bounds: [DataId; 2],
}

impl Storage {
    fn add(component: &mut Component, store: CounterStore, header: Header, state: DataId) -> Self {
        let (folder, preamble) = match store.home {
            Home::Folder(folder) => (folder, [header.encode(), store.description].concat()),
            Home::Injector(_) => (None, Vec::new()),
        };
        let code_bounds =
            ["regraft_code_start", "regraft_code_end"].map(|name| add_data(component, name, Contents::Zeroed(0), 1));
        let preamble = add_data(component, "regraft_description", Contents::Constant(preamble), 8);
        Self { header, file_name: store.file_name, folder, state, preamble, code_bounds }
    }
}
