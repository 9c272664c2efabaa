//! Why a file cannot be read.

use std::io;
use std::path::{Path, PathBuf};

use regraft_ir::Address;
use regraft_ir::stored::block_map::BlockMapError;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct ReadError {
    pub path: PathBuf,
    #[source]
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("{0}")]
    Io(#[source] io::Error),
    #[error("it is {0}, not an ELF program or library")]
    NotAProgram(&'static str),
    #[error("it is {0}, not a core file")]
    NotACore(&'static str),
    #[error("it is for another machine ({0}); regraft reads x86-64 and little-endian AArch64 code")]
    OtherMachine(String),
    #[error("it is {0}, which regraft does not support")]
    Unsupported(&'static str),
    #[error("it is cut short: {0} past the end of the file")]
    CutShort(&'static str, #[source] Fault),
    #[error("it is damaged: {0}")]
    Damaged(&'static str, #[source] Fault),
    /// No one place is at fault.
    #[error("it is damaged: {0}")]
    Implausible(&'static str),
    #[error("it is too large: {0}")]
    TooLarge(&'static str),
    #[error("it is {0} program, whose run-time system needs its code to stay at the original addresses")]
    Runtime(&'static str),
    #[error(transparent)]
    BlockMap(#[from] BlockMapError),
}

/// Where a file is wrong.
#[derive(Debug, thiserror::Error)]
#[error("at {place}")]
pub struct Fault {
    pub place: Place,
    /// What the parser of that part said.
    #[source]
    parser: Option<object::read::Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Place {
    #[error("offset {0:#x}")]
    Offset(u64),
    #[error("address {0}")]
    Address(Address),
}

impl From<Address> for Place {
    fn from(address: Address) -> Self {
        Self::Address(address)
    }
}

impl Cause {
    pub(crate) fn damaged(what: &'static str, place: impl Into<Place>) -> Self {
        Self::Damaged(what, Fault { place: place.into(), parser: None })
    }

    /// `offset` is where the part starts.
    pub(crate) fn cut_short(what: &'static str, offset: u64) -> Self {
        Self::CutShort(what, Fault { place: Place::Offset(offset), parser: None })
    }

    pub(crate) fn because(mut self, error: object::read::Error) -> Self {
        if let Self::Damaged(_, fault) | Self::CutShort(_, fault) = &mut self {
            fault.parser = Some(error);
        }
        self
    }

    pub(crate) fn in_file(self, path: &Path) -> ReadError {
        ReadError { path: path.to_owned(), cause: self }
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error;

    #[test]
    fn an_error_keeps_its_offset_and_its_parsers_error() {
        let path = std::path::Path::new("/usr/bin/bash");
        let start = std::fs::read(path).unwrap()[..100].to_vec();
        let error = crate::read_bytes(path, start, &Default::default()).err().unwrap();
        let fault = error.source().unwrap().source().unwrap();
        assert_eq!(fault.to_string(), "at offset 0x40");
        assert!(fault.source().unwrap().is::<object::read::Error>());
    }
}
