//! Windows files. The input's sections keep their addresses, and up to four follow them.

mod checksum;
mod debug;
mod exports;
mod file;
mod guard;
mod imports;
mod input;
mod pdb;
mod relocations;
pub mod unwind;

use object::{LittleEndian as LE, pe};
use regraft_ir::{Address, Component, Span};

pub use debug::DebugFile;
pub use pdb::is_written_for;

use crate::isa::x86_64::X86;
use crate::link::{self, Addition, Request};
use crate::placed::Placed;
use crate::{Output, WriteError};
use file::{Draft, Section};
use input::Input;

/// Displacements have 32 bits and a sign.
const HIGHEST_ADDRESS: Address = Address(1 << 31);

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

/// An address as the file's tables state it. [`write`] refuses an image where that could lose bits.
fn word(address: Address) -> u32 {
    address.0 as u32
}

/// The name `#12` stands for an ordinal.
fn ordinal(name: &str) -> Option<u16> {
    name.strip_prefix('#')?.parse().ok()
}

/// Where new code starts.
pub fn start(file: &[u8]) -> Result<Address, WriteError> {
    Ok(Input::parse(file)?.image_end())
}

pub fn write<'a>(component: &Component, file: &[u8]) -> Result<Output<'a>, WriteError> {
    let input = Input::parse(file)?;
    let request = Request {
        start: input.image_end(),
        page: input.page(),
        leading: 0,
        trailing: 0,
        input_build_id: &[],
        old_unwind_table: &[],
    };
    let linked = link::link(component, &X86 { mapped: crate::runtime::os::windows::mapped(component) }, &request)?;

    let mut draft = Draft::new(&input);
    for (address, bytes) in &linked.patches {
        draft.patch(*address, bytes)?;
    }
    let debug_file = linked.addition.map(|addition| add(component, &input, addition, &mut draft)).transpose()?;
    let warnings = input.signature().map(|_| "its signature was removed, since it would not match".to_owned());
    let (bytes, debug_file) = draft.finish(debug_file)?;
    Ok(Output::whole(bytes, debug_file, warnings.into_iter().collect()))
}

fn add(
    component: &Component,
    input: &Input<'_>,
    mut addition: Addition,
    draft: &mut Draft<'_>,
) -> Result<DebugFile, WriteError> {
    let mut tables = Placed::at(addition.zeroed.end.align_up(input.page()));
    unwind::write(input, &addition.functions, &mut tables, draft)?;
    imports::write(component, input, &mut addition.variables, &mut tables, draft)?;
    exports::write(component, input, &addition.variables.exports, &mut tables, draft)?;
    crate::runtime::os::windows::list_pointers(component, &mut addition.variables, &mut tables);
    relocations::write(input, &mut addition.variables, &mut tables, draft)?;
    guard::write(input, &addition, &mut tables, draft)?;
    let debug_file = DebugFile::reserve(component, input, &mut addition, &mut tables, draft)?;
    if tables.end() >= HIGHEST_ADDRESS {
        return Err(WriteError::OutOfReach("some of its code or data"));
    }
    if let Some(start) = addition.start {
        draft.headers.optional_header.address_of_entry_point.set(LE, word(start));
    }

    let Addition { code, read_only_start, block_map, constants, variables, .. } = addition;
    let data = pe::IMAGE_SCN_CNT_INITIALIZED_DATA.0 | pe::IMAGE_SCN_MEM_READ.0;
    let executable = pe::IMAGE_SCN_CNT_CODE.0 | pe::IMAGE_SCN_MEM_READ.0 | pe::IMAGE_SCN_MEM_EXECUTE.0;
    let code_end = code.last().map_or(read_only_start, Placed::end);
    let sections = [
        (*b".rgtext\0", executable, Span::new(input.image_end(), code_end), code),
        (*b".rgconst", data, Span::new(read_only_start, variables.data.address), vec![block_map, constants]),
        (
            *b".rgdata\0",
            data | pe::IMAGE_SCN_MEM_WRITE.0,
            Span::new(variables.data.address, tables.address),
            vec![variables.data],
        ),
        (*b".rgmeta\0", data, tables.span(), vec![tables]),
    ];
    let sections = sections.into_iter().map(|(name, flags, span, contents)| Section { name, flags, span, contents });
    draft.sections.extend(sections.filter(|section| !section.span.is_empty()));
    Ok(debug_file)
}
