//! Why a request failed. An error is plain data, so that it can cross a link.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The process does not exist, has ended, or has become another program.
    Gone,
    /// We lack a permission, or a policy forbids it.
    Denied,
    /// Another tracer has the process, or it would not hold still.
    Busy,
    /// Memory is not what it was when a patch was made.
    Changed,
    /// A command or a file does not exist.
    NotFound,
    /// The link to another system failed.
    Link,
    Other,
}

/// Its message is whole: it ends with the text of its cause, which is all of that which crosses a link.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    #[serde(skip)]
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None }
    }

    pub(crate) fn caused_by(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(cause)), ..self }
    }

    #[cold]
    pub(crate) fn during(self, attempt: &dyn Display) -> Self {
        Self::new(self.kind, format!("{attempt}: {}", self.message)).caused_by(self)
    }

    pub(crate) fn gone() -> Self {
        Self::new(ErrorKind::Gone, "it has ended")
    }
}

/// An [`Error`] of a kind, with a formatted message.
macro_rules! failure {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}
pub(crate) use failure;

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let kind = match error.raw_os_error() {
            Some(libc::ESRCH) => return Self::gone().caused_by(error),
            Some(libc::EPERM | libc::EACCES) => ErrorKind::Denied,
            Some(libc::ENOENT) => ErrorKind::NotFound,
            _ => ErrorKind::Other,
        };
        Self::new(kind, error.to_string()).caused_by(error)
    }
}

impl From<nix::errno::Errno> for Error {
    fn from(errno: nix::errno::Errno) -> Self {
        io::Error::from(errno).into()
    }
}

pub(crate) trait Context<T> {
    /// Puts what was being tried before the cause.
    fn context(self, attempt: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, attempt: impl Display) -> Result<T> {
        self.map_err(|error| error.into().during(&attempt))
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn an_error_keeps_its_cause_here_and_its_text_across_a_link() {
        let error = Err::<(), _>(io::Error::from_raw_os_error(libc::ENOENT)).context("cannot open x").unwrap_err();
        let root = std::iter::successors(error.source(), |&cause| cause.source()).last().unwrap();
        assert!(root.to_string().starts_with("No such file") && error.message == format!("cannot open x: {root}"));
        let far: Error = crate::wire::decode(&crate::wire::encode(&error)).unwrap();
        assert_eq!((far.kind, far.message), (ErrorKind::NotFound, error.message));
    }
}
