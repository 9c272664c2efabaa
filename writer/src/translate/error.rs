//! Why something cannot be translated.

use regraft_ir::{Address, Architecture};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("no neutral operations say exactly what it does")]
    NoExpansion,
    #[error("system calls differ between instruction sets")]
    SystemCall,
    #[error("it uses {0}")]
    Uses(&'static str),
    #[error("it reads flags whose value depends on the processor, or that a call left")]
    UnknownFlags,
    #[error("it leads to bytes that are not known to be code")]
    UnknownCode,
    #[error("the targets of this jump are not known")]
    UnknownTargets,
    #[error("the stack, or a register that must be preserved, is not known to be as it was on entry")]
    Unbalanced,
    #[error("it has an exception handler or a clean-up")]
    Handler,
    #[error("{0} may be an address or a number, since the file is not position-independent")]
    Ambiguous(Address),
    #[error("it passes more than {0} bytes of arguments on the stack")]
    TooManyArguments(i64),
    #[error("{name} {problem}; if this use is safe, state its signature")]
    Import { name: Box<str>, problem: &'static str },
    #[error("it takes or returns {0}; state a signature to pass it otherwise")]
    Signature(&'static str),
    #[error(
        "{0} more than 64 bits in a vector register, as for a vector or a long double; if not, state its signature"
    )]
    Wide(&'static str),
    #[error("its address is taken, and a call through a pointer could not pass its structures")]
    CalledThroughPointer,
    #[error("registers could not be allocated ({0})")]
    Allocation(String),
}

pub const LOADERS_TABLES: Reason = Reason::Uses("the loader's own tables");

/// A reason, and the address of the instruction that it is about.
pub type Refusal = (Address, Reason);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TranslateError {
    #[error("{procedure}{}: `{instruction}` at {address}: {reason}", needed_by(.root))]
    Instruction {
        procedure: String,
        /// The chosen procedure that needs it, if that is another.
        root: Option<String>,
        address: Address,
        instruction: String,
        reason: Reason,
    },
    #[error("it is already code for {0}")]
    SameArchitecture(Architecture),
    #[error("only ELF files with section headers can be translated")]
    NoLinkage,
    #[error("its data points at {0}, whose address only the loader knows")]
    PointerToImport(String),
    #[error(
        "it uses {0} of another library, whose layout may differ between the ABIs; give --assume-scalars if it does not"
    )]
    ImportedVariable(String),
}

fn needed_by(root: &Option<String>) -> String {
    root.as_ref().map_or_else(String::new, |root| format!(" (needed by {root})"))
}
