//! Adding probes. They wait in a queue until every tool has run, so a tool never meets them in the IR.

mod apply;
pub(crate) mod callees;
mod library;
pub(crate) mod own;
mod requests;
mod resolve;
mod source;
mod spot;
pub mod values;

pub(crate) use apply::{apply, leave_unprobeable};
pub(crate) use requests::{Requests, Wishes, store};

use regraft_ir::stored::event_log::{self, LARGEST_LOG, MOST_WORDS};

use crate::in_target::Home;
use crate::store::results::{EMITTED, SiteId, SiteKind};
use crate::{Error, Probe, Result, Setting, Word};
use requests::{Action, Callee};
use source::Source;
use spot::Locate;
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
    /// Calls a [probe](macro@crate::in_target) whenever control passes, with a tuple of [`values`].
    fn add_call<P>(self, at: At, probe: Probe<P>, values: impl Values<'p, P>) -> Result<()> {
        let spot = self.spot(at)?;
        match probe.home {
            Home::Tool(routine) => spot.add_call(Callee::Carried(routine), values.sources(), None),
            Home::Library { file_name, symbol } => {
                let (callee, link) = spot.procedure.component.import_probe(file_name, symbol)?;
                spot.add_call(callee, [link].into_iter().chain(values.sources()).collect(), None)
            }
        }
    }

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

    /// Records an [`Event`](crate::Event) whenever control passes: the time, the thread, and up to six [`values`].
    fn add_event(self, at: At, values: impl EventValues<'p>) -> Result<SiteId> {
        let (spot, words) = (self.spot(at)?, values.sources());
        let (site, _) = spot.add_site(SiteKind::Call);
        if words.len() > MOST_WORDS || site.0 >= EMITTED {
            return Err(Error::invalid(format!(
                "an event has {MOST_WORDS} values at most, and a component {EMITTED} sites"
            )));
        }
        let callee = if words.is_empty() { Callee::Event } else { Callee::EventWithWords };
        let head = [Source::Constant(event_log::head(site.0, words.len()) as u64), Source::StackPointer];
        spot.add_call(callee, head.into_iter().chain(words).collect(), Some(site)).map(|()| site)
    }
}

impl<'p> Instrument<'p> for crate::Component<'p> {}
impl<'p> Instrument<'p> for crate::Procedure<'p> {}
impl<'p> Instrument<'p> for crate::Block<'p> {}
impl<'p> Instrument<'p> for crate::Edge<'p> {}
impl<'p> Instrument<'p> for crate::Instruction<'p> {}

impl crate::Program {
    /// Gives a [`setting!`](crate::setting) the value that probes will see.
    pub fn set<T: Word>(&self, setting: Setting<T>, value: T) {
        self.wishes.borrow_mut().settings.insert(setting.name, value.to_word());
    }

    /// Takes probes from a copy of this tool that was built for the target's instruction set, as `--probes` does.
    pub fn take_probes_from(&self, tool: impl AsRef<std::path::Path>) {
        self.wishes.borrow_mut().probes = Some(tool.as_ref().to_owned());
    }

    /// Sets how many bytes of events each component can record: 256 MiB by default, and 1 GiB at most. An event takes
    /// 8 bytes, and 8 more for each value. Only what is used takes memory or disk space.
    pub fn set_event_capacity(&self, bytes: u64) {
        self.wishes.borrow_mut().event_capacity = Some(bytes.clamp(4 * event_log::GRAIN, LARGEST_LOG));
    }
}

impl crate::Component<'_> {
    /// Stores bytes with this component's results, for the tool's report to read back as
    /// [`ComponentResults::note`](crate::ComponentResults::note).
    pub fn set_note(self, note: Vec<u8>) {
        self.unit_mut().requests.note = note;
    }
}
