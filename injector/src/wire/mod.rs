//! The protocol between a [`System`](crate::System) and a server. `docs/remote.md` describes it.
//!
//! Neither side trusts the other's bytes.

mod frame;
mod link;
mod server;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use link::Link;
pub use server::{check_input, serve};

use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};

/// It rises when a request or a reply changes. A new request needs no new version.
pub(crate) const VERSION: u32 = 1;
/// Each side starts with this, its version and a line feed.
const GREETING: &str = "regraft protocol ";
/// How often each side shows that it is there.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// After a silence this long, the other side counts as lost.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

fn greeting() -> String {
    format!("{GREETING}{VERSION}\n")
}

fn broken(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Link, cause)
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(|error| broken(format!("cannot encode a message: {error}")))
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| broken("it sent a damaged message"))
}
