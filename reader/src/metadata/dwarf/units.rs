//! Reading the lines and functions of DWARF's compilation units.
//!
//! A linker that drops code leaves its records in place, and gives them addresses from zero up, where they overlap the
//! code that it kept. A sequence of lines starts where its section does, so its first address tells whether it is
//! real. A function counts only if it lies in a real sequence of its own unit.

use std::sync::{Arc, OnceLock};

use gimli::{
    AttributeValue, DebugInfoOffset, DwAt, Dwarf, EndianSlice, LittleEndian, UnitHeader, UnitOffset, constants as dw,
};
use regraft_ir::{Address, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::metadata::lines::{Function, Line, Scope, SourceTable, keep_apart};
use crate::parallel;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;

/// Calls are inlined no deeper, and declarations refer to each other no further, unless the file is damaged.
const DEEPEST_INLINING: usize = 1024;
const MOST_ORIGINS: usize = 16;

/// Turns DWARF's addresses into the file's.
#[derive(Clone, Copy, Default)]
pub struct Addresses {
    /// What DWARF's addresses have added to them.
    pub base: u64,
    /// No code lies lower.
    pub first_code: Address,
}

impl Addresses {
    /// `None` for code that the linker dropped.
    fn span(self, start: u64, end: u64) -> Option<Span> {
        let [start, end] = [start.checked_sub(self.base)?, end.checked_sub(self.base)?].map(Address);
        (start != Address(0) && self.first_code <= start && start < end).then(|| Span::new(start, end))
    }
}

struct Unit<'a> {
    header: gimli::Unit<Slice<'a>>,
    /// By the number that the unit knows each by.
    files: Vec<OnceLock<Option<Arc<str>>>>,
}

struct Reader<'a> {
    dwarf: Dwarf<Slice<'a>>,
    addresses: Addresses,
    /// Sorted and apart.
    wanted: &'a [Span],
    headers: Vec<UnitHeader<Slice<'a>>>,
    /// The units that others refer to, each opened on first use.
    referred: Vec<OnceLock<Option<Unit<'a>>>>,
}

/// Reads the units that have code in `wanted`, which is sorted and apart. What is damaged is left out.
pub fn read<'a>(dwarf: Dwarf<Slice<'a>>, addresses: Addresses, wanted: &'a [Span]) -> SourceTable {
    let reader = Reader::new(dwarf, addresses, wanted);
    let index = reader.index();
    let read_unit = |header: &UnitHeader<Slice<'a>>| {
        let is_wanted = header.debug_info_offset().and_then(|offset| index.get(&offset).copied());
        let unit = (is_wanted != Some(false)).then(|| reader.open(header))??;
        (is_wanted.is_some() || reader.may_be_wanted(&unit)).then(|| reader.table(&unit))
    };
    SourceTable::join(parallel::gather(reader.headers.len(), &|index, all| {
        all.extend(read_unit(&reader.headers[index]))
    }))
}

/// The functions with these symbols that the source defines, whether or not they got code of their own.
pub fn definitions<'a>(dwarf: Dwarf<Slice<'a>>, symbols: &FxHashSet<&str>) -> Vec<Function> {
    let reader = Reader::new(dwarf, Addresses::default(), &[]);
    let in_unit = |unit: Unit<'a>| {
        // An assembler describes each alias as a function.
        let language = unit.entry(unit.header.header.root_offset())?.attr_value(dw::DW_AT_language);
        if language == Some(AttributeValue::Language(dw::DW_LANG_Mips_Assembler)) {
            return None;
        }
        let (mut found, mut entries) = (Vec::new(), unit.header.entries_raw(None).ok()?);
        while let (offset, Ok(kind)) = (entries.next_offset(), entries.read_abbreviation()) {
            let Some(kind) = kind else { continue };
            entries.skip_attributes(kind.attributes()).ok()?;
            let has = |name| kind.attributes().iter().any(|attribute| attribute.name() == name);
            // A header may have an inline function with the name of an alias.
            let is_apart = has(dw::DW_AT_declaration) || (has(dw::DW_AT_inline) && has(dw::DW_AT_external));
            if kind.tag() == dw::DW_TAG_subprogram && !is_apart {
                let function = reader.function(&unit, offset, None);
                found.extend(function.name.as_deref().is_some_and(|name| symbols.contains(name)).then_some(function));
            }
        }
        Some(found)
    };
    parallel::gather(reader.headers.len(), &|index, all| {
        all.extend(reader.open(&reader.headers[index]).and_then(in_unit).unwrap_or_default())
    })
}

impl<'a> Reader<'a> {
    fn new(dwarf: Dwarf<Slice<'a>>, addresses: Addresses, wanted: &'a [Span]) -> Self {
        let mut units = dwarf.units();
        let headers = Vec::from_iter(std::iter::from_fn(|| units.next().ok()?));
        let referred = headers.iter().map(|_| OnceLock::new()).collect();
        Self { dwarf, addresses, wanted, headers, referred }
    }

