//! Launching a command, and following it.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Opened;
use crate::ProcessAddress;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spawn {
    /// The program, which is looked for in `PATH`, and its arguments.
    pub words: Vec<OsString>,
    /// Set on top of the agent's own environment.
    pub variables: Vec<(OsString, OsString)>,
    pub folder: Option<OsString>,
    pub streams: Streams,
}

/// What a command's standard streams are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Streams {
    /// The agent's own.
    #[default]
    Inherited,
    /// Pipes to the agent.
    Relayed,
    None,
}

/// It is suspended.
#[derive(Serialize, Deserialize)]
pub struct Arrived {
    pub opened: Opened,
    pub moment: Moment,
    /// The names of its program: its file's, and the one that it was started by.
    pub names: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moment {
    /// It has yet to run the first instruction of a new program, or of its loader.
    Exec,
    /// Its loader is about to change the list of libraries, or has done so.
    Loading,
    /// Its loader has finished.
    Entry,
}

/// Why a descendant could not be patched.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    Is32Bit,
    /// Another descendant traces it, and whatever it starts.
    Traced,
    /// It is set-uid or the like, and was let go so that it gets its privileges.
    Privileged,
    /// The same, but it could not be started again, and ran without them.
    DeprivedOfPrivileges,
}

/// Bytes to write, and where.
pub type Write = (ProcessAddress, Vec<u8>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Hooks {
    /// Hides the detour before the program's entry point, once the loader has called.
    pub hide_detour: Write,
    /// Makes the process arrive there too, when its libraries' constructors have run.
    pub stop_at_entry: Write,
    /// Makes the loader's procedure empty again.
    pub stop_watching: Write,
}

impl Hooks {
    /// Whether the loader is itself the command. The program is then not mapped at first, and has no detour.
    pub fn is_loader_the_command(&self) -> bool {
        self.stop_at_entry.1.is_empty()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Relayed {
    /// How much of the input it took, or will never take.
    pub taken: u64,
    /// What came on its standard output and its standard error.
    pub outputs: [ByteBuf; 2],
}
