//! From selected code to an ordinary body: allocating registers, and laying out the frame.
//!
//! From the top, a frame holds saved registers, spills, buffers, the source's own frame and outgoing arguments. The
//! source's frame is low so that it can grow.

use regalloc2::{Allocation, Block, Edit, Function, InstOrEdit, Output, RegallocOptions};
use regraft_ir::{
    Architecture, Base, BinaryOperator, BlockId, Body, Builder, Cfa, Memory, Operand, Operation, Register, RegisterSet,
    Rule, Target, Test,
};

use super::code::{Area, Code, FrameNeeds, Instruction, Kind, Numbered};
use super::error::Reason;
use super::registers;

const LOOP_ALIGNMENT: u8 = 16;

pub fn body(mut code: Code, architecture: Architecture, is_entered_indirectly: bool) -> Result<Body, Reason> {
    code.sweep();
    let numbered = Numbered::new(&code);
    // On AArch64, profilers expect a chain of frame records.
    let is_chained = architecture == Architecture::Aarch64 && code.frame.has_calls;
    let has_frame_pointer = code.frame.red_zone.is_some() || is_chained;
    let options = RegallocOptions { validate_ssa: cfg!(debug_assertions), ..RegallocOptions::default() };
    let output = regalloc2::run(&numbered, &registers::environment(architecture, has_frame_pointer), &options)
        .map_err(|error| Reason::Allocation(error.to_string()))?;
    let frame = Frame::new(architecture, &code.frame, &output, has_frame_pointer);
    let mut builder = Builder::new(architecture);
    if is_entered_indirectly {
        builder.emit(Operation::BranchTarget, None);
    }
    let labels = numbered.blocks.iter().map(|_| builder.label()).collect();
    Ok(Emitter { builder, architecture, code: &numbered, output: &output, frame, labels }.run())
}

/// Offsets are from the caller's stack pointer.
struct Frame {
    saved: Vec<(Register, i64)>,
    spills: i64,
    buffers: i64,
    source: i64,
    size: i64,
    /// Where the frame pointer points, if there is one.
    anchor: Option<i64>,
    /// If the stack pointer moves: how far below the source's it stays.
    gap: Option<i64>,
}

fn round_up(bytes: i64) -> i64 {
    (bytes + 15) & !15
}

impl Frame {
    fn new(architecture: Architecture, needs: &FrameNeeds, output: &Output, has_frame_pointer: bool) -> Self {
        let convention = architecture.convention();
        let moved = output.edits.iter().map(|(_, Edit::Move { to, .. })| to);
        let used = output.allocs.iter().chain(moved).filter_map(|allocation| allocation.as_reg());
        let used = used.fold(RegisterSet::NONE, |set, register| set | registers::neutral(register));
        let record = convention.link.into_iter().chain([convention.frame_pointer]).filter(|_| has_frame_pointer);
        let entry = super::convention::stack_at_entry(architecture);
        let saved = record.chain(convention.preserved.iter().copied().filter(|&register| used.contains(register)));
        let saved: Vec<_> = saved.zip((1..).map(|place| entry - 8 * place)).collect();
        let spills = entry - 8 * (saved.len() + output.num_spillslots) as i64;
        let buffers = -round_up(needs.buffers - spills);
        let source = buffers - round_up(needs.source.end);
        let is_bare = !needs.has_calls && needs.buffers == 0 && needs.source.is_empty() && convention.link.is_none();
        Self {
            anchor: saved
                .iter()
                .find(|&&(register, _)| has_frame_pointer && register == convention.frame_pointer)
                .map(|&(_, offset)| offset),
            saved,
            spills,
            buffers,
            source,
            size: if is_bare { -spills } else { round_up(needs.outgoing - source - needs.source.start) },
            gap: needs.red_zone.map(|red_zone| red_zone + needs.outgoing),
        }
    }
}

struct Emitter<'a> {
    builder: Builder,
    architecture: Architecture,
    code: &'a Numbered<'a>,
    output: &'a Output,
    frame: Frame,
    labels: Vec<BlockId>,
}

