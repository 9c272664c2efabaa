//! Giving each instruction of a procedure its unwind row, and what its handler's table says of it.

use indexmap::IndexSet;
use regraft_ir::{Address, BlockId, CallSite, FrameId, FrameState, Handler, Id, Row, Span, Unwind};
use rustc_hash::FxBuildHasher;

use super::codes::{self, Information};
use super::epilogue::Epilogue;
use super::{Part, Pdata};
use crate::discover::Outline;
use crate::image::Image;
use crate::metadata::unwind::{Frames, shared_row};

impl Pdata {
    pub(super) fn frames_of(&self, image: &Image, outline: &Outline) -> Frames {
        let (span, parts) = (outline.span, self.parts_in(outline.span));
        let mut rows = Rows::new(image, span, parts);
        let block_at = |address| outline.block_at(address).map(BlockId::new);
        let mut landing_pads = Vec::new();
        let handling = self.handling(image, span, &mut |pad| {
            landing_pads.extend(block_at(pad));
            block_at(pad).unwrap_or_default()
        });
        let handling = handling.ok().flatten();
        let guarded = handling.as_ref().and_then(|_| Guarded::of(image, parts));

        let (mut frames, mut changes) = (IndexSet::<FrameState, FxBuildHasher>::default(), Vec::new());
        let mut note = |address: Address, frame: FrameState| {
            if changes.last().is_none_or(|&(_, last): &(_, FrameId)| frames[last.index()] != frame) {
                changes.push((address, FrameId::new(frames.insert_full(frame).0)));
            }
        };
        let epilogue_at = |address: Address| {
            let leaves =
                |to: Address| (to == outline.entry || !span.contains(to)) && self.starts_without_frame(image, to);
            Epilogue::at(address, image.bytes_at(address), leaves).filter(|_| !parts.is_empty())
        };
        let mut decoder = image.decoder(span.start);
        note(span.start, FrameState { row: rows.at(span.start), call_site: None });
        for raw in &outline.blocks {
            let block = outline.block_span(raw);
            let may_leave = !parts.is_empty() && (!raw.continues() || epilogue_at(block.end).is_some());
            if handling.is_none() && !may_leave && !rows.change_inside(block) {
                note(block.start, FrameState { row: rows.at(block.start), call_site: None });
                continue;
            }
            for (at, decoded) in decoder.straight_through(block) {
                let (end, epilogue) = (at + decoded.length.into(), may_leave.then(|| epilogue_at(at)).flatten());
                let call_site = handling.as_ref().zip(guarded.as_ref()).and_then(|(handling, guarded)| {
                    let is_call = decoded.flow.is_call();
                    // No handler is called for a frame that is being made or removed.
                    let seen_at = if is_call { end } else { at };
                    if seen_at < guarded.start || epilogue.is_some() || (is_call && epilogue_at(end).is_some()) {
                        return None;
                    }
                    let site = handling.site(at, seen_at)?;
                    Some(CallSite { landing_pad: site.0.and_then(block_at), action: site.1 })
                });
                let row = match epilogue {
                    Some(epilogue) => rows.in_epilogue(at, &epilogue),
                    None => rows.at(at),
                };
                note(at, FrameState { row, call_site });
            }
        }
        // Blocks overlap where a branch skips a prefix.
        changes.sort_by_key(|&(address, _)| address);

        let returns = &self.long_jump_returns;
        let returns = returns[returns.partition_point(|&address| address <= span.start)..].iter();
        let mut unwind = Unwind {
            rows: rows.distinct.into_iter().map(|row| shared_row(&row)).collect(),
            frame_offset: rows.frame_offset,
            long_jump_returns: returns.take_while(|&&address| address <= span.end).copied().collect(),
            ..Unwind::default()
        };
        if let Some((handling, Guarded { handler: address, phases, .. })) = handling.zip(guarded) {
            unwind.handler = Some(Box::new(Handler { address, phases, data: handling.data, landing_pads }));
            unwind.exceptions = handling.exceptions;
        }
        Frames::listed(unwind, frames.into_iter().collect::<Box<[_]>>().into(), changes)
    }

    /// Whether the code at an address expects nothing on the stack but a return address.
    fn starts_without_frame(&self, image: &Image, address: Address) -> bool {
        let Some(part) = self.parts_in(Span::sized(address, 1)).first() else { return true };
        let (entry, mut is_bare) = (Row::at_entry(image.architecture), true);
        let described = codes::for_each_row(image, part, |from, row| {
            is_bare = if from <= address { *row == entry } else { is_bare };
        });
        is_bare && described.is_ok()
    }
}

/// A procedure's handler, and where the code starts that it is called for.
struct Guarded {
    handler: Address,
    phases: u8,
    start: Address,
}

impl Guarded {
    fn of(image: &Image, parts: &[Part]) -> Option<Self> {
        let part = parts.iter().find(|part| part.handler.is_some())?;
        let chain = Information::chain(image, part.code.start, part.information).ok()?;
        let start = part.code.start + chain.first()?.prologue_size.into();
        Some(Self { handler: part.handler?.0, phases: chain.last()?.phases, start })
    }
}

struct Rows {
    distinct: IndexSet<Row, FxBuildHasher>,
    /// From where on each holds. Sorted, and never empty.
    changes: Vec<(Address, u32)>,
    frame_offset: Option<u8>,
}

impl Rows {
    /// Code without an entry is a leaf.
    fn new(image: &Image, span: Span, parts: &[Part]) -> Self {
        let mut this = Self { distinct: IndexSet::default(), changes: vec![(Address(0), 0)], frame_offset: None };
        this.distinct.insert(Row::at_entry(image.architecture));
        for part in parts {
            let described = codes::for_each_row(image, part, |address, row| {
                let index = this.distinct.get_index_of(row).unwrap_or_else(|| this.distinct.insert_full(row.clone()).0);
                this.changes.extend(part.code.contains(address).then_some((address, index as u32)));
            });
            this.frame_offset = this.frame_offset.or(described.unwrap_or_default());
            this.changes.extend((part.code.end < span.end).then_some((part.code.end, 0)));
        }
        this
    }

    fn position(&self, address: Address) -> usize {
        self.changes.partition_point(|&(start, _)| start <= address)
    }

    fn at(&self, address: Address) -> u32 {
        self.changes[self.position(address) - 1].1
    }

    fn change_inside(&self, block: Span) -> bool {
        self.changes.get(self.position(block.start)).is_some_and(|&(start, _)| start < block.end)
    }

    fn in_epilogue(&mut self, address: Address, epilogue: &Epilogue) -> u32 {
        let row =
            if epilogue.releases_frame { self.distinct[self.at(address) as usize].clone() } else { epilogue.row() };
        self.distinct.insert_full(Row { is_epilogue: true, ..row }).0 as u32
    }
}
