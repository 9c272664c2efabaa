//! The readable form of [`Code`]. `v3:rdi` must be in that register, and `v4:=0` takes the place of operand 0.

use std::fmt;

use regalloc2::{Operand, OperandConstraint, OperandKind};

use crate::codegen::allocate::neutral;
use crate::codegen::code::{Argument, Base, Code, Instruction, Opcode, Position, VirtualRegister};

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |registers: &[VirtualRegister]| match registers {
            [] => String::new(),
            _ => format!("({})", Vec::from_iter(registers.iter().map(ToString::to_string)).join(", ")),
        };
        for &index in &self.layout {
            let block = &self.blocks[index];
            writeln!(f, "block{index}{}:", list(&block.parameters))?;
            let lines = Vec::from_iter(block.instructions.iter().map(|it| format!("  {}", self.instruction(it))));
            let successors = block.successors.iter().map(|next| format!(" block{next}"));
            writeln!(f, "{}{}{}", lines.join("\n"), String::from_iter(successors), list(&block.arguments))?;
        }
        Ok(())
    }
}

impl Code {
    fn operand(&self, operand: Operand) -> String {
        match operand.constraint() {
            OperandConstraint::FixedReg(fixed) => {
                format!("{}:{}", operand.vreg(), self.convention.architecture.register_name(neutral(fixed)))
            }
            OperandConstraint::Reuse(position) => format!("{}:={position}", operand.vreg()),
            _ => operand.vreg().to_string(),
        }
    }

    fn instruction(&self, instruction: &Instruction) -> String {
        // Each operand is shown once: as a result, in an argument, or else at the end.
        let mut operands = Vec::from_iter(instruction.operands.iter().copied().map(Some));
        let results = operands.iter_mut().filter_map(|it| it.take_if(|operand| operand.kind() == OperandKind::Def));
        let results = Vec::from_iter(results.map(|result| self.operand(result)));
        let mut take = |position: Position| operands[usize::from(position)].take().map(|it| self.operand(it));
        let argument = |&argument| match argument {
            Argument::Register(position) => take(position),
            Argument::Immediate(constant) => Some(constant.to_string()),
            Argument::Memory { base, index, displacement } => {
                let base = match base {
                    Base::Register(position) => take(position)?,
                    Base::Area(area) => format!("{area:?}").to_lowercase(),
                    Base::Target => "target".to_owned(),
                };
                let index = index.and_then(|(position, shift)| Some(format!("+{}*{}", take(position)?, 1 << shift)));
                Some(format!("[{base}{}{displacement:+}]", index.unwrap_or_default()))
            }
        };
        let mut inputs = Vec::from_iter(instruction.arguments.iter().filter_map(argument));
        inputs.extend(operands.into_iter().flatten().map(|operand| self.operand(operand)));
        inputs.extend(instruction.target.map(|target| format!("{target:?}")));

        let mut text = if results.is_empty() { String::new() } else { results.join(", ") + " = " };
        text += &name(instruction.opcode);
        if instruction.width.bits() != 64 {
            text += &format!(".{}", instruction.width.bits());
        }
        if inputs.is_empty() { text } else { format!("{text} {}", inputs.join(", ")) }
    }
}

fn name(opcode: Opcode) -> String {
    match opcode {
        Opcode::Binary(operator) => format!("{operator:?}"),
        Opcode::Unary(operator) => format!("{operator:?}"),
        Opcode::Extend(it) => format!("extend({}{})", if it.signed { 's' } else { 'u' }, it.from.bits()),
        Opcode::Native(native) => native.name.to_owned(),
        other => format!("{other:?}"),
    }
    .to_lowercase()
}