impl Emitter<'_> {
    fn run(mut self) -> Body {
        self.enter();
        let inside = self.builder.frame();
        let is_kept = |&block: &usize| self.destination(block) == block;
        let mut order: Vec<_> = (0..self.labels.len()).filter(is_kept).collect();
        order.sort_by_key(|&block| self.code.blocks[block].is_detour);
        let mut loops = Vec::new();
        for &block in &order {
            self.builder.set_frame(inside);
            self.builder.bind(self.labels[block]);
            let next: Vec<_> =
                self.code.block_succs(Block::new(block)).iter().map(|next| self.destination(next.index())).collect();
            loops.extend(
                next.iter()
                    .filter(|&&next| next <= block && !self.code.blocks[block].is_detour)
                    .map(|&next| self.labels[next]),
            );
            for part in self.output.block_insts_and_edits(self.code, Block::new(block)) {
                match part {
                    InstOrEdit::Edit(&Edit::Move { from, to }) => self.builder.copy(self.place(to), self.place(from)),
                    InstOrEdit::Inst(index) => {
                        self.instruction(self.code.instructions[index.index()], self.output.inst_allocs(index), &next);
                    }
                }
            }
        }
        let mut body = self.builder.finish();
        loops.into_iter().for_each(|head| body.blocks[head].alignment = LOOP_ALIGNMENT);
        run_on_instead_of_jumping(&mut body);
        body
    }

    /// The first block that does something, from this one on.
    fn destination(&self, block: usize) -> usize {
        let onward = |&block: &usize| match self.code.block_succs(Block::new(block)) {
            [next] if self.output.block_insts_and_edits(self.code, Block::new(block)).count() == 1 => {
                Some(next.index())
            }
            _ => None,
        };
        // A loop may do nothing at all.
        let mut chain = std::iter::successors(Some(block), onward).take(self.labels.len() + 1).enumerate();
        chain.find(|(_, block)| onward(block).is_none()).map_or(block, |(_, last)| last)
    }

    fn stack(&self) -> Register {
        self.architecture.convention().stack_pointer
    }

    /// The place at an offset from the caller's stack pointer.
    fn at(&self, offset: i64) -> Memory {
        match (self.frame.gap, self.frame.anchor) {
            (Some(_), Some(anchor)) => Memory::at(self.architecture.convention().frame_pointer, offset - anchor),
            _ => Memory::at(self.stack(), offset + self.frame.size),
        }
    }

    fn place(&self, allocation: Allocation) -> Operand {
        match allocation.as_reg() {
            Some(register) => registers::neutral(register).into(),
            None => self.at(self.frame.spills + 8 * allocation.as_stack().map_or(0, |slot| slot.index() as i64)).into(),
        }
    }

    fn set_depth(&mut self, from: i64, to: i64) {
        if from != to {
            let (stack, column) = (self.stack(), self.architecture.column(self.stack()));
            self.builder.offset(stack, stack, from - to);
            self.builder.change_row(|row| {
                if matches!(row.cfa, Cfa::Offset(base, _) if base == column) {
                    row.cfa = Cfa::Offset(column, to as i32);
                }
            });
        }
    }

    /// How deep the stack is while registers are saved or restored. x86-64 pushes them instead.
    fn saving_depth(&self) -> i64 {
        let lowest =
            self.frame.saved.last().map_or(super::convention::stack_at_entry(self.architecture), |&(_, offset)| offset);
        if self.architecture == Architecture::X86_64 { -lowest } else { round_up(-lowest) }
    }

    fn enter(&mut self) {
        let (stack, depth) = (self.stack(), self.saving_depth());
        if self.architecture == Architecture::X86_64 {
            self.frame.saved.iter().for_each(|&(register, _)| self.builder.save(register));
        } else {
            self.set_depth(0, depth);
            for &(register, offset) in &self.frame.saved {
                self.builder.copy(Memory::at(stack, depth + offset), register);
                let column = self.architecture.column(register);
                self.builder.change_row(|row| row.set(column, Some(Rule::SavedAt(offset as i32))));
            }
        }
        if let Some(anchor) = self.frame.anchor {
            let pointer = self.architecture.convention().frame_pointer;
            self.builder.offset(pointer, stack, depth + anchor);
            let column = self.architecture.column(pointer);
            self.builder.change_row(|row| row.cfa = Cfa::Offset(column, -anchor as i32));
        }
        self.set_depth(depth, self.frame.size);
    }

    fn leave(&mut self) {
        let (stack, depth) = (self.stack(), self.saving_depth());
        if let Some(anchor) = self.frame.anchor {
            self.builder.offset(stack, self.architecture.convention().frame_pointer, -anchor - depth);
            let column = self.architecture.column(stack);
            self.builder.change_row(|row| row.cfa = Cfa::Offset(column, depth as i32));
        } else {
            self.set_depth(self.frame.size, depth);
        }
        if self.architecture == Architecture::X86_64 {
            return self.frame.saved.iter().rev().for_each(|&(register, _)| self.builder.restore(register));
        }
        for &(register, offset) in self.frame.saved.iter().rev() {
            self.builder.copy(register, Memory::at(stack, depth + offset));
            let column = self.architecture.column(register);
            self.builder.change_row(|row| row.set(column, None));
        }
        self.set_depth(depth, 0);
    }

    fn instruction(&mut self, instruction: &Instruction, allocations: &[Allocation], next: &[usize]) {
        let register =
            |operand: usize| registers::neutral(allocations[operand].as_reg().expect("operands want registers"));
        let concrete = |this: &Self, mut operation: Operation| {
            operation.visit_registers(|named, _| {
                if RegisterSet::GENERAL.contains(*named) {
                    *named = register(named.number().into());
                }
            });
            if let Operation::AddressOf { of, .. } = &mut operation {
                *of = this.located(*of);
            }
            operation.visit_memory(|operand| {
                if let Operand::Memory(memory) = operand {
                    *memory = this.located(*memory);
                }
            });
            operation
        };
        match instruction.kind {
            Kind::Entry => {}
            Kind::Pure(operation) | Kind::Compare(operation) | Kind::Effect(operation) => {
                self.builder.emit(concrete(self, operation), instruction.target);
            }
            Kind::MoveStack => {
                self.builder.offset(register(1), register(0), -self.frame.gap.unwrap_or(0));
                self.builder.update(register(1), BinaryOperator::And, -16);
                self.builder.copy(self.stack(), register(1));
            }
            Kind::Leave(operation) => {
                self.leave();
                self.builder.emit(concrete(self, operation), instruction.target);
            }
            Kind::Go(branch) => {
                if let Some(branch @ Operation::Branch(Test::Flags(_))) = branch {
                    self.builder.emit(branch, Some(Target::Block(self.labels[next[0]])));
                }
                self.builder.jump(self.labels[next[next.len() - 1]]);
            }
            Kind::Trap => {
                self.builder.emit(Operation::Trap, None);
                // A debugger may step over it.
                let again = self.builder.here();
                self.builder.jump(again);
            }
        }
    }

    fn located(&self, memory: Memory) -> Memory {
        let start = match Area::ALL.into_iter().find(|area| memory.base == Base::Register(area.register())) {
            None => return memory,
            Some(Area::Incoming) => self.at(0),
            Some(Area::Buffers) => self.at(self.frame.buffers),
            Some(Area::Source) => self.at(self.frame.source),
            Some(Area::Outgoing) => Memory::at(self.stack(), 0),
        };
        Memory { index: memory.index, displacement: start.displacement + memory.displacement, ..start }
    }
}

/// Turns jumps between blocks into plain edges, so that the linker keeps only those that the layout needs.
fn run_on_instead_of_jumping(body: &mut Body) {
    for block in body.layout.clone() {
        if let Some(jump) = body.terminator(block).filter(|_| body.flow(block) == regraft_ir::Flow::Jump)
            && let to @ Some(Target::Block(_)) = body.target(jump)
        {
            body.remove(block, body.instructions(block).len() - 1);
            body.blocks[block].next = to;
        }
    }
    // The block after a branch is then empty, and only that branch leads to it.
    let mut is_bypassed = regraft_ir::Arena::<BlockId, bool>::filled(body.blocks.len(), false);
    for block in body.layout.clone() {
        if let (regraft_ir::Flow::Branch, Some(Target::Block(next))) = (body.flow(block), body.blocks[block].next) {
            (body.blocks[block].next, is_bypassed[next]) = (body.blocks[next].next, true);
        }
    }
    body.layout.retain(|&block| !is_bypassed[block]);
}
