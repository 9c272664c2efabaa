//! What a counted file says about its counters, so that a report needs no binary. `docs/formats.md` has the layout.

use std::ops::Range;

use regraft_ir::stored::network::{Arc, BlockArc, Network, Node, OUTSIDE};
use regraft_ir::stored::varint::{Cursor, Put};
use regraft_ir::{Address, Component, Procedure};

use super::framing::{self, DescriptionError, Heading, list, seal};
use super::lines::BlockLines;
use super::profile::{BlockProfile, Count, ProcedureProfile, Profile};

const VERSION: u64 = 2;
const IS_COUNTED: u64 = 1;
const FOLLOWS_A_GAP: u64 = 2;
const FLAG_BITS: u32 = 2;

pub struct Description {
    pub heading: Heading,
    image: Range<Address>,
    lines: BlockLines,
    /// Those that were skipped have no network.
    pub procedures: Vec<(ProcedureProfile, Option<Network>)>,
}

/// Joins records that were encoded apart. Their counters are numbered in this order.
pub fn encode(component: &Component, (tool, build): (&str, u64), lines: &BlockLines, records: &[&[u8]]) -> Vec<u8> {
    let (mut bytes, image) = (Heading::of(component, tool, build).encode(VERSION), component.image());
    bytes.put_unsigned(image.start.0);
    bytes.put_unsigned(image.size());
    lines.encode(&mut bytes);
    bytes.put_unsigned(records.len() as u64);
    bytes.reserve_exact(records.iter().map(|record| record.len()).sum::<usize>() + size_of::<u64>());
    records.iter().for_each(|record| bytes.extend_from_slice(record));
    seal(bytes)
}

pub fn skipped_record(procedure: &Procedure) -> Vec<u8> {
    let reason = procedure.obstacle.as_ref().map_or_else(|| "not moved".to_owned(), ToString::to_string);
    record_head(procedure, &reason, 0)
}

pub fn counted_record(procedure: &Procedure, network: &Network) -> Vec<u8> {
    let mut bytes = record_head(procedure, "", 4 * network.blocks.len() + 2 * network.helpers.len());
    let mut nodes = Nodes::default();
    bytes.put_unsigned(network.entry.is_counted.into());
    nodes.put(&mut bytes, network.entry);
    bytes.put_unsigned(network.blocks.len() as u64);
    let mut expected = procedure.address;
    for block in &network.blocks {
        let gap = block.address.relative_to(expected);
        let flags = IS_COUNTED * u64::from(block.arc.is_counted) + FOLLOWS_A_GAP * u64::from(gap != 0);
        bytes.put_unsigned(u64::from(block.instructions) << FLAG_BITS | flags);
        if gap != 0 {
            bytes.put_signed(gap);
        }
        bytes.put_unsigned(block.size.into());
        nodes.put(&mut bytes, block.arc);
        expected = block.address + block.size.into();
    }
    bytes.put_unsigned(network.helpers.len() as u64);
    network.helpers.iter().for_each(|&arc| nodes.put(&mut bytes, arc));
    bytes
}

fn record_head(procedure: &Procedure, reason: &str, room: usize) -> Vec<u8> {
    let symbol = procedure.symbol.as_deref().unwrap_or_default();
    let mut bytes = Vec::with_capacity(symbol.len() + reason.len() + room + 24);
    bytes.put_bytes(symbol.as_bytes());
    bytes.put_unsigned(procedure.aliases.len() as u64);
    procedure.aliases.iter().for_each(|alias| bytes.put_bytes(alias.as_bytes()));
    bytes.put_unsigned(procedure.address.0);
    bytes.put_bytes(reason.as_bytes());
    bytes
}

/// Codes a node as 0 for the outside, 1 for a new one, and 2 and up for those seen before, the latest first.
#[derive(Default)]
struct Nodes {
    latest: Node,
}

impl Nodes {
    fn put(&mut self, bytes: &mut Vec<u8>, arc: Arc) {
        for node in [arc.from, arc.to] {
            bytes.put_unsigned(if node == OUTSIDE { 0 } else { (self.latest + 2 - node).into() });
            self.latest = self.latest.max(node);
        }
    }

