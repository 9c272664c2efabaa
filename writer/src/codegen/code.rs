//! The generator's IR: instructions that the target can encode, on virtual registers that are each written once.
//!
//! Where paths meet, a block has parameters. A branch passes no arguments, so each of its edges has a block of its own,
//! where the allocator can put moves.

use regalloc2::{Operand, OperandKind};
pub use regalloc2::{RegClass as Class, VReg as VirtualRegister};
use regraft_ir::{
    BinaryOperator, Condition, Extension, Fence, FloatOperator, RegisterSet, Target, UnaryOperator, Width,
};
use smallvec::SmallVec;

use super::Convention;
use super::isa::Native;

/// The parts of a frame. Where each starts is known only once registers are allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// The arguments that the caller left on the stack.
    Incoming,
    Buffers,
    /// A translated procedure's frame as the source laid it out, with a copy of its stack arguments at offset 0.
    Source,
    Outgoing,
}

/// Arguments come in the order in which they are read, and the result comes last.
#[derive(Clone, Copy, Debug)]
pub enum Opcode {
    /// Defines the registers that hold the procedure's arguments.
    Entry,
    Move,
    Extend(Extension),
    AddressOf,
    Binary(BinaryOperator),
    Unary(UnaryOperator),
    /// The two comparisons set the flags for the next instruction.
    Compare,
    FloatCompare,
    Select(Condition),
    Float(FloatOperator),
    /// Of a value and memory.
    Exchange,
    /// Of memory, the new value and the expected one.
    CompareExchange,
    Fence(Fence),
    ThreadIdentity,
    Native(&'static Native),
    /// Puts the stack pointer below its argument. Its result is a temporary.
    MoveStack,
    SystemCall,
    /// Calls its argument, or else its target.
    Call,
    /// A call that needs no frame, since it saves the link register itself.
    LeafCall,
    TailCall,
    Return,
    Jump,
    /// Goes to the block's first successor if the condition holds, and else to the second.
    Branch(Condition),
    Trap,
}

impl Opcode {
    /// For an opcode that ends a block, how many successors the block has.
    pub(super) fn successors(self) -> Option<usize> {
        match self {
            Self::TailCall | Self::Return | Self::Trap => Some(0),
            Self::Jump => Some(1),
            Self::Branch(_) => Some(2),
            _ => None,
        }
    }
}

/// The position of an operand in its instruction.
pub type Position = u8;

#[derive(Clone, Copy, Debug)]
pub enum Argument {
    Register(Position),
    Immediate(i64),
    Memory { base: Base, index: Option<(Position, u8)>, displacement: i64 },
}

#[derive(Clone, Copy, Debug)]
pub enum Base {
    Register(Position),
    Area(Area),
    /// The instruction's target.
    Target,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub opcode: Opcode,
    pub width: Width,
    /// Whether it is needed only if a result is.
    pub is_pure: bool,
    pub arguments: SmallVec<[Argument; 3]>,
    /// The virtual registers, each with its constraint. Those that a call passes are in no argument.
    pub operands: SmallVec<[Operand; 4]>,
    pub clobbers: RegisterSet,
    pub target: Option<Target>,
}

impl Instruction {
    pub fn new(opcode: Opcode, width: Width) -> Self {
        let (arguments, operands) = Default::default();
        Self { opcode, width, is_pure: false, arguments, operands, clobbers: RegisterSet::NONE, target: None }
    }

    /// Adds an operand that is no argument by itself.
    pub fn add_operand(&mut self, operand: Operand) -> Position {
        self.operands.push(operand);
        self.operands.len() as Position - 1
    }

    pub fn with(mut self, argument: Argument) -> Self {
        self.arguments.push(argument);
        self
    }

    pub fn with_operand(mut self, operand: Operand) -> Self {
        let position = self.add_operand(operand);
        self.with(Argument::Register(position))
    }

    pub fn read(self, register: VirtualRegister) -> Self {
        self.with_operand(Operand::reg_use(register))
    }

