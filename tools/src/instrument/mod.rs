//! Adding probes. They wait in a queue until every tool has run, so a tool never meets them in the IR.

mod apply;
pub(crate) mod exits;
mod requests;
mod spot;

pub(crate) use apply::{apply, leave_unprobeable};
pub(crate) use requests::{Requests, store};

use crate::Result;
use crate::results::{SiteId, SiteKind};
use requests::Action;
use spot::Locate;

/// Where in something a probe goes.
///
/// | For | `At` | The probe runs |
/// |---|---|---|
/// | Component | `Entry` | When the program starts, or the library is loaded |
/// | | `Exit` | After its last destructor |
/// | Procedure | `Entry` | Whenever it is called or jumped to, but not when it loops to its first block |
/// | | `Return`, `TailCall` | Just before each return; just before each jump that leaves it for good |
/// | | `Exit` | At both |
/// | Block | `Before`, `After` | At its start; at its end, but before the jump, call or return there |
/// | Edge | `Before` or `After` | When control goes that way |
/// | Instruction | `Before`, `After` | Around it. After a call means when that has returned. |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum At {
    /// Where a procedure or a component starts.
    Entry,
    /// Wherever a procedure or a component ends. An exception or a `longjmp` passes no exit.
    Exit,
    /// At a procedure's returns.
    Return,
    /// At a procedure's tail calls.
    TailCall,
    /// Before a block or an instruction.
    Before,
    /// After a block or an instruction.
    After,
}

/// What probes can be added to: components, procedures, blocks, edges and instructions.
///
/// Probes at one place run in the order in which they were added. A procedure that cannot be changed is skipped and
/// reported, unless it was looked up by name: then that is an error.
///
/// ```
/// use regraft::prelude::*;
///
/// let program = Program::open("/usr/bin/bash")?;
/// let xmalloc = program.procedure("xmalloc")?;
/// xmalloc.add_counter(At::Entry)?;
/// for edge in xmalloc.blocks().flat_map(Block::edges) {
///     edge.add_flag(At::Before)?;
/// }
/// # regraft::Result::Ok(())
/// ```
pub trait Instrument<'p>: Locate<'p> {
    /// Counts how often control passes. The increment is inline, and exact with any number of threads.
    fn add_counter(self, at: At) -> Result<SiteId> {
        let spot = self.spot(at)?;
        let (site, counter) = spot.add_site(SiteKind::Counter);
        spot.add(|_, _| Ok(Action::Count(counter))).map(|()| site)
    }

    /// Notes whether control ever passes, with one inline store.
    fn add_flag(self, at: At) -> Result<SiteId> {
        let spot = self.spot(at)?;
        let (site, flag) = spot.add_site(SiteKind::Flag);
        spot.add(|_, _| Ok(Action::Flag(flag))).map(|()| site)
    }
}

impl<'p, T: Locate<'p>> Instrument<'p> for T {}

impl crate::Component<'_> {
    /// Stores bytes with this component's results, for the tool's report to read back as
    /// [`ComponentResults::note`](crate::ComponentResults::note).
    pub fn set_note(self, note: Vec<u8>) {
        self.unit_mut().requests.note = note;
    }
}
