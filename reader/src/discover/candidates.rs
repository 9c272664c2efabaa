//! Whether bytes that only a pointer speaks for are code.
//!
//! About one table of constants in ten decodes all the way to a return, so that is not enough. The code must also
//! call something that is known, or fill the bytes up to the next known thing exactly, as procedures do.

use regraft_ir::{Address, Span};

use super::sweep::{Place, Sweeps, skip_filler};
use super::{Discovery, Outline, explore};

/// How many unreferenced procedures may lie between a candidate and the next known thing.
const MOST_NEIGHBOURS: usize = 16;

pub enum Verdict {
    Code,
    Doubtful,
    Data,
}

/// Judges the code at the start of `room`, which reaches to the next explored code.
pub fn judge(discovery: &Discovery<'_>, mut room: Span, mentioned: &[Address]) -> Verdict {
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
