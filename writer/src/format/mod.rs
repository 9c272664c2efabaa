//! The forms that new code is delivered in.
//!
//! A component is written back in the [`FileFormat`] that it was read from. Translated code becomes an `object`, and
//! changes to a running process a `patch`. Each form chooses its tables, and where the linker puts what.

pub(crate) mod elf;
pub(crate) mod object;
pub(crate) mod output;
pub(crate) mod patch;
pub(crate) mod pe;

use regraft_ir::{Address, Component, Format};

use crate::Output;
use crate::error::Result;

/// `input` is the file that the component was read from.
pub trait FileFormat {
    /// Where new code starts at the latest, whatever a tool adds.
    fn latest_start(&self, component: &Component, input: &[u8]) -> Result<Address>;
    fn write<'a>(&self, component: &Component, input: &'a [u8]) -> Result<Output<'a>>;
}

pub fn of(component: &Component) -> &'static dyn FileFormat {
    match component.format {
        Format::Elf => &elf::Elf,
        Format::Pe => &pe::Pe,
    }
}
