//! All that an agent can be asked. Requests and replies are plain data, and nothing here makes a system call.
//!
//! A new request is an entry in `table.rs`, and a `perform!` in `linux/`. Changing the fields of a request or a reply
//! changes the protocol: see `wire::VERSION`.

pub mod capture;
pub mod reflect;
pub mod watch;

mod launch;
mod mappings;
mod patches;
mod processes;
mod table;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use launch::*;
pub use mappings::*;
pub use patches::*;
pub use processes::*;
pub use reflect::{Held, Record, RunOptions, Started, Twin};
pub use table::*;
pub use watch::*;

use crate::error::Result;

/// Its methods are not generic, so that each type's encoding is compiled once, and not again in every caller's crate.
pub trait Request: Serialize + DeserializeOwned {
    /// What the protocol calls it.
    const NAME: &str;
    type Reply: Serialize + DeserializeOwned;

    fn encode(&self) -> Vec<u8>;
    fn decode_reply(bytes: &[u8]) -> Result<Self::Reply>;
}

/// Takes the pieces of a long answer, each whole and of at most [`LARGEST_PIECE`] bytes.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

pub const LARGEST_PIECE: usize = 4 << 20;
