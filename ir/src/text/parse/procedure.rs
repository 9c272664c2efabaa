//! Parsing a procedure: its heading, blocks, unwind rows and jump tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::instruction::{Kind, Parsed};
use super::{Cursor, Parser, Result, TextSource};
use crate::{
    Address, Block, BlockId, BlockKind, Body, CallSite, Cfa, Column, Effects, Encoding, Entry, EntryFormat, Exposure,
    Flow, FrameId, FrameState, Id, InstructionId, JumpTable, Obstacle, Operation, Origin, Procedure, ProcedureId, Row,
    Rule, Span, TableId, Target,
};

/// The most bytes that an instruction can have.
const LONGEST: u64 = 15;

/// All of a procedure but its body, which the source keeps.
#[derive(Default)]
pub struct Heading<'a> {
    name: &'a str,
    address: Option<Address>,
    is_added: bool,
    aliases: Vec<Box<str>>,
    obstacle: Option<Obstacle>,
    /// By number.
    entries: BTreeMap<usize, (BlockId, Exposure)>,
}

impl Heading<'_> {
    pub fn finish(self, id: ProcedureId, source: &Arc<TextSource>) -> Procedure {
        let body = &source.bodies[id];
        let mut procedure = Procedure::added(self.name, body.clone());
        if let Some(address) = self.address {
            let span_of = |block: &Block| Span::sized(block.address().unwrap_or(address), block.size().into());
            let end = body.blocks.values().iter().map(|block| span_of(block).end).fold(address + 1, Address::max);
            let links = procedure.current_links().into_owned();
            procedure = Procedure::unlifted(source.clone(), id, Span::new(address, end));
            (procedure.symbol, procedure.links) = (Some(self.name.into()), links);
            procedure.origin = if self.is_added { Origin::Added } else { Origin::Original };
            for (block, exposure) in self.entries.into_values() {
                let room = span_of(&body.blocks[block]);
                procedure.entries.push(Entry { address: room.start, exposure, room, last_resort_end: end });
            }
        }
        (procedure.aliases, procedure.obstacle) = (self.aliases, self.obstacle);
        procedure
    }
}

fn landing_at(body: &mut Body, frame: FrameId, pad: BlockId) -> FrameId {
    let call_site = Some(CallSite { landing_pad: Some(pad), action: 0 });
    body.frames.push(FrameState { call_site, ..body.frames[frame] })
}

