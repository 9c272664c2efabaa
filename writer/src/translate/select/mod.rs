//! Choosing the target's instructions.
//!
//! Nothing is computed before it is wanted: a constant stays a number, a flag stays the comparison that decides it,
//! and a widened value remembers what it was widened from. Whatever turns out to be unused is swept away later.

mod calls;
mod facts;
mod float;
mod glue;
mod integer;
mod memory;
mod operations;
mod procedure;

use regalloc2::{Operand as Slot, PRegSet, RegClass, VReg};
use regraft_ir::{Architecture, Extension, Operation, Register, Target, Width};
use rustc_hash::FxHashMap;

use super::code::{Code, CodeBlock, Instruction, Kind, Operands, placeholder};
use facts::Fact;
pub use glue::glue;
pub use procedure::procedure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Value {
    Constant(i64),
    Held(VReg),
}

use Value::{Constant, Held};

impl From<i64> for Value {
    fn from(constant: i64) -> Self {
        Constant(constant)
    }
}

struct Selector {
    source: Architecture,
    target: Architecture,
    code: Code,
    /// The block that is being filled.
    block: usize,
    /// For a value, another that has the same low bits and is quicker to get.
    narrower: FxHashMap<VReg, (Width, Value)>,
    /// For a value, the width above which it has only zeros.
    sizes: FxHashMap<VReg, Width>,
    /// For a value of 1 or 0, what it tells.
    meanings: FxHashMap<VReg, Fact>,
}

/// The operands of one instruction, as they are added.
#[derive(Default)]
struct Form {
    operands: Operands,
    clobbers: PRegSet,
    target: Option<Target>,
}

impl Form {
    fn add(&mut self, operand: Slot) -> Register {
        self.operands.push(operand);
        placeholder(self.operands.len() - 1)
    }

    fn read(&mut self, value: VReg) -> Register {
        self.add(Slot::reg_use(value))
    }

    fn write(&mut self, value: VReg) -> Register {
        self.add(Slot::reg_def(value))
    }

    /// A result that takes the place of an operand.
    fn replace(&mut self, operand: Register, value: VReg) -> Register {
        self.add(Slot::reg_reuse_def(value, operand.number().into()))
    }
}

impl Selector {
    fn new(source: Architecture, target: Architecture) -> Self {
        let (narrower, sizes, meanings) = Default::default();
        let code = Code { blocks: vec![CodeBlock::default()], ..Code::default() };
        Self { source, target, code, block: 0, narrower, sizes, meanings }
    }

    fn is_x86(&self) -> bool {
        self.target == Architecture::X86_64
    }

    fn fresh(&mut self, class: RegClass) -> VReg {
        self.code.values += 1;
        // The procedure is refused before its registers are allocated if it has more.
        VReg::new((self.code.values - 1).min(VReg::MAX - 1), class)
    }

    fn push(&mut self, kind: Kind, Form { operands, clobbers, target }: Form) {
        self.code.blocks[self.block].instructions.push(Instruction { kind, target, operands, clobbers });
    }

    /// Adds an instruction whose only effect is its result.
    fn define(&mut self, class: RegClass, describe: impl FnOnce(&mut Form, VReg) -> Operation) -> VReg {
        let (result, mut form) = (self.fresh(class), Form::default());
        let operation = describe(&mut form, result);
        self.push(Kind::Pure(operation), form);
        result
    }

    /// The result of an operation of this width, which clears what is above.
    fn sized(&mut self, width: Width, result: VReg) -> Value {
        self.sizes.insert(result, width);
        Held(result)
    }

    /// The quickest value with the same low bits. A constant gets its sign above them.
    fn narrowed(&self, mut value: Value, width: Width) -> Value {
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
    fn register(&mut self, class: RegClass, width: Width, value: Value) -> VReg {
        let width = width.max(Width::W32);
        let from = match self.narrowed(value, width) {
            Held(held) if held.class() == class => return held,
            Held(held) => held,
            Constant(constant) if class == RegClass::Int || constant == 0 => {
                return self.define(class, |form, to| Operation::Move {
                    width,
                    to: form.write(to).into(),
                    from: constant.into(),
                });
            }
            constant => self.register(RegClass::Int, width, constant),
        };
        let moved = self.define(class, |form, to| Operation::Move {
            width,
            from: form.read(from).into(),
            to: form.write(to).into(),
        });
        self.sizes.insert(moved, width);
        moved
    }

    fn general(&mut self, width: Width, value: Value) -> VReg {
        let value = self.narrowed(value, width);
        self.register(RegClass::Int, width, value)
    }

    fn vector(&mut self, width: Width, value: Value) -> VReg {
        self.register(RegClass::Float, width, value)
    }
}
