//! What `cover` stores with its flags, and the coverage that follows from both. `docs/formats.md` has the layout.

use regraft::note::{Reader, Writer};
use regraft::profile::{BlockLines, BlockProfile, BranchProfile, Count, ProcedureProfile, Profile};
use regraft::{Address, Component, ComponentResults, Procedure, Site};

use super::Plan;
use crate::ready::heads;

/// So far, a note has changed only with the form of its lines.
pub const VERSION: u64 = BlockLines::VERSION;

pub fn start(component: Component<'_>, lines: &BlockLines) -> Writer {
    let (mut note, span) = (Writer::default(), component.span());
    note.unsigned(VERSION);
    note.unsigned(span.start.0);
    note.unsigned(span.end - span.start);
    note.lines(lines);
    note.unsigned(component.procedures().len() as u64);
    note
}

pub fn add(note: &mut Writer, procedure: Procedure<'_>, plan: &Plan<'_>) {
    heads::write(note, procedure);
    note.list(plan.nodes.iter().enumerate(), |note, (index, node)| {
        let distance = node.implies.map_or(0, |other| index as i64 - i64::from(other));
        note.signed(2 * distance + i64::from(node.has_flag));
    });
    note.list(&plan.merges, |note, nodes| nodes.iter().for_each(|&node| note.unsigned(node.into())));
    let mut expected = procedure.address().unwrap_or_default();
    note.list(&plan.blocks, |note, block| {
        note.unsigned(block.size());
        if let Some(address) = block.address() {
            note.signed(address.relative_to(expected));
            expected = address + block.size();
        }
    });
    note.list(&plan.branches, |note, nodes| nodes.iter().for_each(|&node| note.unsigned(node.into())));
}

/// Reads what follows the version. `None` if that is damaged.
pub fn read(results: &ComponentResults, note: &mut Reader<'_>, version: u64) -> Option<Profile> {
    let start = Address(note.unsigned()?);
    let span = start..start + note.unsigned::<u64>()?;
    let (lines, mut flags) = (note.lines(version)?, results.sites());
    let mut profile = Profile::new(results, note.list(|note| procedure(note, &mut flags))?)?;
    (profile.is_coverage, profile.span, profile.lines) = (true, span, lines);
    Some(profile)
}

fn procedure<'r>(note: &mut Reader<'_>, flags: &mut impl Iterator<Item = Site<'r>>) -> Option<ProcedureProfile> {
    let mut procedure = heads::read(note)?;
    let codes = note.list(Reader::signed)?;
    let merges: Vec<(usize, usize)> = note.list(|note| Some((note.unsigned()?, note.unsigned()?)))?;
    let (mut ran, mut shown) = (vec![false; codes.len()], Vec::new());
    for flagged in (0..codes.len()).filter(|&node| codes[node] & 1 != 0) {
        let flag = flags.next()?;
        procedure.skipped = flag.skipped().map(str::to_owned);
        shown.extend((flag.count() != 0).then_some(flagged));
    }
    let followed = merges.into_iter().filter(|(way, _)| shown.binary_search(way).is_ok());
    for mut node in followed.map(|(_, merged)| merged).chain(shown.iter().copied()) {
        while !std::mem::replace(ran.get_mut(node)?, true) {
            node = node.checked_add_signed(-(codes[node] >> 1) as isize)?;
        }
    }
    let count = |node: usize| Some(Count::from(u64::from(*ran.get(node)?)));

    let mut expected = procedure.address;
    let mut blocks = note.list(|note| {
        let mut block = BlockProfile::default();
        block.size = note.unsigned()?;
        block.address = expected.offset(if block.size == 0 { 0 } else { note.signed()? });
        expected = block.address + block.size.into();
        Some(block)
    })?;
    let branches = note.list(|note| {
        let block = blocks.get(note.unsigned::<usize>()?)?.address;
        Some(BranchProfile { block, ways: [count(note.unsigned()?)?, count(note.unsigned()?)?] })
    })?;
    if procedure.skipped.is_none() {
        for (node, block) in blocks.iter_mut().enumerate() {
            block.count = count(node)?;
        }
        blocks.retain(|block| block.size != 0);
        blocks.sort_by_key(|block| block.address);
        // A block ran if any of its copies did, which keep the paths through an exclusive pair apart.
        blocks.dedup_by(|copy, first| {
            let is_copy = copy.address == first.address;
            first.count = if is_copy { first.count.max(copy.count) } else { first.count };
            is_copy
        });
        (procedure.blocks, procedure.branches) = (blocks, branches);
        procedure.entries = procedure.count_at(procedure.address).unwrap_or(0).into();
    }
    Some(procedure)
}