    fn node(&mut self, cursor: &mut Cursor<'_>) -> Option<Node> {
        let node = match cursor.number()? {
            0 => OUTSIDE,
            code => self.latest.checked_add(2)?.checked_sub(code)?,
        };
        self.latest = self.latest.max(node);
        Some(node)
    }

    fn arc(&mut self, cursor: &mut Cursor<'_>, is_counted: bool) -> Option<Arc> {
        Some(Arc { from: self.node(cursor)?, to: self.node(cursor)?, is_counted })
    }
}

impl Description {
    pub fn decode(bytes: &[u8]) -> Result<Self, DescriptionError> {
        framing::decode(bytes, VERSION, |heading, version, cursor| {
            let start = Address(cursor.unsigned()?);
            let image = start..start + cursor.unsigned()?;
            let (lines, procedures) = (BlockLines::decode(cursor, version)?, list(cursor, record)?);
            cursor.0.is_empty().then_some(Self { heading, image, lines, procedures })
        })
    }

    /// The counts that follow from the values of the counters. `None` if the description does not determine them.
    pub fn derive(self, counters: &[i64]) -> Option<Profile> {
        let counters = &mut counters.iter().copied();
        let mut procedures = Vec::with_capacity(self.procedures.len());
        for (mut procedure, network) in self.procedures {
            network.map_or(Some(()), |network| derive(&mut procedure, &network, counters))?;
            procedures.push(procedure);
        }
        Some(Profile { span: self.image, lines: self.lines, ..Profile::of(&self.heading, procedures)? })
    }

    pub fn counters(&self) -> usize {
        self.procedures.iter().flat_map(|(_, network)| network).map(Network::counters).sum()
    }
}

fn derive(procedure: &mut ProcedureProfile, network: &Network, counters: &mut impl Iterator<Item = i64>) -> Option<()> {
    let mut flows = network.solve(counters)?.into_iter().map(Count);
    procedure.entries = flows.next()?;
    procedure.blocks.reserve_exact(network.blocks.len());
    for (&BlockArc { address, size, instructions, .. }, count) in network.blocks.iter().zip(flows) {
        match procedure.blocks.last_mut() {
            // Copies of a block, which keep the paths through an exclusive pair apart, add up.
            Some(original) if original.address == address => original.count.add(count),
            _ => procedure.blocks.push(BlockProfile { address, size, instructions, count }),
        }
    }
    Some(())
}

fn record(cursor: &mut Cursor<'_>) -> Option<(ProcedureProfile, Option<Network>)> {
    let symbol = Some(cursor.text()?).filter(|symbol| !symbol.is_empty()).map(Box::from);
    let aliases = list(cursor, |cursor| cursor.text().map(Box::from))?;
    let address = Address(cursor.unsigned()?);
    let skipped = Some(cursor.text()?).filter(|reason| !reason.is_empty()).map(str::to_owned);
    let network = if skipped.is_none() { Some(network(cursor, address)?) } else { None };
    Some((ProcedureProfile { symbol, aliases, address, skipped, ..ProcedureProfile::default() }, network))
}

fn network(cursor: &mut Cursor<'_>, mut expected: Address) -> Option<Network> {
    let mut nodes = Nodes::default();
    let is_counted = cursor.unsigned()? & IS_COUNTED != 0;
    let entry = nodes.arc(cursor, is_counted)?;
    let blocks = list(cursor, |cursor| {
        let head = cursor.unsigned()?;
        let address = expected.offset(if head & FOLLOWS_A_GAP != 0 { cursor.signed()? } else { 0 });
        let (size, instructions) = (cursor.number::<u32>()?, (head >> FLAG_BITS).try_into().ok()?);
        expected = address + size.into();
        Some(BlockArc { address, size, instructions, arc: nodes.arc(cursor, head & IS_COUNTED != 0)? })
    })?;
    Some(Network { entry, blocks, helpers: list(cursor, |cursor| nodes.arc(cursor, true))? })
}
