//! Choosing registers, which regalloc2 does.

use regalloc2::{Block, Inst, InstRange, MachineEnv, Output, PReg, PRegSet, RegClass, RegallocOptions, VReg};
use regraft_ir::{Register, RegisterSet};

use super::code::{self, Code, Instruction};
use super::{Convention, isa};

pub fn physical(register: Register) -> PReg {
    let class = if RegisterSet::VECTORS.contains(register) { RegClass::Float } else { RegClass::Int };
    PReg::new(register.number().into(), class)
}

pub fn neutral(register: PReg) -> Register {
    let number = register.hw_enc() as u8;
    if register.class() == RegClass::Int { Register::general(number) } else { Register::vector(number) }
}

fn physical_set(registers: RegisterSet) -> PRegSet {
    registers.iter().map(physical).fold(PRegSet::empty(), PRegSet::with)
}

/// Registers that need no saving are tried first.
pub fn run(code: &Numbered<'_>, convention: Convention, has_frame_pointer: bool) -> Result<Output, String> {
    let mut general = isa::allocatable(convention.architecture) & RegisterSet::GENERAL;
    if has_frame_pointer {
        general -= convention.architecture.convention().frame_pointer;
    }
    // If all need saving, keeping to some of them makes the frame smaller.
    let usual = Convention::system_v(convention.architecture).clobbers;
    let preferred = if convention.clobbers.is_empty() { usual } else { convention.clobbers };
    let vectors = convention.clobbers & RegisterSet::VECTORS;
    let environment = MachineEnv {
        preferred_regs_by_class: [general & preferred, vectors, RegisterSet::NONE].map(physical_set),
        non_preferred_regs_by_class: [general - preferred, RegisterSet::NONE, RegisterSet::NONE].map(physical_set),
        scratch_by_class: [None; 3],
        fixed_stack_slots: Vec::new(),
    };
    let options = RegallocOptions { validate_ssa: cfg!(debug_assertions), ..RegallocOptions::default() };
    regalloc2::run(code, &environment, &options).map_err(|error| error.to_string())
}

/// The code as the register allocator reads it, with blocks numbered by their place in the layout.
pub struct Numbered<'a> {
    pub blocks: Vec<&'a code::Block>,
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
        let (mut instructions, mut ranges) = (Vec::new(), Vec::new());
        for block in &blocks {
            let first = Inst::new(instructions.len());
            instructions.extend(&block.instructions);
            ranges.push(InstRange::new(first, Inst::new(instructions.len())));
        }
        let renumbered = |blocks: &[usize]| blocks.iter().map(|&block| Block::new(places[block])).collect();
        let successors = blocks.iter().map(|block| renumbered(&block.successors)).collect();
        let predecessors = code.predecessors();
        let predecessors = code.layout.iter().map(|&block| renumbered(&predecessors[block])).collect();
        Self { blocks, instructions, ranges, successors, predecessors, values: code.registers }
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
        self.instructions[instruction.index()].opcode.successors() == Some(0)
    }

    fn is_branch(&self, instruction: Inst) -> bool {
        self.instructions[instruction.index()].opcode.successors() > Some(0)
    }

    fn branch_blockparams(&self, block: Block, _: Inst, _: usize) -> &[VReg] {
        &self.blocks[block.index()].arguments
    }

    fn inst_operands(&self, instruction: Inst) -> &[regalloc2::Operand] {
        &self.instructions[instruction.index()].operands
    }

    fn inst_clobbers(&self, instruction: Inst) -> PRegSet {
        physical_set(self.instructions[instruction.index()].clobbers)
    }

    fn num_vregs(&self) -> usize {
        self.values
    }

    fn spillslot_size(&self, _: RegClass) -> usize {
        1
    }
}
