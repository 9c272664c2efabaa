//! From code with allocated registers to an ordinary body.

use regalloc2::{Allocation, Block, Edit, Function, InstOrEdit, OperandKind, Output};
use regraft_ir::{
    BinaryOperator, BlockId, Body, Builder, Comparison, Extension, Flags, Index, Memory, Operand, Operation, Register,
    RegisterSet, Target, Test,
};

use super::allocate::{self, Numbered, neutral};
use super::code::{self, Argument, Code, Instruction, Opcode, VirtualRegister};
use super::frame::Frame;
use super::isa;

const LOOP_ALIGNMENT: u8 = 16;

impl Code {
    pub fn into_body(mut self) -> Result<Body, String> {
        if self.registers >= VirtualRegister::MAX {
            return Err("it is too large".into());
        }
        self.sweep();
        if cfg!(debug_assertions) {
            self.verify()?;
        }
        let (numbered, architecture) = (Numbered::new(&self), self.convention.architecture);
        let is_chained = isa::of(architecture).chains_frames && self.frame.has_calls;
        let has_frame_pointer = self.frame.red_zone.is_some() || is_chained;
        let output = allocate::run(&numbered, self.convention, has_frame_pointer)?;
        let kept = (written(&numbered, &output) & RegisterSet::GENERAL) - self.convention.clobbers;
        let frame = Frame::new(architecture, &self.frame, kept, output.num_spillslots, has_frame_pointer);
        let mut builder = Builder::new(architecture);
        if self.is_branch_target {
            builder.emit(Operation::BranchTarget, None);
        }
        let labels = numbered.blocks.iter().map(|_| builder.label()).collect();
        Ok(Emitter { builder, code: &numbered, output: &output, frame, labels }.run(self.aligns_loops))
    }
}

/// The registers that the code or its callees change.
fn written(code: &Numbered<'_>, output: &Output) -> RegisterSet {
    let mut written = RegisterSet::NONE;
    let mut places: Vec<_> = output.edits.iter().map(|&(_, Edit::Move { to, .. })| to).collect();
    for (index, instruction) in code.instructions.iter().enumerate() {
        if !matches!(instruction.opcode, Opcode::Entry) {
            let operands = std::iter::zip(&instruction.operands, output.inst_allocs(regalloc2::Inst::new(index)));
            places.extend(operands.filter(|(operand, _)| operand.kind() == OperandKind::Def).map(|(_, &place)| place));
            written |= instruction.clobbers;
        }
    }
    places.into_iter().filter_map(Allocation::as_reg).map(neutral).fold(written, RegisterSet::with)
}

struct Emitter<'a> {
    builder: Builder,
    code: &'a Numbered<'a>,
    output: &'a Output,
    frame: Frame,
    labels: Vec<BlockId>,
}

