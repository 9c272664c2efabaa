//! Giving each block its source lines and functions, without the lines that compilers make up.

use std::sync::Arc;

use regraft_ir::Address;
use rustc_hash::FxHashSet;

use super::{Block, Component, Procedure, SourceFunction};
use crate::store::lines::{BlockFunction, BlockLines, Function, LineRun};

/// Compilers give these functions the last line of their file, or some other that is not theirs.
const START_UP_GLUE: [&str; 3] = ["_GLOBAL__sub_", "__static_initialization_and_destruction_", "__tls_init"];
/// Parts of the symbols of constructors, destructors and assignments. Implicit ones get the line of their class.
const SPECIAL_MEMBERS: [&str; 9] = ["C1E", "C2E", "C4E", "D0Ev", "D1Ev", "D2Ev", "D4Ev", "aSE", "~"];

/// The lines and functions of folded code go under this block, which no procedure has.
const NOWHERE: Address = Address(0);

impl<'p> Component<'p> {
    /// The chosen procedures that a linker or a compiler made the code of several functions, as far as the debug
    /// information shows. What runs there cannot be put down to one of those.
    pub fn folded_procedures(self) -> Vec<Procedure<'p>> {
        if !self.has_source_lines() {
            return Vec::new();
        }
        let folded = self.state_mut().folded(&self.program.setup().read_options);
        self.procedures().filter(|procedure| folded.procedures.contains(&procedure.id)).collect()
    }

    /// The source lines and functions of the chosen procedures' blocks, or none if it has no debug information. Those
    /// of [folded procedures](Self::folded_procedures) are listed under address 0, where no block is.
    pub fn block_lines(self) -> BlockLines {
        if !self.has_source_lines() {
            return BlockLines::default();
        }
        let folded = self.state_mut().folded(&self.program.setup().read_options);
        let (mut runs, mut uses, mut functions) = (Vec::new(), Vec::new(), FxHashSet::default());
        for block in self.procedures().flat_map(|procedure| procedure.blocks()) {
            let Some(address) = block.address() else { continue };
            let is_first = block.procedure().address() == Some(address);
            let address = if folded.procedures.contains(&block.procedure().id) { NOWHERE } else { address };
            let start = uses.len();
            for (source, is_inlined) in read_block(block, address, &mut runs) {
                let Some(function) = (is_inlined || is_first).then(|| function_of(&source)).flatten() else { continue };
                let function = functions.get(&function).cloned().unwrap_or_else(|| {
                    let new = Arc::new(function);
                    functions.insert(Arc::clone(&new));
                    new
                });
                let used = BlockFunction { block: address, function, is_inlined };
                if !uses[start..].contains(&used) {
                    uses.push(used);
                }
            }
        }
        uses.extend(folded.functions.iter().filter_map(|shared| {
            let (name, line) = (shared.name.as_deref()?.into(), shared.defined.as_ref()?);
            let function = Arc::new(Function { name, file: Arc::clone(&line.file), line: line.number });
            Some(BlockFunction { block: NOWHERE, function, is_inlined: false })
        }));
        BlockLines::new(runs, uses)
    }
}

fn function_of(source: &SourceFunction) -> Option<Function> {
    if source.is_implicit() {
        return Some(Function { name: Box::default(), file: Arc::default(), line: 0 });
    }
    let (name, line) = (source.name()?, source.line()?);
    Some(Function { name: name.into(), file: line.file, line: line.number })
}

/// Whether a function has no lines of its own. Other implicit ones hold the user's code, such as a parallel loop's body.
fn is_glue(function: &SourceFunction) -> bool {
    function.name().filter(|_| function.is_implicit()).is_some_and(|name| {
        let is_special_member = !name.contains('.') && SPECIAL_MEMBERS.iter().any(|part| name.contains(part));
        is_special_member || START_UP_GLUE.iter().any(|start| name.starts_with(start))
    })
}

/// Whether a block's runs, which begin at `start`, only continue the line of a block that does not lead to it.
fn has_borrowed_line(block: Block<'_>, runs: &[LineRun], start: usize) -> bool {
    runs[..start].last().is_some_and(|before| {
        runs[start..].iter().all(|run| (run.line, &run.file) == (before.line, &before.file))
            && block.predecessors().iter().all(|other| other.address() != Some(before.block))
    })
}

/// Adds a run for each instruction. Gives the functions that have code in the block, and whether each is inlined.
fn read_block(block: Block<'_>, address: Address, runs: &mut Vec<LineRun>) -> Vec<(SourceFunction, bool)> {
    let mut found: Vec<(SourceFunction, bool)> = Vec::new();
    let start = runs.len();
    for instruction in block.instructions() {
        let mut next = instruction.source_function();
        // GCC gives no line to the arguments of an inlined call, so they get that of whatever code lies before them.
        if let ([(first, _), ..], Some(function)) = (&found[..], &next)
            && found.iter().all(|(known, _)| known != function)
            && function.inlined_into().as_ref() == Some(first)
            && has_borrowed_line(block, runs, start)
        {
            runs.truncate(start);
        }
        if let Some(source) = instruction.source_line().filter(|_| !next.as_ref().is_some_and(is_glue)) {
            runs.push(LineRun { block: address, file: source.file, line: source.number, instructions: 1 });
        }
        while let Some(function) = next.filter(|function| found.iter().rev().all(|(known, _)| known != function)) {
            next = function.inlined_into();
            found.push((function, next.is_some()));
        }
    }
    found
}
