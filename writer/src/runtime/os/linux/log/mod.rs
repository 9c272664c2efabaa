//! The procedures that append an event to the log.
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

use regraft_ir::{Callee, Component, RegisterSet};

pub(super) use clock::find as find_clock;
pub(super) use mapping::{fix_size, map};

use super::{Plan, Routine};
use crate::codegen::{Convention, isa};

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

/// Each helper has its argument in a register of its own, and clear of the logger's two. Otherwise the common path would
/// have to move those out of the way.
fn renew_convention(plan: &Plan) -> Convention {
    plan.keeping_all().with_arguments_from(3)
}

fn clock_convention(plan: &Plan) -> Convention {
    plan.keeping_all().with_arguments_from(2)
}

pub(super) fn add(component: &mut Component, plan: &Plan) -> Loggers {
    let architecture = plan.architecture;
    // A thread that was in the vDSO would not be seen to be in a live patch. So the injector reads the clocks for those.
    let add_clocks = || Routine::add(component, plan, "regraft_read_clocks", (clock_convention(plan), 1), clock::build);
    let read_clocks = plan.injected.is_none().then(add_clocks);
    let renew = Routine::add(component, plan, "regraft_new_chunk", (renew_convention(plan), 1), |code| {
        chunk::build(code, read_clocks)
    });
    let mut add = |name, takes_list: bool| {
        // Each probe saves those of these that are live, so they are no more than the common path needs.
        let arguments = &architecture.convention().arguments[..if takes_list { 6 } else { 5 }];
        let clobbers = RegisterSet::of(arguments) | isa::of(architecture).temporaries;
        let signature = (Convention::clobbering(architecture, clobbers), if takes_list { 1 } else { 2 });
        let build = |code: &Routine| append::build(code, renew, read_clocks, takes_list);
        let procedure = Routine::add(component, plan, name, signature, build);
        Callee { procedure, clobbers: clobbers | RegisterSet::FLAGS, takes_list }
    };
    Loggers { without_words: add("regraft_log", false), with_words: add("regraft_log_words", true) }
}
