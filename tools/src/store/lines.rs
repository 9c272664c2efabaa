//! The source lines and functions of blocks. They are stored with the results, so that a report needs no binary.

use std::sync::Arc;

use regraft_ir::stored::varint::{Cursor, Put};
use regraft_ir::{Address, ProcedureId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Block, Component, SourceFunction};

/// Compilers give these functions the last line of their file, or some other that is not theirs.
const START_UP_GLUE: [&str; 3] = ["_GLOBAL__sub_", "__static_initialization_and_destruction_", "__tls_init"];
/// Parts of the symbols of constructors, destructors and assignments. Implicit ones get the line of their class.
const SPECIAL_MEMBERS: [&str; 9] = ["C1E", "C2E", "C4E", "D0Ev", "D1Ev", "D2Ev", "D4Ev", "aSE", "~"];

/// The block of the lines and functions of folded code. No procedure has it, so nothing is known of its runs.
const NOWHERE: Address = Address(0);

/// Instructions that follow each other in a block, and come from one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub block: Address,
    pub file: Arc<str>,
    pub line: u32,
    pub instructions: u32,
}

/// A function of the source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: Box<str>,
    pub file: Arc<str>,
    /// 0 if the compiler wrote it.
    pub line: u32,
}

/// A function that is inlined in a block, or the one whose procedure starts with the block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Presence {
    pub block: Address,
    pub function: Arc<Function>,
    pub is_inlined: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlockLines {
    /// By block, and then in the order of the instructions.
    runs: Vec<Run>,
    /// By block.
    presences: Vec<Presence>,
}

impl FromIterator<Run> for BlockLines {
    fn from_iter<I: IntoIterator<Item = Run>>(runs: I) -> Self {
        let mut runs = Vec::from_iter(runs);
        runs.sort_by_key(|run| run.block);
        runs.dedup_by(|next, run| {
            let goes_on = (next.block, next.line, &next.file) == (run.block, run.line, &run.file);
            run.instructions = run.instructions.saturating_add(if goes_on { next.instructions } else { 0 });
            goes_on
        });
        Self { runs, presences: Vec::new() }
    }
}

impl BlockLines {
    /// Those of the chosen procedures.
    pub fn of(component: Component<'_>) -> Self {
        Self::with_folded(component).0
    }

    /// Also the procedures that are the code of several functions.
    pub fn with_folded(component: Component<'_>) -> (Self, FxHashSet<ProcedureId>) {
        if !component.has_source_lines() {
            return Default::default();
        }
        let (folded, sharers) = component.state_mut().folded(&component.program.setup().read_options);
        let (mut runs, mut presences, mut functions) = (Vec::new(), Vec::new(), FxHashSet::default());
        for block in component.procedures().flat_map(|procedure| procedure.blocks()) {
            let Some(address) = block.address() else { continue };
            let is_first = block.procedure().address() == Some(address);
            let address = if folded.contains(&block.procedure().id) { NOWHERE } else { address };
            let start = presences.len();
            for (source, is_inlined) in read_block(block, address, &mut runs) {
                let Some(function) = (is_inlined || is_first).then(|| Function::of(&source)).flatten() else {
                    continue;
                };
                let function = functions.get(&function).cloned().unwrap_or_else(|| {
                    let new = Arc::new(function);
                    functions.insert(Arc::clone(&new));
                    new
                });
                let presence = Presence { block: address, function, is_inlined };
                if !presences[start..].contains(&presence) {
                    presences.push(presence);
                }
            }
        }
        presences.extend(sharers.into_iter().filter_map(|sharer| {
            let (name, line) = (sharer.name?.into(), sharer.defined?);
            let function = Arc::new(Function { name, file: line.file, line: line.number });
            Some(Presence { block: NOWHERE, function, is_inlined: false })
        }));
        presences.sort_by_key(|presence| presence.block);
        (Self { presences, ..Self::from_iter(runs) }, folded)
    }

    /// The lines and the functions of the blocks that fail a test.
    pub fn except(&self, test: impl Fn(Address) -> bool) -> (FxHashSet<(&str, u32)>, FxHashSet<&Function>) {
        let lines = self.runs.iter().filter(|run| !test(run.block)).map(|run| (&*run.file, run.line));
        let functions: FxHashSet<_> =
            self.presences.iter().filter(|it| !test(it.block)).map(|it| &*it.function).collect();
        (lines.chain(functions.iter().map(|it| (&*it.file, it.line))).collect(), functions)
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn of_block(&self, block: Address) -> &[Run] {
        let rest = &self.runs[self.runs.partition_point(|run| run.block < block)..];
        &rest[..rest.partition_point(|run| run.block == block)]
    }

    pub fn functions_in(&self, block: Address) -> &[Presence] {
        let rest = &self.presences[self.presences.partition_point(|it| it.block < block)..];
        &rest[..rest.partition_point(|it| it.block == block)]
    }

    /// Takes in the blocks that it lacks.
    pub fn merge(&mut self, mut other: Self) {
        other.runs.retain(|run| self.of_block(run.block).is_empty());
        self.runs.append(&mut other.runs);
        self.runs.sort_by_key(|run| run.block);
        other.presences.retain(|presence| self.functions_in(presence.block).is_empty());
        self.presences.append(&mut other.presences);
        self.presences.sort_by_key(|presence| presence.block);
    }

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        let (mut functions, mut numbers) = (Vec::new(), FxHashMap::default());
        for Presence { function, .. } in &self.presences {
            numbers.entry(Arc::as_ptr(function)).or_insert_with(|| {
                functions.push(function);
                functions.len() as u64 - 1
            });
        }
        let mut files: Vec<&str> = self.runs.iter().map(|run| &*run.file).collect();
        files.extend(functions.iter().map(|function| &*function.file));
        files.dedup();
        files.sort_unstable();
        files.dedup();
        bytes.put_unsigned(files.len() as u64);
        files.iter().for_each(|file| bytes.put_bytes(file.as_bytes()));
        let file_number = |path: &str| files.partition_point(|&file| file < path) as u64;
        bytes.put_unsigned(self.runs.len() as u64);
        let (mut block, mut line) = (Address(0), 0);
        for run in &self.runs {
            bytes.put_unsigned(run.block - block);
            bytes.put_unsigned(file_number(&run.file));
            bytes.put_signed(i64::from(run.line) - i64::from(line));
            bytes.put_unsigned(run.instructions.into());
            (block, line) = (run.block, run.line);
        }
        bytes.put_unsigned(functions.len() as u64);
        for function in functions {
            bytes.put_bytes(function.name.as_bytes());
            bytes.put_unsigned(file_number(&function.file));
            bytes.put_unsigned(function.line.into());
        }
        bytes.put_unsigned(self.presences.len() as u64);
        let mut block = Address(0);
        for presence in &self.presences {
            bytes.put_unsigned(presence.block - block);
            bytes.put_unsigned(2 * numbers[&Arc::as_ptr(&presence.function)] + u64::from(presence.is_inlined));
            block = presence.block;
        }
    }

