//! A program file or a library: its procedures, data, imports and exports.

use std::path::PathBuf;

use rayon::prelude::*;

use crate::{
    Address, Architecture, Arena, Callee, CalleeId, Change, DataId, Id, ImportId, Procedure, ProcedureId, Span, Target,
    UnwindTable,
};

#[derive(Clone, Debug)]
pub struct Import {
    pub name: Box<str>,
    pub slot: Address,
    pub stub: Option<Address>,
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

#[derive(Clone, Debug)]
pub struct Export {
    pub name: Box<str>,
    pub address: Address,
}

#[derive(Clone, Debug)]
pub enum Contents {
    /// Part of the original image.
    Original(Span),
    /// Added and read-only.
    Constant(Vec<u8>),
    /// Added and writable: this many zero bytes.
    Zeroed(u64),
    /// Added and writable. The word at each pointer's offset gets its target's address before any code runs.
    Variable { bytes: Vec<u8>, pointers: Vec<(u32, Target)> },
}

#[derive(Clone, Debug)]
pub struct Data {
    pub name: Box<str>,
    pub contents: Contents,
    pub alignment: u64,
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
    /// The same, where unchanged code returns from a call.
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

/// What a component's code looks likely to do to its process. Added code chooses its ways by these.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habits {
    /// It installs a seccomp filter or forbids itself writable code, so any later system call of ours may fail or kill.
    pub filters_system_calls: bool,
    /// It calls `mlockall`, which fails if too much is mapped.
    pub locks_memory: bool,
    /// It may set its own limit on mapped memory.
    pub limits_memory: bool,
    /// It forbids itself to read the processor's clock, as seccomp's strict mode does on x86-64.
    pub stops_clock: bool,
    /// It calls `clone` itself, and so may have tasks that share one thread pointer.
    pub clones: bool,
    /// It loads a library that could not be looked at, and so may do any of these.
    pub has_unseen_library: bool,
}

impl Habits {
    /// Adds what a library may do to the whole process.
    pub fn include(&mut self, library: Self) {
        self.filters_system_calls |= library.filters_system_calls;
        self.locks_memory |= library.locks_memory;
        self.stops_clock |= library.stops_clock;
        self.clones |= library.clones;
    }
}

pub struct Component {
    pub path: PathBuf,
    pub architecture: Architecture,
    pub platform: crate::Platform,
    /// Whether it can be loaded at any address.
    pub is_position_independent: bool,
    /// Whether it is the main program of a process that a dynamic loader starts.
    pub is_dynamic_program: bool,
    /// Whether every processor that will run it is known to have AArch64's LSE atomics.
    pub has_lse: bool,
    /// Whether its own code may set or use the registers that tell threads apart, or start a thread without them.
    pub manages_threads: bool,
    pub habits: Habits,
    /// An address inside each call of `dlopen`, if it is a program.
    pub dlopen_calls: Vec<Address>,
    /// Where a process starts, if this is its main program.
    pub entry: Option<Address>,
    /// Those that were read are in the order of their spans. Added ones follow.
    pub procedures: Arena<ProcedureId, Procedure>,
    /// Original data is in address order. Added data follows.
    pub data: Arena<DataId, Data>,
    pub imports: Arena<ImportId, Import>,
    pub exports: Vec<Export>,
    /// Filler between pieces of code, which nothing runs or reads. Sorted.
    pub padding: Vec<Span>,
    /// The jumps that earlier rewrites wrote over old code, and where each leads.
    pub earlier_jumps: Vec<(Span, Address)>,
    /// Words of the image that state a label's address, where no code can tell if they state its new one instead.
    pub label_pointers: Vec<(Address, Target)>,
    /// The places in its ELF notes, interpreter's name and dynamic section that it refers to other than through headers.
    pub pinned_metadata: Vec<Address>,
    pub unwind_table: UnwindTable,
    pub counters: Option<Counters>,
    /// A procedure where a process starts instead. It must go on to `entry`.
    pub on_start: Option<ProcedureId>,
    /// What an ELF library's `DT_INIT` names.
    pub init_function: Option<Address>,
    /// A procedure that the loader calls instead. It must go on to `init_function`.
    pub on_load: Option<ProcedureId>,
    /// The first procedure that runs when it is loaded as a library, and the last that runs when it is unloaded.
    pub initializer: Option<Address>,
    pub finalizer: Option<Address>,
    pub callees: Arena<CalleeId, Callee>,
    pub added_imports: Vec<AddedImport>,
    /// The imports whose stubs now lead elsewhere, each with what reaches the import in the stub's place.
    pub diverted_imports: Vec<(ImportId, Target)>,
    /// By the import's slot.
    pub needed_versions: Vec<(DataId, NeededVersion)>,
    /// Only on Windows, where the name `#12` stands for an ordinal, as it does in an import.
    pub added_exports: Vec<(Box<str>, Target)>,
    /// New bytes for the original data. They do not overlap.
    pub data_patches: Vec<(Address, Vec<u8>)>,
    /// Only on Linux. They overlap neither each other nor the new bytes.
    pub pointer_patches: Vec<PointerPatch>,
    /// Moved procedures that are written before the others, in this order.
    pub order: Vec<ProcedureId>,
}

impl Component {
    /// A component with nothing in it.
    pub fn new(path: PathBuf, architecture: Architecture) -> Self {
        Self {
            path,
            architecture,
            platform: crate::Platform::Linux,
            is_position_independent: false,
            is_dynamic_program: false,
            has_lse: false,
            manages_threads: false,
            habits: Habits::default(),
            dlopen_calls: Vec::new(),
            entry: None,
            procedures: Arena::default(),
            data: Arena::default(),
            imports: Arena::default(),
            exports: Vec::new(),
            padding: Vec::new(),
            earlier_jumps: Vec::new(),
            label_pointers: Vec::new(),
            pinned_metadata: Vec::new(),
            unwind_table: UnwindTable::default(),
            counters: None,
            on_start: None,
            init_function: None,
            on_load: None,
            initializer: None,
            finalizer: None,
            callees: Arena::default(),
            added_imports: Vec::new(),
            diverted_imports: Vec::new(),
            needed_versions: Vec::new(),
            added_exports: Vec::new(),
            data_patches: Vec::new(),
            pointer_patches: Vec::new(),
            order: Vec::new(),
        }
    }

