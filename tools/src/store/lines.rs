//! The source lines and functions of blocks. They are stored with the results, so that a report needs no binary.

use std::sync::Arc;

use regraft_ir::Address;
use regraft_ir::stored::varint::{Cursor, Put};
use rustc_hash::FxHashMap;

use super::framing::list;

/// Instructions that follow each other in a block, and come from one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LineRun {
    /// The block's address in the original file.
    pub block: Address,
    /// The source file's path on the machine where it was compiled.
    pub file: Arc<str>,
    /// The first line is 1.
    pub line: u32,
    /// How many instructions there are.
    pub instructions: u32,
}

/// A function of the source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Function {
    /// Its symbol, or its plain name if the debug information has no symbol for it.
    pub name: Box<str>,
    /// The file that defines it.
    pub file: Arc<str>,
    /// The line on which its definition names it, or 0 if the compiler wrote it.
    pub line: u32,
}

/// A function that has code in a block.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockFunction {
    /// The block's address in the original file.
    pub block: Address,
    /// The function.
    pub function: Arc<Function>,
    /// Whether it is inlined there. If not, its procedure starts with the block.
    pub is_inlined: bool,
}

/// The source lines and functions of a component's blocks, [in a form](crate::Component::block_lines) that can be
/// stored with results.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlockLines {
    runs: Vec<LineRun>,
    functions: Vec<BlockFunction>,
}

impl BlockLines {
    /// The version of the form in which this release [writes](crate::note::Writer::lines) them.
    pub const VERSION: u64 = 2;

    /// Sorts both by block, and joins the runs that continue a line.
    pub(crate) fn new(mut runs: Vec<LineRun>, mut functions: Vec<BlockFunction>) -> Self {
        runs.sort_by_cached_key(|run| run.block.0);
        runs.dedup_by(|next, run| {
            let goes_on = (next.block, next.line, &next.file) == (run.block, run.line, &run.file);
            run.instructions = run.instructions.saturating_add(if goes_on { next.instructions } else { 0 });
            goes_on
        });
        functions.sort_by_cached_key(|function| function.block.0);
        Self { runs, functions }
    }

    /// The lines of all blocks, in the order of the code.
    pub fn runs(&self) -> &[LineRun] {
        &self.runs
    }

    /// The functions of all blocks, in the order of the code.
    pub fn functions(&self) -> &[BlockFunction] {
        &self.functions
    }

    /// The lines of the block that starts at an address.
    pub fn runs_in(&self, block: Address) -> &[LineRun] {
        let rest = &self.runs[self.runs.partition_point(|run| run.block < block)..];
        &rest[..rest.partition_point(|run| run.block == block)]
    }

    /// The functions of the block that starts at an address.
    pub fn functions_in(&self, block: Address) -> &[BlockFunction] {
        let rest = &self.functions[self.functions.partition_point(|it| it.block < block)..];
        &rest[..rest.partition_point(|it| it.block == block)]
    }

    /// Takes in the blocks that it lacks.
    pub(super) fn merge(&mut self, Self { mut runs, mut functions }: Self) {
        runs.retain(|run| self.runs_in(run.block).is_empty());
        functions.retain(|used| self.functions_in(used.block).is_empty());
        runs.append(&mut self.runs);
        functions.append(&mut self.functions);
        *self = Self::new(runs, functions);
    }

    pub(super) fn encode(&self, bytes: &mut Vec<u8>) {
        let (mut functions, mut numbers) = (Vec::new(), FxHashMap::default());
        for BlockFunction { function, .. } in &self.functions {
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
        bytes.put_unsigned(self.functions.len() as u64);
        let mut block = Address(0);
        for used in &self.functions {
            bytes.put_unsigned(used.block - block);
            bytes.put_unsigned(2 * numbers[&Arc::as_ptr(&used.function)] + u64::from(used.is_inlined));
            block = used.block;
        }
    }

    /// Version 1 has no functions.
    pub(super) fn decode(cursor: &mut Cursor<'_>, version: u64) -> Option<Self> {
        let files: Vec<Arc<str>> = list(cursor, |cursor| cursor.text().map(Arc::from))?;
        let (mut block, mut line) = (Address(0), 0u32);
        let runs = list(cursor, |cursor| {
            block = Address(block.0.checked_add(cursor.unsigned()?)?);
            let file = Arc::clone(files.get(cursor.number::<usize>()?)?);
            line = i64::from(line).checked_add(cursor.signed()?)?.try_into().ok()?;
            Some(LineRun { block, file, line, instructions: cursor.number()? })
        })?;
        if version == 1 {
            return Some(Self { runs, functions: Vec::new() });
        }
        let functions = list(cursor, |cursor| {
            let (name, file) = (cursor.text()?.into(), Arc::clone(files.get(cursor.number::<usize>()?)?));
            Some(Arc::new(Function { name, file, line: cursor.number()? }))
        })?;
        let mut block = Address(0);
        let uses = list(cursor, |cursor| {
            block = Address(block.0.checked_add(cursor.unsigned()?)?);
            let code: usize = cursor.number()?;
            Some(BlockFunction { block, function: Arc::clone(functions.get(code / 2)?), is_inlined: code % 2 == 1 })
        })?;
        Some(Self { runs, functions: uses })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(block: u64, file: &str, line: u32, instructions: u32) -> LineRun {
        LineRun { block: Address(block), file: file.into(), line, instructions }
    }

    #[test]
    fn lines_are_joined_and_come_back() {
        let runs = [run(9, "b.c", 7, 1), run(4, "b.c", 70, 1), run(4, "b.c", 70, 1), run(4, "a.h", 2, 1)];
        let function = Arc::new(Function { name: "inner".into(), file: "c.h".into(), line: 5 });
        let uses =
            [4, 9].map(|at| BlockFunction { block: Address(at), function: function.clone(), is_inlined: at == 9 });
        let (lines, mut bytes) = (BlockLines::new(runs.into(), uses.into()), Vec::new());
        assert_eq!(lines.runs_in(Address(4)), [run(4, "b.c", 70, 2), run(4, "a.h", 2, 1)]);
        lines.encode(&mut bytes);
        assert_eq!(BlockLines::decode(&mut Cursor(&bytes), 2), Some(lines));
        assert!((0..bytes.len()).all(|length| BlockLines::decode(&mut Cursor(&bytes[..length]), 2).is_none()));
    }
}
