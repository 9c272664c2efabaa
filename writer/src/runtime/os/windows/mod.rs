//! The code that maps the counter file in a Windows process. It calls `kernel32.dll`, on first use.
//!
//! With counters for each thread, a TLS slot leads to the thread's own slot of the file. The slot outlives
//! its thread, and serves the next one whose environment block has the same address.

/// Calls a function of `kernel32.dll` with arguments of mixed kinds, and gives its result.
macro_rules! call {
    ($code:expr, $function:ident $(, $argument:expr)*) => {
        $code.call_kernel(stringify!($function), &[$(&$argument),*])
    };
}

mod attach;
mod file;
mod kernel;

use regraft_ir::stored::counter_file::{FIRST_COUNTER_OFFSET, Header};
use regraft_ir::{
    AddedImport, Component, Contents, Counters, DataId, Extension, OperatingSystem, Procedure, RegisterSet, Sharing,
    Target, Width,
};

use super::System;
use crate::codegen::isa::x86_64::LOAD_GS;
use crate::codegen::{Convention, Input, Place, Predicate, Word};
use crate::glue::{self, VectorUse};
use crate::isa::x86_64::Mapped;
use crate::link::Variables;
use crate::placed::Placed;
use crate::runtime::{CounterStore, Storage, add_data};
use kernel::thread;

/// The layout of the process's own variables. Memory to count in, should the file fail, follows them.
mod state {
    /// The offset from GS of a word that is not 0 in a thread that is ready to count. Entry checks read it.
    pub const OWNER: i64 = 0;
    /// The address of the first slot that was mapped.
    pub const FIRST_SLOT: i64 = 8;
    /// Its low half is the offset from GS of a word. Increments add that word to it, to get the thread's slot.
    pub const LOCATOR: i64 = 16;
    /// Far from the words that every increment reads.
    pub const LOCK: i64 = 128;
    /// The counter file's handle, or -1 and why.
    pub const FILE: i64 = 144;
    pub const ERROR: i64 = 152;
    /// How many slots this process has tried to claim.
    pub const TRIED: i64 = 160;
    /// For what functions store.
    pub const RESULT: i64 = 168;
    /// Pairs of an environment block and its slot. Threads past these get a new slot each.
    pub const THREADS: i64 = crate::runtime::routine::BUFFER_END;
    pub const MOST_THREADS: i64 = 4096;
    pub const SIZE: i64 = ((THREADS + 16 * MOST_THREADS) as u64).next_multiple_of(4096) as i64;
}

/// What the routines are built for.
#[derive(Clone)]
struct Plan {
    storage: Storage,
    sharing: Sharing,
    /// A pointer to the mapping, and the distance from there to the list that [`list_pointers`] makes.
    anchor: DataId,
    /// The slot of each of the kernel's functions.
    imports: Vec<(&'static str, DataId)>,
}

type Routine = crate::runtime::routine::Routine<Plan>;

impl System for Plan {
    const CHARACTER: Width = Width::W16;
    const SEPARATORS: &[u8] = b"\\/";
    const NEWLINE: &str = "\r\n";
    const ERRORS: &[(i64, &str)] = kernel::ERRORS;

    fn storage(&self) -> &Storage {
        &self.storage
    }

    fn encode(text: &[u8]) -> Vec<u8> {
        String::from_utf8_lossy(text).encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect()
    }

    fn make_folder(code: &Routine, path: Place<'_>) {
        call!(code, CreateDirectoryW, path, 0);
    }

    fn write_to_standard_error(code: &Routine, text: Place<'_>, length: Word<'_>) {
        let output = call!(code, GetStdHandle, kernel::STD_ERROR_HANDLE);
        call!(code, WriteFile, output, text, length, code.state(state::RESULT), 0);
    }

    fn protect_code(code: &Routine, start: Word<'_>, size: Word<'_>, is_writable: bool) -> Predicate {
        let protection = if is_writable { kernel::PAGE_EXECUTE_READWRITE } else { kernel::PAGE_EXECUTE_READ };
        is_true(call!(code, VirtualProtect, start, size, protection, code.state(state::RESULT)))
    }
}

impl Routine {
    /// Lowering would check the thread after a call that it could see, and so come back here.
    fn call_kernel(&self, function: &str, arguments: &[&dyn Input]) -> Word<'_> {
        let (_, slot) = self.plan.imports.iter().find(|(name, _)| *name == function).expect("it is listed");
        let address = self.place(Target::Data(*slot, 0)).load();
        self.call_system(Convention::of(OperatingSystem::Windows, self.architecture()), address, arguments)
    }

