//! The source lines of a Windows file: from its PDB, or from the DWARF that MinGW leaves in it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;
use object::LittleEndian as LE;
use object::read::coff::CoffHeader;
use pdb2::FallibleIterator;
use regraft_ir::{Address, Span};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Database;
use crate::format::pe::{identify, segment};
use crate::metadata::pdb;
use crate::{Line, ReadOptions};

/// Compilers give these numbers to code that a debugger should step over or into.
const HIDDEN: [u32; 3] = [0, 0xfe_efee, 0xf0_0f00];

/// Inlined code has the line of its call.
pub struct LineTable {
    files: IndexSet<Arc<str>, FxBuildHasher>,
    /// Sorted and apart: code, its file and its line.
    rows: Vec<(Span, u32, u32)>,
}

impl LineTable {
    pub fn of(path: &Path, file: &[u8], options: &ReadOptions) -> Option<Self> {
        let table = pdb::read_matching(&identify::headers(file).ok()?, path, options, &mut Vec::new(), Self::read)?;
        (!table.rows.is_empty()).then_some(table)
    }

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

    pub fn rows(&self, span: Span) -> impl Iterator<Item = (Span, Line)> {
        let rows = self.rows[self.rows.partition_point(|(code, ..)| code.end <= span.start)..].iter();
        let rows = rows.take_while(move |(code, ..)| code.start < span.end);
        rows.map(|&(code, file, number)| (code, Line { file: Arc::clone(&self.files[file as usize]), number }))
    }
}

/// What DWARF's addresses have added to them.
pub fn image_base(file: &[u8]) -> Option<u64> {
    Some(identify::headers(file).ok()?.nt.optional_header.image_base.get(LE))
}

/// Where in the file a section is.
pub fn section(file: &[u8], name: &str) -> Option<Range<usize>> {
    let headers = identify::headers(file).ok()?;
    let strings = headers.nt.file_header.symbols(file).ok()?.strings();
    let (_, section) = headers.sections.section_by_name(strings, name.as_bytes())?;
    Some(segment(section, file.len()).ok()?.file)
}