impl Emitter<'_> {
    fn run(mut self, aligns_loops: bool) -> Body {
        self.frame.enter(&mut self.builder);
        let inside = self.builder.frame();
        let is_kept = |&block: &usize| self.destination(block) == block;
        let is_late = |&block: &usize| self.code.blocks[block].is_out_of_line;
        let (late, mut order): (Vec<_>, Vec<_>) = (0..self.labels.len()).filter(is_kept).partition(is_late);
        order.extend(late);
        let mut loops = Vec::new();
        for &block in &order {
            self.builder.set_frame(inside);
            self.builder.bind(self.labels[block]);
            let next: Vec<_> =
                self.code.block_succs(Block::new(block)).iter().map(|next| self.destination(next.index())).collect();
            if aligns_loops && !self.code.blocks[block].is_out_of_line {
                loops.extend(next.iter().filter(|&&next| next <= block).map(|&next| self.labels[next]));
            }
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

    fn place(&self, allocation: Allocation) -> Operand {
        match allocation.as_reg() {
            Some(register) => neutral(register).into(),
            None => self.frame.spill_slot(allocation.as_stack().map_or(0, |slot| slot.index())).into(),
        }
    }

    fn operand(&self, argument: Argument, registers: &[Register]) -> Operand {
        let register = |position: u8| registers[usize::from(position)];
        match argument {
            Argument::Register(position) => register(position).into(),
            Argument::Immediate(constant) => constant.into(),
            Argument::Memory { base, index, displacement } => {
                let start = match base {
                    code::Base::Register(position) => Memory::at(register(position), 0),
                    code::Base::Area(area) => self.frame.start_of(area),
                    code::Base::Target => Memory::TARGET,
                };
                let index =
                    index.map(|(at, shift)| Index { register: register(at), extension: Extension::NONE, shift });
                Memory { index, displacement: start.displacement + displacement, ..start }.into()
            }
        }
    }

    fn instruction(&mut self, instruction: &Instruction, allocations: &[Allocation], next: &[usize]) {
        let registers: Vec<_> =
            allocations.iter().map(|place| neutral(place.as_reg().expect("operands want registers"))).collect();
        let arguments: Vec<_> = instruction.arguments.iter().map(|&it| self.operand(it, &registers)).collect();
        let (code, target) = (&mut self.builder, instruction.target);
        match instruction.opcode {
            Opcode::Entry => {}
            Opcode::Native(native) => code.encoded(&(native.encode)(&registers)),
            Opcode::MoveStack => self.frame.move_stack_below(code, registers[0], registers[1]),
            Opcode::LeafCall => {
                let link = self.frame.unsaved_link();
                link.inspect(|&link| code.save(link));
                code.emit(Operation::Call, target);
                link.inspect(|&link| code.restore(link));
            }
            Opcode::Return | Opcode::TailCall => {
                self.frame.leave(code, RegisterSet::of(&registers));
                code.emit(operation(instruction, &arguments), target);
            }
            Opcode::Jump => code.jump(self.labels[next[0]]),
            Opcode::Branch(condition) => {
                code.emit(Operation::Branch(Test::Flags(condition)), Some(Target::Block(self.labels[next[0]])));
                code.jump(self.labels[next[1]]);
            }
            Opcode::Trap => {
                // A debugger may step over it.
                let again = code.here();
                code.emit(Operation::Trap, None);
                code.jump(again);
            }
            _ => code.emit(operation(instruction, &arguments), target),
        }
    }
}

/// For an instruction that is one neutral operation.
fn operation(&Instruction { opcode, width, .. }: &Instruction, arguments: &[Operand]) -> Operation {
    use Operand::{Memory as At, Register as In};
    match (opcode, arguments) {
        (Opcode::Move, &[from, to]) => Operation::Move { width, to, from },
        (Opcode::Extend(extension), &[from, In(to)]) => Operation::Extend { width, to, from, extension },
        (Opcode::AddressOf, &[At(of), In(to)]) => Operation::AddressOf { width, to, of },
        (Opcode::Binary(operator), &[left, right, to]) => {
            // A sum that keeps the flags can have its result in any register.
            let flags = if operator == BinaryOperator::Add { Flags::Keep } else { Flags::Clobber };
            Operation::Binary { operator, width, to, left, right, flags }
        }
        (Opcode::Unary(operator), &[from, to]) => Operation::Unary { operator, width, to, from, flags: Flags::Clobber },
        (Opcode::Compare, &[left, right]) => {
            Operation::Compare { comparison: Comparison::Subtract, width, left, right }
        }
        (Opcode::FloatCompare, &[In(left), In(right)]) => Operation::FloatCompare { width, left, right },
        (Opcode::Select(condition), &[then, otherwise, to]) => {
            Operation::Select { condition, width, to, then, otherwise }
        }
        (Opcode::Float(operator), &[ref inputs @ .., In(to)]) => {
            let input = |place: usize| if let In(input) = inputs[place.min(inputs.len() - 1)] { input } else { to };
            Operation::Float { operator, width, to, operands: std::array::from_fn(input) }
        }
        (Opcode::Exchange, &[In(register), At(memory), _]) => Operation::Exchange { register, memory },
        (Opcode::CompareExchange, &[At(memory), In(new), In(expected), In(old)]) => {
            Operation::CompareExchange { width, old, memory, expected, new }
        }
        (Opcode::Fence(fence), []) => Operation::Fence(fence),
        (Opcode::ThreadIdentity, &[In(to)]) => Operation::ThreadIdentity(to),
        (Opcode::SystemCall, []) => Operation::SystemCall,
        (Opcode::Call, []) => Operation::Call,
        (Opcode::Call, &[through]) => Operation::IndirectCall(through),
        (Opcode::TailCall, []) => Operation::Jump,
        (Opcode::TailCall, &[through]) => Operation::IndirectJump(through),
        (Opcode::Return, []) => Operation::Return,
        _ => unreachable!("the selector never gives {opcode:?} the arguments {arguments:?}"),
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
