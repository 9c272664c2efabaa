//! Tables in which a program lists places in its own code, to patch them or to look a program counter up.
//!
//! Patchable entries, XRay's sleds, static keys and lists of loads that may fault all work alike: each place adds a
//! word to a section of its own, with its address or its distance from that word, and the program walks the section.
//! Where no such section tells, a place is known by what it holds, such as nops that align nothing, or by a table that
//! code mentions and that cannot be a jump table.

use regraft_ir::{Address, Flow, Span};

use super::mentions::mentioned_in;
use super::pointers::Pointers;
use super::sweep::{Place, Sweeps, skip_filler};
use super::{Discovery, Outline};
use crate::image::{Image, StoredPointer};
use crate::isa::Class;
use crate::parallel;

/// No table has larger entries.
const LARGEST_ENTRY: u64 = 32;
const LONGEST_SLED: u64 = 256;
/// How the names start of the sections that hold no such table. SanitizerCoverage only prints its addresses.
const ORDINARY_SECTIONS: [&str; 20] = [
    ".bss",
    ".ctors",
    ".data",
    ".dtors",
    ".dyn",
    ".eh_frame",
    ".fini",
    ".gcc_except_table",
    ".gnu",
    ".got",
    ".hash",
    ".init",
    ".ldata",
    ".lrodata",
    ".note",
    ".regraft",
    ".rel",
    ".rodata",
    ".sframe",
    "__sancov",
];
/// This section lists procedures, and their return addresses as offsets.
const STACK_MAPS: &str = ".llvm_stackmaps";
/// With these imports, a program can write to its code.
const WRITERS: [&str; 5] = ["mprotect", "pkey_mprotect", "pwrite", "pwrite64", "syscall"];

/// The listed places, sorted.
pub fn find(discovery: &Discovery<'_>, pointers: &Pointers) -> Vec<Address> {
    let image = discovery.known.image;
    if !image.format().keeps_section_names {
        return Vec::new();
    }
    let imports = |names: &[&str]| image.has_no_libraries() || image.imports_any(names);
    let finder =
        Finder { discovery, image, pointers, can_write: imports(&WRITERS), has_handlers: imports(&["sigaction"]) };
    let is_special = |name: &str, span: Span| {
        !ORDINARY_SECTIONS.iter().any(|start| name.starts_with(start)) && !image.is_code(span.start)
    };
    let special = image.sections.iter().filter(|(name, span)| is_special(name, *span));
    let mut sites: Vec<Address> = special.clone().flat_map(|(name, span)| finder.in_section(name, *span)).collect();
    if finder.can_write {
        sites.extend(finder.pointed_at_nops(&Vec::from_iter(special.map(|&(_, span)| span))));
        sites.extend(image.sections.is_empty().then(|| finder.without_sections()).into_iter().flatten());
    }
    if finder.can_write || finder.has_handlers {
        sites.extend(finder.in_mentioned_tables());
    }
    if finder.has_handlers {
        sites.extend(finder.loads_with_continuations());
    }
    // The program's data cannot know of code that an earlier rewrite wrote.
    let known = &discovery.known;
    sites.retain(|&site| known.procedure_at(site).is_none_or(|index| known.seeds[index].mapped.is_none()));
    // Nops before an entry are patched together with those after it.
    let after_nops = |&site: &Address| skip_filler(image.decoder(site).as_mut(), Span::sized(site, LONGEST_SLED));
    sites.extend(sites.iter().map(after_nops).collect::<Vec<_>>());
    sites.sort_unstable();
    sites.dedup();
    sites
}

struct Finder<'a> {
    discovery: &'a Discovery<'a>,
    image: &'a Image,
    pointers: &'a Pointers,
    can_write: bool,
    has_handlers: bool,
}

/// Where each 32-bit word of a span leads, taken as a distance from itself. That finds 64-bit distances too.
fn distances(image: &Image, span: Span) -> impl Iterator<Item = Address> {
    let start = span.start.align_up(4);
    let words = image.bytes_at(start).as_chunks().0.iter().take((Span::new(start, span.end).size() / 4) as usize);
    words.zip(0..).map(move |(&word, index)| (start + 4 * index).offset(i32::from_le_bytes(word).into()))
}

