//! Pointers into code. Each may be a procedure's address, a label's, that of data among the code, or no pointer.

use rayon::prelude::*;
use regraft_ir::{Address, Exposure, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use super::sweep::{Place, Sweeps, skip_filler};
use super::{Discovery, Outline, Seed, explore, site_tables};
use crate::image::{Image, StoredPointer, SymbolKind};
use crate::spans::{SpanIndex, merged};

pub struct Pointers {
    /// Words of the image that hold an address of code. Without relocations, some are integers that look like one.
    pub stored: Vec<StoredPointer>,
    /// Without those that only a copied table's own jumps can load.
    pub outside_tables: Vec<StoredPointer>,
    /// The addresses that were found to be entries, with how they are reached.
    pub exposed: FxHashMap<Address, Exposure>,
    /// Every address that may be pointed at or read, sorted. Such bytes are not padding.
    pub mentioned: Vec<Address>,
    /// The places that the program [lists](super::site_tables), sorted.
    pub sites: Vec<Address>,
}

impl Pointers {
    pub fn new(image: &Image) -> Self {
        const WORDS_AT_ONCE: usize = 1 << 16;
        let hull = image.code.first().zip(image.code.last()).map(|(first, last)| Span::new(first.start, last.end));
        let (lowest, size) = hull.map_or((Address(0), 0), |hull| (hull.start, hull.size()));
        let is_code = move |address: Address| address - lowest < size && image.is_code(address);
        let mut stored: Vec<_> = image.relocated.iter().copied().filter(|pointer| is_code(pointer.value)).collect();
        for segment in image.segments.iter().filter(|_| !image.is_position_independent) {
            let first = segment.span.start.align_up(8);
            let bytes =
                image.bytes[segment.file.clone()].get((first - segment.span.start) as usize..).unwrap_or_default();
            let pieces = Vec::from_iter(bytes.as_chunks().0.chunks(WORDS_AT_ONCE));
            stored.extend(crate::parallel::gather(pieces.len(), &|piece, found| {
                let values =
                    pieces[piece].iter().map(|&word| Address(u64::from_le_bytes(word))).zip(piece * WORDS_AT_ONCE..);
                values.filter(|&(value, _)| is_code(value)).for_each(|(value, index)| {
                    let slot = first + 8 * index as u64;
                    found.push(StoredPointer { slot, value, stated_at: Some(slot) });
                });
            }));
        }
        let (outside_tables, exposed, mentioned, sites) = Default::default();
        Self { stored, outside_tables, exposed, mentioned, sites }
    }

    /// Finds the listed places, and has the code explored that only a patch leads to.
    pub fn add_sites(&mut self, discovery: &mut Discovery<'_>) {
        self.sites = site_tables::find(discovery, self);
        let is_unexplored = |&site: &Address| {
            let outline = discovery.outline_at(site);
            outline.is_some_and(|outline| outline.span.contains(site) && outline.block_around(site).is_none())
        };
        let roots: Vec<Address> = self.sites.iter().copied().filter(is_unexplored).collect();
        discovery.new_roots.extend(roots);
        if !self.sites.is_empty() {
            self.mentioned.extend(&self.sites);
            self.mentioned.sort_unstable();
        }
    }

    fn stored_outside_tables(&self, discovery: &Discovery<'_>) -> Vec<StoredPointer> {
        let tables =
            || discovery.explored().filter(|outline| !outline.has_open_jump).flat_map(|outline| &outline.tables);
        let all = SpanIndex::new(merged(tables().map(|table| table.span()).collect()));
        let checked =
            SpanIndex::new(merged(tables().filter(|table| table.is_checked).map(|table| table.span()).collect()));
        let is_private = |pointer: &StoredPointer| {
            let is_in = |spans: &SpanIndex| spans.find(pointer.slot).is_some();
            is_in(&checked) || (is_in(&all) && !discovery.known.is_entry(pointer.value))
        };
        // Most are the entries of skimmed jump tables. A restartable sequence is known by the last of its four words.
        let is_inside_skimmed = |&StoredPointer { slot, value, .. }: &StoredPointer| {
            discovery.focusing.is_some()
                && slot.0 % 32 != 24
                && discovery.outline_at(value).is_some_and(|outline| outline.is_skimmed && outline.entry != value)
        };
        self.stored.iter().copied().filter(|pointer| !is_inside_skimmed(pointer) && !is_private(pointer)).collect()
    }

    /// Judges every pointer by what is known now, and says whether that gives more to explore.
    pub fn follow(&mut self, discovery: &mut Discovery<'_>) -> bool {
        let image = discovery.known.image;
        let uses = || discovery.explored().filter(|outline| !outline.may_be_junk).map(|outline| &outline.addresses);
        // With each address, whether it is certainly a pointer.
        let mut all: Vec<(Address, bool)> = Vec::new();
        self.outside_tables = self.stored_outside_tables(discovery);
        let is_skimmed = |address| {
            discovery.focusing.is_some() && discovery.outline_at(address).is_some_and(|outline| outline.is_skimmed)
        };
        let stored = self.outside_tables.iter().filter(|pointer| !is_skimmed(pointer.value));
        all.extend(stored.map(|pointer| (pointer.value, image.is_position_independent)));
        all.extend(uses().flat_map(|uses| &uses.taken).map(|&address| (address, true)));
        // A veneer's pool need not be aligned, as the stored pointers are.
        let pools = uses().flat_map(|uses| &uses.read).filter(|&&slot| image.is_code(slot));
        all.extend(pools.filter_map(|&slot| Some((image.pointer_at(slot)?, false))));
        all.extend(image.exports.iter().map(|export| (export.address, true)));
        for outline in discovery.explored() {
            all.extend(outline.addresses.constants.iter().map(|&address| (address, outline.span.contains(address))));
        }
        let untyped = image.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Untyped && !symbol.is_local);
        all.extend(untyped.map(|symbol| (symbol.span.start, false)));
        all.retain(|&(address, _)| image.is_code(address) && !is_skimmed(address));
        all.par_sort_unstable_by_key(|&(address, is_certain)| (address, !is_certain));
        all.dedup_by_key(|&mut (address, _)| address);

        let read: FxHashSet<Address> =
            uses().flat_map(|uses| uses.read.iter().chain(&uses.read_constants)).copied().collect();
        self.mentioned = all.iter().map(|&(address, _)| address).chain(read.iter().copied()).collect();
        self.mentioned.sort_unstable();

        let judge = Judge { discovery, may_have_labels: may_have_labels(discovery), read, mentioned: &self.mentioned };
        let same_procedure = |a: &(Address, bool), b: &(Address, bool)| {
            let limits = &discovery.known.limits;
            limits.count_up_to(a.0) == limits.count_up_to(b.0)
        };
        let findings: Vec<(Address, Finding)> = all
            .par_chunk_by(same_procedure)
            .flat_map_iter(|pointers| {
                let mut sweeps = Sweeps::default();
                let judge = &judge;
                pointers.iter().filter_map(move |&(address, is_certain)| {
                    Some((address, judge.pointer(address, is_certain, &mut sweeps)?))
                })
            })
            .collect();

        self.exposed.clear();
        for (address, finding) in findings {
            match finding {
                Finding::Entry(exposure) => {
                    self.exposed.insert(address, exposure);
                    let is_new =
                        !discovery.known.is_entry(address) && discovery.known.roots.binary_search(&address).is_err();
                    discovery.new_roots.extend(is_new.then_some(address));
                }
                Finding::Procedure { is_doubtful } => {
                    self.exposed.insert(address, Exposure::Pointer);
                    discovery.new_seeds.push(Seed { is_doubtful, ..Seed::unbounded(address) });
                }
            }
        }
        !discovery.new_roots.is_empty() || !discovery.new_seeds.is_empty()
    }
}

