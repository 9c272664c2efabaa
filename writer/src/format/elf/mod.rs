//! ELF files. The input's bytes stay where they are, and new segments and tables follow them.

mod addition;
mod debugging;
mod input;
mod interpreter;
mod loader;
mod program_headers;
mod sections;
mod symbols;
mod versions;

use std::borrow::Cow;

use object::LittleEndian as LE;
use object::elf;
use regraft_ir::{Address, Component, Contents, Data, Span};
use xxhash_rust::xxh3::Xxh3;

use super::FileFormat;
use crate::Output;
use crate::error::{Result, WriteError};
use crate::isa::{self, Machine};
use addition::Addition;
use input::Input;
use loader::LoaderTables;
use program_headers::Growth;

/// Pieces of the output, by file offset.
type Pieces<'a> = Vec<(u64, Cow<'a, [u8]>)>;

type Header = elf::FileHeader64<LE>;

/// What the new headers and sections describe.
struct Draft<'a, 'file> {
    input: &'a Input<'file>,
    component: &'a Component,
    placement: Placement,
    addition: Addition,
    growth: Growth,
    tables: LoaderTables,
}

/// Where the new segments go. They have one distance between address and file offset.
#[derive(Clone, Copy)]
struct Placement {
    address: Address,
    offset: u64,
    page: u64,
}

impl Placement {
    fn offset_of(&self, address: Address) -> u64 {
        self.offset.wrapping_add(address - self.address)
    }
}

pub struct Elf;

impl FileFormat for Elf {
    fn latest_start(&self, component: &Component, file: &[u8]) -> Result<Address> {
        let prepared = prepared(component, file)?;
        let input = Input::parse(prepared.as_deref().unwrap_or(file))?;
        let growth = Growth::plan(&input, &component.elf.pinned_metadata, true);
        Ok(growth.place(&input, component.architecture.largest_page()).address)
    }

    fn write<'a>(&self, component: &Component, file: &'a [u8]) -> Result<Output<'a>> {
        write(component, file, isa::machine(component.architecture))
    }
}

pub fn write<'a>(component: &Component, file: &'a [u8], machine: &dyn Machine) -> Result<Output<'a>> {
    let Some(prepared) = prepared(component, file)? else { return write_after(component, file, machine) };
    let mut bytes = write_after(component, &prepared, machine)?.into_bytes();
    bytes.extend(Input::parse(file)?.payload());
    Ok(Output::whole(bytes, None, Vec::new()))
}

/// A file to extend in place of the input, if no segment can be added to the input as it is.
fn prepared(component: &Component, file: &[u8]) -> Result<Option<Vec<u8>>> {
    let input = Input::parse(file)?;
    Ok(interpreter::with_stored_zeros(&input, input.page().max(component.architecture.largest_page())))
}

fn write_after<'a>(component: &Component, file: &'a [u8], machine: &dyn Machine) -> Result<Output<'a>> {
    let input = Input::parse(file)?;
    let is_writable = |data: &Data| match &data.contents {
        Contents::Variable { bytes, .. } => !bytes.is_empty(),
        other => matches!(other, Contents::Zeroed(1..)),
    };
    let mut tables = LoaderTables::new(&input, component)?;
    let has_writable = tables.moves_entries || component.data.values().iter().any(is_writable);
    let mut growth = Growth::plan(&input, &component.elf.pinned_metadata, has_writable);
    let placement = growth.place(&input, input.page().max(component.architecture.largest_page()));
    let build_id = input.build_id();
    let (leading, trailing) = growth.room();
    let trailing = trailing + tables.room(placement.page);
    let (patches, addition) = addition::link(component, machine, &input, placement, leading, trailing)?;

    let mut pieces = Pieces::new();
    for (address, bytes) in patches {
        tables.patch(address, &bytes);
        let offset = input.offset_of(Span::sized(address, bytes.len() as u64));
        pieces.push((offset.ok_or(WriteError::OutsideFile { what: "some of its code", address })?, bytes.into()));
    }
    let mut build_id_offset = build_id.start as u64;
    if let Some(addition) = addition {
        growth.evict_after(addition.unwind.index.end());
        build_id_offset = growth.new_offset(build_id_offset, placement);
        addition.init_function.inspect(|&address| tables.set_init_function(&input, address));
        tables.write(&input, component, &addition.variables, &growth, &mut pieces);
        Draft { input: &input, component, placement, addition, growth, tables }.write(&mut pieces)?;
    }
    if !build_id.is_empty() && !pieces.is_empty() {
        replace_build_id(&file[build_id], build_id_offset, &mut pieces);
    }
    Output::new(file, pieces).ok_or(WriteError::Damaged("its code overlaps its headers"))
}

impl<'a> Draft<'_, 'a> {
    fn write(self, pieces: &mut Pieces<'a>) -> Result<()> {
        let Self { input, placement, .. } = self;
        let mut header = *input.header;
        header.e_entry.set(LE, self.addition.start.map_or(header.e_entry.get(LE), |start| start.0));
        self.growth.write(&self, &mut header, pieces)?;
        let mut end = self.loaded_end();
        if !input.sections.is_empty() {
            end = sections::write(&self, &mut header, pieces)?;
        } else {
            header.e_shoff.set(LE, 0);
            header.e_shnum.set(LE, 0);
            header.e_shstrndx.set(LE, elf::SHN_UNDEF);
        }
        // Programs find what was appended to them from the file's end, or at a fixed offset, so it is in both places.
        pieces.push((end, input.payload().into()));
        pieces.push((0, object::bytes_of(&header).to_vec().into()));
        let Addition { code, block_map, constants, unwind, variables, .. } = self.addition;
        let placed = code.into_iter().chain([block_map, constants, unwind.exceptions, unwind.records, unwind.index]);
        let placed = placed.chain([self.tables.read_only, self.tables.writable, variables.data]);
        pieces.extend(placed.map(|placed| (placement.offset_of(placed.address), placed.bytes.into())));
        Ok(())
    }

    /// The file offset where the new bytes that are loaded end.
    fn loaded_end(&self) -> u64 {
        let variables = self.addition.variables.data.span();
        let is_read_only = variables.is_empty() && self.tables.writable.bytes.is_empty();
        self.placement.offset_of(if is_read_only { self.tables.read_only.end() } else { variables.end })
    }
}

/// Debuggers and profilers take two files with one id for the same, and would use the wrong symbols.
fn replace_build_id(old: &[u8], offset: u64, pieces: &mut Pieces<'_>) {
    let mut hash = Xxh3::new();
    hash.update(old);
    for (offset, bytes) in pieces.iter() {
        hash.update(&offset.to_le_bytes());
        hash.update(bytes);
    }
    let new: Vec<u8> = hash.digest128().to_le_bytes().into_iter().cycle().take(old.len()).collect();
    let holds_it = |(start, bytes): &&mut (u64, Cow<'_, [u8]>)| {
        *start <= offset && offset + new.len() as u64 <= start + bytes.len() as u64
    };
    match pieces.iter_mut().find(holds_it) {
        Some((start, bytes)) => bytes.to_mut()[(offset - *start) as usize..][..new.len()].copy_from_slice(&new),
        None => pieces.push((offset, new.into())),
    }
}
