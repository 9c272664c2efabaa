//! The operating systems. Each decides how procedures and the kernel are called.

use super::{Architecture, Convention, SystemCallConvention, linux, windows};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum OperatingSystem {
    #[default]
    Linux,
    /// Only on x86-64.
    Windows,
}

impl OperatingSystem {
    /// The convention of the system's own code. What regraft adds follows [`Architecture::convention`] everywhere.
    pub fn convention(self, architecture: Architecture) -> &'static Convention {
        match self {
            Self::Linux => architecture.convention(),
            Self::Windows => &windows::CONVENTION,
        }
    }

    pub fn system_calls(self, architecture: Architecture) -> &'static SystemCallConvention {
        match self {
            Self::Linux => linux::system_calls(architecture),
            Self::Windows => &windows::SYSTEM_CALLS,
        }
    }

    /// Whether the system call with this number is known to end the thread.
    pub fn is_exit(self, architecture: Architecture, number: i64) -> bool {
        match self {
            Self::Linux => [linux::EXIT, linux::EXIT_GROUP].iter().any(|call| call.number(architecture) == number),
            Self::Windows => false,
        }
    }

    /// Whether the system call with this number is known to return from a signal handler.
    pub fn is_signal_return(self, architecture: Architecture, number: i64) -> bool {
        match self {
            Self::Linux => linux::SIGRETURN.number(architecture) == number,
            Self::Windows => false,
        }
    }
}
