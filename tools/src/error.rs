//! Why something failed.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its text says what failed, where, and what to do.
///
/// If another error caused it, the text quotes that one, and [`source`](std::error::Error::source) gives it.
///
/// ```
/// use regraft::{ErrorKind, Program};
///
/// let error = Program::open("/usr/bin/bash")?.procedure("xmaloc").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::NotFound);
/// assert!(error.to_string().contains("did you mean 'xmalloc'"));
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// Nothing changes it, so a panic cannot leave it broken.
    cause: Option<Arc<AssertUnwindSafe<Cause>>>,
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

/// Returns an [`Error`] of the kind with this name, with a formatted message.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::error::Error::new($crate::error::ErrorKind::$kind, format_args!($($message)+)))
    };
}

/// Like [`bail`], unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            $crate::error::bail!($($error)+);
        }
    };
}
pub(crate) use {bail, ensure};

impl Error {
    /// Makes an error, for a tool to return.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        // The alternate form includes the causes of an error that has them.
        Self { kind, message: format!("{message:#}"), cause: None }
    }

    pub(crate) fn caused(kind: ErrorKind, message: impl Display, cause: impl Into<Cause>) -> Self {
        Self { cause: Some(Arc::new(AssertUnwindSafe(cause.into()))), ..Self::new(kind, message) }
    }

    /// An error that says what its cause says.
    pub(crate) fn wrap(kind: ErrorKind, cause: impl Display + Into<Cause>) -> Self {
        Self::caused(kind, format!("{cause:#}"), cause)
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
        Self { message: format!("{attempt}: {}", self.message), ..self }
    }

    pub(crate) fn of_injector(error: regraft_injector::Error) -> Self {
        use regraft_injector::ErrorKind as Injector;
        let kind = match error.kind {
            Injector::Gone => ErrorKind::Gone,
            Injector::Denied => ErrorKind::Denied,
            Injector::Busy => ErrorKind::Busy,
            Injector::Changed => ErrorKind::Changed,
            Injector::NotFound => ErrorKind::NotFound,
            Injector::Link => ErrorKind::Link,
            Injector::Other => ErrorKind::Other,
        };
        Self::wrap(kind, error)
    }
}

crate::text::formats!(Display for Error, |it, f| f.write_str(&it.message));

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.cause.as_ref()?.0)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::wrap(ErrorKind::Other, error)
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use super::*;

    #[test]
    fn an_error_keeps_its_cause() {
        let error = Error::from(io::Error::other("the disk is full")).during("cannot write a.out").clone();
        assert!(error.source().is_some_and(|cause| cause.is::<io::Error>()));
        assert_eq!(error.to_string(), "cannot write a.out: the disk is full");
    }
}
