//! The runtime on each operating system, and what the parts that they share ask of it.

pub(super) mod linux;
pub(crate) mod windows;

use regraft_ir::Width;

use super::Storage;
use super::routine::Routine;
use crate::codegen::{Place, Predicate, Word};

/// A system's plan for one component's runtime.
pub trait System: Clone {
    /// The size of a character in a path.
    const CHARACTER: Width;
    /// What may end a folder's name. The usual one is first.
    const SEPARATORS: &[u8];
    const NEWLINE: &str;
    /// What the system's error numbers mean for a counter file.
    const ERRORS: &[(i64, &str)];

    fn storage(&self) -> &Storage;
    /// Text in the characters of a path, with its terminator.
    fn encode(text: &[u8]) -> Vec<u8>;
    fn make_folder(code: &Routine<Self>, path: Place<'_>);
    fn write_to_standard_error(code: &Routine<Self>, text: Place<'_>, length: Word<'_>);
    /// Changes whether some pages of code can be written, and says whether that worked.
    fn protect_code(code: &Routine<Self>, start: Word<'_>, size: Word<'_>, is_writable: bool) -> Predicate;
}
