//! `.pdata`, and unwind information for new code.
//!
//! Unwind codes can only say what one prologue does. So a fragment is cut into *parts* wherever its frame changes in
//! another way: a register is saved for a while, a probe moves the stack pointer, or blocks were laid out anew. Parts
//! are chained to the first that has the whole frame, or the unwinder would take a jump between them for a tail call.

mod handler;
mod parts;
mod shape;

use object::pe;
use regraft_ir::{Address, Body, Id, Span};
use rustc_hash::FxHashMap;

use super::file::Draft;
use super::input::Input;
use super::word;
use crate::WriteError;
use crate::assembler::Assembled;
use crate::error::Unencodable;
use crate::placed::Placed;
use handler::HandlerData;
use parts::Part;

const VERSION: u8 = 1;
const CHAINED: u8 = 4;

/// A word of the information that depends on where things are placed.
#[derive(Clone, Copy)]
enum Fixup {
    /// It holds an offset in the fragment.
    Code,
    /// It holds an offset in the information.
    Information,
    /// It is to hold the distance to an address.
    DistanceTo(Address),
}

/// A fragment's unwind information, apart from addresses.
#[derive(Default)]
pub struct Functions {
    /// For each part: the offsets of its start and end, and of its information.
    entries: Vec<[u32; 3]>,
    information: Vec<u8>,
    fixups: Vec<(usize, Fixup)>,
    /// The offsets where handlers resume, and where `longjmp` comes back.
    pub continuations: Vec<u32>,
    pub long_jump_returns: Vec<u32>,
}

impl Functions {
    pub fn describe(body: &Body, code: &Assembled) -> Result<Self, Unencodable> {
        let mut this = Self { long_jump_returns: code.noted_returns.clone(), ..Self::default() };
        let Some(unwind) = &body.unwind else { return Ok(this) };
        let parts = parts::cut(body, unwind, code).ok_or(Unencodable::Prologue)?;
        for part in &parts {
            this.align();
            let start = this.information.len() as u32;
            let handler = unwind.handler.as_deref().filter(|_| part.has_handler);
            let flags = if part.parent.is_some() { CHAINED } else { handler.map_or(0, |handler| handler.phases) };
            this.put_codes(part, flags);
            if let Some(parent) = part.parent {
                for (offset, fixup) in
                    this.entries[parent].into_iter().zip([Fixup::Code, Fixup::Code, Fixup::Information])
                {
                    this.put_offset(offset, fixup);
                }
            } else if let Some(handler) = handler {
                this.information.extend(word(handler.address).to_le_bytes());
                HandlerData { body, unwind, code, start: part.start, functions: &mut this }.put(&handler.data)?;
            }
            this.entries.push([part.start, part.end, start]);
        }
        let pads = unwind.handler.iter().flat_map(|handler| &handler.landing_pads);
        this.continuations = pads.map(|pad| code.labels[pad.index()]).collect();
        Ok(this)
    }

    fn align(&mut self) {
        self.information.resize(self.information.len().next_multiple_of(4), 0);
    }

    fn put_offset(&mut self, offset: u32, fixup: Fixup) {
        self.fixups.push((self.information.len(), fixup));
        self.information.extend(offset.to_le_bytes());
    }

    fn put_codes(&mut self, part: &Part, flags: u8) {
        let start = self.information.len();
        self.information.extend([VERSION | flags << 3, part.prologue_size, 0, part.shape.frame_field()]);
        part.steps.iter().rev().for_each(|&(offset, step)| step.encode(offset, &mut self.information));
        self.information[start + 2] = ((self.information.len() - start - 4) / 2) as u8;
        self.align();
    }

    /// Appends the information for a fragment at `code`, and returns its address.
    fn place(&self, code: Address, tables: &mut Placed) -> Address {
        let (address, start) = (tables.align(4), tables.bytes.len());
        tables.bytes.extend(&self.information);
        for &(offset, fixup) in &self.fixups {
            let field = tables.bytes[start + offset..].first_chunk_mut().expect("a fixup is of a word");
            let added = match fixup {
                Fixup::Code => code,
                Fixup::Information => address,
                Fixup::DistanceTo(to) => Address(to - (address + offset as u64)),
            };
            *field = u32::from_le_bytes(*field).wrapping_add(word(added)).to_le_bytes();
        }
        address
    }
}

/// The new table lists the old code too, which stays runnable.
pub(super) fn write(
    input: &Input<'_>,
    fragments: &[(Address, Functions)],
    tables: &mut Placed,
    draft: &mut Draft<'_>,
) -> Result<(), WriteError> {
    let mut shared = FxHashMap::default();
    let mut entries = Vec::new();
    for (code, functions) in fragments {
        let information = match functions.fixups[..] {
            [] => *shared.entry(&functions.information).or_insert_with(|| functions.place(*code, tables)),
            _ => functions.place(*code, tables),
        };
        let [code, information] = [*code, information].map(word);
        entries.extend(functions.entries.iter().map(|&[start, end, own]| {
            [code.wrapping_add(start), code.wrapping_add(end), information.wrapping_add(own)]
        }));
    }
    entries.sort_unstable();
    let (old, _) = input.bytes_at(input.directory(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION))?.as_chunks::<12>();
    let start = tables.align(4);
    // An incremental linker leaves empty entries.
    tables.bytes.extend(old.iter().filter(|&&entry| entry != [0; 12]).flatten());
    tables.put_words(entries.into_flattened());
    let table = if start == tables.end() { Span::default() } else { Span::new(start, tables.end()) };
    draft.set_directory(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION, table)
}
