//! The runtime on Linux.
//!
//! It *attaches* once: at the program's start, when the library is loaded, or on first use if that comes sooner. That
//! is when it makes its system calls. It maps all that threads and children will need, since by then they may be in a
//! sandbox, in another root folder or run by another user.
//!
//! The counters in the image are the file's shared slot, where atomic increments are always right. An x86-64 program
//! instead gives each thread a slot from a [pool], for as long as every test of its surroundings passes. When one
//! fails, it [falls back](fallback) on atomic increments for good. That and the growth of a pool or a log take late
//! system calls, so it does both early if there is a sign of a sandbox.

/// Makes a system call with arguments of mixed kinds, and gives its result.
macro_rules! system_call {
    ($code:expr, $call:ident $(, $argument:expr)*) => {
        $code.system_call(
            regraft_ir::abi::linux::$call.number($code.architecture()),
            &[$(&$argument),*],
            $code.plan.system_call_wrapper,
        )
    };
}

mod attach;
mod environment;
mod fallback;
mod file;
mod folder;
mod kernel;
mod log;
mod plugins;
mod pool;

use regraft_ir::stored::counter_file::FIRST_COUNTER_OFFSET;
use regraft_ir::{
    Address, Architecture, Component, Contents, Counters, DataId, Procedure, ProcedureId, ProcessTraits, Sharing,
    Target, Width,
};

pub use self::log::Loggers;
use super::System;
use crate::codegen::{Convention, Input, Label, Place, Predicate, Word};
use crate::runtime::{Abilities, CounterStore, Home, Storage, add_data};

/// The layout of the process's own variables.
mod state {
    pub use crate::runtime::routine::{BUFFER, PATH};
    use crate::runtime::routine::{BUFFER_END, LONGEST_FOLDER};

    pub const IS_ATTACHED: i64 = 0;
    /// Whether increments that were for one thread have been made atomic, or the process has given up on that.
    pub const ENDED_CHECKS: i64 = 8;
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
    /// The vDSO's `clock_gettime`, or 0.
    pub const CLOCK: i64 = 56;
    /// From the auxiliary vector. Each is 0 if that could not be read.
    pub const STACK_TOP: i64 = 64;
    pub const VDSO: i64 = 72;
    pub const CAPABILITIES_2: i64 = 80;
    /// Whether the process has no more privilege than whoever started it.
    pub const TRUSTS_CALLER: i64 = 88;
    /// Whether the auxiliary vector has said so, or the opposite.
    pub const KNOWS_PRIVILEGE: i64 = 96;
    /// The initial stack pointer, if the process came through our entry point before it first counted.
    pub const STACK: i64 = 104;
    pub const START_LOCK: i64 = 112;
    /// Why the latest step failed.
    pub const ERROR: i64 = 120;
    /// The address of the latest of the [`MAPPINGS`].
    pub const LATEST: i64 = 128;
    /// The start and the size of each mapping of the pool, and then zeros.
    pub const MAPPINGS: i64 = 136;
    pub const MOST_MAPPINGS: i64 = 16;
    /// For the structures of system calls.
    pub const ARGUMENT: i64 = MAPPINGS + 16 * (MOST_MAPPINGS + 1);
    /// The value of `REGRAFT_DATA`.
    pub const FOLDER: i64 = BUFFER_END;
    pub const SIZE: i64 = FOLDER + LONGEST_FOLDER + 64;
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
    /// With a log: the table of threads.
    pub const TABLE: i64 = 128;
}

const STATE_NAME: &str = "regraft_state";
const WIPED_NAME: &str = "regraft_process";

/// What the routines are built for.
#[derive(Clone)]
struct Plan {
    storage: Storage,
    architecture: Architecture,
    sharing: Sharing,
    page: i64,
    /// Present if the injector has mapped the results.
    injected: Option<Abilities>,
    traits: ProcessTraits,
    manages_threads: bool,
    is_library: bool,
    wiped: DataId,
    wiped_size: i64,
    /// The shared slot. Unless the injector maps it, it lacks the log.
    slot: DataId,
    /// What to call in place of a system call, where that would destroy vector registers.
    system_call_wrapper: Option<Target>,
}

