//! Why a procedure is left as it was.

use crate::Address;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("no room for a jump (at {0})")]
    NoRoom(Address),
    #[error("unknown instruction (at {0})")]
    UnknownInstruction(Address),
    #[error("instruction that cannot be moved (at {0})")]
    UnmovableInstruction(Address),
    #[error("computed jump with unknown targets (at {0})")]
    UnknownTargets(Address),
    #[error("its code is read as data (at {0})")]
    ReadAsData(Address),
    #[error("the loader relocates its code (at {0})")]
    TextRelocation(Address),
    #[error("a probe would touch memory between an exclusive load and its store")]
    ExclusivePair,
    #[error("restartable sequence (at {0})")]
    RestartableSequence(Address),
    #[error("its return address is used to find data (in the call of {0})")]
    ReturnAddressUsed(Address),
    #[error("a run-time system keeps a table of its return addresses (such as {0})")]
    ReturnAddressListed(Address),
    #[error("the program compares a program counter with its address (at {0})")]
    AddressCompared(Address),
    #[error("the program keeps a table of places in it, to patch or look up (such as {0})")]
    PlaceListed(Address),
    #[error("the program profiles itself by address, for gprof")]
    Profiled,
    #[error("signal return trampoline, which unwinders know by its address")]
    SignalReturn,
    #[error("V8 built-in code, which finds itself by address")]
    V8Builtin,
    #[error("unsupported unwind information ({0})")]
    Unwind(&'static str),
    #[error("someone has a breakpoint in it (at {0})")]
    Breakpoint(Address),
    #[error("an earlier patch is still in it")]
    AlreadyPatched,
    #[error("it finds unwind tables, and is told of the patch's")]
    UnwinderLookUp,
    #[error("its faults may throw, and this process's unwinder cannot be told of new code")]
    FaultsThrow,
    #[error("only a pointer suggests that this is code, and it may be data")]
    MayBeData,
    /// The reader was told to read only other procedures, so it cannot be lifted, and its links are not all known.
    #[error("it was not read")]
    OutOfFocus,
    /// A tool's own reason.
    #[error("{0}")]
    Declined(Box<str>),
}