    /// `version` is that of the description or the note. The first had no functions.
    pub fn decode(cursor: &mut Cursor<'_>, version: u64) -> Option<Self> {
        let files: Vec<Arc<str>> = super::list(cursor, |cursor| cursor.text().map(Arc::from))?;
        let (mut block, mut line) = (Address(0), 0u32);
        let runs = super::list(cursor, |cursor| {
            block = Address(block.0.checked_add(cursor.unsigned()?)?);
            let file = Arc::clone(files.get(cursor.number::<usize>()?)?);
            line = i64::from(line).checked_add(cursor.signed()?)?.try_into().ok()?;
            Some(Run { block, file, line, instructions: cursor.number()? })
        })?;
        if version == 1 {
            return Some(Self { runs, presences: Vec::new() });
        }
        let functions = super::list(cursor, |cursor| {
            let (name, file) = (cursor.text()?.into(), Arc::clone(files.get(cursor.number::<usize>()?)?));
            Some(Arc::new(Function { name, file, line: cursor.number()? }))
        })?;
        let mut block = Address(0);
        let presences = super::list(cursor, |cursor| {
            block = Address(block.0.checked_add(cursor.unsigned()?)?);
            let code: usize = cursor.number()?;
            Some(Presence { block, function: Arc::clone(functions.get(code / 2)?), is_inlined: code % 2 == 1 })
        })?;
        Some(Self { runs, presences })
    }
}

impl Function {
    fn of(source: &SourceFunction) -> Option<Self> {
        if source.is_implicit() {
            return Some(Self { name: Box::default(), file: Arc::default(), line: 0 });
        }
        let (name, line) = (source.name()?, source.line()?);
        Some(Self { name: name.into(), file: line.file, line: line.number })
    }
}

/// Whether a function has no lines of its own. Other implicit ones hold the user's code, such as a parallel loop's body.
fn is_glue(function: &SourceFunction) -> bool {
    function.name().filter(|_| function.is_implicit()).is_some_and(|name| {
        let is_special_member = !name.contains('.') && SPECIAL_MEMBERS.iter().any(|part| name.contains(part));
        is_special_member || START_UP_GLUE.iter().any(|start| name.starts_with(start))
    })
}

/// Whether a block's runs, which begin at `start`, only continue the line of a block that does not lead to it.
fn has_borrowed_line(block: Block<'_>, runs: &[Run], start: usize) -> bool {
    runs[..start].last().is_some_and(|before| {
        runs[start..].iter().all(|run| (run.line, &run.file) == (before.line, &before.file))
            && block.predecessors().iter().all(|other| other.address() != Some(before.block))
    })
}

/// Adds a run for each instruction. Gives the functions that have code in the block, and whether each is inlined.
fn read_block(block: Block<'_>, address: Address, runs: &mut Vec<Run>) -> Vec<(SourceFunction, bool)> {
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
            runs.push(Run { block: address, file: source.file, line: source.number, instructions: 1 });
        }
        while let Some(function) = next.filter(|function| found.iter().rev().all(|(known, _)| known != function)) {
            next = function.inlined_into();
            found.push((function, next.is_some()));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(block: u64, file: &str, line: u32, instructions: u32) -> Run {
        Run { block: Address(block), file: file.into(), line, instructions }
    }

    #[test]
    fn lines_are_joined_and_come_back() {
        let runs = [run(9, "b.c", 7, 1), run(4, "b.c", 70, 1), run(4, "b.c", 70, 1), run(4, "a.h", 2, 1)];
        let function = Arc::new(Function { name: "inner".into(), file: "c.h".into(), line: 5 });
        let presences =
            [4, 9].map(|at| Presence { block: Address(at), function: function.clone(), is_inlined: at == 9 });
        let (lines, mut bytes) =
            (BlockLines { presences: presences.into(), ..BlockLines::from_iter(runs) }, Vec::new());
        assert_eq!(lines.of_block(Address(4)), [run(4, "b.c", 70, 2), run(4, "a.h", 2, 1)]);
        lines.encode(&mut bytes);
        assert_eq!(BlockLines::decode(&mut Cursor(&bytes), 2), Some(lines));
        assert!((0..bytes.len()).all(|length| BlockLines::decode(&mut Cursor(&bytes[..length]), 2).is_none()));
    }
}