impl<'a> Parser<'a> {
    pub(super) fn procedure(&mut self) -> Result<Heading<'a>> {
        let (start, name, address) = (self.line, self.line.symbol(), self.line.address_after("at")?);
        let mut heading = Heading { name, address, is_added: self.line.eat(", added"), ..Heading::default() };
        while self.advance_if(|line| line.is_indented())? {
            if self.line.eat("alias") {
                heading.aliases.push(self.line.symbol().into());
            } else {
                self.line.expect("skipped:")?;
                heading.obstacle = Some(Obstacle::Declined(self.line.until(&[]).into()));
            }
        }
        let mut body = Body::new(self.component.architecture, address.unwrap_or_default());
        let mut frame = FrameId::default();
        while self.advance_if(|mut line| line.id::<BlockId>("block").is_some())? {
            let block = self.block_heading(&mut body, &mut heading)?;
            self.block(&mut body, block, &mut frame, address)?;
        }
        while self.advance_if(|mut line| line.id::<TableId>("table").is_some())? {
            self.line.expect(&TableId::new(body.tables.len()).to_string())?;
            body.tables.push(self.table()?);
        }
        if !heading.entries.keys().copied().eq(0..heading.entries.len()) {
            return Err(start.error("its entries are not numbered from 0 without gaps"));
        }
        body.entries = heading.entries.values().map(|&(block, _)| block).collect();
        self.source.bodies.push(body);
        Ok(heading)
    }

    fn block_heading(&mut self, body: &mut Body, heading: &mut Heading<'_>) -> Result<BlockId> {
        let (line, frame) = (&mut self.line, FrameId::default());
        let id: BlockId = line.expect_id("block")?;
        while body.blocks.len() <= id.index() {
            body.blocks.push(Block::added(frame));
        }
        body.layout.push(id);
        if let Some(address) = line.address_after("at")? {
            line.expect(", size")?;
            body.blocks[id] = Block::original(BlockKind::Code, address, line.number()?, frame);
        }
        if line.eat(", data") {
            body.blocks[id].kind = BlockKind::Data;
        }
        while line.eat(", entry") {
            let number = line.number()?;
            let exposures = [("(by pointer)", Exposure::Pointer), ("(by computed jump)", Exposure::Label)];
            let exposure = line.choose(&exposures, |it| it.0).map_or(Exposure::Linked, |it| it.1);
            heading.entries.insert(number, (id, exposure));
        }
        if line.eat(", landing pad") {
            landing_at(body, frame, id);
        }
        line.expect(":").map(|()| id)
    }

    /// `frame` has the unwind rules that hold, and `base` is the procedure's address.
    fn block(&mut self, body: &mut Body, block: BlockId, frame: &mut FrameId, base: Option<Address>) -> Result<()> {
        let mut instructions: Vec<(Cursor<'a>, Option<Address>, Parsed<'a>, FrameId)> = Vec::new();
        while self.advance_if(|line| line.is_indented())? {
            if self.line.eat("; unwind") {
                let rows = &mut body.unwind.get_or_insert_default().rows;
                rows.push(self.row()?.into());
                *frame = body.frames.push(FrameState { row: rows.len() as u32 - 1, call_site: None });
            } else if self.line.eat("next") {
                body.blocks[block].next = Some(self.expect_target()?);
            } else {
                let line = self.line;
                let address = line.is_at_number().then(|| self.line.address()).transpose()?;
                instructions.push((line, address, self.instruction()?, *frame));
            }
        }
        body.blocks[block].frame = instructions.first().map_or(*frame, |&(.., frame)| frame);
        let block_end = body.blocks[block].address().unwrap_or_default() + body.blocks[block].size().into();
        let starts = Vec::from_iter(instructions.iter().filter_map(|&(_, address, ..)| address));
        let mut ends = starts.into_iter().skip(1).chain([block_end]);
        for (line, address, parsed, frame) in instructions {
            // The text shows neither lengths nor filler, so an instruction gets all the room that it can use.
            let bytes = address
                .and_then(|start| Some(Span::sized(start, Span::new(start, ends.next()?).size().clamp(1, LONGEST))));
            if address.is_some_and(|address| base.is_none_or(|base| address - base > u32::MAX.into())) {
                return Err(line.error("this address is outside its procedure"));
            }
            let frame = parsed.landing_pad.map_or(frame, |pad| landing_at(body, frame, pad));
            let instruction = self.make(body, parsed, bytes, frame);
            body.append(block, instruction);
        }
        Ok(())
    }

    fn make(&mut self, body: &mut Body, parsed: Parsed<'_>, bytes: Option<Span>, frame: FrameId) -> InstructionId {
        let Parsed { kind, target, landing_pad } = parsed;
        match (kind, bytes) {
            (Kind::Probe(call), _) => body.make_probe(call, frame),
            (Kind::Neutral(operation), None) => body.make(operation, target, frame),
            (Kind::Neutral(operation), Some(bytes)) => {
                self.source.operations.insert(bytes.start, operation);
                let effects = Effects::of(&operation, body.architecture).intern();
                let id = body.lifted(bytes, Flow::of(&operation), effects, target, frame);
                if operation == Operation::BranchTarget {
                    body.mark_branch_target(id);
                }
                id
            }
            (Kind::Native { assembly, effects }, bytes) => {
                // The text does not show a native instruction's flow.
                let flow = match target {
                    _ if landing_pad.is_some() => Flow::IndirectCall,
                    Some(Target::Block(_)) => Flow::Branch,
                    _ => Flow::Next,
                };
                if let Some(bytes) = bytes {
                    self.source.assembly.insert(bytes.start, assembly.to_owned());
                    return body.lifted(bytes, flow, effects.intern(), target, frame);
                }
                let byte = |hex: &str| u8::from_str_radix(hex.trim(), 16).ok();
                let Some(bytes) = assembly.trim_matches(['[', ']']).split(',').map(byte).collect() else {
                    return body.make(Operation::Native, target, frame);
                };
                let encoding = Encoding { bytes, address: None, takes_page_address: false };
                body.encoded(encoding, (Operation::Native, flow, effects.intern()), target, frame)
            }
        }
    }

    fn table(&mut self) -> Result<JumpTable> {
        self.line.expect("at")?;
        let address = self.line.address()?;
        self.line.expect(",")?;
        let (extension, ()) = self.extended(|this| this.line.expect("entry"))?;
        let format = EntryFormat { extension, shift: self.scale()?, base: self.line.address_after("+")? };
        self.line.expect(":")?;
        let mut targets = Vec::new();
        while !self.line.is_at_end() && (targets.is_empty() || self.line.eat(",")) {
            targets.push(if self.line.eat("null") { None } else { Some(self.expect_target()?) });
        }
        Ok(JumpTable { address, format, anchor: None, targets })
    }

    fn column(&mut self) -> Result<Column> {
        let architecture = self.component.architecture;
        if self.line.eat("return") {
            return Ok(architecture.return_address_column());
        }
        self.line.numbered("column").map_or_else(|| Ok(architecture.column(self.register()?)), |it| Ok(Column(it)))
    }

    fn row(&mut self) -> Result<Row> {
        let mut row = Row { rules: Default::default(), ..Row::at_entry(self.component.architecture) };
        self.line.expect("cfa=")?;
        row.cfa = match self.line.numbered("expression") {
            Some(index) => Cfa::Expression(index),
            None => Cfa::Offset(self.column()?, self.line.signed()?),
        };
        while !self.line.is_at_end() {
            if self.line.eat("arguments=") {
                row.argument_bytes = self.line.number()?;
            } else if self.line.eat("signed") {
                row.return_address_is_signed = true;
            } else {
                let column = self.column()?;
                self.line.expect("=")?;
                row.set(column, Some(self.rule()?));
            }
        }
        Ok(row)
    }

    fn rule(&mut self) -> Result<Rule> {
        let line = &mut self.line;
        if line.eat("[") {
            let rule = match line.numbered("expression") {
                Some(index) => Rule::SavedAtExpression(index),
                None => line.expect("cfa").and_then(|()| line.signed()).map(Rule::SavedAt)?,
            };
            line.expect("]").map(|()| rule)
        } else if line.eat("cfa") {
            line.signed().map(Rule::Value)
        } else if let Some(index) = line.numbered("expression") {
            Ok(Rule::ValueExpression(index))
        } else if let Some((_, rule)) = line.choose(&[("undefined", Rule::Undefined), ("same", Rule::Same)], |it| it.0)
        {
            Ok(rule)
        } else {
            self.column().map(Rule::In)
        }
    }
}
