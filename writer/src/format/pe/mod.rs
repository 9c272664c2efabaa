//! Windows files. The input's sections keep their addresses, and up to four follow them.

mod debug;
mod exports;
mod file;
mod guard;
mod imports;
mod input;
mod pdb;
mod relocations;

use object::{LittleEndian as LE, pe};
use regraft_ir::{Address, Component, Span};

pub use debug::DebugFile;
pub use pdb::is_written_for;

use super::FileFormat;
use crate::Output;
use crate::error::{Result, WriteError};
use crate::isa::x86_64::X86;
use crate::link::Image;
use crate::lower::Requirements;
use crate::metadata::guard::Guard;
use crate::metadata::pdata::{Pdata, word};
use crate::metadata::{BlockMap, Symbols, Table};
use crate::placed::Placed;
use file::{Draft, Section};
use input::Input;

/// Displacements have 32 bits and a sign.
const HIGHEST_ADDRESS: Address = Address(1 << 31);
/// At least this many zeros follow the constants.
const CONSTANTS_PADDING: u64 = 16;

impl Placed {
    fn put_words(&mut self, words: impl IntoIterator<Item = u32>) {
        self.bytes.extend(words.into_iter().flat_map(u32::to_le_bytes));
    }

    /// Appends a string with its terminator, and returns its address.
    fn put_text(&mut self, text: &[u8]) -> Address {
        let start = self.end();
        self.bytes.extend(text.iter().chain(&[0]));
        start
    }
}

/// The name `#12` stands for an ordinal.
fn ordinal(name: &str) -> Option<u16> {
    name.strip_prefix('#')?.parse().ok()
}

pub struct Pe;

impl FileFormat for Pe {
    fn latest_start(&self, _: &Component, file: &[u8]) -> Result<Address> {
        Ok(Input::parse(file)?.image_end())
    }

    fn write<'a>(&self, component: &Component, file: &'a [u8]) -> Result<Output<'a>> {
        let input = Input::parse(file)?;
        let mut draft = Draft::new(&input);
        let debug_file = change(component, &input, &mut draft)?;
        let warnings = input.signature().map(|_| "its signature was removed, since it would not match".to_owned());
        let (bytes, debug_file) = draft.finish(debug_file)?;
        Ok(Output::whole(bytes, debug_file, warnings.into_iter().collect()))
    }
}

/// Patches the old sections, and adds the new ones. Only a file that gets new ones has a new PDB.
fn change(component: &Component, input: &Input<'_>, draft: &mut Draft<'_>) -> Result<Option<DebugFile>> {
    // The reader accepts PE files for x86-64 alone.
    let machine = X86 { mapped: crate::runtime::os::windows::mapped(component) };
    let (block_map, pdata, guard) = (BlockMap::new(component, &[]), Pdata::new(component), Guard::new(component));
    let tables: &[&dyn Table] = &[&block_map, &pdata, &guard, &Symbols];
    let requirements = Requirements { tables, unwinder_reads_code: true, guards_pointers: true };
    let (mut patches, image) = Image::new(component, &machine, requirements, input.image_end())?;
    let Some(mut image) = image else { return draft.patch(patches).map(|()| None) };

    let layout = &mut image.layout;
    let code_span = layout.map.bounds;
    let block_map = block_map.write(&layout.map, code_span.end.align_up(input.page()))?;
    let constants = layout.place_constants(block_map.end())?;
    let mut variables = layout.place_variables(constants.end() + CONSTANTS_PADDING, input.page())?;
    let (mut tables, functions) = pdata.write(&layout.map, variables.zeroed.end.align_up(input.page()))?;
    let guarded = guard.write(&layout.map, Address(0))?;
    let symbols = Symbols.write(&layout.map, Address(0))?;
    if let Some(start) = component.changes.on_start {
        draft.headers.optional_header.address_of_entry_point.set(LE, word(layout.addresses.procedure(start)));
    }
    let code = image.finish(&variables, &mut patches)?;
    draft.patch(patches)?;

    write_functions(functions, &mut tables, draft)?;
    imports::write(component, &mut variables, &mut tables, draft)?;
    exports::write(component, &variables.exports, &mut tables, draft)?;
    crate::runtime::os::windows::list_pointers(component, &mut variables, &mut tables);
    relocations::write(&mut variables, &mut tables, draft)?;
    guard::write(&guarded, &mut tables, draft)?;
    let debug_file = DebugFile::reserve(component, symbols, &mut tables, draft)?;
    if tables.end() >= HIGHEST_ADDRESS {
        return Err(WriteError::OutOfReach("some of its code or data"));
    }

    let data = pe::IMAGE_SCN_CNT_INITIALIZED_DATA.0 | pe::IMAGE_SCN_MEM_READ.0;
    let executable = pe::IMAGE_SCN_CNT_CODE.0 | pe::IMAGE_SCN_MEM_READ.0 | pe::IMAGE_SCN_MEM_EXECUTE.0;
    let (writable, variables) = (data | pe::IMAGE_SCN_MEM_WRITE.0, variables.data);
    let mut add = |name: &[u8; 8], flags, span: Span, contents| {
        draft.sections.extend((!span.is_empty()).then_some(Section { name: *name, flags, span, contents }));
    };
    add(b".rgtext\0", executable, code_span, code);
    add(b".rgconst", data, Span::new(block_map.address, variables.address), vec![block_map, constants]);
    add(b".rgdata\0", writable, Span::new(variables.address, tables.address), vec![variables]);
    add(b".rgmeta\0", data, tables.span(), vec![tables]);
    Ok(Some(debug_file))
}

/// The new `.pdata` lists the old code too, which stays runnable.
fn write_functions(new: Vec<[u32; 3]>, tables: &mut Placed, draft: &mut Draft<'_>) -> Result<()> {
    let (input, start) = (draft.input, tables.align(4));
    let (old, _) = input.bytes_at(input.directory(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION))?.as_chunks::<12>();
    // An incremental linker leaves empty entries.
    tables.bytes.extend(old.iter().filter(|&&entry| entry != [0; 12]).flatten());
    tables.put_words(new.into_flattened());
    let table = if start == tables.end() { Span::default() } else { Span::new(start, tables.end()) };
    draft.set_directory(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION, table)
}
