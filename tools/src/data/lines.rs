//! The source lines of blocks. They are stored with the results, so that a report needs no binary.

use std::sync::Arc;

use regraft_ir::Address;
use regraft_ir::varint::{Cursor, Put};

use crate::Component;

/// Instructions that follow each other in a block, and come from one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub block: Address,
    pub file: Arc<str>,
    pub line: u32,
    pub instructions: u32,
}

/// By block, and then in the order of the instructions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlockLines(Vec<Run>);

impl FromIterator<Run> for BlockLines {
    fn from_iter<I: IntoIterator<Item = Run>>(runs: I) -> Self {
        let mut runs = Vec::from_iter(runs);
        runs.sort_by_key(|run| run.block);
        runs.dedup_by(|next, run| {
            let goes_on = (next.block, next.line, &next.file) == (run.block, run.line, &run.file);
            run.instructions = run.instructions.saturating_add(if goes_on { next.instructions } else { 0 });
            goes_on
        });
        Self(runs)
    }
}

impl BlockLines {
    /// Those of the chosen procedures.
    pub fn of(component: Component<'_>) -> Self {
        if !component.has_source_lines() {
            return Self::default();
        }
        let blocks = component.procedures().flat_map(|procedure| procedure.blocks());
        let instructions = blocks.flat_map(|block| block.instructions().map(move |instruction| (block, instruction)));
        let runs = instructions.filter_map(|(block, instruction)| {
            let source = instruction.source_line()?;
            Some(Run { block: block.address()?, file: source.file, line: source.number, instructions: 1 })
        });
        runs.collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of_block(&self, block: Address) -> &[Run] {
        let rest = &self.0[self.0.partition_point(|run| run.block < block)..];
        &rest[..rest.partition_point(|run| run.block == block)]
    }

    /// Takes in the blocks that it lacks.
    pub fn merge(&mut self, mut other: Self) {
        other.0.retain(|run| self.of_block(run.block).is_empty());
        self.0.append(&mut other.0);
        self.0.sort_by_key(|run| run.block);
    }

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        let mut files: Vec<&str> = self.0.iter().map(|run| &*run.file).collect();
        files.dedup();
        files.sort_unstable();
        files.dedup();
        bytes.put_unsigned(files.len() as u64);
        files.iter().for_each(|file| bytes.put_bytes(file.as_bytes()));
        bytes.put_unsigned(self.0.len() as u64);
        let (mut block, mut line) = (Address(0), 0);
        for run in &self.0 {
            bytes.put_unsigned(run.block - block);
            bytes.put_unsigned(files.partition_point(|&file| file < &*run.file) as u64);
            bytes.put_signed(i64::from(run.line) - i64::from(line));
            bytes.put_unsigned(run.instructions.into());
            (block, line) = (run.block, run.line);
        }
    }

    pub fn decode(cursor: &mut Cursor<'_>) -> Option<Self> {
        let files: Vec<Arc<str>> = super::list(cursor, |cursor| cursor.text().map(Arc::from))?;
        let (mut block, mut line) = (Address(0), 0u32);
        let runs = super::list(cursor, |cursor| {
            block = Address(block.0.checked_add(cursor.unsigned()?)?);
            let file = Arc::clone(files.get(cursor.number::<usize>()?)?);
            line = i64::from(line).checked_add(cursor.signed()?)?.try_into().ok()?;
            Some(Run { block, file, line, instructions: cursor.number()? })
        });
        runs.map(Self)
    }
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
        let (lines, mut bytes) = (BlockLines::from_iter(runs), Vec::new());
        assert_eq!(lines.of_block(Address(4)), [run(4, "b.c", 70, 2), run(4, "a.h", 2, 1)]);
        lines.encode(&mut bytes);
        assert_eq!(BlockLines::decode(&mut Cursor(&bytes)), Some(lines));
        assert!((0..bytes.len()).all(|length| BlockLines::decode(&mut Cursor(&bytes[..length])).is_none()));
    }
}
