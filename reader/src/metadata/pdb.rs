//! The program database: finding the one that belongs to a file, and its procedures, data and source lines.

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::io::{self, Cursor};
use std::os::unix::ffi::OsStrExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use object::{LittleEndian as LE, pe};
use pdb2::{
    AddressMap, FallibleIterator, JumpTableEntrySize, PDB, Source, SourceSlice, SourceView, SymbolData, SymbolIter,
};
use regraft_ir::{Address, Signature, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use super::lines::{DebugFormat, keep_apart};
use crate::format::pe::{Headers, symbols};
use crate::image::{Image, Symbol, SymbolKind};
use crate::{FileBytes, Function, Line, Lines, ReadOptions, SourceTable};

type Database<'a> = PDB<'a, Bounded<'a>>;

/// A file of which no more is read than twice its size, however its streams and modules overlap.
#[derive(Debug)]
struct Bounded<'a> {
    file: Cursor<&'a [u8]>,
    left: usize,
}

impl<'a> Source<'a> for Bounded<'a> {
    fn view(&mut self, slices: &[SourceSlice]) -> io::Result<Box<dyn SourceView<'a> + Send + Sync>> {
        let size = slices.iter().map(|slice| slice.size).sum();
        self.left = self.left.checked_sub(size).ok_or(io::Error::other("its streams overlap"))?;
        self.file.view(slices)
    }
}

/// What a file says of its PDB.
struct Identity<'a> {
    guid: [u8; 16],
    age: u32,
    /// Without the folders, since the file is untrusted.
    name: &'a OsStr,
}

impl<'a> Identity<'a> {
    fn of(headers: &Headers<'a>) -> Option<Self> {
        let directory = headers.directory(pe::IMAGE_DIRECTORY_ENTRY_DEBUG);
        let bytes = headers.sections.pe_data_at(headers.file, directory.start.0 as u32)?;
        let count = directory.size() as usize / size_of::<pe::ImageDebugDirectory>();
        let (entries, _) = object::slice_from_bytes::<pe::ImageDebugDirectory>(bytes, count).ok()?;
        let entry = entries.iter().find(|entry| entry.typ.get(LE) == pe::IMAGE_DEBUG_TYPE_CODEVIEW)?;
        let record = headers.file.get(entry.pointer_to_raw_data.get(LE) as usize..)?;
        let record = record.get(..entry.size_of_data.get(LE) as usize)?.strip_prefix(b"RSDS")?;
        let (&guid, rest) = record.split_first_chunk()?;
        let (&age, path) = rest.split_first_chunk()?;
        let name = path.split(|&byte| byte == 0).next()?.rsplit(|byte| b"/\\".contains(byte)).next()?;
        (!name.is_empty()).then_some(Self { guid, age: u32::from_le_bytes(age), name: OsStr::from_bytes(name) })
    }

    /// Beside the file, and in each debug folder, which may be laid out as a symbol server's.
    fn places(&self, path: &Path, options: &ReadOptions) -> Vec<PathBuf> {
        let order = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15];
        let key = format!("{}{:X}", order.map(|index| format!("{:02X}", self.guid[index])).concat(), self.age);
        let mut places = vec![path.with_file_name(self.name), path.with_extension("pdb")];
        places.dedup();
        for folder in &options.debug_dirs {
            places.extend([folder.join(self.name), folder.join(self.name).join(&key).join(self.name)]);
        }
        places
    }

    fn matches(&self, database: &mut Database<'_>) -> pdb2::Result<bool> {
        let information = database.pdb_information()?;
        // Tools that add to a PDB raise its own age, but not that of its debug information.
        let age = database.debug_information()?.age().unwrap_or(information.age);
        Ok(information.guid.to_bytes_le() == self.guid && age == self.age)
    }
}

/// What `read` makes of the file's PDB, if there is one that matches.
fn read_matching<T>(
    headers: &Headers<'_>,
    path: &Path,
    options: &ReadOptions,
    warnings: &mut Vec<String>,
    read: impl Fn(&mut Database<'_>) -> pdb2::Result<T>,
) -> Option<T> {
    let identity = Identity::of(headers)?;
    identity.places(path, options).into_iter().find_map(|place| {
        let bytes =
            FileBytes::open(&place).inspect_err(|why| log::debug!("no PDB at {}: {why}", place.display())).ok()?;
        let found = containing_panics(|| {
            let mut database = PDB::open(Bounded { file: Cursor::new(&*bytes), left: 2 * bytes.len() })?;
            identity.matches(&mut database)?.then(|| read(&mut database)).transpose()
        });
        match found {
            Ok(Some(found)) => {
                log::debug!("{}: using the PDB {}", path.display(), place.display());
                return Some(found);
            }
            Ok(None) => warnings.push(format!("{} belongs to another build, and was ignored", place.display())),
            Err(error) => warnings.push(format!("{} is damaged, and was ignored ({error})", place.display())),
        }
        None
    })
}

/// pdb2 trusts many of the sizes in a file, and panics if they are wrong. That is damage like any other, so it is not
/// printed; every other panic goes to the hook that was there.
fn containing_panics<T>(read: impl FnOnce() -> pdb2::Result<T>) -> pdb2::Result<T> {
    thread_local!(static IS_READING: Cell<bool> = const { Cell::new(false) });
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |information| {
            if !IS_READING.get() {
                earlier(information);
            }
        }));
    });
    IS_READING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_READING.set(false);
    outcome.unwrap_or(Err(pdb2::Error::UnexpectedEof))
}