    pub fn registers(&self, kind: OperandKind) -> impl Iterator<Item = VirtualRegister> {
        self.operands.iter().filter(move |operand| operand.kind() == kind).map(|operand| operand.vreg())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Block {
    pub parameters: Vec<VirtualRegister>,
    pub instructions: Vec<Instruction>,
    pub successors: Vec<usize>,
    /// For the parameters of the only successor.
    pub arguments: Vec<VirtualRegister>,
    /// Whether it goes after all other blocks, so that its predecessor runs on into another.
    pub is_out_of_line: bool,
}

#[derive(Clone, Debug, Default)]
pub struct FrameNeeds {
    pub buffers: i64,
    /// The offsets that [`Area::Source`] spans.
    pub source: std::ops::Range<i64>,
    pub outgoing: i64,
    /// Present if the source moves its stack pointer by unknown amounts: how far below it the source may write.
    pub red_zone: Option<i64>,
    /// Whether it has a call that needs a frame.
    pub has_calls: bool,
}

/// One procedure.
#[derive(Debug)]
pub struct Code {
    pub convention: Convention,
    pub blocks: Vec<Block>,
    /// The blocks that are used, with the entry first.
    pub layout: Vec<usize>,
    /// How many virtual registers there are.
    pub registers: usize,
    pub frame: FrameNeeds,
    /// Whether it may be called through a pointer.
    pub is_branch_target: bool,
    pub aligns_loops: bool,
}

impl Code {
    /// It has an empty entry block, which is not in the layout yet.
    pub fn new(convention: Convention) -> Self {
        let (layout, frame) = Default::default();
        let blocks = vec![Block::default()];
        Self { convention, blocks, layout, registers: 0, frame, is_branch_target: false, aligns_loops: false }
    }

    pub fn add_block(&mut self) -> usize {
        self.blocks.push(Block::default());
        self.blocks.len() - 1
    }

    /// Checks what the emitter counts on. regalloc2 checks the rest: the graph's shape, and that each register is
    /// written once, on every path to each use.
    pub fn verify(&self) -> Result<(), String> {
        for &index in &self.layout {
            let (block, class) = (&self.blocks[index], VirtualRegister::class);
            if block.instructions.last().and_then(|last| last.opcode.successors()) != Some(block.successors.len()) {
                return Err(format!("block{index} does not end in a transfer that leads to its successors"));
            }
            let mut has_flags = false;
            for instruction in &block.instructions {
                if matches!(instruction.opcode, Opcode::Branch(_) | Opcode::Select(_)) && !has_flags {
                    return Err(format!("block{index} reads flags that the instruction before did not set"));
                }
                has_flags = matches!(instruction.opcode, Opcode::Compare | Opcode::FloatCompare);
            }
            if !block.arguments.iter().copied().map(class).eq(self.next_parameters(block).iter().copied().map(class)) {
                return Err(format!("block{index} passes arguments that do not match the parameters"));
            }
        }
        Ok(())
    }

    /// Drops the instructions and the parameters that nothing needs.
    pub(super) fn sweep(&mut self) {
        let mut is_needed = vec![false; self.registers];
        let keeps = |instruction: &Instruction, is_needed: &[bool], is_next_kept: bool| match instruction.opcode {
            Opcode::Compare | Opcode::FloatCompare => is_next_kept,
            _ if instruction.is_pure => instruction.registers(OperandKind::Def).any(|result| is_needed[result.vreg()]),
            _ => true,
        };
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for block in self.layout.iter().rev().map(|&block| &self.blocks[block]) {
                let mut need = |is_needed: &mut [bool], value: VirtualRegister| {
                    has_grown |= !std::mem::replace(&mut is_needed[value.vreg()], true)
                };
                for (&argument, parameter) in block.arguments.iter().zip(self.next_parameters(block)) {
                    if is_needed[parameter.vreg()] {
                        need(&mut is_needed, argument);
                    }
                }
                let mut is_kept = true;
                for instruction in block.instructions.iter().rev() {
                    is_kept = keeps(instruction, &is_needed, is_kept);
                    if is_kept {
                        instruction.registers(OperandKind::Use).for_each(|input| need(&mut is_needed, input));
                    }
                }
            }
        }
        for index in 0..self.blocks.len() {
            let wanted: Vec<_> =
                self.next_parameters(&self.blocks[index]).iter().map(|value| is_needed[value.vreg()]).collect();
            let (block, mut wanted, mut is_kept) = (&mut self.blocks[index], wanted.into_iter(), true);
            block.arguments.retain(|_| wanted.next() == Some(true));
            block.instructions.reverse();
            block.instructions.retain(|instruction| {
                is_kept = keeps(instruction, &is_needed, is_kept);
                is_kept
            });
            block.instructions.reverse();
        }
        self.blocks.iter_mut().for_each(|block| block.parameters.retain(|value| is_needed[value.vreg()]));
    }

    pub(super) fn predecessors(&self) -> Vec<Vec<usize>> {
        let mut predecessors = vec![Vec::new(); self.blocks.len()];
        for &block in &self.layout {
            self.blocks[block].successors.iter().for_each(|&next| predecessors[next].push(block));
        }
        predecessors
    }

    pub(super) fn next_parameters(&self, block: &Block) -> &[VirtualRegister] {
        block.successors.first().map_or(&[], |&next| &self.blocks[next].parameters)
    }
}
