//! What `cover` stores with its flags, and the coverage that follows from both. `docs/data-folder.md` has the layout.

use regraft_ir::stored::varint::{Cursor, Put};

use super::Plan;
use crate::store::lines::BlockLines;
use crate::store::profile::{BlockCount, Branch, ComponentCounts, Count, Kind, ProcedureCounts};
use crate::store::{self, list};
use crate::{Address, Component, ComponentResults, Procedure, Site};

pub const VERSION: u64 = 2;

pub fn start(component: Component<'_>, lines: &BlockLines) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.put_unsigned(VERSION);
    store::put_image(&mut bytes, component.span());
    lines.encode(&mut bytes);
    bytes.put_unsigned(component.procedures().len() as u64);
    bytes
}

pub fn add(bytes: &mut Vec<u8>, procedure: Procedure<'_>, plan: &Plan<'_>) {
    ProcedureCounts::put_head(bytes, procedure);
    bytes.put_unsigned(plan.nodes.len() as u64);
    for (node, index) in plan.nodes.iter().zip(0..) {
        let distance = node.implies.map_or(0, |other| index - i64::from(other));
        bytes.put_signed(2 * distance + i64::from(node.has_flag));
    }
    bytes.put_unsigned(plan.merges.len() as u64);
    plan.merges.as_flattened().iter().for_each(|&node| bytes.put_unsigned(node.into()));
    bytes.put_unsigned(plan.blocks.len() as u64);
    let mut expected = procedure.address().unwrap_or_default();
    for block in &plan.blocks {
        bytes.put_unsigned(block.size());
        if let Some(address) = block.address() {
            bytes.put_signed(address.relative_to(expected));
            expected = address + block.size();
        }
    }
    bytes.put_unsigned(plan.branches.len() as u64);
    let nodes = plan.branches.iter().flat_map(|&(block, [on, taken])| [block, on, taken]);
    nodes.for_each(|node| bytes.put_unsigned(node.into()));
}

/// `None` if the note is damaged, or of a newer version.
pub fn read(results: &ComponentResults) -> Option<ComponentCounts> {
    let cursor = &mut Cursor(results.note());
    let version = cursor.unsigned().filter(|version| (1..=VERSION).contains(version))?;
    let (image, lines, mut flags) = (store::image(cursor)?, BlockLines::decode(cursor, version)?, results.sites());
    let procedures = list(cursor, |cursor| procedure(cursor, &mut flags))?;
    ComponentCounts { image, lines, ..ComponentCounts::of_results(Kind::Cover, results, procedures) }.if_plausible()
}

fn procedure<'r>(cursor: &mut Cursor<'_>, flags: &mut impl Iterator<Item = Site<'r>>) -> Option<ProcedureCounts> {
    let mut procedure = ProcedureCounts::head(cursor)?;
    let codes = list(cursor, Cursor::signed)?;
    let merge = |cursor: &mut Cursor<'_>| Some((cursor.number()?, cursor.number()?));
    let merges: Vec<(usize, usize)> = list(cursor, merge)?;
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
    let places = list(cursor, |cursor| {
        let size: u32 = cursor.number()?;
        let address = expected.offset(if size == 0 { 0 } else { cursor.signed()? });
        expected = address + size.into();
        Some((address, size))
    })?;
    let place = |node: usize| places.get(node).map(|&(address, _): &(Address, u32)| address);
    let branches = list(cursor, |cursor| {
        Some(Branch { block: place(cursor.number()?)?, ways: [count(cursor.number()?)?, count(cursor.number()?)?] })
    })?;
    if procedure.skipped.is_none() {
        for (node, &(address, size)) in places.iter().enumerate().filter(|&(_, &(_, size))| size != 0) {
            procedure.blocks.push(BlockCount { address, size, instructions: 0, count: count(node)? });
        }
        procedure.blocks.sort_by_key(|block| block.address);
        procedure.join_copies(Count::unite);
        let entry = procedure.blocks.iter().find(|block| block.address == procedure.address);
        (procedure.entries, procedure.branches) = (entry.map(|block| block.count).unwrap_or_default(), branches);
    }
    Some(procedure)
}
