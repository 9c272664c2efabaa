//! Adding probes. They wait in a queue until every tool has run, so a tool never meets them in the IR.

mod locate;
pub(crate) mod own;
pub mod values;

use super::{Block, Component, Edge, Instruction, Procedure};
use crate::engine::probes::Action;
use crate::error::Result;
use crate::in_target::{Probe, SiteId};
use crate::store::results::SiteKind;
use locate::Locate;
use values::{EventValues, Values};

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// What probes can be added to: components, procedures, blocks, edges and instructions. The trait is sealed.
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
/// # Ok::<(), regraft::Error>(())
/// ```
pub trait Instrument<'p>: Locate<'p> {
    /// Calls a [probe](macro@crate::probe) whenever control passes, with a tuple of [`values`].
    fn add_call<P>(self, at: At, probe: Probe<P>, values: impl Values<'p, P>) -> Result<()> {
        let located = self.locate_point(at)?;
        located.add_call(probe.home, values.sources(located.component)?)
    }

    /// Counts how often control passes. The increment is inline, and exact with any number of threads.
    fn add_counter(self, at: At) -> Result<SiteId> {
        let located = self.locate_point(at)?;
        located.component.state_mut().add_inline(&located.point, SiteKind::Counter, Action::Count)
    }

    /// Notes whether control ever passes, with one inline store.
    fn add_flag(self, at: At) -> Result<SiteId> {
        let located = self.locate_point(at)?;
        located.component.state_mut().add_inline(&located.point, SiteKind::Flag, Action::Flag)
    }

    /// Records an [`Event`](crate::Event) whenever control passes: the time, the thread, and up to six [`values`].
    fn add_event(self, at: At, values: impl EventValues<'p>) -> Result<SiteId> {
        let located = self.locate_point(at)?;
        let words = values.sources(located.component)?;
        located.component.state_mut().add_event(&located.point, words)
    }
}

impl<'p> Instrument<'p> for Component<'p> {}
impl<'p> Instrument<'p> for Procedure<'p> {}
impl<'p> Instrument<'p> for Block<'p> {}
impl<'p> Instrument<'p> for Edge<'p> {}
impl<'p> Instrument<'p> for Instruction<'p> {}
