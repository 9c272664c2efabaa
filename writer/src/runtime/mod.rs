//! The little code that a component with results carries, built as IR for every instruction set.
//!
//! It needs no loader, no C library and no relocation. It *attaches* once: at the program's start, when the library is
//! loaded, or on first use if that comes sooner. That is when it makes its system calls. It maps all that threads and
//! children will need, since by then they may be in a sandbox, in another root folder or run by another user.
//!
//! The counters in the image are the file's shared slot, where atomic increments are always right. An x86-64 program
//! instead gives each thread a slot from a [pool], for as long as every test of its surroundings passes. When one
//! fails, it [falls back](fallback) on atomic increments for good.

mod attach;
mod environment;
mod fallback;
mod file;
mod folder;
mod linux;
pub(crate) mod log;
pub(crate) mod os;
mod plugins;
mod pool;
mod routine;
mod warning;

use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use regraft_ir::stored::counter_file::{FIRST_COUNTER_OFFSET, Header};
use regraft_ir::{
    Address, Architecture, Component, Contents, Counters, Data, DataId, Operation, Procedure, ProcedureId,
    ProcessTraits, Sharing, Target,
};

pub use log::Loggers;
use routine::Routine;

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

/// The layout of the process's own variables.
mod state {
    pub const IS_ATTACHED: i64 = 0;
    /// Whether increments that were for one thread have been made atomic.
    pub const IS_ATOMIC: i64 = 8;
    /// Whether a library that may install a seccomp filter has been opened.
    pub const EXPECTS_FILTER: i64 = 16;
    /// The size of the pool's latest mapping.
    pub const POOL_SIZE: i64 = 24;
    /// The log's address, plus the logarithm of how much of it is mapped. It is 0 if there is no log.
    pub const LOG: i64 = 32;
    /// How much of the log this process may use.
    pub const LOG_LIMIT: i64 = 40;
    /// Where a thread's id is, from its thread pointer. It is 0 while that is not known.
    pub const ID_OFFSET: i64 = 48;
    pub const ASKS_KERNEL: i64 = 56;
    /// The vDSO's `clock_gettime`, or 0.
    pub const CLOCK: i64 = 64;
    /// From the auxiliary vector. Each is 0 if that could not be read.
    pub const STACK_TOP: i64 = 72;
    pub const VDSO: i64 = 80;
    pub const CAPABILITIES_2: i64 = 88;
    /// Whether the process has no more privilege than whoever started it.
    pub const TRUSTS_CALLER: i64 = 96;
    /// Whether the auxiliary vector has said so, or the opposite.
    pub const KNOWS_PRIVILEGE: i64 = 104;
    /// The initial stack pointer, if the process came through our entry point before it first counted.
    pub const STACK: i64 = 112;
    pub const START_LOCK: i64 = 120;
    pub const HAS_WARNED: i64 = 128;
    /// The address of the latest of the [`MAPPINGS`].
    pub const LATEST: i64 = 136;
    /// The start and the size of each mapping of the pool, and then zeros.
    pub const MAPPINGS: i64 = 144;
    pub const MOST_MAPPINGS: i64 = 16;
    /// For the structures of system calls.
    pub const ARGUMENT: i64 = MAPPINGS + 16 * (MOST_MAPPINGS + 1);
    /// The counter file's path.
    pub const PATH: i64 = ARGUMENT + 128;
    pub const LONGEST_FOLDER: i64 = 4096;
    /// The working folder, the data folder and the file's name.
    const LONGEST_PATH: i64 = 2 * LONGEST_FOLDER + 512;
    /// The value of `REGRAFT_DATA`.
    pub const FOLDER: i64 = PATH + LONGEST_PATH;
    /// For reading files, and for the warning.
    pub const BUFFER: i64 = FOLDER + LONGEST_FOLDER + 64;
    pub const SIZE: i64 = BUFFER + LONGEST_PATH + 512;
}

/// The layout of the variables that `fork` wipes.
mod wiped {
    /// What a holder's GS base exceeds its robust list's pending entry by, which is the same for every slot. It is 0
    /// until a thread of this very process has claimed one.
    pub const BASE_LESS_ENTRY: i64 = 0;
    pub const LOCK: i64 = 64;
    pub const PROCESS: i64 = 72;
    /// The latest chunk of the process's first thread.
    pub const LEADERS_CHUNK: i64 = 80;
    /// The logger's table of threads.
    pub const TABLE: i64 = 128;
}

