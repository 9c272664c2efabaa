//! How fields are spelled in JSON.

use std::fmt::LowerHex;
use std::time::Duration;

use serde::{Serialize, Serializer};

fn text(number: &impl LowerHex) -> String {
    format!("{number:#x}")
}

pub fn hexadecimal<S: Serializer>(address: &impl LowerHex, serializer: S) -> Result<S::Ok, S::Error> {
    text(address).serialize(serializer)
}

pub fn optional_hexadecimal<S: Serializer>(address: &Option<impl LowerHex>, serializer: S) -> Result<S::Ok, S::Error> {
    address.as_ref().map(text).serialize(serializer)
}

pub fn hexadecimals<S: Serializer>(numbers: &[u64], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(numbers.iter().map(text))
}

pub fn registers<S: Serializer>(registers: &[(String, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(registers.iter().map(|(name, value)| (name, text(value))))
}

pub fn seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    time.as_secs_f64().serialize(serializer)
}

pub fn optional_seconds<S: Serializer>(time: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs_f64()).serialize(serializer)
}
