//! Why a request failed. An error is plain data, so that it can cross a link.

use std::fmt::Display;
use std::io;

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

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn gone() -> Self {
        Self::new(ErrorKind::Gone, "it has ended")
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let kind = match error.raw_os_error() {
            Some(libc::ESRCH) => return Self::gone(),
            Some(libc::EPERM | libc::EACCES) => ErrorKind::Denied,
            Some(libc::ENOENT) => ErrorKind::NotFound,
            _ => ErrorKind::Other,
        };
        Self::new(kind, error.to_string())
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
        self.map_err(Into::into).map_err(|Error { kind, message }| Error::new(kind, format!("{attempt}: {message}")))
    }
}
