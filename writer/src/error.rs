//! Why a component cannot be written.

use regraft_ir::{Address, Obstacle, Operation, VerifyError};

pub type Result<T, E = WriteError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Verify(#[from] VerifyError),
    #[error("{procedure:?} cannot be moved: {obstacle}")]
    Unmovable { procedure: String, obstacle: Obstacle },
    #[error("{procedure:?} has an instruction that cannot be encoded: {instruction}")]
    Unencodable {
        procedure: String,
        instruction: Unencodable,
        /// The original address of the block that has it, if one block is at fault.
        block: Option<Address>,
    },
    #[error("it is too large: {0} would be out of reach of the code that refers to it")]
    OutOfReach(&'static str),
    #[error("it is too large: some of its code or data would be out of reach of the code that refers to it")]
    FieldOutOfReach { place: Address, value: Option<Address> },
    #[error("its object file cannot be written")]
    Object(#[from] object::write::Error),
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
    #[error("it is damaged: {what} lies outside the file")]
    OutsideFile { what: &'static str, address: Address },
    #[error("it is damaged: its {what} cannot be read")]
    Unreadable { what: &'static str, source: object::read::Error },
}

pub type Encoded<T = ()> = Result<T, Unencodable>;

#[derive(Debug, thiserror::Error)]
pub enum Unencodable {
    #[error("{0:?}")]
    Operation(Operation),
    #[error("{0:02x?} does not suit its target")]
    Bytes(Vec<u8>),
    #[error("no access of this instruction set lies away from its operand")]
    ShiftedAddress,
    #[error("it would touch memory between an exclusive load and its store")]
    InsideExclusivePair,
    #[error("its exception handler needs the whole prologue to come first, in at most 255 bytes")]
    Prologue,
}
