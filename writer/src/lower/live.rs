//! What lowering does differently for a running process: calls stay in the old code, and threads can cross over.

use regraft_ir::stored::patch::{Crossing, Point};
use regraft_ir::{Address, Arena, BlockId, Body, Flow, Form, InstructionId, Span, Target};

use super::{Lowerer, label};
use crate::assembler::Label;
use crate::error::Unencodable;
use crate::format::patch::{Jumps, Way};
use crate::in_place;

/// Where the old code and a fragment meet. Offsets are from the fragment's start.
pub struct Meetings {
    /// By rising new offset.
    pub points: Vec<Point>,
    /// Where each jump leads. `None` if a tool removed that place.
    pub destinations: Vec<Option<u32>>,
}

pub(super) struct Recorder<'a> {
    jumps: &'a Jumps,
    /// Whether a register holds a jump table's entry at a block's start, and then at the instruction being lowered.
    enters_dispatching: Arena<BlockId, bool>,
    is_dispatching: bool,
    points: Vec<(Address, Label, Crossing)>,
    /// By old return address.
    returns: Vec<(Address, Label)>,
}

fn loads_from_table(body: &Body, id: InstructionId) -> bool {
    body.instruction(id).flow == Flow::Next && matches!(body.target(id), Some(Target::Table(_)))
}

impl<'a> Recorder<'a> {
    pub fn new(body: &Body, jumps: &'a Jumps) -> Self {
        let mut enters_dispatching = Arena::filled(body.blocks.len(), false);
        let loads = |&block: &BlockId| body.instructions(block).iter().any(|&id| loads_from_table(body, id));
        let mut pending: Vec<_> = body.code_blocks().filter(|block| !body.tables.is_empty() && loads(block)).collect();
        while let Some(block) = pending.pop() {
            if body.flow(block) != Flow::IndirectJump {
                body.for_each_edge(block, |edge| {
                    pending.extend(edge.to.block().filter(|&to| !std::mem::replace(&mut enters_dispatching[to], true)));
                });
            }
        }
        Self { jumps, enters_dispatching, is_dispatching: false, points: Vec::new(), returns: Vec::new() }
    }

    /// `entries` gives the door of each entry.
    pub fn finish(mut self, body: &Body, start: Address, offset: impl Fn(Label) -> u32, doors: &[Label]) -> Meetings {
        let point = |&(old, new, crossing)| Point { old: (old - start) as u32, new: offset(new), crossing };
        let points = self.points.iter().map(point).collect();
        self.returns.sort_by_key(|&(address, _)| address);
        let destination = |way, address| match way {
            Way::Entry(entry) => doors.get(entry as usize).copied(),
            Way::Block(block) => body.layout.contains(&block).then(|| label(block)),
            Way::Return => match self.returns.binary_search_by_key(&address, |&(address, _)| address) {
                Ok(index) => Some(self.returns[index].1),
                Err(_) => self.points.iter().find(|point| point.0 == address).map(|point| point.1),
            },
        };
        let destinations = self.jumps.all.iter().map(|jump| destination(jump.way, jump.address).map(&offset)).collect();
        Meetings { points, destinations }
    }
}

impl Lowerer<'_> {
    /// Notes where an instruction is. If it is a call of the old code, lowers it too, and says so.
    pub(super) fn meet(&mut self, block: BlockId, position: usize, id: InstructionId) -> Result<bool, Unencodable> {
        let (body, Some(recorder)) = (self.body, &mut self.recorder) else { return Ok(false) };
        if position == 0 {
            recorder.is_dispatching = recorder.enters_dispatching[block];
        }
        let Some(old) = body.original_bytes(id).filter(|old| self.procedure.span.contains(old.start)) else {
            return Ok(false);
        };
        let (flow, jumps) = (body.instruction(id).flow, recorder.jumps);
        let crossing = match flow {
            _ if recorder.is_dispatching => Crossing::Dispatching,
            Flow::SystemCall => Crossing::Back,
            _ if jumps.is_at(old.start) => Crossing::Back,
            _ => Crossing::Free,
        };
        recorder.points.push((old.start, self.code.here(), crossing));
        recorder.is_dispatching |= loads_from_table(body, id);
        if !self.is_made_from_old_code(id, old) {
            return Ok(false);
        }
        self.call_from_old_code(id, old, jumps)?;
        let after = self.code.here();
        self.recorder.iter_mut().for_each(|recorder| recorder.returns.push((old.end, after)));
        Ok(true)
    }

    /// Not if a tool made a call of what was none, since no jump would wait at its return address.
    fn is_made_from_old_code(&self, id: InstructionId, old: Span) -> bool {
        let flow = self.body.instruction(id).flow;
        match self.body.form(id) {
            Form::Lifted { .. } => flow.is_call() || flow == Flow::SystemCall,
            _ => {
                flow == Flow::Call
                    && self.procedure.source().is_some_and(|source| Flow::of(&source.operation(old.start)).is_call())
            }
        }
    }

    fn call_from_old_code(&mut self, id: InstructionId, old: Span, jumps: &Jumps) -> Result<(), Unencodable> {
        let (component, bytes, target) = (self.shared.component, self.old_bytes(old), self.body.target(id));
        let unsuitable = || Unencodable::Bytes(bytes.to_vec());
        let old_call = component.original_target(old.start).ok_or_else(unsuitable)?;
        let is_unchanged = target.is_none()
            || in_place::encode(component, self.procedure, id, (self.procedure.operation(id), target), self.machine)
                .is_some_and(|new| bytes.starts_with(&new));
        if is_unchanged && !jumps.cover(old) {
            self.machine.far_branch(&mut self.code, self.machine.jump_form(), old_call);
            return Ok(());
        }
        let Target::Data(image, offset) = old_call else { return Err(unsuitable()) };
        let back = Target::Data(image, offset + old.size() as i32);
        match target.filter(|_| self.body.instruction(id).flow == Flow::Call) {
            Some(callee) => {
                self.machine.leave_return_address(&mut self.code, back);
                self.branch(self.machine.jump_form(), callee);
                Ok(())
            }
            None => self.machine.imitate_indirect_call(&mut self.code, bytes, target, back).ok_or_else(unsuitable),
        }
    }
}
