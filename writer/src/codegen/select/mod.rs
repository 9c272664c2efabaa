//! Choosing the target's instructions.
//!
//! Nothing is computed before it is wanted: a constant stays a number, a flag stays the comparison that decides it,
//! and a widened value remembers what it was widened from. Whatever turns out to be unused is swept away later.

mod calls;
mod facts;
mod float;
mod integer;
mod memory;

use regalloc2::Operand;
use regraft_ir::{Extension, Width};
use rustc_hash::FxHashMap;

use super::Convention;
use super::code::{Argument, Class, Code, Instruction, Opcode, VirtualRegister};
use super::isa::{self, Isa, Native};
pub use Value::{Constant, Held};
pub use calls::{Destination, FLOAT_ARGUMENTS, Filled, find, fits_in_registers};
pub use facts::{Fact, Pair};
pub use integer::{LEFT, RIGHT};
pub use memory::{Location, NEAR, Start};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Constant(i64),
    Held(VirtualRegister),
}

pub struct Selector {
    pub(super) isa: &'static Isa,
    pub code: Code,
    /// The block that is being filled.
    pub block: usize,
    /// For a value, another that has the same low bits and is quicker to get.
    narrower: FxHashMap<VirtualRegister, (Width, Value)>,
    /// For a value, the width above which it has only zeros.
    sizes: FxHashMap<VirtualRegister, Width>,
    /// For a value of 1 or 0, what it tells.
    meanings: FxHashMap<VirtualRegister, Fact>,
}

impl Selector {
    pub fn new(convention: Convention) -> Self {
        let (narrower, sizes, meanings) = Default::default();
        Self { isa: isa::of(convention.architecture), code: Code::new(convention), block: 0, narrower, sizes, meanings }
    }

    fn fresh(&mut self, class: Class) -> VirtualRegister {
        self.code.registers += 1;
        // Code with more is refused before its registers are allocated.
        VirtualRegister::new((self.code.registers - 1).min(VirtualRegister::MAX - 1), class)
    }

    fn push(&mut self, instruction: Instruction) {
        self.code.blocks[self.block].instructions.push(instruction);
    }

    /// Adds an instruction whose only effect is its result.
    fn define(&mut self, class: Class, instruction: Instruction) -> VirtualRegister {
        self.define_over(None, class, instruction)
    }

    /// The same, for one that overwrites an operand on instruction sets that do so.
    fn define_over(&mut self, overwritten: Option<usize>, class: Class, instruction: Instruction) -> VirtualRegister {
        let result = self.fresh(class);
        let operand = match overwritten.filter(|_| self.isa.overwrites_operand) {
            Some(position) => Operand::reg_reuse_def(result, position),
            None => Operand::reg_def(result),
        };
        self.push(Instruction { is_pure: true, ..instruction.with_operand(operand) });
        result
    }

    /// Goes on in a block, which comes next in the layout.
    pub fn continue_in(&mut self, block: usize) {
        self.block = block;
        self.code.layout.push(block);
    }

    pub fn add_parameter(&mut self, block: usize, class: Class) -> VirtualRegister {
        let parameter = self.fresh(class);
        self.code.blocks[block].parameters.push(parameter);
        parameter
    }

    pub fn jump(&mut self, next: usize, arguments: Vec<VirtualRegister>) {
        self.push(Instruction::new(Opcode::Jump, Width::W64));
        let block = &mut self.code.blocks[self.block];
        (block.successors, block.arguments) = (vec![next], arguments);
    }

    /// Ends the block. It gives a new block for where the fact holds, and one for where it does not.
    pub fn branch(&mut self, fact: Fact, is_rarely_taken: bool) -> [usize; 2] {
        let condition = self.establish(fact);
        self.push(Instruction::new(Opcode::Branch(condition), Width::W64));
        let edges = [(); 2].map(|()| self.code.add_block());
        self.code.blocks[edges[0]].is_out_of_line = is_rarely_taken;
        self.code.blocks[self.block].successors = edges.into();
        edges
    }

    pub fn trap(&mut self) {
        self.push(Instruction::new(Opcode::Trap, Width::W64));
    }

    /// Gives its outputs.
    pub fn native(&mut self, native: &'static Native, inputs: &[Value]) -> Vec<Value> {
        let mut instruction = Instruction::new(Opcode::Native(native), Width::W64);
        let mut outputs = Vec::new();
        for (position, constrained) in native.operands.iter().enumerate() {
            let register = match inputs.get(position) {
                Some(&input) => self.general(Width::W64, input),
                None => self.fresh(Class::Int),
            };
            outputs.extend((position >= inputs.len()).then_some(Held(register)));
            instruction = instruction.with_operand(constrained(register));
        }
        self.push(instruction);
        outputs
    }

    /// The result of an operation of this width, which clears what is above.
    fn sized(&mut self, width: Width, result: VirtualRegister) -> Value {
        self.sizes.insert(result, width);
        Held(result)
    }

    /// The quickest value with the same low bits. A constant gets its sign above them.
    pub fn narrowed(&self, mut value: Value, width: Width) -> Value {
        while let Held(held) = value {
            match self.narrower.get(&held) {
                Some(&(same, simpler)) if same >= width => value = simpler,
                _ => return value,
            }
        }
        let Constant(constant) = value else { return value };
        Constant(Extension::sign(width).apply(constant as u64) as i64)
    }

    /// A register of this class with the value's low bits.
    pub fn register(&mut self, class: Class, width: Width, value: Value) -> VirtualRegister {
        let width = width.max(Width::W32);
        let from = match self.narrowed(value, width) {
            Held(held) if held.class() == class => return held,
            Held(held) => held,
            Constant(constant) if class == Class::Int || constant == 0 => {
                return self.define(class, Instruction::new(Opcode::Move, width).with(Argument::Immediate(constant)));
            }
            constant => self.register(Class::Int, width, constant),
        };
        let moved = self.define(class, Instruction::new(Opcode::Move, width).read(from));
        self.sizes.insert(moved, width);
        moved
    }

    pub fn general(&mut self, width: Width, value: Value) -> VirtualRegister {
        let value = self.narrowed(value, width);
        self.register(Class::Int, width, value)
    }

    fn vector(&mut self, width: Width, value: Value) -> VirtualRegister {
        self.register(Class::Float, width, value)
    }
}
