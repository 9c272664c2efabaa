//! The procedures that append an event to the log, built as IR for every instruction set.
//!
//! A thread finds its *entry* in a table of the process by its thread pointer. The entry names the thread's chunk, and
//! one atomic addition there reserves a place, even if a signal comes or a task that we cannot tell apart shares it.
//!
//! A child inherits its parent's entry, and a thread that of one which has ended. So after a pause, which starting any
//! thread or process takes, the logger reads the id that the C library keeps for the thread. It makes no system call,
//! but for the exceptions that [`identity`], [`clock`] and [`mapping`] give.

mod append;
mod chunk;
mod clock;
mod identity;
mod mapping;
mod native;

use regraft_ir::{BlockId, Callee, Component, ProcedureId, RegisterSet};

pub(super) use mapping::settle;

use super::Plan;
use super::routine::Routine;

const HASH_BITS: i64 = 14;
/// The search for an entry does not wrap, so the last hashes have some to spare.
pub(super) const TABLE_SIZE: i64 = ((1 << HASH_BITS) + 64) * entry::SIZE;

mod entry {
    /// The chunk's address, plus its size in grains. Its own words are in a file that others may write, so no address
    /// is taken from there.
    pub const CHUNK: i64 = 0;
    pub const IDENTITY: i64 = 8;
    pub const LAST_TICKS: i64 = 16;
    /// It is 0 at first and once the log is full, so that each event then seems to follow a pause.
    pub const LONGEST_PAUSE: i64 = 24;
    /// The lowest stack pointer that needs no new mark.
    pub const LOWEST_STACK: i64 = 32;
    /// The C library's id for the thread when its chunk was started, or 0.
    pub const ID: i64 = 40;
    pub const IS_FULL: i64 = 48;
    pub const SIZE: i64 = 64;
}

/// What probes call. The first value is an event's [`head`](regraft_ir::stored::event_log::head), and the second is the stack
/// pointer.
#[derive(Clone, Copy, Debug)]
pub struct Loggers {
    pub without_words: Callee,
    /// As many more values follow as the head says.
    pub with_words: Callee,
}

/// The logger's rare work. Each keeps every register but the flags.
#[derive(Clone, Copy)]
struct Helpers {
    /// Gives the entry in the fourth argument a new chunk, or marks it as full.
    renew: ProcedureId,
    /// Stores a reading of both clocks at the address in the third argument. A live patch has none.
    read_clocks: Option<ProcedureId>,
    /// Stores the kernel's id for the thread at the address in the third argument.
    ask_kernel: Option<ProcedureId>,
}

/// What the process does for its log when it attaches, while the counter file is open.
pub(super) fn start(code: &mut Routine<'_>, failed: BlockId) {
    clock::find(code);
    identity::choose(code);
    mapping::map(code, failed);
}

pub(super) fn add(component: &mut Component, plan: &Plan) -> Loggers {
    let read_clocks = clock::is_read(plan).then(|| plan.add(component, "regraft_read_clocks", clock::build));
    let may_ask = identity::asking(plan) != identity::Asking::Never;
    let ask_kernel = may_ask.then(|| plan.add(component, "regraft_thread_id", identity::build_asking));
    let renew = plan.add(component, "regraft_new_chunk", |code| chunk::build(code, read_clocks));
    let helpers = Helpers { renew, read_clocks, ask_kernel };
    let mut add = |name, takes_list| {
        let procedure = plan.add(component, name, |code| append::build(code, helpers, takes_list));
        Callee { procedure, clobbers: append::clobbers(plan.architecture, takes_list) | RegisterSet::FLAGS, takes_list }
    };
    Loggers { without_words: add("regraft_log", false), with_words: add("regraft_log_words", true) }
}
