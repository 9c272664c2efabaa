//! The little code that a counting component carries, built as IR for every instruction set.
//!
//! It needs no loader, no C library and no relocation, and it runs on first use rather than from an initializer, so
//! that code which runs before all initializers is counted too. It maps a slot of the counter file over the zeroed
//! counters. With counters for each thread, further threads map their own slot elsewhere, and set their GS base to
//! the distance; a page that `fork` wipes tells a child that the slot it inherited is not its own.

mod attach;
mod fallback;
mod folder;
mod linux;
pub(crate) mod log;
mod routine;
mod slot;

use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use regraft_ir::counter_file::{FIRST_COUNTER_OFFSET, Header};
use regraft_ir::{Architecture, Component, Contents, Counters, Data, DataId, Id, Procedure, ProcedureId, Sharing};

pub use log::Loggers;
use routine::Routine;

/// Where a component keeps its counts, and what it says about them.
pub struct CounterStore {
    pub file_name: String,
    /// An absolute path. Without one, `regraft.data` in the working folder is used. `REGRAFT_DATA` overrides both.
    pub folder: Option<PathBuf>,
    pub counters: u64,
    pub description: Vec<u8>,
    pub force_atomic: bool,
    /// The most that the event log may hold, or 0 for none. At most [`LARGEST_LOG`](regraft_ir::event_log::LARGEST_LOG).
    pub log_size: u64,
}

impl CounterStore {
    pub fn header(&self, architecture: Architecture) -> Header {
        Header::new(architecture, self.counters, self.description.len() as u64).with_log(architecture, self.log_size)
    }
}

/// The layout of the process's own variables.
mod state {
    /// The initial stack pointer, if the process came through our entry point before it first counted.
    pub const STACK: i64 = 0;
    pub const LOCK: i64 = 8;
    pub const HAS_WARNED: i64 = 16;
    pub const HAS_SET_GS: i64 = 24;
    /// A mapping of the slot where increments are atomic.
    pub const SHARED_SLOT: i64 = 32;
    pub const IS_LOCKED: i64 = 40;
    /// 32 bytes for the structures of system calls.
    pub const ARGUMENT: i64 = 48;
    /// The counter file's path. It is empty until it is first needed.
    pub const PATH: i64 = 80;
    pub const LONGEST_FOLDER: i64 = 4096;
    /// The working folder, the data folder and the file's name.
    const LONGEST_PATH: i64 = 2 * LONGEST_FOLDER + 512;
    /// The value of `REGRAFT_DATA`.
    pub const FOLDER: i64 = PATH + LONGEST_PATH;
    /// For reading files, and for the warning.
    pub const BUFFER: i64 = FOLDER + LONGEST_FOLDER + 64;
    pub const SIZE: i64 = BUFFER + LONGEST_PATH + 512;
}

/// The layout of the private page that comes before a slot's mapping.
mod area {
    pub const OWNER: i64 = 0;
    /// The areas of a process form a list, which starts at the one in the image.
    pub const NEXT: i64 = 8;
    /// In the first area: how many there are, and so how many slots this process is sure to hold.
    pub const COUNT: i64 = 16;
}

/// What the routines are built for.
struct Plan {
    sharing: Sharing,
    header: Header,
    page: i64,
    file_name: String,
    default_folder: Vec<u8>,
    state: DataId,
    first_area: DataId,
    /// The counter file's header and description.
    preamble: DataId,
    texts: DataId,
    /// The new code lies between the pages of these two.
    first_procedure: ProcedureId,
    attach: ProcedureId,
}

/// Threads can have counters of their own only where GS is known to be free, and FS to be set from the start.
fn sharing(component: &Component, store: &CounterStore) -> Sharing {
    let is_possible =
        component.architecture == Architecture::X86_64 && component.is_dynamic_program && !component.manages_threads;
    if is_possible && !store.force_atomic && store.log_size == 0 { Sharing::PerThread } else { Sharing::Atomic }
}

/// Adds the code and data that the component's increments and events need.
pub fn add_counters(component: &mut Component, store: CounterStore) -> Option<Loggers> {
    let (architecture, sharing) = (component.architecture, sharing(component, &store));
    let header = store.header(architecture);
    let page = architecture.largest_page();
    let mut preamble = store.description;
    preamble.splice(..0, header.encode());
    let attach = ProcedureId::new(component.procedures.len());
    let first_procedure = component.moved().next().unwrap_or(attach);
    let mut add =
        |name: &str, contents, alignment| component.data.push(Data { name: name.into(), contents, alignment });
    let plan = Plan {
        first_procedure,
        attach,
        sharing,
        header,
        page: page as i64,
        file_name: store.file_name,
        default_folder: store.folder.map_or(b"regraft.data".into(), |folder| folder.into_os_string().into_vec()),
        state: add("regraft_state", Contents::Zeroed(state::SIZE as u64), 16),
        first_area: add("regraft_counters", Contents::Zeroed(page + header.slot_size), page),
        preamble: add("regraft_description", Contents::Constant(preamble), 8),
        texts: add("regraft_texts", Contents::Constant(Vec::new()), 1),
    };

    let mut routine = Routine::new(architecture, &plan);
    attach::build(&mut routine);
    let (body, texts) = routine.finish();
    component.data[plan.texts].contents = Contents::Constant(texts);
    component.procedures.push(Procedure::added("regraft_attach", body));
    let first = (plan.first_area, (page + FIRST_COUNTER_OFFSET) as i32);
    component.counters = Some(Counters {
        sharing,
        uses_lse: component.has_lse,
        first,
        owner: (plan.first_area, area::OWNER as i32),
        attach,
    });

    if let Some(entry) = component.entry.and_then(|entry| component.original_target(entry)) {
        let mut routine = Routine::new(architecture, &plan);
        attach::build_start(&mut routine, entry);
        component.on_start = Some(component.procedures.push(Procedure::added("regraft_start", routine.finish().0)));
    }
    let log = header.log(architecture);
    let (is_lost, start) = (page as i32, (page + log.start) as i32);
    let place = log::Place { data: plan.first_area, is_lost, start, size: log.end - log.start };
    (!log.is_empty()).then(|| log::add(component, place))
}
