//! A compact encoding for what a tool [stores with its results](crate::Component::set_note).
//!
//! A note is read in the order in which it was written. Start it with a version, since results outlive tools.
//!
//! ```
//! use regraft::note::{Reader, Writer};
//!
//! let mut note = Writer::default();
//! note.unsigned(1);
//! note.list(["read", "write"], Writer::text);
//! let bytes = note.into_bytes();
//!
//! let mut note = Reader::new(&bytes);
//! assert_eq!(note.unsigned(), Some(1));
//! assert_eq!(note.list(Reader::text), Some(vec!["read", "write"]));
//! ```

use regraft_ir::stored::varint::{Cursor, Put};

use super::lines::BlockLines;

/// Builds a note. Numbers are LEB128, so small ones take one byte.
#[derive(Clone, Debug, Default)]
pub struct Writer(Vec<u8>);

impl Writer {
    /// Appends a number.
    #[inline]
    pub fn unsigned(&mut self, number: u64) {
        self.0.put_unsigned(number);
    }

    /// Appends a number that may be negative.
    #[inline]
    pub fn signed(&mut self, number: i64) {
        self.0.put_signed(number);
    }

    /// Appends a string.
    pub fn text(&mut self, text: &str) {
        self.0.put_bytes(text.as_bytes());
    }

    /// Appends the number of items, and lets `write` append each. It must append something.
    pub fn list<I>(&mut self, items: I, mut write: impl FnMut(&mut Self, I::Item))
    where
        I: IntoIterator<IntoIter: ExactSizeIterator>,
    {
        let items = items.into_iter();
        self.unsigned(items.len() as u64);
        items.for_each(|item| write(self, item));
    }

    /// Appends source lines, in the form of [`BlockLines::VERSION`].
    pub fn lines(&mut self, lines: &BlockLines) {
        lines.encode(&mut self.0);
    }

    /// The finished note.
    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

/// Reads what a [`Writer`] wrote. Every method gives `None` if the note is damaged, or ends too soon.
#[derive(Clone, Debug)]
pub struct Reader<'a>(Cursor<'a>);

impl<'a> Reader<'a> {
    /// Starts at the beginning of a [note](crate::ComponentResults::note).
    pub fn new(note: &'a [u8]) -> Self {
        Self(Cursor(note))
    }

    /// Reads a number, which must fit `T`.
    pub fn unsigned<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.0.number()
    }

    /// Reads a number that may be negative.
    #[inline]
    pub fn signed(&mut self) -> Option<i64> {
        self.0.signed()
    }

    /// Reads a string.
    pub fn text(&mut self) -> Option<&'a str> {
        self.0.text()
    }

    /// Reads a list, each item with `read`.
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.0.count()?).map(|_| read(self)).collect()
    }

    /// Reads source lines that were written when [`BlockLines::VERSION`] was `version`.
    pub fn lines(&mut self, version: u64) -> Option<BlockLines> {
        BlockLines::decode(&mut self.0, version)
    }
}