type Routine = crate::runtime::routine::Routine<Plan>;

impl Plan {
    /// Where in a slot the log is. What comes before it is mapped into the image.
    fn log(&self) -> std::ops::Range<i64> {
        let log = self.storage.header.log(self.architecture);
        log.start as i64..log.end as i64
    }

    /// Most routines are called from the middle of the program's own code.
    fn keeping_all(&self) -> Convention {
        Convention::keeping_all(self.architecture)
    }
}

impl System for Plan {
    const CHARACTER: Width = Width::W8;
    const SEPARATORS: &[u8] = b"/";
    const NEWLINE: &str = "\n";
    const ERRORS: &[(i64, &str)] = kernel::ERRORS;

    fn storage(&self) -> &Storage {
        &self.storage
    }

    fn encode(text: &[u8]) -> Vec<u8> {
        [text, &[0]].concat()
    }

    fn make_folder(code: &Routine, path: Place<'_>) {
        system_call!(code, MKDIRAT, kernel::AT_FDCWD, path, 0o777);
    }

    fn write_to_standard_error(code: &Routine, text: Place<'_>, length: Word<'_>) {
        system_call!(code, WRITE, 2, text, length);
    }

    fn protect_code(code: &Routine, start: Word<'_>, size: Word<'_>, is_writable: bool) -> Predicate {
        let protection = if is_writable { kernel::PROT_ALL } else { kernel::PROT_READ_EXECUTE };
        !system_call!(code, MPROTECT, start, size, protection).less_than(0)
    }
}

impl Routine {
    /// One of the variables that `fork` wipes.
    fn wiped(&self, offset: i64) -> Place<'_> {
        self.place(Target::Data(self.plan.wiped, offset as i32))
    }

    fn shared_slot(&self) -> Place<'_> {
        self.place(Target::Data(self.plan.slot, 0))
    }

    /// One of the process's soft limits. It is all ones if there is none.
    fn limit(&self, resource: i64) -> Word<'_> {
        self.with_buffer(16, |limits| {
            limits.store(-1);
            system_call!(self, PRLIMIT, 0, resource, 0, limits);
            limits.load()
        })
    }

    /// The address of the first of `count` entries of `size` bytes that `is_wanted`.
    fn find_entry<'b>(
        &'b self,
        table: Word<'b>,
        count: Word<'b>,
        size: i64,
        none: Label,
        is_wanted: impl FnOnce(Place<'b>) -> Predicate,
    ) -> Word<'b> {
        let (entry, end) = (self.variable(table), table + count * size);
        self.repeat(|_, found| {
            self.jump_if(entry.at_least(end), none);
            self.jump_if(is_wanted(entry.at(0)), found);
            entry.advance(size);
        });
        entry.get()
    }

    /// `error` is negated, as the kernel returns it.
    fn fail_if(&self, predicate: Predicate, error: impl Input, failed: Label) {
        self.when(predicate, || {
            self.state(state::ERROR).store(error);
            self.jump(failed);
        });
    }

    /// Passes on the result of a system call, unless that has failed.
    fn check<'b>(&self, result: Word<'b>, failed: Label) -> Word<'b> {
        self.fail_if(result.less_than(0), result, failed);
        result
    }
}

fn sharing(component: &Component, store: &CounterStore, traits: ProcessTraits) -> Sharing {
    // Only glibc's threads pass the pool's tests, and falling back at each start takes time.
    let uses_glibc = component.imports.values().iter().any(|import| &*import.name == "__gmon_start__");
    let has_gs_base = match component.architecture {
        Architecture::X86_64 => true,
        Architecture::Aarch64 => false,
    };
    let suits_pool = has_gs_base
        && component.is_dynamic_program
        && uses_glibc
        && !component.manages_threads
        && !traits.clones
        // Growing the pool and falling back take system calls.
        && !traits.filters_system_calls;
    let has_only_increments = !store.force_atomic && store.log_size == 0 && matches!(store.home, Home::Folder(_));
    if suits_pool && has_only_increments { Sharing::PerThread } else { Sharing::Atomic }
}

