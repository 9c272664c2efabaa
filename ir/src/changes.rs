//! What tools have asked of a component, apart from its procedures and added data.

use crate::{Address, Arena, Callee, CalleeId, DataId, ImportId, ProcedureId, Target};

/// A component that has just been read has none.
#[derive(Default)]
pub struct Changes {
    /// Whether every processor that will run it is known to have AArch64's LSE atomics.
    pub has_lse: bool,
    pub counters: Option<Counters>,
    /// A procedure where a process starts in place of the component's `entry`, and that must go on to it.
    pub on_start: Option<ProcedureId>,
    pub callees: Arena<CalleeId, Callee>,
    pub added_imports: Vec<AddedImport>,
    /// New bytes for the original data. They do not overlap.
    pub data_patches: Vec<(Address, Vec<u8>)>,
    /// They overlap neither each other nor `data_patches`.
    pub pointer_patches: Vec<PointerPatch>,
    /// Moved procedures that are written before the others, in this order.
    pub order: Vec<ProcedureId>,
    /// The imports whose stubs now lead elsewhere, each with what reaches the import in the stub's place.
    pub diverted_imports: Vec<(ImportId, Target)>,
    pub elf: ElfChanges,
    pub pe: PeChanges,
}

#[derive(Default)]
pub struct ElfChanges {
    /// A procedure that the loader calls in place of the `init_function`, and that must go on to it.
    pub on_load: Option<ProcedureId>,
    /// By the added import's slot.
    pub needed_versions: Vec<(DataId, NeededVersion)>,
}

#[derive(Default)]
pub struct PeChanges {
    /// The name `#12` stands for an ordinal, as it does in an import.
    pub added_exports: Vec<(Box<str>, Target)>,
}

/// A name that the loader must look up for added code.
#[derive(Clone, Debug)]
pub struct AddedImport {
    /// Empty for a name that the file imports already.
    pub library: Box<str>,
    /// It may end in `@VERSION`.
    pub name: Box<str>,
    /// A zeroed word that gets the address.
    pub slot: DataId,
}

/// The version that an ELF file asks for an added import in.
#[derive(Clone, Debug)]
pub struct NeededVersion {
    pub library: Box<str>,
    pub name: Box<str>,
    /// An earlier file has the symbol without a version, and must be passed over.
    pub is_only_choice: bool,
}

/// A word of the original data that gets an address before any code runs.
#[derive(Clone, Copy, Debug)]
pub struct PointerPatch {
    pub slot: Address,
    pub target: Target,
    /// Whether it needs a new relocation, since the file moves or the loader would store something else there.
    pub is_relocated: bool,
}

/// Who increments the same counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Every thread of every process, so increments are atomic.
    Atomic,
    /// One thread: each has a set of its own.
    PerThread,
}

/// Where [`Operation::Increment`](crate::Operation::Increment) counts.
#[derive(Clone, Copy, Debug)]
pub struct Counters {
    pub sharing: Sharing,
    pub uses_lse: bool,
    /// Counter 0; the others follow it, 8 bytes apart.
    pub first: (DataId, i32),
    /// A word that is 0 until the process is ready to count.
    pub owner: (DataId, i32),
    /// Makes the running thread ready, where control comes in from unchanged code. It keeps every register, but not
    /// the flags.
    pub attach: ProcedureId,
    /// Like `attach`, for where unchanged code returns from a call.
    pub attach_again: ProcedureId,
    /// Empty data that the linker places at the start and at the end of the new code.
    pub code_bounds: [DataId; 2],
}

impl Counters {
    /// The name of the procedure that maps the counter file.
    pub const ATTACH: &str = "regraft_attach";
    /// Only a component whose threads have counters of their own has a procedure with this name.
    pub const ENTRY_CHECK: &str = "regraft_check_entry";
}