const STATE_NAME: &str = "regraft_state";
const WIPED_NAME: &str = "regraft_process";

/// What the routines are built for.
struct Plan {
    architecture: Architecture,
    sharing: Sharing,
    header: Header,
    page: i64,
    file_name: String,
    home: Home,
    habits: ProcessTraits,
    manages_threads: bool,
    is_library: bool,
    state: DataId,
    wiped: DataId,
    wiped_size: i64,
    /// The shared slot. Unless the injector maps it, it lacks the log.
    slot: DataId,
    /// The counter file's header and description.
    preamble: DataId,
    texts: DataId,
    code_bounds: [DataId; 2],
    /// What to call in place of a system call, where that would destroy vector registers.
    system_call: Option<Target>,
}

impl Plan {
    fn variable(&self, offset: i64) -> Target {
        Target::Data(self.state, offset as i32)
    }

    fn wiped(&self, offset: i64) -> Target {
        Target::Data(self.wiped, offset as i32)
    }

    /// Where in a slot the log is. What comes before it is mapped into the image.
    fn log(&self) -> std::ops::Range<i64> {
        let log = self.header.log(self.architecture);
        log.start as i64..log.end as i64
    }

    fn fixed_folder(&self) -> Option<Vec<u8>> {
        match &self.home {
            Home::Folder(folder) => folder.clone().map(|folder| folder.into_os_string().into_vec()),
            Home::Injector(_) => None,
        }
    }