    /// The calling convention of the component's own code.
    pub fn convention(&self) -> &'static crate::Convention {
        self.platform.convention(self.architecture)
    }

    /// The first procedure with this symbol or alias.
    pub fn procedure_named(&self, symbol: &str) -> Option<ProcedureId> {
        let is_named =
            |procedure: &Procedure| procedure.symbol.iter().chain(&procedure.aliases).any(|s| &**s == symbol);
        self.procedures.values().iter().position(is_named).map(ProcedureId::new)
    }

    /// The procedures that a writer must emit anew.
    pub fn moved(&self) -> impl Iterator<Item = ProcedureId> {
        self.procedures.iter().filter(|(_, procedure)| procedure.change == Change::Moved).map(|(id, _)| id)
    }

    /// What added variables and added exports hold the address of.
    pub fn stored_targets(&self) -> impl Iterator<Item = Target> {
        let pointers = self.data.values().iter().flat_map(|data| match &data.contents {
            Contents::Variable { pointers, .. } => &pointers[..],
            _ => &[],
        });
        pointers.map(|&(_, target)| target).chain(self.added_exports.iter().map(|&(_, target)| target))
    }

    /// Lifts procedures in parallel.
    pub fn lift(&self, procedures: &[ProcedureId]) {
        procedures.par_iter().for_each(|&id| {
            self.procedures[id].body();
        });
    }

    /// The addresses of the image that was read.
    pub fn image(&self) -> Span {
        let spans = self.data.values().iter().filter_map(|data| match data.contents {
            Contents::Original(span) => Some(span),
            _ => None,
        });
        spans.reduce(|first, next| Span::new(first.start, next.end)).unwrap_or_default()
    }

    /// An address of the original image as a target.
    pub fn original_target(&self, address: Address) -> Option<Target> {
        self.data.iter().find_map(|(id, data)| match data.contents {
            Contents::Original(span) if span.contains(address) => Some(Target::Data(id, (address - span.start) as i32)),
            _ => None,
        })
    }

    /// The address of a target in the image that was read. Blocks, tables and added things have none.
    pub fn original_address(&self, target: Target) -> Option<Address> {
        match target {
            Target::Procedure(id, entry) => Some(self.procedures[id].entries.get(entry as usize)?.address),
            Target::Import(id) => self.imports[id].stub,
            Target::ImportSlot(id) => Some(self.imports[id].slot),
            Target::Data(id, offset) => match self.data[id].contents {
                Contents::Original(span) => Some(span.start.offset(offset.into())),
                Contents::Constant(_) | Contents::Zeroed(_) | Contents::Variable { .. } => None,
            },
            Target::Block(_) | Target::Table(_) => None,
        }
    }
}
