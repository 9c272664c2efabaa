//! Why something failed.

use std::fmt::Display;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its text says what failed, where, and what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a caller can tell failures apart by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Nothing has that name or address.
    NotFound,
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
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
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
