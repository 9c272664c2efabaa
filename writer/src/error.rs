//! Why a component cannot be written.

use regraft_ir::{Obstacle, Operation, VerifyError};

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Verify(#[from] VerifyError),
    #[error("{procedure:?} cannot be moved: {obstacle}")]
    Unmovable { procedure: String, obstacle: Obstacle },
    #[error("{procedure:?} has an instruction that cannot be encoded: {instruction}")]
    Unencodable { procedure: String, instruction: Unencodable },
    #[error("it is too large: {0} would be out of reach of the code that refers to it")]
    OutOfReach(&'static str),
    #[error("the export {0:?} cannot be added: its name or its ordinal is taken")]
    ExportTaken(String),
    #[error("its headers have no room for more sections")]
    NoRoomForSections,
    #[error("it has more than {0} sections, which leaves no numbers for new ones")]
    TooManySections(usize),
    #[error("it is linked statically, so no loader would fill in an added import or pointer")]
    NoLoader,
    #[error("its dynamic section is full, and cannot move since its own code refers to `_DYNAMIC`")]
    PinnedDynamicSection,
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
}

#[derive(Debug, thiserror::Error)]
pub enum Unencodable {
    #[error("{0:?}")]
    Operation(Operation),
    #[error("{0:02x?} does not suit its target")]
    Bytes(Vec<u8>),
    #[error("it would touch memory between an exclusive load and its store")]
    InsideExclusivePair,
    #[error("its exception handler needs the whole prologue to come first, in at most 255 bytes")]
    Prologue,
}
