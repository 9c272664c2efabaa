//! The code that maps the counter file in a Windows process. It calls `kernel32.dll`, on first use.
//!
//! With counters for each thread, a TLS slot holds the address of the thread's own slot of the file. The slot outlives
//! its thread, and serves the next one whose environment block has the same address.

mod attach;
mod file;
mod kernel;
mod routine;
mod slot;

use regraft_ir::stored::counter_file::{FIRST_COUNTER_OFFSET, Header};
use regraft_ir::{
    AddedImport, Builder, Component, Contents, Counters, Data, DataId, Operation, Procedure, Sharing, Target,
};

use crate::isa::x86_64::Mapped;
use crate::link::Variables;
use crate::placed::Placed;
use crate::{CounterStore, Home};
use kernel::Function;
use routine::Routine;

/// The layout of the process's own variables. Memory to count in, should the file fail, follows them.
mod state {
    /// What doors look at.
    pub const OWNER: i64 = 0;
    /// The address of the first slot that was mapped.
    pub const FIRST_SLOT: i64 = 8;
    pub const LOCATOR: i64 = 16;
    /// Far from the words that every increment reads.
    pub const LOCK: i64 = 128;
    pub const HAS_WARNED: i64 = 136;
    /// The counter file's handle, or -1 and why.
    pub const FILE: i64 = 144;
    pub const ERROR: i64 = 152;
    /// How many slots this process has tried to claim.
    pub const TRIED: i64 = 160;
    /// For what functions store.
    pub const RESULT: i64 = 168;
    /// In UTF-16 units.
    pub const LONGEST_FOLDER: i64 = 4096;
    const LONGEST_PATH: i64 = LONGEST_FOLDER + 512;
    pub const PATH: i64 = 176;
    pub const WARNING: i64 = PATH + 2 * LONGEST_PATH;
    /// Pairs of an environment block and its slot. Threads past these get a new slot each.
    pub const THREADS: i64 = WARNING + LONGEST_PATH + 128;
    pub const MOST_THREADS: i64 = 4096;
    pub const SIZE: i64 = ((THREADS + 16 * MOST_THREADS) as u64).next_multiple_of(4096) as i64;
}

/// What the routines are built for.
struct Plan {
    sharing: Sharing,
    header: Header,
    file_name: String,
    default_folder: String,
    state: DataId,
    /// The counter file's header and description.
    preamble: DataId,
    texts: DataId,
    /// A pointer to the mapping, and the distance from there to the list that [`list_pointers`] makes.
    anchor: DataId,
    /// In the order of [`Function::ALL`].
    imports: Vec<DataId>,
    code_bounds: [DataId; 2],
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
    let code_bounds = crate::runtime::add_code_bounds(component);
    let mut add =
        |name: &str, contents, alignment| component.data.push(Data { name: name.into(), contents, alignment });
    let state = add("regraft_counters", Contents::Zeroed(state::SIZE as u64 + header.slot_size), 4096);
    let pointers = vec![(0, Target::Data(state, state::SIZE as i32))];
    let plan = Plan {
        sharing,
        header,
        file_name: store.file_name,
        default_folder: match store.home {
            Home::Folder(Some(folder)) => folder.to_string_lossy().into_owned(),
            Home::Folder(None) | Home::Injector(_) => "regraft.data".into(),
        },
        state,
        anchor: add("regraft_anchor", Contents::Variable { bytes: vec![0; 16], pointers }, 8),
        preamble: add("regraft_description", Contents::Constant([header.encode(), store.description].concat()), 8),
        texts: add("regraft_texts", Contents::Constant(Vec::new()), 2),
        imports: Function::ALL.iter().map(|function| add(function.name(), Contents::Zeroed(8), 8)).collect(),
        code_bounds,
    };
    component.changes.added_imports.extend(
        std::iter::zip(Function::ALL, &plan.imports).map(|(function, &slot)| AddedImport {
            library: kernel::LIBRARY.into(),
            name: function.name().into(),
            slot,
        }),
    );

    let mut routine = Routine::new(&plan);
    attach::build(&mut routine);
    let (body, texts) = routine.finish();
    component.data[plan.texts].contents = Contents::Constant(texts);
    let attach = component.procedures.push(Procedure::added("regraft_attach", body));
    let first = (plan.state, state::SIZE as i32 + FIRST_COUNTER_OFFSET as i32);
    component.changes.counters = Some(Counters {
        sharing,
        uses_lse: false,
        first,
        owner: (plan.state, state::OWNER as i32),
        attach,
        attach_again: attach,
        code_bounds,
    });

    // The linker checks the thread here. So a program finds its data folder before it can change its working folder.
    if let Some(entry) =
        component.entry.filter(|_| component.is_dynamic_program).and_then(|entry| component.original_target(entry))
    {
        let mut code = Builder::new(component.architecture);
        code.emit(Operation::Jump, Some(entry));
        component.changes.on_start = Some(component.procedures.push(Procedure::added("regraft_start", code.finish())));
    }
}
