//! Copying code from one body into another. A copied instruction owns its bytes, so it needs no source.

use smallvec::SmallVec;

use crate::body::Made;
use crate::instruction::Storage;
use crate::{
    Address, Block, BlockId, Body, Cfa, Flow, Form, FrameId, FrameState, Instruction, InstructionId, Operation,
    ProbeCall, Procedure, Row, Rule, SharedEffects, Target, Unwind,
};

/// The machine code of an instruction that is not where it was lifted from.
#[derive(Clone, Debug)]
pub struct Encoding {
    pub bytes: SmallVec<[u8; 16]>,
    /// Where the same instruction stands in the component, if it does.
    pub address: Option<Address>,
    /// See [`Source::takes_page_address`](crate::Source::takes_page_address).
    pub takes_page_address: bool,
}

impl Body {
    /// Makes an instruction that is written from the given bytes. It is in no block yet.
    pub fn encoded(
        &mut self,
        encoding: Encoding,
        (operation, flow, effects): (Operation, Flow, SharedEffects),
        target: Option<Target>,
        frame: FrameId,
    ) -> InstructionId {
        self.uses_monitor |= effects.reads.contains(crate::Register::MONITOR);
        self.made.push(Made { operation, replaces: None, encoding: Some(Box::new(encoding)) });
        let (place, target) = (self.made.len() as u32 - 1, self.keep_target(target));
        self.instructions
            .push(Instruction { effects, flow, frame, storage: Storage::Made, place, length: 0, target }.pack())
    }

    #[inline]
    pub fn encoding(&self, id: InstructionId) -> Option<&Encoding> {
        let instruction = self.instruction(id);
        self.made.get(instruction.place as usize).filter(|_| instruction.storage == Storage::Made)?.encoding.as_deref()
    }

    /// Makes a probe's call. It is in no block yet.
    pub fn make_probe(&mut self, call: ProbeCall, frame: FrameId) -> InstructionId {
        let effects = call.effects().intern();
        let operation = Operation::Probe(self.probes.push(call));
        let id = self.make(operation, None, frame);
        self.instructions[id] = Instruction { effects, ..self.instruction(id) }.pack();
        id
    }

    /// Makes a copy of another procedure's instruction. It is in no block yet.
    pub fn adopt(
        &mut self,
        from: &Procedure,
        id: InstructionId,
        target: Option<Target>,
        frame: FrameId,
    ) -> InstructionId {
        let (body, operation) = (from.body(), from.operation(id));
        let encoding = match (body.form(id), from.source()) {
            (Form::Lifted { address, length }, Some(source)) => Some(Encoding {
                bytes: source.bytes(address)[..length.into()].into(),
                address: Some(address),
                takes_page_address: matches!(operation, Operation::AddressOf { .. })
                    && source.takes_page_address(address),
            }),
            _ => body.encoding(id).cloned(),
        };
        let Instruction { flow, effects, .. } = body.instruction(id);
        match (encoding, operation) {
            (Some(encoding), _) => self.encoded(encoding, (operation, flow, effects), target, frame),
            (None, Operation::Probe(probe)) => self.make_probe(body.probes[probe].clone(), frame),
            (None, _) => self.make(operation, target, frame),
        }
    }

    pub fn row(&self, frame: FrameId) -> Option<&Row> {
        self.unwind.as_ref()?.rows.get(self.frames[frame].row as usize).map(AsRef::as_ref)
    }

    /// A frame like `frame`, with another row.
    pub fn changed_frame(&mut self, frame: FrameId, change: impl FnOnce(&mut Row)) -> FrameId {
        let (Some(mut row), Some(unwind)) = (self.row(frame).cloned(), &mut self.unwind) else { return frame };
        change(&mut row);
        unwind.rows.push(row.into());
        self.frames.push(FrameState { row: unwind.rows.len() as u32 - 1, ..self.frames[frame] })
    }

    /// The frame that holds once the stack pointer has moved down by `bytes`.
    pub fn shifted_frame(&mut self, frame: FrameId, bytes: i32) -> FrameId {
        let stack = self.architecture.stack_pointer_column();
        self.changed_frame(frame, |row| match &mut row.cfa {
            Cfa::Offset(column, offset) if *column == stack => *offset += bytes,
            _ => {}
        })
    }

    /// A frame with the unwind rules of another body's, and no entry in an exception table. Code without rules gets
    /// one that ends the stack.
    pub fn adopt_frame(&mut self, from: &Body, frame: FrameId) -> FrameId {
        let architecture = self.architecture;
        let Some(unwind) = &mut self.unwind else { return FrameId::default() };
        unwind.frame_offset = unwind.frame_offset.or(from.unwind.as_ref().and_then(|theirs| theirs.frame_offset));
        let mut row = from.row(frame).cloned().unwrap_or_else(|| {
            let mut last = Row::at_entry(architecture);
            last.set(architecture.return_address_column(), Some(Rule::Undefined));
            last
        });
        let mut bring = |index: &mut u32| {
            let theirs: &Unwind = from.unwind.as_ref().expect("only rules name expressions");
            unwind.expressions.push(theirs.expressions[*index as usize].clone());
            *index = unwind.expressions.len() as u32 - 1;
        };
        if let Cfa::Expression(index) = &mut row.cfa {
            bring(index);
        }
        for (_, rule) in &mut row.rules {
            if let Rule::SavedAtExpression(index) | Rule::ValueExpression(index) = rule {
                bring(index);
            }
        }
        unwind.rows.push(row.into());
        self.frames.push(FrameState { row: unwind.rows.len() as u32 - 1, call_site: None })
    }

    /// The number of an entry that leads straight to `block`, for other procedures to jump to. The first `known`
    /// entries are the reader's, and are not shared, since probes and redirections take their place.
    pub fn entry_to(&mut self, block: BlockId, known: usize) -> u32 {
        let first = known.max(1);
        if let Some(existing) = (first..self.entries.len()).find(|&index| self.entries[index] == block) {
            return existing as u32;
        }
        self.entries.push(block);
        self.entries.len() as u32 - 1
    }
}

impl Procedure {
    /// An added procedure with the same code, under the same block ids. It has only the main entry.
    pub fn copy(&self, name: &str) -> Self {
        let old = self.body();
        let mut body = Body::new(old.architecture, Address(0));
        (body.tables, body.frames, body.unwind) = (old.tables.clone(), old.frames.clone(), old.unwind.clone());
        for block in old.blocks.values() {
            let mut copy = Block::added(block.frame);
            (copy.kind, copy.next, copy.alignment) = (block.kind, block.next, block.alignment);
            body.blocks.push(copy);
        }
        body.layout = old.code_blocks().collect();
        body.entries = vec![old.entries[0]];
        for block in old.code_blocks() {
            for &id in old.instructions(block) {
                let copy = body.adopt(self, id, old.target(id), old.instruction(id).frame);
                body.append(block, copy);
            }
        }
        Self::added(name, body)
    }
}