    /// The address of the running thread's environment block.
    fn thread_block(&self) -> Word<'_> {
        self.native(&LOAD_GS, &[&thread::SELF])[0]
    }

    fn last_error(&self) -> Word<'_> {
        self.thread_block().at(thread::LAST_ERROR).load_low(Width::W32)
    }
}

/// For the result of a function that returns 32 bits.
fn is_true(result: Word<'_>) -> Predicate {
    result.extend(Extension::zero(Width::W32)).differs_from(0)
}

/// How code reaches the counters that [`add_counters`] gave a component.
pub fn mapped(component: &Component) -> Option<Mapped> {
    let [start, pointer, locator] = [state::SIZE, state::FIRST_SLOT, state::LOCATOR].map(|offset| offset as i32);
    Some(Mapped { data: component.changes.counters?.first.0, start, pointer, locator })
}

/// Lists the variables that point into the mapping, such as a probe's references to shared statics, since they must be
/// changed once it is made. Each is given by its distance from the anchor, which is the first of them, and comes last.
pub(crate) fn list_pointers(component: &Component, variables: &mut Variables, tables: &mut Placed) {
    let Some(mapped) = mapped(component) else { return };
    let stored = component.stored_targets().zip(&variables.pointers);
    let mut slots = stored.filter(|&(target, _)| mapped.offset(target).is_some()).map(|(_, &(slot, _))| slot);
    let Some(anchor) = slots.next() else { return };
    let list = tables.align(8);
    tables.bytes.extend(slots.chain([anchor]).flat_map(|slot| (slot - anchor).to_le_bytes()));
    let offset = (anchor - variables.data.address) as usize + 8;
    variables.data.bytes[offset..][..8].copy_from_slice(&(list - anchor).to_le_bytes());
}

pub fn add_counters(component: &mut Component, store: CounterStore) {
    let sharing = if store.force_atomic { Sharing::Atomic } else { Sharing::PerThread };
    let header = Header::new(component.architecture, store.counters, store.description.len() as u64);
    let state = add_data(component, "regraft_counters", Contents::Zeroed(state::SIZE as u64 + header.slot_size), 4096);
    let pointers = vec![(0, Target::Data(state, state::SIZE as i32))];
    let plan = Plan {
        storage: Storage::add(component, store, header, state),
        sharing,
        anchor: add_data(component, "regraft_anchor", Contents::Variable { bytes: vec![0; 16], pointers }, 8),
        imports: kernel::FUNCTIONS.split(' ').map(|it| (it, add_data(component, it, Contents::Zeroed(8), 8))).collect(),
    };
    for &(name, slot) in &plan.imports {
        component.changes.added_imports.push(AddedImport { library: kernel::LIBRARY.into(), name: name.into(), slot });
    }

    let (architecture, keeping_all) = (component.architecture, (Convention::keeping_all(component.architecture), 0));
    let inner =
        Routine::add(component, &plan, Counters::ATTACH, (Convention::system_v(architecture), 0), attach::build);
    let general = RegisterSet::of(&Vec::from_iter(architecture.general_registers()));
    // Windows' own code may change any part of a vector register.
    let [with_xsave, without_xsave] = [VectorUse::All, VectorUse::LowAndStatus(RegisterSet::VECTORS)].map(|vectors| {
        let (stub, clobbers) = glue::probe(architecture, Target::Procedure(inner, 0), general, vectors, None);
        let stub = component.procedures.push(Procedure::added("regraft_save_vectors", stub.expect("it has vectors")));
        move |code: &Routine| code.call(Convention::clobbering(architecture, clobbers), stub, &[])
    });
    let attach = Routine::add(component, &plan, "regraft_save_and_attach", keeping_all, |code| {
        let has_xsave = code.word(kernel::HAS_XSAVE).at(0).load_low(Width::W8).differs_from(0);
        code.either(has_xsave, || with_xsave(code), || without_xsave(code));
    });
    let first = (state, state::SIZE as i32 + FIRST_COUNTER_OFFSET as i32);
    component.changes.counters = Some(Counters {
        sharing,
        uses_lse: false,
        first,
        owner: (state, state::OWNER as i32),
        attach,
        attach_again: attach,
        code_bounds: plan.storage.code_bounds,
    });

    // The linker checks the thread here. So a program finds its data folder before it can change its working folder.
    let entry = component.entry.filter(|_| component.is_dynamic_program);
    if let Some(entry) = entry.and_then(|entry| component.original_target(entry)) {
        component.changes.on_start =
            Some(Routine::add(component, &plan, "regraft_start", keeping_all, |code| code.tail_call(entry)));
    }
}
