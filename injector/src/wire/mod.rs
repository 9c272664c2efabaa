//! The protocol between a [`System`](crate::System) and a server. `docs/formats.md` describes it.
//!
//! Neither side trusts the other's bytes. This is only their encoding: `linux/transport` moves them.

pub mod frame;
#[cfg(test)]
mod layouts;

use std::time::Duration;

use postcard::ser_flavors::{Flavor, StdVec};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, ErrorKind, Result};
use crate::requests::*;

/// It rises when a request or a reply changes. A new request needs no new version.
const VERSION: u32 = 1;
/// Each side starts with this, its version and a line feed.
const GREETING: &str = "regraft protocol ";
/// How often each side shows that it is there.
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// After a silence this long, the other side counts as lost.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(30);

pub fn greeting() -> String {
    format!("{GREETING}{VERSION}\n")
}

pub fn broken(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Link, cause)
}

pub fn damaged() -> Error {
    broken("it sent a damaged message")
}

// These two are compiled for each message, so they avoid postcard's larger wrappers.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut encoder = postcard::Serializer { output: StdVec::new() };
    value.serialize(&mut encoder).expect("plain data can be encoded");
    encoder.output.finalize().expect("a vector takes any bytes")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    T::deserialize(&mut postcard::Deserializer::from_bytes(bytes)).map_err(|_| damaged())
}

/// Reads a note of a dump, which starts with its `version` as a little-endian number. The error lacks only its subject.
pub fn decode_note<'a, T>(
    note: &'a [u8],
    version: &[u8],
    decode: impl FnOnce(&'a [u8]) -> Option<T>,
) -> Result<T, String> {
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
    match note.split_at_checked(version.len()) {
        Some((found, _)) if found != version => {
            let (found, known) = (number(found), number(version));
            Err(format!("has version {found}, and this regraft knows only {known}: use a newer regraft"))
        }
        other => other.and_then(|(_, rest)| decode(rest)).ok_or_else(|| "is damaged".to_owned()),
    }
}

/// A request's name, and its encoded fields.
pub fn split_request(message: &[u8]) -> (&str, &[u8]) {
    let (name, rest) = message.split_at(memchr::memchr(0, message).unwrap_or(message.len()));
    (str::from_utf8(name).unwrap_or_default(), rest.get(1..).unwrap_or_default())
}

/// Decodes messages as both sides would, and performs nothing. For fuzzing, and inline so that no tool compiles it.
#[inline]
pub fn check_input(mut bytes: &[u8]) {
    _ = frame::read_greeting(&mut { bytes });
    while let Ok(Some((_, message))) = frame::read(&mut bytes) {
        let (name, fields) = split_request(&message);
        macro_rules! decode_as_either {
            ($($request:ident)*) => {$(
                if name == $request::NAME {
                    _ = (decode::<$request>(fields), $request::decode_reply(fields));
                }
            )*};
        }
        with_all_requests!(decode_as_either);
    }
}
