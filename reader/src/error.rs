//! Why a file cannot be read.

use std::io;
use std::path::{Path, PathBuf};

use regraft_ir::stored::block_map::BlockMapError;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct ReadError {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("{0}")]
    Io(io::Error),
    #[error("it is {0}, not an ELF program or library")]
    NotAProgram(&'static str),
    #[error("it is {0}, not a core file")]
    NotACore(&'static str),
    #[error("it is for another machine ({0}); regraft reads x86-64 and little-endian AArch64 code")]
    OtherMachine(String),
    #[error("it is {0}, which regraft does not support")]
    Unsupported(&'static str),
    #[error("it is cut short: {0} past the end of the file")]
    CutShort(&'static str),
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error("it is too large: {0}")]
    TooLarge(&'static str),
    #[error("it is {0} program, whose run-time system needs its code to stay at the original addresses")]
    Runtime(&'static str),
    #[error(transparent)]
    BlockMap(#[from] BlockMapError),
}

impl Cause {
    pub(crate) fn in_file(self, path: &Path) -> ReadError {
        ReadError { path: path.to_owned(), cause: self }
    }
}