/// The procedures with a jump that may be a computed `goto`, and their other parts.
fn may_have_labels(discovery: &Discovery<'_>) -> Vec<bool> {
    let known = &discovery.known;
    let is_open = |index: usize| discovery.outlines[index].as_ref().is_some_and(|outline| outline.has_open_jump);
    let mut marks: Vec<bool> = (0..known.seeds.len()).map(is_open).collect();
    for (from, outline) in discovery.outlines.iter().enumerate() {
        for to in outline.iter().flat_map(|outline| &outline.jumps).filter_map(|&to| known.procedure_at(to)) {
            marks[to] |= is_open(from);
            marks[from] |= is_open(to);
        }
    }
    marks
}

enum Finding {
    Entry(Exposure),
    Procedure { is_doubtful: bool },
}

struct Judge<'a> {
    discovery: &'a Discovery<'a>,
    may_have_labels: Vec<bool>,
    read: FxHashSet<Address>,
    mentioned: &'a [Address],
}

impl Judge<'_> {
    fn pointer(&self, address: Address, is_certain: bool, sweeps: &mut Sweeps) -> Option<Finding> {
        let known = &self.discovery.known;
        if known.is_entry(address) {
            return Some(Finding::Entry(Exposure::Pointer));
        }
        let mut place_after = |start: Address| sweeps.place(known.image, start, address);
        let index = known.procedure_at(address);
        let outline = self.discovery.outline_at(address);
        let is_bounded = index.is_some_and(|index| known.seeds[index].end.is_some());
        let has_labels = index.is_some_and(|index| self.may_have_labels[index]);
        let entry = Finding::Entry(if has_labels { Exposure::Label } else { Exposure::Pointer });
        if (is_bounded && !is_certain && !has_labels) || self.read.contains(&address) {
            return None;
        }
        if let Some(block) = outline.and_then(|outline| outline.block_around(address)) {
            let outline = outline?;
            // Without a stated end, a procedure takes in any that it jumps to, or that follows a last call.
            let is_another = !is_bounded && !has_labels && place_after(outline.span.start) == Place::FreshStart;
            return match place_after(block.start) {
                Place::InsideInstruction => None,
                // The base of a copied table is only ever added to.
                _ if !has_labels && outline.tables.iter().any(|table| table.format.base == Some(address)) => None,
                _ if is_another => Some(Finding::Procedure { is_doubtful: false }),
                _ => (is_certain || has_labels).then_some(entry),
            };
        }
        if known.is_barred(address) {
            return None;
        }
        let gap = self.gap_around(address, outline, is_bounded)?;
        let follows_zeros =
            address.0.is_multiple_of(16) && known.image.bytes_at(address.offset(-1)).first() == Some(&0);
        if place_after(gap.start) != Place::FreshStart && !follows_zeros {
            return None;
        }
        match judge_candidate(self.discovery, Span::new(address, gap.end), self.mentioned) {
            Verdict::Code if is_bounded => Some(entry),
            Verdict::Code => Some(Finding::Procedure { is_doubtful: false }),
            Verdict::Doubtful if !is_bounded && is_certain => Some(Finding::Procedure { is_doubtful: true }),
            Verdict::Doubtful | Verdict::Data => None,
        }
    }

    /// The unexplored bytes around an address.
    fn gap_around(&self, address: Address, outline: Option<&Outline>, is_bounded: bool) -> Option<Span> {
        if let Some(outline) = outline.filter(|outline| is_bounded || outline.span.contains(address)) {
            return outline.gaps.iter().copied().map(|(gap, _)| gap).find(|gap| gap.contains(address));
        }
        let known = &self.discovery.known;
        let after = known.limits.count_up_to(address);
        let explored_end = self.discovery.outlines[..after].last().and_then(|before| Some(before.as_ref()?.span.end));
        let barrier_end = known.barriers[..known.barriers.partition_point(|barrier| barrier.start <= address)]
            .last()
            .map(|barrier| barrier.end);
        let start = Some(known.image.code_region(address)?.start).max(explored_end).max(barrier_end)?;
        let end = known.end_of_free_code(address);
        Some(Span::new(start, known.limits.get(after).map_or(end, |next| end.min(next.start))))
            .filter(|gap| gap.contains(address))
    }
}

