//! The source lines in a PDB.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;

use pdb2::FallibleIterator;
use regraft_ir::{Address, Signature, Span};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Database;
use crate::format::pe::Headers;
use crate::metadata::lines::DebugFormat;
use crate::metadata::source_table::keep_apart;
use crate::{Function, Line, Lines, ReadOptions, SourceTable};

/// Compilers give these numbers to code that a debugger should step over or into.
const HIDDEN: [u32; 3] = [0, 0xfe_efee, 0xf0_0f00];

/// Inlined code has the line of its call.
struct LineTable {
    files: IndexSet<Arc<str>, FxBuildHasher>,
    /// Sorted and apart: code, its file and its line.
    rows: Vec<(Span, u32, u32)>,
}

pub fn read(headers: &Headers<'_>, path: &Path, options: &ReadOptions) -> Option<Lines> {
    let table = super::read_matching(headers, path, options, &mut Vec::new(), LineTable::read)?;
    (!table.rows.is_empty()).then(|| Lines(Box::new(table)))
}

impl LineTable {
    fn read(database: &mut Database<'_>) -> pdb2::Result<Self> {
        let mut this = Self { files: IndexSet::default(), rows: Vec::new() };
        let (map, strings, information) =
            (database.address_map()?, database.string_table()?, database.debug_information()?);
        let mut modules = information.modules()?;
        while let Some(module) = modules.next()? {
            let Some(contents) = database.module_info(&module)? else { continue };
            let Ok(program) = contents.line_program() else { continue };
            let (mut lines, mut files) = (program.lines(), FxHashMap::default());
            while let Some(line) = lines.next()? {
                let Some(start) = line.offset.to_rva(&map).filter(|_| !HIDDEN.contains(&line.line_start)) else {
                    continue;
                };
                let file = match files.get(&line.file_index.0) {
                    Some(&file) => file,
                    None => {
                        let name = program.get_file_info(line.file_index)?.name.to_string_lossy(&strings)?;
                        let file = this.files.insert_full(name.into()).0 as u32;
                        *files.entry(line.file_index.0).or_insert(file)
                    }
                };
                let code = Span::sized(Address(start.0.into()), line.length.unwrap_or(0).into());
                this.rows.extend((!code.is_empty()).then_some((code, file, line.line_start)));
            }
        }
        // Procedures that the linker folded into one have a set of lines each.
        this.rows.sort_by_key(|&(code, ..)| code.start);
        this.rows.dedup_by(|next, kept| next.0.start < kept.0.end);
        Ok(this)
    }

    fn rows(&self, span: Span) -> impl Iterator<Item = (Span, Line)> {
        let rows = self.rows[self.rows.partition_point(|(code, ..)| code.end <= span.start)..].iter();
        let rows = rows.take_while(move |(code, ..)| code.start < span.end);
        rows.map(|&(code, file, number)| (code, Line { file: Arc::clone(&self.files[file as usize]), number }))
    }
}

impl DebugFormat for LineTable {
    fn table(&self, wanted: &[Span]) -> SourceTable {
        let mut rows = wanted.iter().flat_map(|&span| self.rows(span)).collect();
        keep_apart(&mut rows);
        SourceTable { rows, ..SourceTable::default() }
    }

    /// A PDB does not tell aliases from functions, so all count.
    fn definitions(&self, symbols: &FxHashSet<&str>) -> Vec<Function> {
        symbols.iter().map(|&name| Function { name: Some(name.into()), ..Function::default() }).collect()
    }

    fn signatures(&self) -> FxHashMap<Address, Signature> {
        FxHashMap::default()
    }
}