impl Finder<'_> {
    fn in_section(&self, name: &str, section: Span) -> Vec<Address> {
        let (known, image, mut sweeps) = (&self.discovery.known, self.image, Sweeps::default());
        let stored = &self.pointers.stored;
        let stored = &stored[stored.partition_point(|pointer| pointer.slot < section.start)..];
        let stored = &stored[..stored.partition_point(|pointer| pointer.slot < section.end)];
        let mut is_place = |&address: &Address| {
            let block = || self.discovery.block_around(address);
            image.is_code(address)
                && address.0.is_multiple_of(image.architecture.instruction_alignment())
                && block().is_none_or(|block| sweeps.place(image, block.start, address) != Place::InsideInstruction)
        };
        if name == STACK_MAPS {
            return stored.iter().map(|pointer| pointer.value).collect();
        }
        // A table has a place in its first entry, which spares other data the search.
        let first = Span::new(section.start, section.end.min(section.start + LARGEST_ENTRY));
        let is_absolute = stored.first().is_some_and(|pointer| first.contains(pointer.slot));
        let is_relative = !is_absolute && distances(image, first).any(|address| is_place(&address));
        let places: Vec<Address> = match () {
            () if is_absolute => stored.iter().map(|pointer| pointer.value).filter(is_place).collect(),
            () if is_relative => distances(image, section).filter(is_place).collect(),
            () => return Vec::new(),
        };
        let has_nops = places.iter().any(|&place| self.has_deliberate_nops(place));
        let is_inside = |&place: &Address| !known.is_entry(place) && known.procedure_at(place).is_some();
        // Otherwise it is a list of functions, or of other entries.
        let lists_places =
            has_nops || (places.iter().any(is_inside) && (is_relative || self.can_write || self.has_handlers));
        let is_dense = places.len() as u64 >= section.size() / (2 * LARGEST_ENTRY);
        let is_table = lists_places && is_dense && self.is_walked(section);
        log::debug!("section {name:?} leads to {} places in code; taken for a table of them: {is_table}", places.len());
        if is_table { places } else { Vec::new() }
    }

    /// Distributions build with patchable entries for tools outside the program, which never reads the table.
    fn is_walked(&self, section: Span) -> bool {
        let image = self.image;
        // Either bound alone may be that of a neighbour.
        let may_use_one_bound = self.can_write || self.has_handlers;
        let is_walker = |outline: &Outline| {
            // Decoding every procedure again would be slow, and few pass this test.
            if !outline.may_mention(section) && !outline.data_references.iter().any(|&it| section.contains(it)) {
                return false;
            }
            let mentioned = mentioned_in(image, outline, Span::new(section.start, section.end + 1));
            mentioned.iter().any(|&address| section.contains(address))
                && (may_use_one_bound || mentioned.contains(&section.end))
        };
        let is_stored = || {
            let start = section.start.0.to_le_bytes();
            let mut data = image.segments.iter().filter(|segment| segment.is_writable);
            image.relocated.iter().any(|pointer| pointer.value == section.start)
                || (!image.is_position_independent
                    && data.any(|segment| memchr::memmem::find(&image.bytes[segment.file.clone()], &start).is_some()))
        };
        let add_first = |outline: &Outline, found: &mut Vec<()>| {
            found.extend((found.is_empty() && is_walker(outline)).then_some(()))
        };
        image.exports.iter().any(|export| export.address == section.start && export.name.starts_with("__start_"))
            || is_stored()
            || !self.discovery.gather(&add_first).is_empty()
    }

    /// Whether nops that run start here, with room for a jump, and align no branch target.
    fn has_deliberate_nops(&self, address: Address) -> bool {
        let outline = self.discovery.outline_at(address).filter(|outline| outline.block_around(address).is_some());
        let (end, limits) = (self.end_of_nops(address), &self.discovery.known.limits);
        // Nops between procedures count if they lead into one that starts with more.
        let Some(outline) = outline else {
            return limits.get(limits.count_up_to(address)).is_some_and(|next| next.start < end);
        };
        let is_target = outline.block_at(end).is_some_and(|index| outline.blocks[index].is_target());
        let is_alignment = is_target && end.0.is_multiple_of(8) && address != outline.entry;
        end - address >= 4 && !is_alignment
    }

    fn end_of_nops(&self, start: Address) -> Address {
        let decoder = &mut *self.image.decoder(start);
        let nops =
            decoder.straight_through(Span::sized(start, LONGEST_SLED)).take_while(|(_, it)| it.class == Class::Filler);
        nops.last().map_or(start, |(at, nop)| at + nop.length.into())
    }

    /// The nops that ordinary data points to. With sections, a pointer to an entry is a function pointer.
    fn pointed_at_nops(&self, special: &[Span]) -> Vec<Address> {
        let (known, has_sections) = (&self.discovery.known, !self.image.sections.is_empty());
        let is_site = |address: Address| {
            let outline = || self.discovery.outline_at(address);
            let is_inside =
                || !known.is_entry(address) && outline().is_some_and(|it| it.block_around(address).is_some());
            outline().is_none_or(|outline| !outline.has_open_jump && !outline.is_skimmed)
                && (!has_sections || is_inside())
                && self.has_deliberate_nops(address)
                && self.starts_instruction(address)
        };
        let stored = &self.pointers.outside_tables;
        parallel::gather(stored.len(), &|index, sites| {
            let StoredPointer { slot, value, .. } = stored[index];
            sites.extend((Span::search(special, slot, |&span| span).is_none() && is_site(value)).then_some(value));
        })
    }

    fn starts_instruction(&self, address: Address) -> bool {
        self.discovery.block_around(address).is_none_or(|block| {
            _ = self.image.work.spend((address - block.start) as usize);
            Sweeps::default().place(self.image, block.start, address) != Place::InsideInstruction
        })
    }

    /// The procedure that has an instruction here, if that is not its first.
    fn around(&self, place: Address) -> Option<&Outline> {
        let outline = self.discovery.outline_at(place).filter(|outline| outline.entry != place)?;
        (outline.block_around(place).is_some() && self.starts_instruction(place)).then_some(outline)
    }

    /// The places in tables of distances that one procedure mentions, and that lead into another.
    fn in_mentioned_tables(&self) -> Vec<Address> {
        const WORDS: usize = LARGEST_ENTRY as usize / 4;
        let image = self.image;
        let places = |reader: &Outline, table: Address| {
            let mut words = distances(image, Span::sized(table, image.bytes_at(table).len() as u64));
            let first = words.next().filter(|&first| image.is_code(first) && !image.is_code(table))?;
            // A jump table starts alike, but belongs to the function that it leads into.
            let listed = self.around(first).filter(|listed| {
                listed.entry != reader.entry
                    && !reader.has_open_jump
                    && reader.tables.is_empty()
                    && reader.obstacle.is_none()
                    && !reader.jumps.iter().any(|&to| listed.span.contains(to))
                    && !listed.data_references.contains(&table)
            })?;
            // What the procedure mentions next is the table's end, or an entry that is tried in its turn.
            let next = reader.data_references.iter().find(|&&next| next >= table + 8);
            let words = words.take(next.map_or(usize::MAX, |&next| ((next - table) / 4 - 1) as usize));
            let (mut places, mut misses) = (vec![first], 0);
            for word in words.take_while(|_| image.work.spend(1).is_ok()) {
                let is_place = self.around(word).is_some();
                places.extend(is_place.then_some(word));
                misses = if is_place { 0 } else { misses + 1 };
                if misses == WORDS {
                    break;
                }
            }
            // One word may lead there by chance, but not two.
            places.get(1).is_some_and(|&second| listed.span.contains(second)).then_some(places)
        };
        self.discovery.gather(&|reader, sites| {
            let tables = reader.data_references.iter().filter(|table| table.0.is_multiple_of(4));
            sites.extend(tables.filter_map(|&table| places(reader, table)).flatten());
        })
    }

    /// Pairs of pointers into a procedure that jumps to neither: to an access that may fault, and to where to go on.
    fn loads_with_continuations(&self) -> Vec<Address> {
        let is_pair = |pair: &[StoredPointer]| {
            let (access, next) = (pair[0].value, pair[1].value);
            let is_apart = |outline: &Outline| {
                !outline.has_open_jump && !outline.is_skimmed && outline.entry != access && outline.span.contains(next)
            };
            pair[1].slot - pair[0].slot == 8
                && access < next
                && self.discovery.outline_at(access).is_some_and(is_apart)
                && self.around(access).and(self.around(next)).is_some()
                && (self.image.decoder(access).decode_with_effects(access)).is_some_and(|(it, effects)| {
                    it.flow == Flow::Next && (effects.reads_memory || effects.writes_memory)
                })
        };
        let stored = &self.pointers.outside_tables;
        parallel::gather(stored.len().saturating_sub(1), &|index, sites| {
            sites.extend(is_pair(&stored[index..]).then_some(stored[index].value));
        })
    }

    /// The places that any two words lead to, if the first is a sled, or a jump to the second.
    fn without_sections(&self) -> Vec<Address> {
        let (known, image) = (&self.discovery.known, self.image);
        let is_site = |place: Address, next: Address| {
            let is_reached = self.discovery.block_around(place).is_some();
            let Some(decoded) = is_reached.then(|| image.decoder(place).decode(place)).flatten() else { return false };
            let is_sled = match (decoded.flow, decoded.reference) {
                (Flow::Jump, Some(to)) => {
                    let after = place + decoded.length.into();
                    to == next || (known.is_entry(place) && to > after && self.end_of_nops(after) >= to)
                }
                _ => self.has_deliberate_nops(place),
            };
            is_sled && self.starts_instruction(place)
        };
        let mut sites = Vec::new();
        for segment in &image.segments {
            let slots = (0..).map(|index: u64| segment.span.start.align_up(4) + 4 * index);
            let pairs = distances(image, segment.span).zip(distances(image, segment.span).skip(1)).zip(slots);
            for ((place, next), slot) in pairs.filter(|&((place, _), _)| image.is_code(place)) {
                let is_data = !image.unwind.table.span.contains(slot)
                    && self.discovery.outline_at(slot).is_none_or(|outline| !outline.span.contains(slot));
                if is_data && is_site(place, next) {
                    sites.push(place);
                    sites.extend(known.procedure_at(next).map(|_| next));
                }
            }
        }
        sites
    }
}
