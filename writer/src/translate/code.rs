//! Operations that the target can encode, on values that are written once and have no register yet.

use regalloc2::{Block, Inst, InstRange, OperandKind, PRegSet, RegClass, VReg};
use regraft_ir::{Operation, Register, Target};
use smallvec::SmallVec;

pub type Operands = SmallVec<[regalloc2::Operand; 4]>;

/// The parts of a frame. Where each starts is known only once registers are allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// The arguments that the caller left on the stack.
    Incoming,
    /// For structures that glue rearranges.
    Buffers,
    /// The frame as the source laid it out, with a copy of its stack arguments at offset 0.
    Source,
    Outgoing,
}

impl Area {
    pub const ALL: [Self; 4] = [Self::Incoming, Self::Buffers, Self::Source, Self::Outgoing];

    /// What stands for its start in an address.
    pub fn register(self) -> Register {
        Register::mask(self as u8)
    }
}

/// What stands for an instruction's operand in its operation.
pub fn placeholder(operand: usize) -> Register {
    Register::general(operand as u8)
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Needed only if its result is.
    Pure(Operation),
    /// Sets the flags for the next instruction, and is needed only if that is.
    Compare(Operation),
    Effect(Operation),
    /// Defines the registers that hold arguments.
    Entry,
    /// Puts the stack pointer below where the source has moved its own.
    MoveStack,
    /// A return or a tail call, before which the frame is taken down.
    Leave(Operation),
    /// To the block's successors: the only one, or the first if the branch is taken.
    Go(Option<Operation>),
    Trap,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub kind: Kind,
    pub target: Option<Target>,
    pub operands: Operands,
    pub clobbers: PRegSet,
}

#[derive(Clone, Debug, Default)]
pub struct CodeBlock {
    pub parameters: Vec<VReg>,
    pub instructions: Vec<Instruction>,
    pub successors: Vec<usize>,
    /// For the parameters of the only successor.
    pub arguments: Vec<VReg>,
    /// It is on a branch that is taken forward, so it belongs out of the way.
    pub is_detour: bool,
}

#[derive(Clone, Debug, Default)]
pub struct FrameNeeds {
    pub buffers: i64,
    /// The offsets that [`Area::Source`] spans.
    pub source: std::ops::Range<i64>,
    pub outgoing: i64,
    /// Present if the source moves its stack pointer by unknown amounts: how far below it the source may write.
    pub red_zone: Option<i64>,
    pub has_calls: bool,
}

#[derive(Default)]
pub struct Code {
    pub blocks: Vec<CodeBlock>,
    /// The blocks that are used, with the entry first.
    pub layout: Vec<usize>,
    pub values: usize,
    pub frame: FrameNeeds,
}

impl Code {
    /// Drops the instructions and the parameters that nothing needs.
    pub fn sweep(&mut self) {
        let mut is_needed = vec![false; self.values];
        let keeps = |instruction: &Instruction, is_needed: &[bool], is_next_kept: bool| match instruction.kind {
            Kind::Pure(_) => instruction
                .operands
                .iter()
                .any(|operand| operand.kind() == OperandKind::Def && is_needed[operand.vreg().vreg()]),
            Kind::Compare(_) => is_next_kept,
            _ => true,
        };
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for block in self.layout.iter().rev().map(|&block| &self.blocks[block]) {
                let mut need = |is_needed: &mut [bool], value: VReg| {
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
                    let uses =
                        instruction.operands.iter().filter(|operand| is_kept && operand.kind() == OperandKind::Use);
                    uses.for_each(|operand| need(&mut is_needed, operand.vreg()));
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

    fn next_parameters(&self, block: &CodeBlock) -> &[VReg] {
        block.successors.first().map_or(&[], |&next| &self.blocks[next].parameters)
    }
}

/// The code as the register allocator reads it, with blocks numbered by their place in the layout.
pub struct Numbered<'a> {
    pub blocks: Vec<&'a CodeBlock>,
    pub instructions: Vec<&'a Instruction>,
    ranges: Vec<InstRange>,
    successors: Vec<Vec<Block>>,
    predecessors: Vec<Vec<Block>>,
    values: usize,
}

impl<'a> Numbered<'a> {
    pub fn new(code: &'a Code) -> Self {
        let mut places = vec![0; code.blocks.len()];
        code.layout.iter().enumerate().for_each(|(place, &block)| places[block] = place);
        let blocks: Vec<_> = code.layout.iter().map(|&block| &code.blocks[block]).collect();
        let (mut instructions, mut ranges, mut successors) = (Vec::new(), Vec::new(), Vec::new());
        let mut predecessors = vec![Vec::new(); blocks.len()];
        for (place, block) in blocks.iter().enumerate() {
            let first = Inst::new(instructions.len());
            instructions.extend(&block.instructions);
            ranges.push(InstRange::new(first, Inst::new(instructions.len())));
            successors.push(block.successors.iter().map(|&next| Block::new(places[next])).collect());
            block.successors.iter().for_each(|&next| predecessors[places[next]].push(Block::new(place)));
        }
        Self { blocks, instructions, ranges, successors, predecessors, values: code.values }
    }
}

impl regalloc2::Function for Numbered<'_> {
    fn num_insts(&self) -> usize {
        self.instructions.len()
    }

    fn num_blocks(&self) -> usize {
        self.blocks.len()
    }

    fn entry_block(&self) -> Block {
        Block::new(0)
    }

    fn block_insns(&self, block: Block) -> InstRange {
        self.ranges[block.index()]
    }

    fn block_succs(&self, block: Block) -> &[Block] {
        &self.successors[block.index()]
    }

    fn block_preds(&self, block: Block) -> &[Block] {
        &self.predecessors[block.index()]
    }

    fn block_params(&self, block: Block) -> &[VReg] {
        &self.blocks[block.index()].parameters
    }

    fn is_ret(&self, instruction: Inst) -> bool {
        matches!(self.instructions[instruction.index()].kind, Kind::Leave(_) | Kind::Trap)
    }

    fn is_branch(&self, instruction: Inst) -> bool {
        matches!(self.instructions[instruction.index()].kind, Kind::Go(_))
    }

    fn branch_blockparams(&self, block: Block, _: Inst, _: usize) -> &[VReg] {
        &self.blocks[block.index()].arguments
    }

    fn inst_operands(&self, instruction: Inst) -> &[regalloc2::Operand] {
        &self.instructions[instruction.index()].operands
    }

    fn inst_clobbers(&self, instruction: Inst) -> PRegSet {
        self.instructions[instruction.index()].clobbers
    }

    fn num_vregs(&self) -> usize {
        self.values
    }

    fn spillslot_size(&self, _: RegClass) -> usize {
        1
    }
}
