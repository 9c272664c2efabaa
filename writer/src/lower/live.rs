//! What lowering does differently for a running process: calls stay in the old code, and threads can cross over.

use regraft_ir::stored::patch::{Crossing, Point};
use regraft_ir::{Address, Arena, BlockId, Body, Flow, Form, InstructionId, Span, Target};

use super::{Lowerer, label};
use crate::assembler::{Assembled, Label};
use crate::entries::live::{Arrival, Jumps};
use crate::error::{Encoded, Unencodable};
use crate::in_place;

/// Where threads cross between the old code and a fragment. Offsets are from the fragment's start.
pub struct Crossings {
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
    /// For each mapped instruction.
    kinds: Vec<Crossing>,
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
        Self { jumps, enters_dispatching, is_dispatching: false, kinds: Vec::new(), returns: Vec::new() }
    }

    /// `start` is that of the old code, and `stubs` has the stub of each entry.
    pub fn finish(mut self, body: &Body, start: Address, code: &Assembled, stubs: &[Label]) -> Crossings {
        let mapped = code.instructions.iter().zip(self.kinds);
        let points = mapped.map(|(&(old, new), crossing)| Point { old: (old - start) as u32, new, crossing });
        self.returns.sort_by_cached_key(|&(address, _)| address);
        let offset = |label: Label| code.labels[label.0 as usize];
        let destination = |arrival, address| match arrival {
            Arrival::Entry(entry) => stubs.get(entry as usize).copied().map(offset),
            Arrival::Block(block) => body.layout.contains(&block).then(|| offset(label(block))),
            Arrival::Return => match self.returns.binary_search_by_key(&address, |&(address, _)| address) {
                Ok(index) => Some(offset(self.returns[index].1)),
                Err(_) => code.instructions.iter().find(|&&(old, _)| old == address).map(|&(_, offset)| offset),
            },
        };
        let destinations = self.jumps.all.iter().map(|jump| destination(jump.arrival, jump.address)).collect();
        Crossings { points: points.collect(), destinations }
    }
}

impl Lowerer<'_> {
    /// Notes how a thread may cross at an instruction, which was at `old`. If it is a call or a system call of the old
    /// code, lowers it too, and says so.
    pub(super) fn live_instruction(&mut self, block: BlockId, position: usize, old: Option<Span>) -> Encoded<bool> {
        let (body, Some(recorder)) = (self.body, &mut self.recorder) else { return Ok(false) };
        if position == 0 {
            recorder.is_dispatching = recorder.enters_dispatching[block];
        }
        let Some(old) = old else { return Ok(false) };
        let id = body.instructions(block)[position];
        let (flow, jumps) = (body.instruction(id).flow, recorder.jumps);
        let crossing = match flow {
            _ if recorder.is_dispatching => Crossing::Dispatching,
            Flow::SystemCall => Crossing::Back,
            _ if jumps.is_at(old.start) => Crossing::Back,
            _ => Crossing::Free,
        };
        recorder.kinds.push(crossing);
        recorder.is_dispatching |= loads_from_table(body, id);
        if !self.is_made_from_old_code(id, old) {
            return Ok(false);
        }
        self.call_from_old_code(id, old, jumps)?;
        let after = self.code.here();
        self.recorder.iter_mut().for_each(|recorder| recorder.returns.push((old.end, after)));
        Ok(true)
    }

    /// Whether a call is made from its old place. One that replaced another kind of instruction is not, since no jump
    /// would wait at its return address.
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

    fn call_from_old_code(&mut self, id: InstructionId, old: Span, jumps: &Jumps) -> Encoded {
        let (component, bytes, target) = (self.shared.component, self.old_bytes(old), self.body.target(id));
        let unsuitable = || Unencodable::Bytes(bytes.to_vec());
        let old_call = component.original_target(old.start).ok_or_else(unsuitable)?;
        let is_unchanged = target.is_none()
            || in_place::encode(component, self.procedure, id, (self.procedure.operation(id), target))
                .is_some_and(|new| bytes.starts_with(&new));
        if is_unchanged && !jumps.cover(old) {
            self.machine.far_branch(&mut self.code, self.machine.constants().jump, old_call);
            return Ok(());
        }
        let Target::Data(image, offset) = old_call else { return Err(unsuitable()) };
        let back = Target::Data(image, offset + old.size() as i32);
        match target.filter(|_| self.body.instruction(id).flow == Flow::Call) {
            Some(callee) => {
                self.machine.leave_return_address(&mut self.code, back);
                self.branch(self.machine.constants().jump, callee);
                Ok(())
            }
            None => self.machine.emulate_indirect(&mut self.code, bytes, target, back).ok_or_else(unsuitable),
        }
    }
}
