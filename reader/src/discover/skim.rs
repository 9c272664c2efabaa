//! A quick pass straight through a procedure that nobody will change, for what it does to those that somebody will.

use regraft_ir::{Address, Flow, Span};

use super::mentions::Mentions;
use super::{Knowledge, Outline, RawBlock};
use crate::image::Image;
use crate::isa::Class;
use crate::limits::STEP;

/// An outline of one block, with the ways into `chosen` code and into the middle of other procedures.
///
/// `None` if the procedure must be explored: it may jump to chosen code, or may have data among its instructions.
pub fn procedure(known: &Knowledge<'_>, chosen: &[Span], span: Span) -> Option<Outline> {
    if known.image.unwind.format.may_land_outside(known.image, span) {
        return None;
    }
    let is_chosen = |address: Address| Span::search(chosen, address, |&span| span).is_some();
    let (mentions, decoder) = (Mentions::new(known.image), &mut *known.image.decoder(span.start));
    let mut outline = Outline { span, entry: span.start, is_skimmed: true, may_return: true, ..Outline::default() };
    let (mut at, mut strays) = (span.start, Vec::new());
    let (mut may_have_table, mut has_other_base, mut follows_call) = (false, false, false);
    while at < span.end {
        let mut lengths = [0; 32];
        let count = decoder.plain_run(at, mentions.addresses, &mut lengths);
        at += lengths.iter().copied().map(u16::from).sum::<u16>().into();
        outline.instruction_count += count + 1;
        // Plain instructions that run on into the next procedure are a way into it.
        let decoded = decoder.decode(at).filter(|_| at < span.end)?;
        let next = at + decoded.length.into();
        match decoded.class {
            Class::Unlikely | Class::Unmovable | Class::AuthenticatesWithAddress => return None,
            Class::ManagesThreads => outline.manages_threads = true,
            Class::TakesPage => has_other_base = true,
            Class::TakesAddress => has_other_base |= decoded.reference.is_some_and(|it| known.image.is_code(it)),
            _ => {}
        }
        match (decoded.flow, decoded.reference) {
            (Flow::Call, Some(to)) if to != span.start && span.contains(to) => return None,
            (Flow::Jump | Flow::Branch | Flow::Call, Some(to)) if span.contains(to) => {}
            (flow @ (Flow::Jump | Flow::Branch | Flow::Call), Some(to)) => {
                let (is_call, is_entry) = (flow == Flow::Call, known.is_entry(to));
                if is_chosen(to) {
                    outline.calls.push((is_call && is_entry).then_some((to, false))?);
                } else if !is_entry {
                    strays.push((to, is_call));
                }
            }
            _ => mentions.note(decoder, at, &decoded, &mut outline),
        }
        may_have_table |= decoded.flow == Flow::IndirectJump;
        follows_call = decoded.flow.is_call() || (follows_call && count == 0 && decoded.class == Class::Filler);
        outline.runs_off_end = !matches!(decoded.flow, Flow::Jump | Flow::IndirectJump | Flow::Return | Flow::Trap);
        at = next;
    }
    _ = known.image.work.spend(STEP * outline.instruction_count);

    let uses = &outline.addresses;
    let is_inside = |&address: &Address| address != span.start && span.contains(address);
    let may_hold_data = uses.taken.iter().chain(&uses.read).chain(&uses.read_constants).any(is_inside);
    let runs_on = outline.runs_off_end && (is_chosen(span.end) || !(follows_call || known.is_entry(span.end)));
    has_other_base |= uses.constants.iter().any(|&it| span.contains(it) || is_chosen(it));
    if at != span.end
        || may_hold_data
        || runs_on
        || (may_have_table && (has_other_base || may_dispatch_to(known.image, &mut outline, chosen)))
    {
        return None;
    }
    outline.blocks = vec![RawBlock::new(0, span.size() as u32, outline.runs_off_end, true)];
    (outline.code_end, outline.strays) = (span.end, strays.into());
    Some(outline)
}

/// Whether data that a procedure mentions could be a table of offsets from itself, with one that leads to `chosen` code.
///
/// A table of whole addresses is among the stored pointers. One that counts from code, or is found from a page, has its
/// procedure explored.
fn may_dispatch_to(image: &Image, outline: &mut Outline, chosen: &[Span]) -> bool {
    /// After this many different targets in a row outside the procedure, the entries are another's.
    const MOST_STRAYS: usize = 32;
    outline.data_references.sort_unstable();
    outline.data_references.dedup();
    let ends = outline.data_references.iter().skip(1).copied().chain([Address(u64::MAX)]);
    outline.data_references.iter().zip(ends).any(|(&table, end)| {
        let targets = image.offsets_from(table).take(((end - table) / 4) as usize);
        let (mut entries, mut strays, mut last) = (0, 0, table);
        let mut targets = targets.take_while(|&to| {
            strays = if outline.span.contains(to) { 0 } else { strays + usize::from(to != last) };
            (entries, last) = (entries + 1, to);
            strays <= MOST_STRAYS && image.is_code(to)
        });
        targets.any(|to| Span::search(chosen, to, |&span| span).is_some()) | image.work.spend(entries).is_err()
    })
}