    /// Adds a procedure that is built from named registers, system calls and strings.
    fn add(&self, component: &mut Component, name: &str, build: impl FnOnce(&mut Routine<'_>)) -> ProcedureId {
        let Contents::Constant(texts) = &mut component.data[self.texts].contents else {
            unreachable!("they are texts")
        };
        let mut routine = Routine::new(self, texts);
        build(&mut routine);
        let body = routine.finish();
        component.procedures.push(Procedure::added(name, body))
    }
}

fn sharing(component: &Component, store: &CounterStore, habits: ProcessTraits) -> Sharing {
    // Only glibc's threads pass the pool's tests, and falling back at each start takes time.
    let uses_glibc = component.imports.values().iter().any(|import| &*import.name == "__gmon_start__");
    let suits_pool = component.architecture == Architecture::X86_64
        && component.is_dynamic_program
        && uses_glibc
        && !component.manages_threads
        && !habits.clones
        // Growing the pool and falling back take system calls.
        && !habits.filters_system_calls;
    let has_only_increments = !store.force_atomic && store.log_size == 0 && matches!(store.home, Home::Folder(_));
    if suits_pool && has_only_increments { Sharing::PerThread } else { Sharing::Atomic }
}

/// The empty data of [`Counters::code_bounds`].
pub fn add_code_bounds(component: &mut Component) -> [DataId; 2] {
    ["regraft_code_start", "regraft_code_end"]
        .map(|name| component.data.push(Data { name: name.into(), contents: Contents::Zeroed(0), alignment: 1 }))
}

/// Adds the code and data that the component's increments and events need.
pub fn add_counters(component: &mut Component, store: CounterStore) -> Option<Loggers> {
    let mut habits = component.process_traits;
    habits.filters_system_calls |= habits.has_unseen_library;
    let mut sharing = sharing(component, &store, habits);
    let has_own_log = store.log_size != 0 && matches!(store.home, Home::Folder(_)) && component.is_dynamic_program;
    let minds_plugins = sharing == Sharing::PerThread || (has_own_log && !habits.filters_system_calls);
    let dlopen_calls = if minds_plugins { plugins::calls(component) } else { Vec::new() };
    if dlopen_calls.len() < component.elf.dlopen_calls.len() {
        sharing = Sharing::Atomic;
    }
    let architecture = component.architecture;
    let header = store.header(architecture);
    let (page, log) = (architecture.largest_page(), header.log(architecture));
    let is_injected = matches!(store.home, Home::Injector(_));
    let preamble = if is_injected { Vec::new() } else { [header.encode(), store.description].concat() };
    let wiped_size = match sharing {
        _ if !log.is_empty() => ((wiped::TABLE + log::TABLE_SIZE) as u64).next_multiple_of(page),
        Sharing::PerThread => page,
        Sharing::Atomic => 0,
    };
    let code_bounds = add_code_bounds(component);
    let system_call = match architecture {
        Architecture::X86_64 => None,
        Architecture::Aarch64 => Some(crate::glue::scalable_system_call(component)),
    };
    let mut add =
        |name: &str, contents, alignment| component.data.push(Data { name: name.into(), contents, alignment });
    let plan = Plan {
        architecture,
        sharing,
        header,
        page: page as i64,
        file_name: store.file_name,
        home: store.home,
        habits,
        manages_threads: component.manages_threads,
        is_library: !component.is_dynamic_program
            && (component.entry.is_none() || !component.imports.values().is_empty()),
        state: add(STATE_NAME, Contents::Zeroed(state::SIZE as u64), 64),
        wiped: add(WIPED_NAME, Contents::Zeroed(wiped_size), page),
        wiped_size: wiped_size as i64,
        slot: add("regraft_counters", Contents::Zeroed(if is_injected { header.slot_size } else { log.start }), page),
        preamble: add("regraft_description", Contents::Constant(preamble), 8),
        texts: add("regraft_texts", Contents::Constant(Vec::new()), 1),
        code_bounds,
        system_call,
    };

    let attach = plan.add(component, Counters::ATTACH, |code| match plan.home {
        Home::Folder(_) => attach::build(code),
        Home::Injector(_) => code.emit(Operation::Return, None),
    });
    let checks = [(Counters::ENTRY_CHECK, true), ("regraft_check_return", false)];
    let [at_entry, after_call] = checks.map(|(name, is_entry)| match sharing {
        Sharing::PerThread => plan.add(component, name, |code| pool::build_check(code, attach, is_entry)),
        Sharing::Atomic => attach,
    });
    component.changes.counters = Some(Counters {
        sharing,
        uses_lse: component.changes.has_lse,
        first: (plan.slot, FIRST_COUNTER_OFFSET as i32),
        owner: (plan.state, state::IS_ATTACHED as i32),
        attach: at_entry,
        attach_again: after_call,
        code_bounds,
    });
    if !is_injected {
        add_early_starts(component, &plan, attach);
    }
    if sharing == Sharing::PerThread || has_own_log {
        plugins::add(component, &plan, attach, &dlopen_calls);
    }
    (!log.is_empty()).then(|| log::add(component, &plan))
}

/// Makes a process attach before the component can have put it in a sandbox, even if it counts only later.
fn add_early_starts(component: &mut Component, plan: &Plan, attach: ProcedureId) {
    let original = |address: Option<Address>| component.original_target(address?);
    let (entry, init_function) = (original(component.entry), original(component.elf.init_function));
    component.changes.on_start =
        entry.map(|entry| plan.add(component, "regraft_start", |code| attach::build_start(code, attach, entry)));
    component.changes.elf.on_load = (plan.is_library
        && init_function.is_some() == component.elf.init_function.is_some())
    .then(|| plan.add(component, "regraft_load", |code| attach::build_load(code, attach, init_function)));
}

fn data_named(component: &Component, name: &str) -> Option<DataId> {
    component.data.iter().rfind(|(_, data)| &*data.name == name).map(|(id, _)| id)
}

/// Where a process that maps its own counter file keeps its `AT_HWCAP2`.
pub fn capabilities_word(component: &Component) -> Option<Target> {
    Some(Target::Data(data_named(component, STATE_NAME)?, state::CAPABILITIES_2 as i32))
}

/// Where the logger keeps the process's id and the top of its initial stack, if there is one.
pub fn logger_words(component: &Component) -> Option<[(DataId, i64); 2]> {
    let (state, wiped) = (data_named(component, STATE_NAME)?, data_named(component, WIPED_NAME)?);
    let has_table = matches!(component.data[wiped].contents, Contents::Zeroed(size) if size > log::TABLE_SIZE as u64);
    has_table.then_some([(wiped, wiped::PROCESS), (state, state::STACK_TOP)])
}
