//! Places in code that a signal handler may compare with the interrupted address, by way of variables or helpers.
//!
//! No [comparison](super::compared) shows these. But compilers make pointers into a procedure only for its own jumps,
//! so any other such pointer is suspect, wherever the handler may be. The ends of procedures count only if a handler is
//! seen to read the program counter. So do integers that look like pointers, unless they are [handed on](handed_on).

use std::collections::BTreeSet;

use regraft_ir::{Address, Exposure, Flow, Operation, RegisterSet, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use super::address_use::{CONTEXT, PROGRAM_COUNTER};
use super::compared::{Kind, is_ordered, kind};
use super::mentions::{self, mentioned_in};
use super::pointers::Pointers;
use super::sweep::Sweeps;
use super::{Discovery, Outline, address_use};
use crate::image::{Image, StoredPointer};
use crate::parallel;

/// The most instructions in a procedure that only passes a handler on, and the most such procedures in a chain.
const LONGEST_WRAPPER: usize = 64;
const MOST_WRAPPERS: usize = 6;
/// Two entries that are no further apart may be the bounds of a range.
const LARGEST_RANGE: u64 = 4096;
/// How many words are taken for part of a variable that a handler mentions.
const WORDS_OF_VARIABLE: u64 = 8;
/// The offset of `sa_flags` in the C library's `struct sigaction`, and its flag for handlers that take a context.
const FLAGS_OFFSET: u64 = 136;
const SA_SIGINFO: u8 = 4;
/// Other sections with pointers into code are [tables of places](super::site_tables).
const DATA_SECTIONS: [&str; 4] = [".data", ".got", ".rodata", ".tdata"];

/// The code that must stay where it is.
pub fn known_code(discovery: &Discovery<'_>, pointers: &Pointers) -> Vec<Span> {
    let image = discovery.known.image;
    let import = image.imports.iter().find(|import| &*import.name == "sigaction");

    let candidates = match import {
        _ if !image.system().has_signals => return Vec::new(),
        // Without sections, some linkers' stubs are not known.
        Some(import) if import.stub.is_none() && image.sections.is_empty() => pointers.mentioned.clone(),
        Some(import) => installed(discovery, pointers, Vec::from_iter(import.stub.into_iter().chain([import.slot]))),
        None if image.has_no_libraries() => pointers.mentioned.clone(),
        None => Vec::new(),
    };
    // Pointers still hold the first address of what an earlier rewrite moved.
    let moved = discovery.known.seeds.iter().filter_map(|seed| Some((seed.mapped(image)?.address, seed.entry)));
    let moved: FxHashMap<Address, Address> = moved.collect();
    let handlers = parallel::gather(candidates.len(), &|index, handlers| {
        let entry = *moved.get(&candidates[index]).unwrap_or(&candidates[index]);
        if discovery.known.is_entry(entry) {
            handlers.extend(comparisons_of_program_counter(image, entry).map(|comparisons| (entry, comparisons)));
        }
    });
    let (handlers, comparisons): (Vec<Address>, Vec<Vec<Address>>) = handlers.into_iter().unzip();

    let mut suspects = certain_pointers(discovery, pointers, !handlers.is_empty());
    let exported = image.exports.iter().map(|export| export.address);
    let exported = exported.filter(|&it| !discovery.known.is_entry(it) && image.is_code(it) && !image.is_edge(it));
    let exported: FxHashSet<Address> = exported.collect();
    suspects.extend(exported.iter().map(|&address| (address, true)));
    if !handlers.is_empty() {
        let constants = discovery.explored().flat_map(|outline| &outline.addresses.constants).copied();
        suspects.extend(constants.chain(in_variables(discovery, &handlers)).map(|address| (address, false)));
    }
    if !image.is_position_independent {
        suspects.extend(handed_on(discovery, pointers).into_iter().map(|address| (address, false)));
    }
    suspects.retain(|&(address, _)| !discovery.known.is_entry(address));
    suspects.sort_unstable();
    suspects.dedup();
    // Other programs have such pointers for non-local jumps, and seldom leave their faults to a library.
    let is_suspect = import.is_some() || !handlers.is_empty() || image.entry.is_none();
    let mut sweeps = Sweeps::default();
    let known = |(address, is_certain): (Address, bool)| {
        let before = discovery.outline_at(address.offset(-1)).filter(|it| !it.is_skimmed && !it.may_be_junk)?;
        let exposure = pointers.exposed.get(&address);
        let is_known = match kind(discovery, address, &mut sweeps)? {
            // Code that checks its return addresses has those checks adjusted, and moves.
            _ if !before.dependencies.is_empty() || exposure == Some(&Exposure::Label) => false,
            Kind::Inside if is_certain => exposure.is_some() && (is_suspect || follows_pointer(image, address)),
            Kind::Inside => may_fault(image, address),
            Kind::Landmark => (!handlers.is_empty() || exported.contains(&address)) && !before.has_open_jump,
            Kind::Function | Kind::Label => false,
        };
        let ended = image.sections.iter().find(|(name, span)| span.end == address && !name.starts_with('.'));
        is_known.then(|| ended.map_or(Span::sized(address.offset(-1), 1), |&(_, section)| section))
    };
    let mut spans = stored_bounds(discovery, &handlers, &comparisons.concat());
    spans.extend(suspects.into_iter().filter_map(known));
    if !handlers.is_empty() {
        // An earlier rewrite found none in what it moved, and may itself have put a jump after a trap.
        let rewritten = discovery.known.seeds.iter().filter(|seed| seed.mapped(image).is_some());
        let rewritten = FxHashSet::from_iter(rewritten.map(|seed| seed.entry));
        spans.extend(discovery.gather(&|outline, traps| {
            if !rewritten.contains(&outline.entry) {
                add_resumable_traps(image, outline, traps);
            }
        }));
    }
    spans
}

/// Finds the traps before bytes that nothing else leads to. A handler may read those, or resume the code among them.
fn add_resumable_traps(image: &Image, outline: &Outline, traps: &mut Vec<Span>) {
    for (gap, _) in outline.gaps.iter().filter(|(gap, filler_end)| *filler_end != gap.end) {
        let Some(block) = outline.block_around(gap.start.offset(-1)) else { continue };
        let decoder = &mut *image.decoder(block.start);
        let last = decoder.straight_through(block).last();
        traps.extend(last.is_some_and(|(at, _)| decoder.operation(at) == Operation::Trap).then_some(block));
    }
}

/// If handlers compare the program counter with a variable, the entries that its writers may store there.
fn stored_bounds(discovery: &Discovery<'_>, handlers: &[Address], comparisons: &[Address]) -> Vec<Span> {
    let (known, image) = (&discovery.known, discovery.known.image);
    let mentions = |outline: &Outline| mentioned_in(image, outline, Span::new(Address(0), CONTEXT));
    let readers = comparisons.iter().chain(handlers.iter().filter(|_| !comparisons.is_empty()));
    let mentioned = readers.filter_map(|&at| discovery.outline_at(at)).flat_map(mentions);
    let variables: FxHashSet<Address> =
        mentioned.filter(|&it| image.segment(it).is_some() && !image.is_constant(it)).collect();
    if variables.is_empty() {
        return Vec::new();
    }
    let entries = |outline: &Outline| {
        let taken = outline.addresses.taken.iter().chain(&outline.addresses.constants).copied();
        BTreeSet::from_iter(taken.filter(|it| known.is_entry(*it) && !handlers.contains(it)))
    };
    // Decoding every procedure again would be slow, and few pass the filter.
    let is_writer = |it: &Outline| {
        (it.variables.iter().any(|mention| mention.is_page || variables.contains(&mention.address)))
            && (it.instruction_count <= LONGEST_WRAPPER || !entries(it).is_empty())
            && mentions(it).iter().any(|it| variables.contains(it))
    };
    let writers =
        FxHashSet::from_iter(discovery.gather(&|it, writers| writers.extend(is_writer(it).then_some(it.entry))));
    // A writer may get them as arguments.
    let is_setter = |to| writers.contains(&to) && discovery.outline_at(to).is_some_and(|it| entries(it).is_empty());
    discovery.gather(&|outline, ranges| {
        if writers.contains(&outline.entry) || outline.destinations().any(|(to, _)| is_setter(to)) {
            let entries = Vec::from_iter(entries(outline));
            let between = entries.windows(2).map(|pair| Span::new(pair[0], pair[1]));
            ranges.extend(between.filter(|it| it.size() <= LARGEST_RANGE));
            ranges.extend(entries.iter().map(|&entry| Span::sized(entry, 1)));
        }
    })
}

/// What may be handed to `sigaction`: by its callers, by theirs, through further wrappers, or in a `struct sigaction` in data.
fn installed(discovery: &Discovery<'_>, pointers: &Pointers, mut installers: Vec<Address>) -> Vec<Address> {
    let (image, mut found) = (discovery.known.image, Vec::new());
    for level in 0..MOST_WRAPPERS {
        if installers.is_empty() {
            break;
        }
        installers.sort_unstable();
        let is_caller = |outline: &Outline| {
            let direct = outline.destinations().chain(outline.strays.iter().copied()).map(|(to, _)| to);
            direct.chain(outline.data_references.iter().copied()).any(|to| installers.binary_search(&to).is_ok())
        };
        let callers = discovery.gather(&|outline, callers| callers.extend(is_caller(outline).then_some(outline)));
        for caller in &callers {
            found.extend(caller.addresses.taken.iter().chain(&caller.addresses.constants));
            found.extend(caller.data_references.iter().filter_map(|&slot| image.pointer_in_slot(slot)));
        }
        let is_wrapper = |it: &Outline| {
            let mut taken = it.addresses.taken.iter().chain(&it.addresses.constants);
            it.instruction_count <= LONGEST_WRAPPER && !taken.any(|&address| discovery.known.is_entry(address))
        };
        installers = callers.iter().filter(|it| level == 0 || is_wrapper(it)).map(|it| it.entry).collect();
    }
    let is_action = |slot: Address| {
        let rest = image.bytes_at(slot).get(16..=FLAGS_OFFSET as usize).and_then(<[u8]>::split_last);
        rest.is_some_and(|(flags, mask)| flags & SA_SIGINFO != 0 && mask.iter().all(|&byte| byte == 0))
    };
    let stored = &pointers.outside_tables;
    found.extend(parallel::gather(stored.len(), &|at, found| {
        found.extend(is_action(stored[at].slot).then_some(stored[at].value))
    }));
    found.sort_unstable();
    found.dedup();
    found
}

/// Where a handler compares the program counter with an unknown bound. `None` if it does not read that.
fn comparisons_of_program_counter(image: &Image, entry: Address) -> Option<Vec<Address>> {
    let uses = address_use::uses_of_context(image, entry);
    let is_bound = |at: &Address| {
        let decoder = &mut *image.decoder(*at);
        is_ordered(decoder, *at) || !matches!(decoder.operation(*at), Operation::Compare { .. })
    };
    let comparisons =
        uses.comparisons.iter().filter(|it| it.address == PROGRAM_COUNTER).map(|it| it.at).filter(is_bound);
    uses.read.contains(&CONTEXT.offset(image.isa().linux.context_program_counter)).then(|| comparisons.collect())
}

/// A procedure's pointers into itself count only `with_own`, or if they escape from it and point at an access that may
/// fault. Others that escape are places to jump to, as with `__builtin_setjmp`.
fn certain_pointers(discovery: &Discovery<'_>, pointers: &Pointers, with_own: bool) -> Vec<(Address, bool)> {
    let image = discovery.known.image;
    let taken = discovery.explored().filter(|outline| !outline.may_be_junk).flat_map(|outline| {
        let is_wanted = move |&address: &Address| with_own || !outline.span.contains(address);
        let escaped = outline.addresses.escapes.iter().map(|escape| escape.address);
        let own = escaped
            .filter(|&it| it != outline.entry && outline.span.contains(it) && outline.addresses.taken.contains(&it))
            .filter(|&it| follows_pointer(image, it));
        outline.addresses.taken.iter().copied().filter(is_wanted).chain(own)
    });
    let is_in_data = |slot: Address| {
        let section = image.sections.iter().find(|(_, span)| span.contains(slot));
        section.is_none_or(|(name, _)| DATA_SECTIONS.iter().any(|start| name.starts_with(start)))
    };
    let stored = pointers.outside_tables.iter().filter(|pointer| {
        image.is_position_independent && !discovery.known.is_entry(pointer.value) && is_in_data(pointer.slot)
    });
    let pointers = stored.chain(&image.own_slots).map(|pointer| pointer.value);
    taken.chain(pointers).map(|address| (address, true)).collect()
}

/// The integers that are the address of a load or a store, and that another component may get: those that escape from
/// a procedure, and those in arrays that code names or the file exports.
fn handed_on(discovery: &Discovery<'_>, pointers: &Pointers) -> Vec<Address> {
    let (known, image) = (&discovery.known, discovery.known.image);
    let is_explored = |address| discovery.outline_at(address).is_some_and(|it| !it.is_skimmed);
    let is_adjacent = |pointer: &StoredPointer, next: &StoredPointer| next.slot - pointer.slot == 8;
    let runs = Vec::from_iter(pointers.outside_tables.chunk_by(is_adjacent));
    let mut inner = parallel::gather(runs.len(), &|index, inner| {
        if runs[index].iter().any(|it| is_explored(it.value)) {
            inner.extend(runs[index]);
        }
    });
    // The last three letters of a string, and its padding, often look like an address.
    let follows_text =
        |slot: Address| image.bytes_at(slot.offset(-1)).first().is_some_and(|it| (b' '..=b'~').contains(it));
    inner.retain(|pointer: &StoredPointer| !known.is_entry(pointer.value) && !follows_text(pointer.slot));
    let mut slots = Vec::from_iter(inner.iter().map(|pointer| pointer.slot));
    slots.sort_unstable();
    let named = discovery.gather(&|outline, named| named.extend(mentions::of_words(image, outline, &slots)));
    let named = named.iter().map(|&(_, slot)| slot).chain(image.exports.iter().map(|export| export.address));
    let named = FxHashSet::from_iter(named);
    let is_named =
        |slot| named.contains(&slot) || known.boundaries.as_ref().is_some_and(|it| it.binary_search(&slot).is_ok());
    let arrays = inner.chunk_by(is_adjacent).filter(|array| array.iter().any(|pointer| is_named(pointer.slot)));
    let mut found = Vec::from_iter(arrays.flatten().map(|pointer| pointer.value));
    found.extend(discovery.explored().flat_map(|outline| &outline.addresses.escapes).map(|escape| escape.address));
    found.retain(|&address| is_explored(address) && !known.is_entry(address) && follows_pointer(image, address));
    found
}

/// The first values of the variables that handlers, and what they call, mention.
fn in_variables(discovery: &Discovery<'_>, handlers: &[Address]) -> Vec<Address> {
    let image = discovery.known.image;
    let handlers = handlers.iter().filter_map(|&entry| discovery.outline_at(entry));
    let mut near: Vec<Address> =
        handlers.flat_map(|it| it.destinations().map(|(to, _)| to).chain([it.entry])).collect();
    near.sort_unstable();
    near.dedup();
    let everything = Span::new(Address(0), CONTEXT);
    let outlines = near.into_iter().filter_map(|entry| discovery.outline_at(entry));
    let variables =
        outlines.flat_map(|outline| mentioned_in(image, outline, everything)).filter(|&it| !image.is_code(it));
    let words = variables.flat_map(|variable| (0..WORDS_OF_VARIABLE).map(move |index| variable + 8 * index));
    words.filter_map(|slot| image.pointer_at(slot)).collect()
}

fn follows_pointer(image: &Image, at: Address) -> bool {
    let (convention, operation) = (image.convention(), image.decoder(at).operation(at));
    let frame = RegisterSet::of(&[convention.stack_pointer, convention.frame_pointer]);
    let memory = operation.accessed_memory().filter(|_| Flow::of(&operation) == Flow::Next);
    memory.is_some_and(|memory| !(memory.registers() - frame).is_empty())
}

fn may_fault(image: &Image, at: Address) -> bool {
    image.decoder(at).decode_with_effects(at).is_some_and(|(decoded, effects)| match decoded.flow {
        Flow::Next => effects.reads_memory || effects.writes_memory,
        flow => matches!(flow, Flow::Trap | Flow::SystemCall),
    })
}
