//! `.pdata`, and unwind information for new code.
//!
//! Unwind codes can only say what one prologue does. So a fragment is cut into *parts* wherever its frame changes in
//! another way: a register is saved for a while, a probe moves the stack pointer, or blocks were laid out anew. Parts
//! are chained to the first that has the whole frame, or the unwinder would take a jump between them for a tail call.

mod handler;
mod parts;
mod shape;

use regraft_ir::{Address, Body, Unwind};
use rustc_hash::FxHashMap;

use super::{CodeMap, Lowered, Records, Table};
use crate::assembler::Assembled;
use crate::error::{Encoded, Result, Unencodable};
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
pub struct UnwindInfo {
    /// For each part: the offsets of its start and end, and of its information.
    entries: Vec<[u32; 3]>,
    information: Vec<u8>,
    fixups: Vec<(usize, Fixup)>,
}

impl UnwindInfo {
    fn new(body: &Body, unwind: &Unwind, code: &Assembled) -> Result<Self, Unencodable> {
        let mut this = Self::default();
        let parts = parts::cut(body, unwind, code).ok_or(Unencodable::Prologue)?;
        for part in &parts {
            this.align();
            let start = this.information.len() as u32;
            let handler = unwind.handler.as_deref().filter(|_| part.has_handler);
            let flags = if part.parent.is_some() { CHAINED } else { handler.map_or(0, |handler| handler.phases) };
            this.put_codes(part, flags);
            if let Some(parent) = part.parent {
                let fixups = this.entries[parent].into_iter().zip([Fixup::Code, Fixup::Code, Fixup::Information]);
                fixups.for_each(|(offset, fixup)| this.put_offset(offset, fixup));
            } else if let Some(handler) = handler {
                this.information.extend(word(handler.address).to_le_bytes());
                HandlerData { body, unwind, code, start: part.start, info: &mut this }.put(&handler.data)?;
            }
            this.entries.push([part.start, part.end, start]);
        }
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

/// An address as the file states it. The format refuses an image where that could lose bits.
pub fn word(address: Address) -> u32 {
    address.0 as u32
}

pub type Pdata = Records<UnwindInfo>;

impl Table for Pdata {
    /// The information, and the entries to add to `.pdata`, sorted: the start and the end of some code, and its own.
    type Written = (Placed, Vec<[u32; 3]>);

    fn describe(&self, &Lowered { id, body, code, .. }: &Lowered<'_>) -> Encoded {
        if let Some(unwind) = &body.unwind {
            self.set(id, UnwindInfo::new(body, unwind, code)?);
        }
        Ok(())
    }

    fn write(self, map: &CodeMap<'_>, at: Address) -> Result<Self::Written> {
        let (mut information, mut entries) = (Placed::at(at), Vec::new());
        let mut shared = FxHashMap::default();
        for (new, info) in self.placed(map) {
            let mut place = || info.place(new.span.start, &mut information);
            let address = match info.fixups[..] {
                [] => *shared.entry(&info.information).or_insert_with(place),
                _ => place(),
            };
            let [code, address] = [new.span.start, address].map(word);
            entries.extend(info.entries.iter().map(|&[start, end, own]| {
                [code.wrapping_add(start), code.wrapping_add(end), address.wrapping_add(own)]
            }));
        }
        entries.sort_unstable();
        Ok((information, entries))
    }
}