pub fn add_symbols(
    image: &mut Image,
    headers: &Headers<'_>,
    path: &Path,
    options: &ReadOptions,
    warnings: &mut Vec<String>,
) {
    let found = read_matching(headers, path, options, warnings, |database| all_symbols(database, image));
    image.symbols.extend(found.unwrap_or_default());
}

fn all_symbols(database: &mut Database<'_>, image: &Image) -> pdb2::Result<Vec<Symbol>> {
    let (map, mut found) = (database.address_map()?, Vec::new());
    collect(database.global_symbols()?.iter(), &map, image, &mut found)?;
    let information = database.debug_information()?;
    let mut modules = information.modules()?;
    while let Some(module) = modules.next()? {
        if let Some(contents) = database.module_info(&module)? {
            collect(contents.symbols()?, &map, image, &mut found)?;
        }
    }
    Ok(found)
}

/// Keeps the symbols that name something in executable memory.
fn collect(
    mut records: SymbolIter<'_>,
    map: &AddressMap<'_>,
    image: &Image,
    found: &mut Vec<Symbol>,
) -> pdb2::Result<()> {
    /// Data, public symbols, procedures and jump tables. Most records are of variables, and parsing them takes long.
    const WANTED: [u16; 8] = [0x110c, 0x110d, 0x110e, 0x110f, 0x1110, 0x1146, 0x1147, 0x1159];
    while let Some(record) = records.next()? {
        let Some(Ok(data)) = WANTED.contains(&record.raw_kind()).then(|| record.parse()) else { continue };
        let (offset, size, kind, is_local) = match data {
            SymbolData::Procedure(procedure) => (procedure.offset, procedure.len.into(), SymbolKind::Code, false),
            // These are decorated, so a procedure's own name comes first.
            SymbolData::Public(public) if public.function => (public.offset, 0, SymbolKind::Code, true),
            SymbolData::Public(public) => (public.offset, 0, SymbolKind::Untyped, true),
            SymbolData::Data(data) => (data.offset, 1, SymbolKind::Data, true),
            SymbolData::ArmSwitchTable(ref table)
                if table.switch_type == JumpTableEntrySize::Int32
                    || table.switch_type == JumpTableEntrySize::UInt32 =>
            {
                (table.offset_table, 4 * u64::from(table.num_entries), SymbolKind::Data, true)
            }
            _ => continue,
        };
        let Some(start) = offset.to_rva(map).map(|start| Address(start.0.into())) else { continue };
        if image.is_executable(start) {
            let name = symbols::text(data.name().map_or(b"jump table", |name| name.as_bytes()));
            found.push(Symbol { name, span: Span::sized(start, size), kind, is_local });
        }
    }
    Ok(())
}

/// Compilers give these numbers to code that a debugger should step over or into.
const HIDDEN: [u32; 3] = [0, 0xfe_efee, 0xf0_0f00];

/// Inlined code has the line of its call.
struct LineTable {
    /// Sorted and apart.
    rows: Vec<(Span, Line)>,
}

pub fn lines(headers: &Headers<'_>, path: &Path, options: &ReadOptions) -> Option<Lines> {
    let table = read_matching(headers, path, options, &mut Vec::new(), LineTable::read)?;
    (!table.rows.is_empty()).then(|| Lines(Box::new(table)))
}

impl LineTable {
    fn read(database: &mut Database<'_>) -> pdb2::Result<Self> {
        let mut rows = Vec::new();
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
                let file: &Arc<str> = match files.entry(line.file_index.0) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        new.insert(program.get_file_info(line.file_index)?.name.to_string_lossy(&strings)?.into())
                    }
                };
                let code = Span::sized(Address(start.0.into()), line.length.unwrap_or(0).into());
                rows.extend(
                    (!code.is_empty()).then(|| (code, Line { file: Arc::clone(file), number: line.line_start })),
                );
            }
        }
        // Procedures that the linker folded into one have a set of lines each.
        keep_apart(&mut rows);
        Ok(Self { rows })
    }
}

impl DebugFormat for LineTable {
    fn table(&self, wanted: &[Span]) -> SourceTable {
        let is_wanted = |code: Span| {
            wanted.get(wanted.partition_point(|it| it.end <= code.start)).is_some_and(|it| it.start < code.end)
        };
        let rows = self.rows.iter().filter(|&&(code, _)| is_wanted(code)).cloned().collect();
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
