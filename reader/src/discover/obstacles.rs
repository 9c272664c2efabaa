//! Reasons to leave a procedure alone that show only when the whole component is known.

use regraft_ir::{Address, Obstacle, Span, Width};

use super::dependencies::SIGNING_OFFSET;
use super::mentions::mentioned_in;
use super::pointers::Pointers;
use super::sweep::{Sweeps, last_instruction};
use super::{Discovery, Outline, compared, parts, reads, return_address, runtimes, signal_handlers};
use crate::image::{Image, StoredPointer};
use crate::isa::Class;

/// For each procedure, why it cannot be moved.
pub fn find(discovery: &Discovery<'_>, pointers: &Pointers) -> Vec<Option<Obstacle>> {
    let own = discovery.outlines.iter().zip(&discovery.known.seeds).map(|(outline, seed)| {
        seed.is_doubtful.then_some(Obstacle::MayBeData).or_else(|| outline.as_ref()?.obstacle.clone())
    });
    let mut finder = Finder { discovery, image: discovery.known.image, obstacles: own.collect() };

    finder.profiled_code();
    for blob in runtimes::v8_blobs(discovery) {
        finder.obstruct(blob, &Obstacle::V8Builtin);
    }
    for &slot in &finder.image.text_relocations {
        finder.obstruct(Span::sized(slot, 4), &Obstacle::TextRelocation(slot));
    }
    for span in reads::spans(discovery) {
        finder.obstruct(span, &Obstacle::ReadAsData(span.start));
    }
    finder.restartable_sequences(&pointers.outside_tables);
    finder.listed_return_addresses(&pointers.outside_tables);
    for &site in &pointers.sites {
        finder.obstruct(Span::sized(site, 1), &Obstacle::PlaceListed(site));
    }
    finder.compared_addresses(pointers);
    finder.signers_for_other_parts();
    for index in parts::near_unknown_pads(discovery) {
        finder.obstacles[index].get_or_insert(Obstacle::Unwind("a table that cannot be read may point into it"));
    }
    for (index, obstacle) in return_address::obstacles(discovery) {
        // It is the cause of any data after the call that was taken for code.
        finder.obstacles[index] = Some(obstacle);
    }
    finder.local_unwinds();
    finder.other_parts_of_unknown_jumps();
    finder.obstacles
}

struct Finder<'a> {
    discovery: &'a Discovery<'a>,
    image: &'a Image,
    obstacles: Vec<Option<Obstacle>>,
}

