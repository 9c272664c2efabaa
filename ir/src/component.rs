//! A program file or a library: its procedures, data, imports and exports.

use std::path::PathBuf;

use rayon::prelude::*;

use crate::{
    Address, Architecture, Arena, Change, Changes, Convention, DataId, Format, Id, ImportId, OperatingSystem,
    Procedure, ProcedureId, Span, SystemCallConvention, Target, UnwindTable, Unwinding,
};

#[derive(Clone, Debug)]
pub struct Import {
    pub name: Box<str>,
    pub slot: Address,
    pub stub: Option<Address>,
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

/// What a component's code may do to its process, judging by the calls in it. Added code adapts to these.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessTraits {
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
    /// It loads a library that could not be looked at, and so may have any of the other traits.
    pub has_unseen_library: bool,
}

impl ProcessTraits {
    /// Adds what a library may do to the whole process.
    pub fn include(&mut self, library: Self) {
        self.filters_system_calls |= library.filters_system_calls;
        self.locks_memory |= library.locks_memory;
        self.stops_clock |= library.stops_clock;
        self.clones |= library.clones;
    }
}

/// What only an ELF file has. It is empty for any other.
#[derive(Default)]
pub struct ElfFacts {
    /// An address inside each call of `dlopen`, if it is a program.
    pub dlopen_calls: Vec<Address>,
    /// The places in its notes, interpreter's name and dynamic section that it refers to other than through headers.
    pub pinned_metadata: Vec<Address>,
    pub unwind_table: UnwindTable,
    /// What a library's `DT_INIT` names.
    pub init_function: Option<Address>,
}

/// All but `changes`, and the procedures and data that were added, is as it was read.
#[derive(Default)]
pub struct Component {
    pub path: PathBuf,
    pub architecture: Architecture,
    pub os: OperatingSystem,
    pub format: Format,
    /// Whether it can be loaded at any address.
    pub is_position_independent: bool,
    /// Whether it is the main program of a process that a dynamic loader starts.
    pub is_dynamic_program: bool,
    /// Whether its own code may set or use the registers that tell threads apart, or start a thread without them.
    pub manages_threads: bool,
    pub process_traits: ProcessTraits,
    /// Where a process starts, if this is its main program.
    pub entry: Option<Address>,
    /// Original procedures are in address order. Added ones follow.
    pub procedures: Arena<ProcedureId, Procedure>,
    /// Original data is in address order. Added data follows.
    pub data: Arena<DataId, Data>,
    pub imports: Arena<ImportId, Import>,
    pub exports: Vec<Export>,
    /// Filler between pieces of code, which nothing runs or reads. Sorted.
    pub padding: Vec<Span>,
    /// The jumps that earlier rewrites wrote over old code, and where each leads.
    pub earlier_jumps: Vec<(Span, Address)>,
    /// Words of the image that hold a label's address, and may safely be changed to hold its new one.
    pub label_pointers: Vec<(Address, Target)>,
    /// The first procedure that runs when it is loaded as a library, and the last that runs when it is unloaded.
    pub initializer: Option<Address>,
    pub finalizer: Option<Address>,
    pub elf: ElfFacts,
    pub changes: Changes,
}

impl Component {
    /// A component with nothing in it.
    pub fn new(path: PathBuf, architecture: Architecture) -> Self {
        Self { path, architecture, ..Self::default() }
    }

    /// The calling convention of the component's own code.
    pub fn convention(&self) -> &'static Convention {
        self.os.convention(self.architecture)
    }

    pub fn system_calls(&self) -> &'static SystemCallConvention {
        self.os.system_calls(self.architecture)
    }

    pub fn unwinding(&self) -> Unwinding {
        self.format.unwinding()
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
        pointers.map(|&(_, target)| target).chain(self.changes.pe.added_exports.iter().map(|&(_, target)| target))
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
