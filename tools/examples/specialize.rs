//! Gives the chosen procedures their own copy of a procedure that they call, with another constant in it.
use regraft::code::Operand;
use regraft::prelude::*;

fn specialize(program: &Program) -> regraft::Result<()> {
    let (from, to): (i64, i64) = (program.option("from")?, program.option("to")?);
    let general = program.procedure(&program.option::<String>("callee")?)?;
    let special = general.copy(&format!("{}.special", general.name()))?.procedure();
    for instruction in special.instructions() {
        if let Some(index) = instruction.operands().iter().position(|&operand| operand == Operand::Immediate(from)) {
            instruction.set_operand(index, to)?;
        }
    }
    let mut calls = program.blocks().filter_map(Block::terminator).filter(|it| it.target() == Some(general.into()));
    calls.try_for_each(|call| call.retarget(special))
}

fn main() -> ExitCode {
    Tool::new(specialize)
        .option("callee", "NAME", "The procedure to copy")
        .option("from", "N", "A constant in it")
        .option("to", "N", "What the copy has instead")
        .main()
}
