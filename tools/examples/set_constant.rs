//! Changes a constant in the chosen procedures, where it stands.
use regraft::code::Operand;
use regraft::prelude::*;
use regraft::{Error, ErrorKind};

fn set_constant(program: &Program) -> regraft::Result<()> {
    let (from, to): (i64, i64) = (program.option("from")?, program.option("to")?);
    let mut outcome = Err(Error::new(ErrorKind::NotFound, format!("no chosen procedure has the constant {from}")));
    for instruction in program.blocks().flat_map(Block::instructions) {
        if let Some(index) = instruction.operands().iter().position(|&operand| operand == Operand::Immediate(from)) {
            instruction.set_operand_in_place(index, to)?;
            outcome = Ok(());
        }
    }
    outcome
}

fn main() -> ExitCode {
    Tool::new(set_constant).option("from", "N", "The old constant").option("to", "N", "The new one").main()
}
