//! All that an agent can be asked. A request and its reply are plain data, so the same code serves any system.
//!
//! Changing the fields of either changes the protocol: see `wire::VERSION`.

mod families;
mod files;
mod filters;
mod launch;
mod logging;
mod memory;
mod patches;
mod processes;
mod threads;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use families::*;
pub use files::*;
pub use filters::*;
pub use launch::*;
pub use logging::*;
pub use memory::*;
pub use patches::*;
pub use processes::*;
pub use threads::*;

use crate::agent::Agent;
use crate::capture::{CaptureProcesses, CopyStacks, MeasureUsage};
use crate::error::{Error, ErrorKind, Result};
use crate::reflect::requests::*;
use crate::watch::{AwaitAlarm, Guard};
use crate::wire;

pub trait Request: Serialize + DeserializeOwned {
    type Reply: Serialize + DeserializeOwned;

    fn perform(self, agent: &mut Agent) -> Result<Self::Reply>;
}

/// Takes the pieces of a long answer, each whole and of at most [`LARGEST_PIECE`] bytes.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

pub const LARGEST_PIECE: usize = 4 << 20;

/// A request whose answer is too long to hold at once.
pub trait Streaming: Serialize + DeserializeOwned {
    type Reply: Serialize + DeserializeOwned;

    fn stream(self, agent: &mut Agent, sink: Sink<'_>) -> Result<Self::Reply>;
}

impl<R: Request> Streaming for R {
    type Reply = R::Reply;

    fn stream(self, agent: &mut Agent, _: Sink<'_>) -> Result<Self::Reply> {
        self.perform(agent)
    }
}

/// A request that a server knows.
pub trait Listed {
    const NAME: &str;
}

macro_rules! list {
    ($($request:ident,)*) => {
        $(impl Listed for $request {
            const NAME: &str = stringify!($request);
        })*

        /// A line for each: its name, its type and its reply's.
        #[cfg(test)]
        pub(crate) fn describe(layouts: &crate::layouts::Layouts) -> Vec<String> {
            let line = |name, request, reply| format!("{name}: {request} -> {reply}");
            vec![$(line($request::NAME, layouts.add::<$request>(), layouts.add::<<$request as Streaming>::Reply>())),*]
        }

        /// Performs an encoded request, and encodes its reply. With no agent, it only decodes, as either.
        pub(crate) fn dispatch(name: &str, bytes: &[u8], agent: Option<&mut Agent>, sink: Sink<'_>) -> Result<Vec<u8>> {
            match name {
                $(stringify!($request) => {
                    let request = wire::decode::<$request>(bytes);
                    match agent {
                        Some(agent) => wire::encode(&request?.stream(agent, sink)?),
                        None => wire::decode::<<$request as Streaming>::Reply>(bytes).map(|_| Vec::new()),
                    }
                })*
                _ => Err(Error::new(ErrorKind::Link, "the far regraft is too old for this; install this version there")),
            }
        }
    };
}

list! {
    // Processes.
    ListProcesses,
    OpenProcess,
    ListMappings,
    ListComponents,
    AwaitEnd,
    Terminate,
    OverrideSeccomp,
    FetchFile,

    // Launched commands.
    Launch,
    NextArrival,
    WatchLoader,
    Unfollow,
    ListUnfollowed,
    Relay,
    Signal,

    // Patches.
    Examine,
    Apply,
    TellUnwinder,
    Keep,
    Revert,
    ReadShared,
    CloseStrays,
    CheckCalls,

    // Families of patched processes.
    ApplyInFamily,
    SurveyFamily,
    KeepFamily,
    RestoreFamily,
    Detach,
    ListDescendants,
    ListPatched,
    FindHolder,
    ListUnloaded,
    Discard,
    GateLoader,
    AwaitLoader,
    OpenGates,
    Deposit,
    WatchChildren,
    TakeEarlyDeaths,

    // Patches that record events.
    DescribeSurroundings,
    ReadClocks,

    // Memory.
    ReadMemory,
    WriteMemory,
    Allocate,
    Free,

    // Threads.
    ListThreads,
    Suspend,
    Resume,
    Call,
    MoveThreads,

    // Diagnosis.
    CaptureProcesses,
    CopyStacks,
    MeasureUsage,
    Guard,
    AwaitAlarm,

    // Copies.
    HoldCopy,
    DescribeHeld,
    ReadCopy,
    RunCopy,
    PrepareCopy,
    FillCopy,
    StartCopy,
    ReviewCopy,
    EndCopy,
    KeepCopy,
    ReadInheritance,
    PrepareHeir,
}
