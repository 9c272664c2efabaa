//! Which old bytes a jump to new code may be written over.

use rayon::prelude::*;
use regraft_ir::{Address, Entry, Exposure, Span};

use super::sweep::skip_filler;
use super::{Discovery, Outline};
use crate::decode::Class;
use crate::image::Image;

/// Enough for any jump.
const MOST_ROOM: u64 = 64;

/// The filler that follows code which never runs on into it, and that nothing points at. Sorted.
pub fn padding(discovery: &Discovery<'_>, mentioned: &[Address]) -> Vec<Span> {
    let known = &discovery.known;
    let of_procedure = |(index, outline): (usize, &Option<Box<Outline>>)| {
        let Some(outline) = outline.as_deref().filter(|outline| outline.obstacle.is_none()) else { return Vec::new() };
        let mut decoder = known.image.decoder(outline.entry);
        let end = known.end_of_free_code(outline.span.start);
        let end = known.limits.get(index + 1).map_or(end, |next| end.min(next.start));
        let mut gaps: Vec<Span> = outline.gaps().collect();
        match gaps.last_mut() {
            Some(last) if last.end == outline.span.end => last.end = last.end.max(end),
            _ => gaps.push(Span::new(outline.span.end, end)),
        }
        let runs_on =
            outline.blocks.iter().any(|block| block.continues && outline.block_span(block).end >= outline.span.end);
        gaps.retain_mut(|gap| {
            let first_mentioned = mentioned.get(mentioned.partition_point(|&address| address < gap.start));
            let whole = Span::new(gap.start, first_mentioned.map_or(gap.end, |&address| gap.end.min(address)));
            gap.end = skip_filler(decoder.as_mut(), whole);
            // Filler that stops short of an aligned address may be the start of data.
            let is_whole = gap.end == whole.end || gap.end.0.is_multiple_of(8);
            !gap.is_empty()
                && is_whole
                && !(runs_on && gap.start >= outline.span.end)
                && (!known.is_barred(gap.start) || (known.seeds[index].mapped.is_some() && gap.end <= outline.span.end))
        });
        gaps
    };
    discovery.outlines.par_iter().enumerate().flat_map_iter(of_procedure).collect()
}

pub struct Surveyor<'a> {
    image: &'a Image,
    outline: &'a Outline,
    padding: &'a [Span],
    /// All the procedure's entries, sorted.
    entries: &'a [Address],
    /// Whether every way into the old code is known, so that none of it runs once the entries are patched.
    is_closed: bool,
}

impl<'a> Surveyor<'a> {
    pub fn new(image: &'a Image, outline: &'a Outline, padding: &'a [Span], entries: &'a [Address]) -> Self {
        let is_padding = |gap: Span| {
            Span::search(padding, gap.start, |&span| span).is_some_and(|index| padding[index].end >= gap.end)
        };
        let has_spare_entries =
            outline.tables.iter().any(|table| table.spare_targets().any(|target| outline.block_at(target).is_some()));
        let is_closed = !has_spare_entries && outline.gaps().all(is_padding);
        Self { image, outline, padding, entries, is_closed }
    }

    pub fn entry(&self, address: Address, exposure: Exposure) -> Entry {
        let end = self.end_of_run(address, false);
        let last_resort_end = if self.is_closed { self.end_of_run(address, true) } else { end };
        let mark = self.image.decoder(address).decode(address).filter(|decoded| decoded.class == Class::BranchTarget);
        let start = address + mark.map_or(0, |mark| mark.length.into());
        Entry { address, exposure, room: Span::new(start, end.max(start)), last_resort_end: last_resort_end.max(start) }
    }

    /// How far the bytes from an entry on are reached only through it, or else through the procedure's own branches.
    fn end_of_run(&self, entry: Address, may_cross_targets: bool) -> Address {
        let outline = self.outline;
        let Some(first) = outline.block_at(entry) else { return entry };
        let overlaps_earlier =
            outline.blocks[first.saturating_sub(4)..first].iter().any(|block| outline.block_span(block).end > entry);
        if overlaps_earlier {
            return entry;
        }
        let mut end = entry;
        let mut blocks = outline.blocks[first..].iter().peekable();
        while may_cross_targets || end - entry < MOST_ROOM {
            let is_next = blocks.peek().is_some_and(|block| outline.block_span(block).start <= end);
            if let Some(block) = blocks.next_if(|_| is_next) {
                let span = outline.block_span(block);
                let is_entered =
                    (block.is_target && !may_cross_targets) || self.entries.binary_search(&span.start).is_ok();
                if span.start != entry && is_entered {
                    return span.start;
                }
                end = end.max(span.end.min(outline.span.end));
                if end < span.end {
                    break;
                }
            } else if let Ok(index) = self.padding.binary_search_by_key(&end, |padding| padding.start) {
                end = self.padding[index].end;
            } else {
                break;
            }
        }
        // A block that starts inside the last one may be entered.
        blocks.next().map_or(end, |block| end.min(outline.block_span(block).start))
    }
}
