//! Probes in Rust: their handles, and the code that runs with them inside the target.

pub(crate) mod builtins;
pub mod descriptor;
pub mod guard;
pub mod library;
mod parameter;
mod shared;
pub(crate) mod system;

use std::marker::PhantomData;

use regraft_ir::stored::event_log::{LARGEST_TAG, MOST_WORDS, head};

pub use parameter::{Parameter, Saved, Word};
pub use shared::{Counter, Flag, Maximum, Setting, Shareable, Shared};

/// The tag of the events that [`emit`] records. The tag of any other event is its site's number.
pub(crate) const EMITTED: u32 = LARGEST_TAG;

/// A site's number. Those of a component count up from 0, in the order in which they were added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(pub u32);

impl SiteId {
    /// The number, for indexing.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// The code of a probe or a replacement, as a tool's executable lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Routine {
    pub name: &'static str,
    /// A hash of its source, which tells it from another build's.
    pub fingerprint: u64,
    /// Whether it gets the address of a list of its values, and not the values themselves.
    pub takes_list: bool,
}

/// Which file has the code of a probe.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Home {
    Tool(Routine),
    Library { file_name: &'static str, symbol: &'static str },
}

/// What [`#[probe]`](macro@crate::probe) makes of a function with the parameters `P`.
#[derive(Debug)]
pub struct Probe<P> {
    pub(crate) home: Home,
    parameters: PhantomData<fn(P)>,
}

impl<P> Clone for Probe<P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for Probe<P> {}

#[doc(hidden)]
impl<P> Probe<P> {
    pub const fn carried(name: &'static str, fingerprint: u64, takes_list: bool) -> Self {
        Self { home: Home::Tool(Routine { name, fingerprint, takes_list }), parameters: PhantomData }
    }

    pub const fn in_library(file_name: &'static str, symbol: &'static str) -> Self {
        Self { home: Home::Library { file_name, symbol }, parameters: PhantomData }
    }
}

/// What [`#[replacement]`](macro@crate::replacement) makes of a function.
#[derive(Clone, Copy, Debug)]
pub struct Replacement {
    pub(crate) routine: Routine,
    /// For each parameter, whether it is a float.
    pub(crate) floats: &'static [bool],
    pub(crate) result_size: usize,
}

impl Replacement {
    #[doc(hidden)]
    pub const fn new(name: &'static str, fingerprint: u64, floats: &'static [bool], result_size: usize) -> Self {
        Self { routine: Routine { name, fingerprint, takes_list: true }, floats, result_size }
    }
}

/// Records an [`Event`](crate::Event) of up to six words, from a probe. Anywhere else it does nothing.
///
/// ```
/// #[regraft::probe]
/// fn on_large(size: u64) {
///     if size > 1 << 20 {
///         regraft::emit([size]);
///     }
/// }
/// ```
#[inline(always)]
pub fn emit<const N: usize>(words: [u64; N]) {
    #[repr(C)]
    struct List<const N: usize>(u64, usize, [u64; N]);

    const { assert!(N <= MOST_WORDS, "an event has at most six words") };
    let list = List(const { head(EMITTED, N) as u64 }, system::stack_pointer(), words);
    builtins::append_event((&raw const list).cast());
}
