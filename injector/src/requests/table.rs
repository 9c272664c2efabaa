//! Every request, with its fields and the type of its reply.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{
    AddedCalls, Alarm, Arrived, Detached, Ending, Examined, FamilyId, Held, Hooks, Image, Loaded, Loading, Mapping,
    Opened, PatchId, Pid, ProcessId, Protection, Reading, Reason, Record, Relative, Relayed, Request, Restored,
    Reverted, RunOptions, Source, Spawn, Started, Summary, Surroundings, Wanted, capture, reflect,
};
use crate::{ProcessAddress, Result, wire};

/// Declares a request's struct, with all its fields public.
macro_rules! declare {
    ($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)? }) => {
        #[derive(Serialize, Deserialize)]
        $(#[$meta])*
        pub struct $name { $($(#[$field_meta])* pub $field: $type),* }
    };
    ($(#[$meta:meta])* $name:ident $(($type:ty))?) => {
        #[derive(Serialize, Deserialize)]
        $(#[$meta])*
        pub struct $name $((pub $type))?;
    };
}

/// Declares each request and implements [`Request`] for it. `with_all_requests!` gives their names to another macro.
macro_rules! requests {
    ($($(#[$meta:meta])* $name:ident $({ $($fields:tt)* })? $(($type:ty))? -> $reply:ty;)*) => {
        $(
            declare!($(#[$meta])* $name $({ $($fields)* })? $(($type))?);

            impl Request for $name {
                const NAME: &str = stringify!($name);
                type Reply = $reply;

                fn encode(&self) -> Vec<u8> {
                    wire::encode(self)
                }

                fn decode_reply(bytes: &[u8]) -> Result<$reply> {
                    wire::decode(bytes)
                }
            }
        )*

        macro_rules! with_all_requests {
            ($taker:ident) => { $taker! { $($name)* } };
        }
        pub(crate) use with_all_requests;
    };
}

requests! {
    // Processes.
    /// All but the kernel's threads and the zombies, by id.
    ListProcesses -> Vec<Summary>;
    /// Checks that a process is there and that we may look at it.
    OpenProcess { pid: Pid } -> Opened;
    ListMappings { process: ProcessId } -> Vec<Mapping>;
    ListComponents { process: ProcessId } -> Vec<Loaded>;
    /// Gives `None` if it still runs after the time.
    AwaitEnd { process: ProcessId, limit: Duration } -> Option<Ending>;
    /// Makes it exit with a status, at once and without its exit handlers.
    Terminate { process: ProcessId, status: u8 } -> ();
    /// From now on, a target's seccomp filters are suspended while it makes system calls for us.
    OverrideSeccomp -> ();
    /// Streams the very file that was loaded. If that cannot be had, it streams as much of it as memory holds.
    FetchFile { process: ProcessId, component: Loaded } -> Source;

    // Launched commands.
    /// The command is suspended before its first instruction.
    Launch {
        command: Spawn,
        /// It and its descendants stay traced, and are suspended for [`NextArrival`].
        follows: bool,
    } -> Opened;
    /// Waits for a process of a launched command to start a program, or to call its loader's hook.
    NextArrival { root: ProcessId, limit: Duration } -> Option<Arrived>;
    /// Makes a followed process arrive whenever it has loaded a library. It must just have started its program.
    WatchLoader {
        process: ProcessId,
        /// The loader's `_dl_debug_state`.
        hook: ProcessAddress,
    } -> Hooks;
    /// Lets go of a followed command for good, when the process that is suspended is resumed.
    Unfollow { root: ProcessId } -> ();
    /// The descendants of a launched command that could not be patched, by the names of their programs.
    ListUnfollowed { root: ProcessId } -> Vec<(Vec<String>, Reason)>;
    /// Passes input to a command whose streams are relayed, and fetches its output.
    Relay {
        root: ProcessId,
        /// `None` at its end.
        input: Option<ByteBuf>,
        limit: Duration,
    } -> Relayed;
    /// Sends a signal to a process that we launched.
    Signal { root: ProcessId, signal: i32 } -> ();

    // Patches.
    /// All that making a patch needs to know of a process, besides its files.
    Examine { process: ProcessId } -> Examined;
    /// Like [`ApplyInFamily`], for a patch that is a family of its own.
    Apply {
        process: ProcessId,
        image: Image,
        /// It stays when the agent ends.
        is_kept: bool,
    } -> Duration;
    /// Tells the unwinder of the patches that went in before the C library was loaded. The process must be suspended.
    TellUnwinder { process: ProcessId } -> ();
    /// Leaves a patch in when the agent ends.
    Keep(PatchId) -> ();
    /// Takes a patch out. It is no error if the patch is gone, with its process or without.
    Revert(PatchId) -> Reverted;
    /// Streams what a patch's shared pages hold, in pieces that start with their offset as a little-endian word. An
    /// empty piece ends each set of pages.
    ReadShared {
        patch: PatchId,
        /// Zeroes and forgets them afterwards.
        is_final: bool,
    } -> ();
    /// Closes the descriptors that a killed regraft left in a process.
    CloseStrays { process: ProcessId } -> ();
    /// Fails if a filter of any thread forbids a call. Asking again stops a thread only if it has gained a filter.
    CheckCalls { process: ProcessId, calls: AddedCalls } -> ();

    // Families of patched processes.
    /// Gives how long the process was stopped.
    ApplyInFamily { apply: Apply, family: FamilyId } -> Duration;
    /// The processes that have the edits of a family which this agent has begun. Their ends can be awaited later.
    SurveyFamily(FamilyId) -> Vec<Relative>;
    /// Leaves a family's patches in when the agent ends.
    KeepFamily(FamilyId) -> ();
    /// Takes the patches of a family that this agent has begun out of every process.
    RestoreFamily(FamilyId) -> Vec<Restored>;
    /// Takes all patches out of a process, and out of all others that have the same ones. That includes those which it
    /// had before it started another program, if a descendant still has them.
    Detach {
        process: ProcessId,
        /// All other patches of its descendants go too.
        includes_descendants: bool,
    } -> Detached;
    /// The existing descendants of a process that could be patched, parents first.
    ListDescendants { process: ProcessId } -> Vec<Opened>;
    /// The processes that have a patch's edits in them, among those that we may read.
    ListPatched -> Vec<Pid>;
    /// Finds a process that has pages of another agent's family. If we may not read `first`, it is assumed to.
    FindHolder { family: FamilyId, first: ProcessId } -> Option<Pid>;
    /// The patches of a process whose components have been unloaded: where each starts, and whose it is.
    ListUnloaded { process: ProcessId } -> Vec<(ProcessAddress, FamilyId)>;
    /// Takes one patch out of one process. If its component has been unloaded, its pages go as a rewritten file's would
    /// have, even if they are otherwise there for good.
    Discard(PatchId) -> ();
    /// Makes a member's loader wait for [`AwaitLoader`] at each change to its libraries. Says whether there was need.
    GateLoader {
        process: ProcessId,
        family: FamilyId,
        /// The loader's `_dl_debug_state` and `_r_debug`.
        hook: ProcessAddress,
        record: ProcessAddress,
        /// The biases of the patched libraries, if all are loaded.
        biases: Option<Vec<u64>>,
    } -> bool;
    /// Lets those loaders go on that the last such request found waiting, and waits for the next.
    AwaitLoader { family: FamilyId, limit: Duration } -> Loading;
    /// No loader waits from now on. Says whether one had given up waiting already.
    OpenGates(FamilyId) -> bool;
    /// Makes a process map the shared pages of others' patches too, so that `detach` finds them after those have ended.
    Deposit {
        process: ProcessId,
        family: FamilyId,
        patches: Vec<PatchId>,
        /// The note that they all have.
        note: ByteBuf,
    } -> ();
    /// Looks out for children that crash between two [surveys](SurveyFamily).
    WatchChildren { family: FamilyId, members: Vec<ProcessId> } -> ();
    /// Ends [`WatchChildren`]. Gives those that crashed and were in no survey, each with the signal.
    TakeEarlyDeaths(FamilyId) -> Vec<(Pid, i32)>;

    // Patches that record events.
    DescribeSurroundings { process: ProcessId } -> Surroundings;
    /// Gives two readings, which tell how long a tick is.
    ReadClocks -> [Reading; 2];

    // Memory.
    ReadMemory {
        process: ProcessId,
        address: ProcessAddress,
        /// At most [`LARGEST_PIECE`](super::LARGEST_PIECE).
        size: u64,
    } -> ByteBuf;
    /// Writes all or nothing, unless the process unmaps the memory meanwhile.
    WriteMemory {
        process: ProcessId,
        address: ProcessAddress,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    } -> ();
    /// Maps zeroed pages.
    Allocate {
        process: ProcessId,
        size: u64,
        protection: Protection,
        /// A direct jump must reach from here to all of them.
        near: Option<ProcessAddress>,
    } -> Range<ProcessAddress>;
    Free { process: ProcessId, pages: Range<ProcessAddress> } -> ();

    // Threads.
    ListThreads { process: ProcessId } -> Vec<Pid>;
    /// Gives the number of suspensions in force.
    Suspend {
        process: ProcessId,
        /// The thread that asks, if it is one of them.
        spared: Option<Pid>,
    } -> u32;
    /// Gives the number of suspensions still in force.
    Resume { process: ProcessId } -> u32;
    /// Calls a procedure on a thread that waits for work, and so holds none of the C library's locks.
    #[serde(rename = "CallProcedure")]
    Call {
        process: ProcessId,
        procedure: ProcessAddress,
        /// At most six.
        arguments: Vec<u64>,
        /// The procedure takes no lock, so any thread will do.
        is_self_contained: bool,
    } -> u64;
    /// Moves each thread that is in a range, or was interrupted there by a signal, to the same offset from `to`.
    /// Gives how many places changed.
    MoveThreads { process: ProcessId, from: Range<ProcessAddress>, to: ProcessAddress } -> u32;

    // Diagnosis.
    CaptureProcesses { processes: Vec<ProcessId>, reach: capture::Reach } -> capture::Capture;
    /// Each thread is stopped alone, and only while it is copied.
    CopyStacks {
        process: ProcessId,
        threads: Vec<Pid>,
        /// Stop sleeping threads too, for their registers. One that a stop would harm is still left alone.
        stops_sleepers: bool,
    } -> Vec<capture::StackCopy>;
    /// Gives `None` for a process that has ended. It costs a few system calls for each, however many threads that has.
    MeasureUsage(Vec<Pid>) -> Vec<Option<capture::Usage>>;
    /// Starts to watch a process. One that is held runs again, with no moment in which it is unwatched.
    Guard { process: ProcessId, wanted: Wanted } -> ();
    /// Gives `None` after the time, or at once if the process is not watched.
    AwaitAlarm {
        process: ProcessId,
        limit: Duration,
        /// End the watch, unless it has an alarm. The process can then be traced again.
        dismisses: bool,
    } -> Option<Alarm>;

    // Copies.
    /// Makes a copy that never runs.
    HoldCopy { process: ProcessId } -> Held;
    /// Describes a process that is held, so that it can stand for its own copy.
    DescribeHeld { process: ProcessId } -> reflect::State;
    /// Streams parts of a copy's memory, one after the other. What cannot be read is zero.
    ReadCopy { copy: ProcessId, parts: Vec<Range<ProcessAddress>> } -> ();
    /// Makes a copy that runs.
    RunCopy { process: ProcessId, options: RunOptions } -> Started;
    /// Makes a held copy with the mappings of a process that is gone. [`FillCopy`] and [`StartCopy`] follow.
    PrepareCopy { state: reflect::State } -> ProcessId;
    /// Gives a prepared copy some of the memory that was saved of one region.
    FillCopy {
        copy: ProcessId,
        address: ProcessAddress,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    } -> ();
    /// Lets a prepared copy run, under a new id.
    StartCopy { copy: ProcessId, options: RunOptions } -> Started;
    /// What has happened to a copy so far.
    ReviewCopy { copy: ProcessId } -> Record;
    EndCopy { copy: ProcessId } -> Record;
    /// Lets a copy outlive the agent.
    KeepCopy { copy: ProcessId } -> ();
    /// What a dump of a held copy needs beside its state and memory, as the contents of a note.
    ReadInheritance { copy: ProcessId } -> Option<Vec<u8>>;
    /// Like [`PrepareCopy`], for a dump that has the note of [`ReadInheritance`].
    PrepareHeir {
        state: reflect::State,
        #[serde(with = "serde_bytes")]
        inheritance: Vec<u8>,
    } -> ProcessId;
}
