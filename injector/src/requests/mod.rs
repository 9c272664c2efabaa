//! All that an agent can be asked. Requests and replies are plain data, and nothing here makes a system call.
//!
//! A new request is a struct, a line in the table below, and an implementation in `linux/`. Changing the fields of a
//! request or a reply changes the protocol: see `wire::VERSION`.

pub mod capture;
pub mod reflect;
pub mod watch;

mod families;
mod files;
mod filters;
mod launch;
mod logging;
mod mappings;
mod memory;
mod patches;
mod processes;
mod threads;

use std::ops::Range;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

pub use capture::{CaptureProcesses, CopyStacks, MeasureUsage};
pub use families::*;
pub use files::*;
pub use filters::*;
pub use launch::*;
pub use logging::*;
pub use mappings::*;
pub use memory::*;
pub use patches::*;
pub use processes::*;
pub use reflect::requests::*;
pub use threads::*;
pub use watch::*;

use crate::error::Result;
use crate::{ProcessAddress, wire};

/// Its methods are not generic, so that each type's encoding is compiled once, and not again in every caller's crate.
pub trait Request: Serialize + DeserializeOwned {
    /// What the protocol calls it.
    const NAME: &str;
    type Reply: Serialize + DeserializeOwned;

    fn encode(&self) -> Vec<u8>;
    fn decode_reply(bytes: &[u8]) -> Result<Self::Reply>;
}

/// Takes the pieces of a long answer, each whole and of at most [`LARGEST_PIECE`] bytes.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

pub const LARGEST_PIECE: usize = 4 << 20;

/// Gives another macro the table of requests, each with the type of its reply.
macro_rules! with_all_requests {
    ($taker:ident) => {
        $taker! {
            // Processes.
            ListProcesses -> Vec<Summary>,
            OpenProcess -> Opened,
            ListMappings -> Vec<Mapping>,
            ListComponents -> Vec<Loaded>,
            AwaitEnd -> Option<Ending>,
            Terminate -> (),
            OverrideSeccomp -> (),
            FetchFile -> Source,

            // Launched commands.
            Launch -> Opened,
            NextArrival -> Option<Arrived>,
            WatchLoader -> Hooks,
            Unfollow -> (),
            ListUnfollowed -> Vec<(Vec<String>, Reason)>,
            Relay -> Relayed,
            Signal -> (),

            // Patches.
            Examine -> Examined,
            Apply -> Duration,
            TellUnwinder -> (),
            Keep -> (),
            Revert -> Reverted,
            ReadShared -> (),
            CloseStrays -> (),
            CheckCalls -> (),

            // Families of patched processes.
            ApplyInFamily -> Duration,
            SurveyFamily -> Vec<Relative>,
            KeepFamily -> (),
            RestoreFamily -> Vec<Restored>,
            Detach -> Detached,
            ListDescendants -> Vec<Opened>,
            ListPatched -> Vec<Pid>,
            FindHolder -> Option<Pid>,
            ListUnloaded -> Vec<(ProcessAddress, FamilyId)>,
            Discard -> (),
            GateLoader -> bool,
            AwaitLoader -> Loading,
            OpenGates -> bool,
            Deposit -> (),
            WatchChildren -> (),
            TakeEarlyDeaths -> Vec<(Pid, i32)>,

            // Patches that record events.
            DescribeSurroundings -> Surroundings,
            ReadClocks -> [Reading; 2],

            // Memory.
            ReadMemory -> ByteBuf,
            WriteMemory -> (),
            Allocate -> Range<ProcessAddress>,
            Free -> (),

            // Threads.
            ListThreads -> Vec<Pid>,
            Suspend -> u32,
            Resume -> u32,
            Call -> u64,
            MoveThreads -> u32,

            // Diagnosis.
            CaptureProcesses -> capture::Capture,
            CopyStacks -> Vec<capture::StackCopy>,
            MeasureUsage -> Vec<Option<capture::Usage>>,
            Guard -> (),
            AwaitAlarm -> Option<Alarm>,

            // Copies.
            HoldCopy -> Held,
            DescribeHeld -> reflect::State,
            ReadCopy -> (),
            RunCopy -> Started,
            PrepareCopy -> ProcessId,
            FillCopy -> (),
            StartCopy -> Started,
            ReviewCopy -> Record,
            EndCopy -> Record,
            KeepCopy -> (),
            ReadInheritance -> Option<Vec<u8>>,
            PrepareHeir -> ProcessId,
        }
    };
}
pub(crate) use with_all_requests;

macro_rules! implement {
    ($($request:ident -> $reply:ty,)*) => {$(
        impl Request for $request {
            const NAME: &str = stringify!($request);
            type Reply = $reply;

            fn encode(&self) -> Vec<u8> {
                wire::encode(self)
            }

            fn decode_reply(bytes: &[u8]) -> Result<$reply> {
                wire::decode(bytes)
            }
        }
    )*};
}
with_all_requests!(implement);
