//! Places in code that a signal handler may compare with the interrupted address, by way of variables or helpers.
//!
//! No [comparison](super::compared) shows these. But compilers make pointers into a procedure only for its own jumps,
//! so in a program with handlers any other such pointer is suspect. Integers that only look like one, and the ends of
//! procedures, count only if a handler is seen to read the program counter.

use rayon::prelude::*;
use regraft_ir::{Address, Exposure, Flow, Platform, Span};
use rustc_hash::FxHashMap;

use super::compared::{Kind, kind};
use super::mentions::mentioned_in;
use super::pointers::Pointers;
use super::sweep::Sweeps;
use super::{Discovery, Outline, address_use, origin};
use crate::image::Image;

/// Stands for the address of a signal's context. No image reaches it.
const CONTEXT: Address = Address(1 << 60);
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
    let is_static = image.imports.iter().all(|import| import.name.starts_with("ifunc_"));
    let candidates = match import {
        _ if image.platform != Platform::Linux => return Vec::new(),
        Some(import) => installed(discovery, pointers, Vec::from_iter(import.stub.into_iter().chain([import.slot]))),
        None if is_static => pointers.mentioned.clone(),
        None => return Vec::new(),
    };
    // Pointers still hold the first address of what an earlier rewrite moved.
    let moved = discovery.known.seeds.iter().filter_map(|seed| Some((seed.mapped(image)?.address, seed.entry)));
    let moved: FxHashMap<Address, Address> = moved.collect();
    let handlers = candidates.into_par_iter().map(|address| moved.get(&address).copied().unwrap_or(address));
    let handlers = handlers.filter(|&entry| discovery.known.is_entry(entry));
    let handlers: Vec<Address> = handlers.filter(|&entry| reads_program_counter(image, entry)).collect();
    if handlers.is_empty() && import.is_none() {
        return Vec::new();
    }

    let mut suspects = certain_pointers(discovery, pointers, !handlers.is_empty());
    if !handlers.is_empty() {
        let constants = discovery.explored().flat_map(|outline| &outline.addresses.constants).copied();
        suspects.extend(constants.chain(in_variables(discovery, &handlers)).map(|address| (address, false)));
    }
    suspects.retain(|&(address, _)| !discovery.known.is_entry(address));
    suspects.sort_unstable();
    suspects.dedup();
    let mut sweeps = Sweeps::default();
    let known = |(address, is_certain): (Address, bool)| {
        let before = discovery.outline_at(address.offset(-1)).filter(|it| !it.is_skimmed && !it.may_be_junk)?;
        let exposure = pointers.exposed.get(&address);
        let is_known = match kind(discovery, address, &mut sweeps)? {
            // Code that checks its return addresses is tied to them, and moves.
            _ if !before.ties.is_empty() || exposure == Some(&Exposure::Label) => false,
            Kind::Inside if is_certain => exposure.is_some(),
            Kind::Inside => may_fault(image, address),
            Kind::Landmark => !handlers.is_empty() && !before.has_open_jump,
            Kind::Function | Kind::Label => false,
        };
        let ended = image.sections.iter().find(|(name, span)| span.end == address && !name.starts_with('.'));
        is_known.then(|| ended.map_or(Span::sized(address.offset(-1), 1), |&(_, section)| section))
    };
    suspects.into_iter().filter_map(known).collect()
}

/// What may be handed to `sigaction`: by its callers, by theirs, or in a `struct sigaction` in data.
fn installed(discovery: &Discovery<'_>, pointers: &Pointers, mut installers: Vec<Address>) -> Vec<Address> {
    let (image, mut found) = (discovery.known.image, Vec::new());
    for _ in 0..2 {
        installers.sort_unstable();
        let is_caller = |outline: &&Outline| {
            let direct = outline.destinations().chain(outline.strays.iter().copied()).map(|(to, _)| to);
            direct.chain(outline.data_references.iter().copied()).any(|to| installers.binary_search(&to).is_ok())
        };
        let callers: Vec<&Outline> =
            discovery.outlines.par_iter().flatten().map(|it| &**it).filter(is_caller).collect();
        for caller in &callers {
            found.extend(caller.addresses.taken.iter().chain(&caller.addresses.constants));
            found.extend(caller.data_references.iter().filter_map(|&slot| image.pointer_in_slot(slot)));
        }
        installers = callers.iter().map(|caller| caller.entry).collect();
    }
    let is_action = |slot: Address| {
        let rest = image.bytes_at(slot).get(16..=FLAGS_OFFSET as usize).and_then(<[u8]>::split_last);
        rest.is_some_and(|(flags, mask)| flags & SA_SIGINFO != 0 && mask.iter().all(|&byte| byte == 0))
    };
    found.par_extend(pointers.outside_tables.par_iter().filter(|it| is_action(it.slot)).map(|it| it.value));
    found.sort_unstable();
    found.dedup();
    found
}

fn reads_program_counter(image: &Image, entry: Address) -> bool {
    let context = (image.convention().arguments[2], CONTEXT);
    let read = address_use::read_through_argument(image, image.decoder(entry).as_mut(), entry, context);
    read.contains(&CONTEXT.offset(origin::offset_in_context(image.architecture)))
}

/// A procedure's pointers into itself have other uses, such as `__builtin_setjmp`, so they count only `with_own`.
fn certain_pointers(discovery: &Discovery<'_>, pointers: &Pointers, with_own: bool) -> Vec<(Address, bool)> {
    let image = discovery.known.image;
    let taken = discovery.explored().filter(|outline| !outline.may_be_junk).flat_map(|outline| {
        outline.addresses.taken.iter().copied().filter(move |&address| with_own || !outline.span.contains(address))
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

fn may_fault(image: &Image, at: Address) -> bool {
    image.decoder(at).decode_with_effects(at).is_some_and(|(decoded, effects)| match decoded.flow {
        Flow::Next => effects.reads_memory || effects.writes_memory,
        flow => matches!(flow, Flow::Trap | Flow::SystemCall),
    })
}
