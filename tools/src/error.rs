//! Why something failed.

use std::fmt::Display;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its text says what failed, where, and what to do.
///
/// ```
/// use regraft::{ErrorKind, Program};
///
/// let error = Program::open("/usr/bin/bash")?.procedure("xmaloc").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::NotFound);
/// assert!(error.to_string().contains("did you mean 'xmalloc'"));
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a caller can tell failures apart by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Nothing has that name or address.
    NotFound,
    /// A file is missing, damaged, or not of a kind that regraft reads.
    Read,
    /// An output cannot be linked or written.
    Write,
    /// The procedure must stay as it is.
    Unmovable,
    /// A change that had to be made in place does not fit there.
    DoesNotFit,
    /// An edit breaks a rule of the IR, or asks for something that its place does not have.
    Invalid,
    /// A probe cannot be carried into the target.
    Probe,
    /// Code cannot be written exactly for another instruction set.
    Untranslatable,
    /// The command line is wrong.
    Usage,
    /// The process does not exist, has ended, or has become another program.
    Gone,
    /// A permission is missing, or a policy forbids it.
    Denied,
    /// Another tracer has the process, or it would not hold still.
    Busy,
    /// The process's code is no longer what was read.
    Changed,
    /// The link to another system failed.
    Link,
    /// Any other cause.
    Other,
    /// A name could mean several procedures.
    Ambiguous,
}

impl Error {
    /// Makes an error, for a tool to return.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        // The alternate form includes the causes of an error that has them.
        Self { kind, message: format!("{message:#}") }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn not_found(message: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    /// The kind of its cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts what was being tried before the cause.
    pub(crate) fn during(self, attempt: impl Display) -> Self {
        Self::new(self.kind, format!("{attempt}: {}", self.message))
    }

    pub(crate) fn of_injector(error: regraft_injector::Error) -> Self {
        use regraft_injector::ErrorKind as Cause;
        let kind = match error.kind {
            Cause::Gone => ErrorKind::Gone,
            Cause::Denied => ErrorKind::Denied,
            Cause::Busy => ErrorKind::Busy,
            Cause::Changed => ErrorKind::Changed,
            Cause::NotFound => ErrorKind::NotFound,
            Cause::Link => ErrorKind::Link,
            Cause::Other => ErrorKind::Other,
        };
        Self::new(kind, error.message)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Other, error)
    }
}