/// How many unreferenced procedures may lie between a candidate and the next known thing.
const MOST_NEIGHBOURS: usize = 16;

/// Whether bytes that only a pointer speaks for are code.
///
/// About one table of constants in ten decodes all the way to a return, so that is not enough. The code must also
/// call something that is known, or fill the bytes up to the next known thing exactly, as procedures do.
enum Verdict {
    Code,
    Doubtful,
    Data,
}

/// Judges the code at the start of `room`, which reaches to the next explored code.
fn judge_candidate(discovery: &Discovery<'_>, mut room: Span, mentioned: &[Address]) -> Verdict {
    let known = &discovery.known;
    let mut decoder = known.image.decoder(room.start);
    for neighbour in (0..=MOST_NEIGHBOURS).take_while(|_| known.image.work.check().is_ok()) {
        let outline = explore::candidate(known, room);
        if !is_well_formed(discovery, &outline, room) {
            return if neighbour == 0 { Verdict::Data } else { Verdict::Doubtful };
        }
        let is_known = |to| known.is_entry(to) || known.image.import_with_stub(to).is_some();
        let next = skip_filler(decoder.as_mut(), Span::new(outline.span.end, room.end));
        let is_mentioned = mentioned.binary_search(&next).is_ok() && outline.instruction_count > 1;
        if outline.calls.iter().any(|&(to, _)| is_known(to))
            || outline.tables.iter().any(|table| table.is_checked)
            || next == room.end
            || is_mentioned
            || is_zeros(discovery, next, room.end)
        {
            return Verdict::Code;
        }
        room.start = next;
    }
    Verdict::Doubtful
}

/// What a linker leaves between sections, which a file without section headers shows as code.
fn is_zeros(discovery: &Discovery<'_>, start: Address, end: Address) -> bool {
    let image = discovery.known.image;
    let gap = image.bytes_at(start).get(..(end - start) as usize);
    image.sections.is_empty() && gap.is_some_and(|gap| gap.len() < 16 && gap.iter().all(|&byte| byte == 0))
}

fn is_well_formed(discovery: &Discovery<'_>, outline: &Outline, room: Span) -> bool {
    let image = discovery.known.image;
    let blocks = || outline.blocks.iter().map(|block| outline.block_span(block));
    let leads_to_instruction = |to: Address| match discovery.block_around(to) {
        Some(block) => Sweeps::default().place(image, block.start, to) != Place::InsideInstruction,
        None => image.is_executable(to) || to.0 == 0,
    };
    !outline.may_be_junk
        && !outline.has_unlikely_instruction
        && blocks().all(|block| block.end <= room.end)
        && std::iter::zip(blocks(), blocks().skip(1)).all(|(block, next)| block.end <= next.start)
        && outline.destinations().all(|(to, _)| leads_to_instruction(to))
}