    fn wants(&self, span: Span) -> bool {
        self.wanted.get(self.wanted.partition_point(|it| it.end <= span.start)).is_some_and(|it| it.start < span.end)
    }

    fn wants_range(&self, range: gimli::Range) -> bool {
        self.addresses.span(range.begin, range.end).is_some_and(|span| self.wants(span))
    }

    /// For each unit in the file's index of addresses, whether it has wanted code.
    fn index(&self) -> FxHashMap<DebugInfoOffset, bool> {
        let (mut index, mut headers) = (FxHashMap::default(), self.dwarf.debug_aranges.headers());
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                *index.entry(header.debug_info_offset()).or_default() |= self.wants_range(entry.range());
            }
        }
        index
    }

    /// A compilation unit that states no addresses may still have lines.
    fn may_be_wanted(&self, unit: &Unit<'a>) -> bool {
        let Ok(mut ranges) = self.dwarf.unit_ranges(&unit.header) else { return true };
        let mut ranges = std::iter::from_fn(|| ranges.next().ok()?).peekable();
        let is_whole = || {
            let root = unit.header.entry(unit.header.header.root_offset());
            root.is_ok_and(|root| matches!(root.tag(), dw::DW_TAG_compile_unit | dw::DW_TAG_skeleton_unit))
        };
        if ranges.peek().is_none() { is_whole() } else { ranges.any(|range| self.wants_range(range)) }
    }

    fn open(&self, header: &UnitHeader<Slice<'a>>) -> Option<Unit<'a>> {
        let header = self.dwarf.unit(*header).ok()?;
        let count = header.line_program.as_ref().map_or(0, |program| program.header().file_names().len() + 1);
        Some(Unit { header, files: vec![OnceLock::new(); count] })
    }

    fn table(&self, unit: &Unit<'a>) -> SourceTable {
        let mut table = SourceTable::default();
        let sequences = self.read_rows(unit, &mut table);
        let mut extents = Vec::new();
        // What comes before any damage is kept.
        _ = self.read_scopes(unit, &sequences, &mut table, &mut extents);
        table.innermost = innermost(extents);
        table
    }

    /// Gives the real sequences, sorted and apart. Of several rows at one address, the last has the instruction.
    fn read_rows(&self, unit: &Unit<'a>, table: &mut SourceTable) -> Vec<Span> {
        let Some(mut program) = unit.header.line_program.clone().map(|program| program.rows()) else {
            return Vec::new();
        };
        let (mut sequences, mut rows) = (Vec::new(), Vec::new());
        while let Ok(Some((_, row))) = program.next_row() {
            rows.push((row.address(), row.file_index(), row.line().map_or(0, Into::into)));
            if row.end_sequence() {
                let rows = std::mem::take(&mut rows);
                sequences.extend(self.addresses.span(rows[0].0, row.address()).map(|span| (span, rows)));
            }
        }
        for (span, rows) in sequences.iter().filter(|(span, _)| self.wants(*span)) {
            table.starts.extend(self.line(unit, rows[0].1, rows[0].2).map(|line| (span.start, line)));
        }
        keep_apart(&mut sequences);
        for &[(start, file, number), (end, ..)] in sequences.iter().flat_map(|(_, rows)| rows.array_windows()) {
            let span = self.addresses.span(start, end).filter(|&span| self.wants(span));
            table.rows.extend(span.and_then(|span| Some((span, self.line(unit, file, number)?))));
        }
        sequences.into_iter().map(|(span, _)| span).collect()
    }

    /// `extents` gets the code of each scope, with the scope's index.
    fn read_scopes(
        &self,
        unit: &Unit<'a>,
        sequences: &[Span],
        table: &mut SourceTable,
        extents: &mut Vec<(Span, usize)>,
    ) -> gimli::Result<()> {
        let is_real = |span: &Span| Span::search(sequences, span.start, |&it| it).is_some();
        // The functions around the entry, each with its depth, and with its scope if it has wanted code.
        let mut around: Vec<(isize, Option<usize>)> = Vec::new();
        let (mut classes, mut owners, mut found) = (Vec::new(), FxHashMap::default(), Vec::new());
        let mut entries = unit.header.entries_raw(None)?;
        let mut step = || -> gimli::Result<bool> {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(kind) = entries.read_abbreviation()? else { return Ok(!entries.is_empty()) };
            entries.skip_attributes(kind.attributes())?;
            while around.pop_if(|&mut (outer, _)| outer >= depth).is_some() {}
            while classes.pop_if(|&mut (outer, _): &mut (isize, UnitOffset)| outer >= depth).is_some() {}
            let has = |name| kind.attributes().iter().any(|attribute| attribute.name() == name);
            let caller = match kind.tag() {
                dw::DW_TAG_structure_type | dw::DW_TAG_class_type => {
                    classes.push((depth, offset));
                    return Ok(!entries.is_empty());
                }
                dw::DW_TAG_subprogram => {
                    owners.extend(classes.last().filter(|_| !has(dw::DW_AT_decl_line)).map(|class| (offset, class.1)));
                    None
                }
                dw::DW_TAG_inlined_subroutine if around.len() < DEEPEST_INLINING => match around.last() {
                    Some(&(_, Some(caller))) => Some(caller),
                    _ => return Ok(!entries.is_empty()),
                },
                _ => return Ok(!entries.is_empty()),
            };
            let before = extents.len();
            if has(dw::DW_AT_low_pc) || has(dw::DW_AT_ranges) {
                let entry = unit.header.entry(offset)?;
                let mut ranges = self.dwarf.die_ranges(&unit.header, &entry).ok();
                let ranges = std::iter::from_fn(|| ranges.as_mut()?.next().ok()?);
                let spans = ranges.filter_map(|range| self.addresses.span(range.begin, range.end));
                extents.extend(spans.filter(|span| is_real(span) && self.wants(*span)).map(|span| (span, found.len())));
                if extents.len() > before {
                    let called = self.place(unit, &entry, dw::DW_AT_call_file, dw::DW_AT_call_line);
                    let origin = entry.attr_value(dw::DW_AT_abstract_origin).filter(|_| caller.is_some());
                    found.push((origin.unwrap_or(AttributeValue::UnitRef(offset)), caller, called));
                }
            }
            around.push((depth, if extents.len() > before { Some(found.len() - 1) } else { caller }));
            Ok(!entries.is_empty())
        };
        let outcome = std::iter::repeat_with(&mut step).find(|more| !matches!(more, Ok(true)));

        let mut functions = FxHashMap::default();
        for (origin, caller, called) in found {
            let function = self.follow(unit, origin).map(|(home, offset)| {
                let describe = || Arc::new(self.function(home, offset, std::ptr::eq(home, unit).then_some(&owners)));
                Arc::clone(functions.entry((home.header.header.offset(), offset)).or_insert_with(describe))
            });
            table.scopes.push(Scope { function: function.unwrap_or_default(), caller, called });
        }
        outcome.unwrap_or(Ok(false)).map(drop)
    }

    /// A definition leaves out what its declaration says. `owners` has the class of each member that has no line.
    fn function(
        &self,
        unit: &Unit<'a>,
        offset: UnitOffset,
        owners: Option<&FxHashMap<UnitOffset, UnitOffset>>,
    ) -> Function {
        let open = |(unit, offset): (_, UnitOffset)| Some((unit, Unit::entry(unit, offset)?));
        let chain = std::iter::successors(open((unit, offset)), |(unit, entry)| {
            let origin = entry.attr_value(dw::DW_AT_abstract_origin).or(entry.attr_value(dw::DW_AT_specification))?;
            open(self.follow(unit, origin)?)
        });
        let chain = Vec::from_iter(chain.take(MOST_ORIGINS));
        let value = |name| chain.iter().find_map(|(unit, entry)| Some((*unit, entry.attr_value(name)?)));
        let text = |name| value(name).and_then(|(unit, value)| self.text(unit, value));
        let defined = || {
            let ((unit, file), (_, number)) = (value(dw::DW_AT_decl_file)?, value(dw::DW_AT_decl_line)?);
            self.line(unit, file_number(file)?, number.udata_value()?)
        };
        // GCC marks the body of a lambda as its own work, and gives a line only to the lambda's class.
        let plain_name = text(dw::DW_AT_name);
        let is_lambda = plain_name.as_ref().is_some_and(|name| name.starts_with("operator()"));
        let of_class = || {
            let (_, member) = chain.last().filter(|(home, _)| is_lambda && std::ptr::eq(*home, unit))?;
            let class = unit.entry(*owners?.get(&member.offset())?)?;
            self.place(unit, &class, dw::DW_AT_decl_file, dw::DW_AT_decl_line)
        };
        Function {
            name: text(dw::DW_AT_linkage_name).or_else(|| text(dw::DW_AT_MIPS_linkage_name)).or(plain_name.clone()),
            defined: defined().or_else(of_class),
            is_implicit: !is_lambda && matches!(value(dw::DW_AT_artificial), Some((_, AttributeValue::Flag(true)))),
        }
    }

    fn follow<'s>(&'s self, unit: &'s Unit<'a>, to: AttributeValue<Slice<'a>>) -> Option<(&'s Unit<'a>, UnitOffset)> {
        match to {
            AttributeValue::UnitRef(offset) => Some((unit, offset)),
            AttributeValue::DebugInfoRef(offset) => {
                if let Some(offset) = offset.to_unit_offset(&unit.header.header) {
                    return Some((unit, offset));
                }
                let index = self.headers.partition_point(|it| it.debug_info_offset() <= Some(offset)).checked_sub(1)?;
                let home = self.referred[index].get_or_init(|| self.open(&self.headers[index])).as_ref()?;
                Some((home, offset.to_unit_offset(&home.header.header)?))
            }
            _ => None,
        }
    }

    fn text(&self, unit: &Unit<'a>, value: AttributeValue<Slice<'a>>) -> Option<String> {
        Some(self.dwarf.attr_string(&unit.header, value).ok()?.to_string_lossy().into_owned())
    }

    fn place(&self, unit: &Unit<'a>, entry: &Entry<'a>, file: DwAt, line: DwAt) -> Option<Line> {
        self.line(unit, file_number(entry.attr_value(file)?)?, entry.attr_value(line)?.udata_value()?)
    }

    /// Line 0 stands for none.
    fn line(&self, unit: &Unit<'a>, file: u64, number: u64) -> Option<Line> {
        let number = u32::try_from(number).ok().filter(|&number| number != 0)?;
        let file = unit.files.get(usize::try_from(file).ok()?)?.get_or_init(|| self.path(unit, file)).clone()?;
        Some(Line { file, number })
    }

    /// A name is relative to its folder, and that to the one in which the compiler ran, which is folder 0.
    fn path(&self, unit: &Unit<'a>, file: u64) -> Option<Arc<str>> {
        let header = unit.header.line_program.as_ref()?.header();
        let file = header.file(file)?;
        let folder = file.directory(header).filter(|_| file.directory_index() != 0);
        let parts = [
            unit.header.comp_dir.map(|folder| folder.to_string_lossy().into_owned()),
            folder.and_then(|folder| self.text(unit, folder)),
            Some(self.text(unit, file.path_name())?),
        ];
        parts.into_iter().flatten().reduce(joined).map(Arc::from)
    }
}

