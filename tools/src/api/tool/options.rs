//! A tool's own flags.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::error::{Error, ErrorKind, Result};

pub struct Declared {
    pub name: String,
    /// What the help calls the value. A switch has none.
    pub value_name: Option<String>,
    pub help: String,
}

/// Those that were given, by name.
#[derive(Clone, Debug, Default)]
pub struct Options(pub BTreeMap<String, String>);

impl Options {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn get<T: FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<T> {
        let text = self.0.get(name).ok_or_else(|| Error::new(ErrorKind::Usage, format!("--{name} is required")))?;
        text.parse().map_err(|error| Error::new(ErrorKind::Usage, format!("--{name} {text}: {error}")))
    }
}
