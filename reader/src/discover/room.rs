//! Which old bytes a jump to new code may be written over.

use regraft_ir::{Address, Entry, Exposure, Span};

use super::sweep::skip_filler;
use super::{Discovery, Outline};
use crate::image::Image;
use crate::isa::Class;

/// Enough for any jump.
const MOST_ROOM: u64 = 64;

/// The filler that follows code which never runs on into it, and that nothing points at. Sorted.
pub fn padding(discovery: &Discovery<'_>, mentioned: &[Address]) -> Vec<Span> {
    let known = &discovery.known;
    crate::parallel::gather(discovery.outlines.len(), &|index, padding| {
        let Some(outline) = discovery.outlines[index].as_deref().filter(|it| it.obstacle.is_none() && !it.is_skimmed)
        else {
            return;
        };
        let end = known.end_of_free_code(outline.span.start);
        let end = known.limits.get(index + 1).map_or(end, |next| end.min(next.start)).max(outline.span.end);
        let mentioned = &mentioned[mentioned.partition_point(|&address| address < outline.span.start)..];
        let mentioned = &mentioned[..mentioned.iter().take_while(|&&address| address < end).count()];
        let inner = outline
            .gaps
            .iter()
            .copied()
            .filter(|(gap, _)| gap.end != outline.span.end)
            .map(|(gap, end)| (gap, Some(end)));
        let last = Span::new(outline.code_end.min(outline.span.end), end);
        let filler_in = |(gap, filler_end): (Span, Option<Address>)| {
            let first_mentioned = mentioned.get(mentioned.partition_point(|&address| address < gap.start));
            let whole = Span::new(gap.start, first_mentioned.map_or(gap.end, |&address| gap.end.min(address)));
            let filler_end = filler_end.filter(|_| whole == gap);
            let end = filler_end.unwrap_or_else(|| skip_filler(known.image.decoder(outline.entry).as_mut(), whole));
            // Filler that stops short of an aligned address may be the start of data.
            let is_whole = end == whole.end || end.0.is_multiple_of(8);
            // An earlier rewrite aligns its procedures with `int3`.
            let is_own = || {
                end <= outline.span.end
                    || known.image.bytes_at(gap.start).iter().take((end - gap.start) as usize).all(|&byte| byte == 0xcc)
            };
            let is_free = gap.start < end
                && is_whole
                && !(outline.runs_off_end && gap.start >= outline.span.end)
                && (!known.is_barred(gap.start) || (known.seeds[index].mapped.is_some() && is_own()));
            is_free.then_some(Span::new(gap.start, end))
        };
        padding.extend(inner.chain([(last, None)]).filter_map(filler_in));
    })
}

pub struct RoomFinder<'a> {
    image: &'a Image,
    outline: &'a Outline,
    padding: &'a [Span],
    /// All the procedure's entries, sorted.
    entries: &'a [Address],
    /// Whether every way into the old code is known, so that none of it runs once the entries are patched.
    is_closed: bool,
}

impl<'a> RoomFinder<'a> {
    pub fn new(image: &'a Image, outline: &'a Outline, padding: &'a [Span], entries: &'a [Address]) -> Self {
        let padding = &padding[padding.partition_point(|span| span.end <= outline.span.start)..];
        let padding = &padding[..padding.iter().take_while(|span| span.start <= outline.span.end).count()];
        let is_padding = |gap: Span| {
            Span::search(padding, gap.start, |&span| span).is_some_and(|index| padding[index].end >= gap.end)
        };
        let has_spare_entries =
            outline.tables.iter().any(|table| table.spare_targets().any(|target| outline.block_at(target).is_some()));
        let is_closed = !has_spare_entries
            && outline.code_end <= outline.span.end
            && outline.gaps.iter().copied().all(|(gap, _)| is_padding(gap));
        Self { image, outline, padding, entries, is_closed }
    }

    pub fn entry(&self, address: Address, exposure: Exposure) -> Entry {
        let end = self.end_of_run(address);
        let last_resort_end = if self.is_closed && end != address { self.end_of_own_code(address) } else { end };
        let mark = self.image.decoder(address).decode(address).filter(|decoded| decoded.class == Class::BranchTarget);
        let start = address + mark.map_or(0, |mark| mark.length.into());
        Entry { address, exposure, room: Span::new(start, end.max(start)), last_resort_end: last_resort_end.max(start) }
    }

    fn end_of_padding(&self, start: Address) -> Option<Address> {
        self.padding.binary_search_by_key(&start, |padding| padding.start).ok().map(|index| self.padding[index].end)
    }

    /// How far the bytes from an entry on are reached only through it, or through the procedure's own branches.
    fn end_of_own_code(&self, entry: Address) -> Address {
        let (next, end) =
            (self.entries.get(self.entries.partition_point(|&other| other <= entry)), self.outline.code_end);
        next.copied().or_else(|| self.end_of_padding(end)).unwrap_or(end)
    }

    /// How far the bytes from an entry on are reached only through it.
    fn end_of_run(&self, entry: Address) -> Address {
        let outline = self.outline;
        let Some(first) = outline.block_at(entry) else { return entry };
        let overlaps_earlier =
            outline.blocks[first.saturating_sub(4)..first].iter().any(|block| outline.block_span(block).end > entry);
        if overlaps_earlier {
            return entry;
        }
        let mut end = entry;
        let mut blocks = outline.blocks[first..].iter().peekable();
        while end - entry < MOST_ROOM {
            let is_next = blocks.peek().is_some_and(|block| outline.block_span(block).start <= end);
            if let Some(block) = blocks.next_if(|_| is_next) {
                let span = outline.block_span(block);
                let is_entered = block.is_target() || self.entries.binary_search(&span.start).is_ok();
                if span.start != entry && is_entered {
                    return span.start;
                }
                end = end.max(span.end.min(outline.span.end));
                if end < span.end {
                    break;
                }
            } else if let Some(padded) = self.end_of_padding(end) {
                end = padded;
            } else {
                break;
            }
        }
        // A block that starts inside the last one may be entered.
        blocks.next().map_or(end, |block| end.min(outline.block_span(block).start))
    }
}