impl<'a> Unit<'a> {
    fn entry(&self, offset: UnitOffset) -> Option<Entry<'a>> {
        self.header.entry(offset).ok()
    }
}

fn file_number(value: AttributeValue<Slice<'_>>) -> Option<u64> {
    if let AttributeValue::FileIndex(number) = value { Some(number) } else { value.udata_value() }
}

/// The paths are those of the compiler's system, which may be Windows.
fn joined(folder: String, name: String) -> String {
    let has_drive = |path: &str| matches!(path.as_bytes(), [_, b':', b'/' | b'\\', ..]);
    if folder.is_empty() || name.starts_with(['/', '\\']) || has_drive(&name) {
        return name;
    }
    let separator = if folder.starts_with('\\') || folder.get(1..3) == Some(":\\") { '\\' } else { '/' };
    format!("{}{separator}{name}", folder.trim_end_matches(separator))
}

/// Cuts nested extents into pieces that lie apart, each with the innermost scope there.
fn innermost(mut extents: Vec<(Span, usize)>) -> Vec<(Span, usize)> {
    extents.sort_unstable_by_key(|&(span, scope)| (span.start, scope));
    let (mut pieces, mut open, mut reached) = (Vec::new(), Vec::<(Address, usize)>::new(), Address(0));
    for next in extents.into_iter().map(Some).chain([None]) {
        let limit = next.map_or(Address(u64::MAX), |(span, _)| span.start);
        while let Some(&(end, scope)) = open.last() {
            if reached < end.min(limit) {
                pieces.push((Span::new(reached, end.min(limit)), scope));
                reached = end.min(limit);
            }
            if end > limit {
                break;
            }
            open.pop();
        }
        reached = limit;
        open.extend(next.map(|(span, scope)| (span.end, scope)));
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_piece_of_code_gets_its_innermost_scope() {
        let extent = |(start, end, scope)| (Span::new(Address(start), Address(end)), scope);
        let pieces = innermost([(10, 50, 0), (10, 20, 1), (30, 40, 1), (32, 40, 2), (60, 70, 3)].map(extent).into());
        assert_eq!(pieces, [(10, 20, 1), (20, 30, 0), (30, 32, 1), (32, 40, 2), (40, 50, 0), (60, 70, 3)].map(extent));
    }

    #[test]
    fn paths_of_either_system_are_joined() {
        let pairs = [("/a/", "b.c"), ("/a", "/b.c"), ("C:\\a", "b.c"), ("/a", "D:/b.c"), ("", "b.c")];
        let paths = pairs.map(|(folder, name)| joined(folder.into(), name.into()));
        assert_eq!(paths, ["/a/b.c", "/b.c", "C:\\a\\b.c", "D:/b.c", "b.c"]);
    }
}
