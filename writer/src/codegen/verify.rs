//! Checking what the allocator and the emitter count on. A front end's mistake would otherwise become wrong code.

use regalloc2::OperandKind;
use rustc_hash::FxHashSet;

use super::Error;
use super::code::{Code, Opcode, VirtualRegister};

impl Code {
    pub fn verify(&self) -> Result<(), Error> {
        let predecessors = self.predecessors();
        for &block in &self.layout {
            self.check_shape(block, &predecessors).map_err(|fault| Error::Invalid { block, fault: fault.into() })?;
        }
        self.check_definitions(&predecessors)
    }

    fn check_shape(&self, index: usize, predecessors: &[Vec<usize>]) -> Result<(), &'static str> {
        let block = &self.blocks[index];
        let (last, others) = block.instructions.split_last().ok_or("is empty")?;
        if last.opcode.successors() != Some(block.successors.len())
            || others.iter().any(|instruction| instruction.opcode.successors().is_some())
        {
            return Err("does not end in the one transfer that leads to its successors");
        }
        let mut has_flags = false;
        for instruction in &block.instructions {
            if matches!(instruction.opcode, Opcode::Branch(_) | Opcode::Select(_)) && !has_flags {
                return Err("reads flags that the instruction before did not set");
            }
            has_flags = matches!(instruction.opcode, Opcode::Compare | Opcode::FloatCompare);
        }
        if block.successors.len() > 1 && block.successors.iter().any(|&next| predecessors[next].len() > 1) {
            return Err("branches to a block where paths meet");
        }
        let class = |register: &VirtualRegister| register.class();
        let are_alike = block.arguments.iter().map(class).eq(self.next_parameters(block).iter().map(class));
        if are_alike { Ok(()) } else { Err("passes arguments that do not match the parameters") }
    }

    /// Each register is written once, on every path to each use.
    fn check_definitions(&self, predecessors: &[Vec<usize>]) -> Result<(), Error> {
        let mut homes = vec![None; self.registers];
        // The registers that must have a value when a block starts.
        let mut wanted = Vec::new();
        for &index in &self.layout {
            let block = &self.blocks[index];
            let parameters = block.parameters.iter().map(|&register| (OperandKind::Def, register));
            let operands = block.instructions.iter().flat_map(|instruction| {
                [OperandKind::Use, OperandKind::Def]
                    .into_iter()
                    .flat_map(move |kind| instruction.registers(kind).map(move |register| (kind, register)))
            });
            let arguments = block.arguments.iter().map(|&register| (OperandKind::Use, register));
            for (kind, register) in parameters.chain(operands).chain(arguments) {
                let home = &mut homes[register.vreg()];
                match kind {
                    OperandKind::Use => wanted.extend((*home != Some(index)).then_some((index, register))),
                    OperandKind::Def if home.replace(index).is_none() => {}
                    OperandKind::Def => {
                        return Err(Error::Invalid { block: index, fault: format!("writes {register} again") });
                    }
                }
            }
        }
        let mut seen = FxHashSet::default();
        while let Some((block, register)) = wanted.pop() {
            if block == self.layout[0] {
                let fault = format!("leads to a use of {register} without writing it");
                return Err(Error::Invalid { block, fault });
            }
            let onward = predecessors[block].iter().filter(|&&before| homes[register.vreg()] != Some(before));
            wanted.extend(onward.map(|&before| (before, register)).filter(|&pair| seen.insert(pair)));
        }
        Ok(())
    }
}
