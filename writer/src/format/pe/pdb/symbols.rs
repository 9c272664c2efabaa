//! CodeView records.

use object::pe::ImageSectionHeader;

use super::{Fields, words};
use crate::format::pe::input::memory_span;
use crate::metadata::Symbol;

const END: u16 = 0x0006;
const OBJECT_NAME: u16 = 0x1101;
const PUBLIC: u16 = 0x110e;
const PROCEDURE: u16 = 0x1110;
const PROCEDURE_REFERENCE: u16 = 0x1125;
/// A record's length has 16 bits.
const LONGEST_NAME: usize = 0xf000;

/// A record of the global stream.
pub struct Listed<'a> {
    pub name: &'a [u8],
    pub offset: u32,
}

#[derive(Default)]
pub struct Records<'a> {
    pub module: Vec<u8>,
    pub global: Vec<u8>,
    /// In address order.
    pub publics: Vec<Listed<'a>>,
    pub references: Vec<Listed<'a>>,
}

/// Appends a record, and returns its offset.
fn record(stream: &mut Vec<u8>, kind: u16, fields: Fields) -> u32 {
    let (start, fields) = (stream.len(), fields.padded());
    stream.extend(Fields::default().halves(&[fields.len() as u16 + 2, kind]).bytes(&fields).0);
    start as u32
}

impl<'a> Records<'a> {
    pub fn new(sections: &[ImageSectionHeader], symbols: &'a [Symbol]) -> Self {
        const SIGNATURE: u32 = 4;
        const IS_FUNCTION: u32 = 2;
        let mut this = Self { module: words(&[SIGNATURE]).0, ..Self::default() };
        record(&mut this.module, OBJECT_NAME, words(&[0]).bytes(b"regraft\0"));

        let mut symbols: Vec<_> = symbols.iter().collect();
        symbols.sort_by_cached_key(|symbol| symbol.span.start);
        let mut sections = sections.iter().map(memory_span).zip(1u16..).peekable();
        for Symbol { name, span } in symbols {
            while sections.next_if(|(section, _)| section.end <= span.start).is_some() {}
            let Some(&(section, number)) = sections.peek() else { break };
            let (offset, size) = ((span.start - section.start) as u32, span.size() as u32);
            let name = &name.as_bytes()[..name.floor_char_boundary(LONGEST_NAME)];
            let named = |fields: Fields| fields.bytes(name).bytes(&[0]);

            let procedure = words(&[0, 0, 0, size, 0, 0, 0, offset]).halves(&[number]).bytes(&[0]);
            let start = record(&mut this.module, PROCEDURE, named(procedure));
            let end = record(&mut this.module, END, Fields::default());
            this.module[start as usize + 8..][..4].copy_from_slice(&end.to_le_bytes());

            let public = record(&mut this.global, PUBLIC, named(words(&[IS_FUNCTION, offset]).halves(&[number])));
            let reference = record(&mut this.global, PROCEDURE_REFERENCE, named(words(&[0, start]).halves(&[1])));
            this.publics.push(Listed { name, offset: public });
            this.references.push(Listed { name, offset: reference });
        }
        this
    }
}