pub fn add_counters(component: &mut Component, store: CounterStore) -> Option<Loggers> {
    let mut traits = component.process_traits;
    traits.filters_system_calls |= traits.has_unseen_library;
    let mut sharing = sharing(component, &store, traits);
    let has_own_log = store.log_size != 0 && matches!(store.home, Home::Folder(_)) && component.is_dynamic_program;
    let minds_plugins = sharing == Sharing::PerThread || (has_own_log && !traits.filters_system_calls);
    let dlopen_calls = if minds_plugins { plugins::calls(component) } else { Vec::new() };
    if dlopen_calls.len() < component.elf.dlopen_calls.len() {
        sharing = Sharing::Atomic;
    }
    ::log::debug!("{}: increments are {sharing:?}, given {traits:?}", component.path.display());
    let architecture = component.architecture;
    let header = store.header(architecture);
    let (page, log) = (architecture.largest_page(), header.log(architecture));
    let injected = if let Home::Injector(abilities) = store.home { Some(abilities) } else { None };
    let wiped_size = match sharing {
        _ if !log.is_empty() => ((wiped::TABLE + log::TABLE_SIZE) as u64).next_multiple_of(page),
        Sharing::PerThread => page,
        Sharing::Atomic => 0,
    };
    let slot_size = if injected.is_some() { header.slot_size } else { log.start };
    let state = add_data(component, STATE_NAME, Contents::Zeroed(state::SIZE as u64), 64);
    let plan = Plan {
        storage: Storage::add(component, store, header, state),
        architecture,
        sharing,
        page: page as i64,
        injected,
        traits,
        manages_threads: component.manages_threads,
        is_library: !component.is_dynamic_program
            && (component.entry.is_none() || !component.imports.values().is_empty()),
        wiped: add_data(component, WIPED_NAME, Contents::Zeroed(wiped_size), page),
        wiped_size: wiped_size as i64,
        slot: add_data(component, "regraft_counters", Contents::Zeroed(slot_size), page),
        system_call_wrapper: crate::glue::system_call_maker(component),
    };
    let attach = Routine::add(component, &plan, Counters::ATTACH, (plan.keeping_all(), 0), attach::build);
    let checks = [(Counters::ENTRY_CHECK, true), ("regraft_check_return", false)];
    let [at_entry, after_call] = checks.map(|(name, is_entry)| match sharing {
        Sharing::PerThread => component.procedures.push(Procedure::added(name, pool::check(&plan, attach, is_entry))),
        Sharing::Atomic => attach,
    });
    component.changes.counters = Some(Counters {
        sharing,
        uses_lse: component.changes.has_lse,
        first: (plan.slot, FIRST_COUNTER_OFFSET as i32),
        owner: (state, state::IS_ATTACHED as i32),
        attach: at_entry,
        attach_again: after_call,
        code_bounds: plan.storage.code_bounds,
    });
    if injected.is_none() {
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
    let hooks_loading = plan.is_library && init_function.is_some() == component.elf.init_function.is_some();
    let mut add = |name, notes_stack: bool, next: Option<Target>| {
        Routine::add(component, plan, name, (plan.keeping_all(), 0), |code| {
            code.mark_as_branch_target();
            // The initial stack has the environment, so a program needs no `/proc` to find it.
            if notes_stack {
                code.state(state::STACK).store(code.stack_at_entry());
            }
            code.call(plan.keeping_all(), attach, &[]);
            next.inspect(|&next| code.tail_call(next));
        })
    };
    let on_start = entry.map(|entry| add("regraft_start", true, Some(entry)));
    let on_load = hooks_loading.then(|| add("regraft_load", false, init_function));
    (component.changes.on_start, component.changes.elf.on_load) = (on_start, on_load);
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
