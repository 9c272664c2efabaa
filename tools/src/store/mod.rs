//! The data folder, where rewritten programs leave their results.

pub mod count_description;
pub mod counter_file;
pub mod emptying;
pub mod folder;
pub mod lines;
pub mod log;
pub mod profile;
pub mod recorded;
pub(crate) mod results;
pub mod slots;

use std::ops::Range;

use regraft_ir::stored::varint::{Cursor, Put};
use regraft_ir::{Address, Span};

/// Reads a number, and then that many items.
pub fn list<'a, T>(cursor: &mut Cursor<'a>, mut item: impl FnMut(&mut Cursor<'a>) -> Option<T>) -> Option<Vec<T>> {
    (0..cursor.count()?).map(|_| item(cursor)).collect()
}

pub fn put_image(bytes: &mut Vec<u8>, image: Range<Address>) {
    bytes.put_unsigned(image.start.0);
    bytes.put_unsigned(image.end - image.start);
}

pub fn image(cursor: &mut Cursor<'_>) -> Option<Span> {
    Some(Span::sized(Address(cursor.unsigned()?), cursor.unsigned()?))
}