impl<'a> Finder<'a> {
    fn outlines(&self) -> impl Iterator<Item = (usize, &'a Outline)> + use<'a> {
        self.discovery.outlines.iter().enumerate().filter_map(|(index, outline)| Some((index, outline.as_deref()?)))
    }

    /// Obstructs every procedure that has code in a span.
    fn obstruct(&mut self, span: Span, obstacle: &Obstacle) {
        let limits = &self.discovery.known.limits;
        let first = limits.partition_point(|limit| limit.end <= span.start);
        for index in (first..limits.len()).take_while(|&index| limits[index].start < span.end) {
            let outline = self.discovery.outlines[index].as_deref().filter(|_| self.obstacles[index].is_none());
            if outline.is_some_and(|it| it.blocks.iter().any(|block| it.block_span(block).overlaps(span))) {
                self.obstacles[index] = Some(obstacle.clone());
            }
        }
    }

    /// The process's entry has run before the profiler starts.
    fn profiled_code(&mut self) {
        if runtimes::is_profiled(self.image) {
            for (index, _) in self.outlines().filter(|(_, outline)| Some(outline.entry) != self.image.entry) {
                self.obstacles[index].get_or_insert(Obstacle::Profiled);
            }
        }
    }

    fn compared_addresses(&mut self, pointers: &Pointers) {
        let discovery = self.discovery;
        let mut spans = discovery.gather(&|outline, spans| {
            if !outline.may_be_junk && !outline.addresses.comparisons.is_empty() {
                spans.extend(compared::spans(discovery, outline, &mut Sweeps::default()));
            }
        });
        spans.extend(signal_handlers::known_code(discovery, pointers));
        for span in crate::spans::merged(spans) {
            self.obstruct(span, &Obstacle::AddressCompared(span.start));
        }
    }

    /// One part of a function may authenticate its return address by the address at which another signed it.
    fn signers_for_other_parts(&mut self) {
        let image = self.image;
        let unmovable = self.outlines().filter(|(_, outline)| outline.obstacle.is_some());
        let signers = unmovable.flat_map(|(_, outline)| &outline.addresses.taken);
        for signer in signers.map(|address| address.offset(-(SIGNING_OFFSET as i64))) {
            if image.has_class_at(signer, Class::SignsWithAddress) {
                self.obstruct(Span::sized(signer, 1), &Obstacle::UnmovableInstruction(signer));
            }
        }
    }

    /// The kernel restarts a sequence by the addresses in its `struct rseq_cs`: version and flags, start, length, and
    /// where to go instead, which follows a signature. With an unusual signature, it must be the sequence's own
    /// procedure that hands the structure to the kernel.
    fn restartable_sequences(&mut self, stored: &[StoredPointer]) {
        const SIGNATURES: [u64; 2] = [0x5305_3053, 0xd428_bc00];
        const LONGEST: u64 = 1 << 16;
        let (discovery, image) = (self.discovery, self.image);
        for &StoredPointer { slot, value: abort, .. } in stored.iter().filter(|pointer| pointer.slot.0 % 32 == 24) {
            let Some(start) = image.pointer_at(slot.offset(-16)).filter(|&start| image.is_code(start)) else {
                continue;
            };
            let Some(length @ 1..LONGEST) = image.read(slot.offset(-8), Width::W64) else { continue };
            let is_signed = image.read(abort.offset(-4), Width::W32).is_some_and(|word| SIGNATURES.contains(&word));
            let is_handed_over = |outline: &Outline| {
                start + length <= outline.span.end
                    && !mentioned_in(image, outline, Span::sized(slot.offset(-24), 1)).is_empty()
            };
            if image.read(slot.offset(-24), Width::W32) == Some(0)
                && (is_signed || discovery.outline_at(start).is_some_and(is_handed_over))
            {
                let obstacle = Obstacle::RestartableSequence(start);
                self.obstruct(Span::sized(start, length), &obstacle);
                self.obstruct(Span::sized(abort, 1), &obstacle);
            }
        }
    }

    /// OCaml and its like find their frames' layouts by return address.
    fn listed_return_addresses(&mut self, stored: &[StoredPointer]) {
        const FEWEST_WITHOUT_RELOCATIONS: usize = 32;
        let inner = stored.iter().filter_map(|pointer| {
            let outline = self.discovery.outline_at(pointer.value).filter(|outline| outline.entry != pointer.value)?;
            Some((pointer.value, outline))
        });
        let inner: Vec<_> = inner.collect();
        let follows_call = |&&(address, outline): &&(Address, &Outline)| {
            let before = outline.block_around(address.offset(-1)).filter(|block| block.end == address);
            before.is_some_and(|block| {
                last_instruction(self.image.decoder(address).as_mut(), block).is_some_and(|last| last.flow.is_call())
            })
        };
        let listed: Vec<_> = inner.iter().filter(follows_call).collect();
        // Among labels, or among integers that look like addresses, a few follow a call by chance.
        let is_table = listed.len() >= FEWEST_WITHOUT_RELOCATIONS && 2 * listed.len() > inner.len();
        for &&(address, outline) in &listed {
            if is_table || (self.image.is_position_independent && !outline.has_open_jump) {
                self.obstruct(Span::sized(address.offset(-1), 1), &Obstacle::ReturnAddressListed(address));
            }
        }
    }

    /// MSVC leaves a `__try` with a `__finally` by unwinding to a label, which the handler looks for in the scopes.
    fn local_unwinds(&mut self) {
        for (index, outline) in self.outlines() {
            let is_label = |&address: &Address| address != outline.entry && outline.block_around(address).is_some();
            if outline.has_finally && outline.addresses.taken.iter().any(is_label) {
                self.obstacles[index].get_or_insert(Obstacle::Unwind("it unwinds to a label of its own"));
            }
        }
    }

    /// A jump whose targets are unknown may land in the cold part of its function, or in the hot one.
    fn other_parts_of_unknown_jumps(&mut self) {
        let known = &self.discovery.known;
        let is_unknown = |obstacle: &Option<Obstacle>| matches!(obstacle, Some(Obstacle::UnknownTargets(_)));
        if !self.obstacles.iter().any(is_unknown) {
            return;
        }
        let has_unexplored_code = |index: usize| {
            let mut gaps = self.discovery.outlines[index].iter().flat_map(|outline| outline.gaps.iter().copied());
            gaps.any(|(gap, filler_end)| filler_end != gap.end)
        };
        let before = self.obstacles.clone();
        for (from, outline) in self.outlines() {
            for (address, to) in outline.jumps.iter().filter_map(|&to| Some((to, known.procedure_at(to)?))) {
                for (source, other) in [(from, to), (to, from)] {
                    let is_part = || !known.is_entry(address) || has_unexplored_code(other);
                    if is_unknown(&before[source]) && self.obstacles[other].is_none() && is_part() {
                        self.obstacles[other].clone_from(&before[source]);
                    }
                }
            }
        }
    }
}
